from fasthsic._native.arena cimport Scratch

# A visit handles the pairs of rows in one tile. Visits that run at once share neither `first` nor
# `second`, and those that share either come in a fixed order. So a visit may add to sums kept by
# `first` and, in separate arrays, by `second`, with no lock.
ctypedef void (*Visit)(void* job, Py_ssize_t first, Py_ssize_t second, int thread,
                       void* scratch) noexcept nogil

cdef struct Round:  # the tiles (i, i + offset), cyclically, for i from start to stop - 1
    Py_ssize_t side, offset, start, stop

cdef struct TwoTiles:
    double* x
    double* y

cdef int visit_round(Visit visit, void* job, Round some, double pair_ns, Scratch scratch) except -1
cdef int visit_tiles(Visit visit, void* job, Py_ssize_t n, double pair_ns,
                     Scratch scratch) except -1
cdef Scratch two_tiles() noexcept nogil


cdef inline Round whole_round(Py_ssize_t side, Py_ssize_t offset) noexcept nogil:
    """Half way round, the later tiles mirror the earlier ones."""
    return Round(side, offset, 0, offset if 2 * offset == side else side)
