from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.simd cimport LANES

# Tile (first, second) has the rows from first * TILE and the columns from second * TILE, row-major.
cdef enum:
    TILE = 128  # three tiles take 384 KB, and fit the second cache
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
    # The rows again. On the direct route (tile_count, d, TILE), padded with zeros; for BLAS (n, d),
    # less a central point.
    const double* packed
    const double* norms  # (tile_count * TILE,): the packed rows' squares; NULL on the direct route
    # GAUSSIAN and LAPLACIAN: class codes (tile_count, label_count, TILE) beside the d numbers, each
    # of which adds `mismatch` to the squared distance between rows that differ in it.
    const double* labels
    Py_ssize_t label_count
    double mismatch
    const double* table  # DELTA: the weight of each class; PRECOMPUTED: the matrix
    Py_ssize_t table_stride
    bint in_order  # PRECOMPUTED: row i is the matrix's row i
    double scale  # K = exp(scale * distance), the distance squared for GAUSSIAN
    double shift  # tiles hold K - shift
    double* cache  # (visits, TILE_SIZE): squared distances kept from an earlier pass, or NULL
    char* cached  # (visits,): whether each is complete

cdef class Gram:
    cdef Points points
    cdef readonly object rows, table, centre
    cdef list storage  # owns what `points` points to

cdef double entry_ns(const Points* points) noexcept nogil
cdef double entry(const Points* points, Py_ssize_t i, Py_ssize_t j) noexcept nogil
cdef double diagonal_entry(const Points* points, Py_ssize_t i) noexcept nogil
cdef double squared_distance(const double* a, const double* b, Py_ssize_t d) noexcept nogil
cdef void kernel_tile(const Points* a, Py_ssize_t first, const Points* b, Py_ssize_t second,
                      double* out) noexcept nogil
cdef void pair_tile(const Points* points, Py_ssize_t first, Py_ssize_t second,
                    double* out) noexcept nogil
cdef void distance_tile(const Points* points, Py_ssize_t first, Py_ssize_t second,
                        double* out) noexcept nogil


cdef inline Py_ssize_t tile_count(Py_ssize_t n) noexcept nogil:
    """Tiles along one side of an n x n matrix."""
    return (n + TILE - 1) // TILE


cdef inline Py_ssize_t tile_rows(Py_ssize_t n, Py_ssize_t index) noexcept nogil:
    return min(<Py_ssize_t>TILE, n - index * TILE)


cdef inline Py_ssize_t first_column(Py_ssize_t i, bint on_diagonal) noexcept nogil:
    """Where the vectors of a tile's row i start: on the diagonal, the earlier ones are all 0."""
    return i // LANES * LANES if on_diagonal else 0


cdef inline Py_ssize_t packed_index(Py_ssize_t i, Py_ssize_t k, Py_ssize_t d) noexcept nogil:
    """Where entry (i, k) of an (n, d) array lies, packed as (tile_count, d, TILE)."""
    return (i // TILE * d + k) * TILE + i % TILE


cdef inline double* take_zeros(Arena* arena, Py_ssize_t count) noexcept nogil:
    cdef double* buffer = take_doubles(arena, count)
    if buffer:
        memset(buffer, 0, count * sizeof(double))
    return buffer
