from fasthsic._native.arena cimport Scratch

cdef enum:
    TILE = 128  # a tile is TILE x TILE, row-major
    TILE_SIZE = TILE * TILE

cpdef enum Kind:
    GAUSSIAN
    LAPLACIAN
    LINEAR
    DELTA
    PRECOMPUTED

cdef struct Points:
    Kind kind
    Py_ssize_t n, d
    const double* rows  # (n, d); class codes for DELTA, row numbers for PRECOMPUTED
    const double* panels  # the rows again, packed for the route that computes tiles
    const double* norms  # squared norms of the panels' rows, or NULL on the direct route
    const double* table  # DELTA: the weight of each class; PRECOMPUTED: the matrix
    Py_ssize_t table_stride
    bint in_order  # PRECOMPUTED: row i is the matrix's row i
    double scale  # K = exp(scale * distance), the distance squared for GAUSSIAN
    double shift  # tiles hold K - shift
    double* cache  # squared-distance tiles kept from the bandwidth search, or NULL
    char* cached

# A visit handles the pairs between two blocks of TILE rows. Visits that run at once share neither
# `first` nor `second`, and each block's visits come in a fixed order. So a visit may add to sums
# kept per `first` block and, in separate arrays, per `second` block, with no lock.
ctypedef void (*Visit)(void* job, Py_ssize_t first, Py_ssize_t second, int thread,
                       void* scratch) noexcept nogil

cdef class Gram:
    cdef Points points
    cdef readonly object rows, table, centre
    cdef object buffers

cdef central_point(array)
cdef int visit_tiles(Visit visit, void* job, Py_ssize_t n, double pair_ns,
                     Scratch scratch) except -1
cdef double entry_ns(const Points* points) noexcept nogil
cdef double diagonal_entry(const Points* points, Py_ssize_t i) noexcept nogil
cdef double squared_distance(const double* a, const double* b, Py_ssize_t d) noexcept nogil
cdef void kernel_tile(const Points* a, Py_ssize_t first, const Points* b, Py_ssize_t second,
                      double* out) noexcept nogil
cdef void pair_tile(const Points* points, Py_ssize_t first, Py_ssize_t second,
                    double* out) noexcept nogil
cdef void distance_tile(const Points* points, Py_ssize_t first, Py_ssize_t second,
                        double* out) noexcept nogil


cdef inline Py_ssize_t tile_count(Py_ssize_t n) noexcept nogil:
    return (n + TILE - 1) // TILE


cdef inline Py_ssize_t tile_rows(Py_ssize_t n, Py_ssize_t block) noexcept nogil:
    return min(<Py_ssize_t>TILE, n - block * TILE)
