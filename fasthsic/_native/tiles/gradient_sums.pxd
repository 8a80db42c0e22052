cimport cython

from fasthsic._native.runtime cimport Workspace
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport Points
from fasthsic._native.tiles.row_sums cimport RowSums
from fasthsic._native.tiles.visits cimport Round

cdef enum:
    # Each column takes a loop of its own over W, which for one column halves the time of a loss.
    # Beyond this many, the product W y is faster.
    MOST_LOOPED_COLUMNS = 6
    KEPT_TILES = 32  # of W, between their visits and their products: 4 MB, for the last cache

cdef struct Sums:
    Points points  # with a centre
    # In loops, three arrays packed as (tile_count, d, TILE):
    double* coordinates
    double* by_row  # the sums from visits in which a row is among the `first`
    double* by_column  # and among the `second`
    # By products:
    RowSums totals  # of W
    double* weights  # (KEPT_TILES, TILE, KEPT_STRIDE): tiles of W, in the products' precision
    void* out  # (n, d), in the precision of the products
    double* started  # for each task of `finish_round`, whether its part of `out` holds sums yet


@cython.final
cdef class GradientSums:
    cdef Sums* sums
    cdef Workspace storage
    cdef object centre, result
    cdef finished(self)


cdef GradientSums start_gradient(Gram gram)
cdef void add_weight_row(Sums* sums, Py_ssize_t first, Py_ssize_t second, Py_ssize_t i,
                         Py_ssize_t start, const double* row) noexcept nogil
cdef void add_weight_tile(Sums* sums, Py_ssize_t first, Py_ssize_t second,
                          double* tile) noexcept nogil
cdef int finish_round(Sums** both, Round some) except -1


cdef inline bint is_looped(const Sums* sums) noexcept nogil:
    return sums.points.d <= MOST_LOOPED_COLUMNS
