from libc.stdint cimport int32_t

from fasthsic._native.reading.chunks cimport Entries
from fasthsic._native.simd cimport vec

cdef enum:
    POWERS = 8  # terms of the polynomial that stands for a feature within a cell
    BAND = 16  # features that are non-zero on a cell

cdef enum Form:
    NUMERIC
    CATEGORICAL
    CONSTANT
    INVALID  # not finite, or categories that are nearly all distinct

cdef struct Group:
    # Rows that share a cell or, for a point group, a value.
    Py_ssize_t first, count  # its stretch of `order` and `powers`
    Py_ssize_t band  # its first feature
    double value, position  # points only: the value, and its place in its cell from -1 to 1

cdef struct Design:
    Form form
    Py_ssize_t n, rank
    Py_ssize_t cells, group_count  # groups are the cells, then the points
    Py_ssize_t rest  # the point group whose rows are all those not in `order`, or -1
    Group* groups
    int32_t* order  # rows, by group
    double* powers  # (4, stride): u to u^4 of the cells' rows, in the same order
    Py_ssize_t stride
    double* point_features  # (points, BAND)
    double* means  # (rank,), and the next two, once `measure` has run
    double* covariance  # (rank, rank): F'HF
    double norm  # |HKH|_F
    double* basis  # (basis_size, rank): orthonormal rows spanning the Nystrom basis points
    Py_ssize_t basis_size  # 0 for the full kernel
    double* spare  # scratch that the design does not use

cdef const double* band_polynomials() noexcept nogil  # (BAND, POWERS), then its transpose
cdef Py_ssize_t most_features(Py_ssize_t n) noexcept nogil
cdef Py_ssize_t design_size(Py_ssize_t n) noexcept nogil
cdef void build_design(Entries* entries, double* scratch, Design* design) noexcept nogil
cdef void features_at(double position, double* out) noexcept nogil


cdef inline void mirrored_features(const double* polynomial, const vec* sums,
                                   vec* out) noexcept nogil:
    """From sums of powers, the sums of feature j and of its mirror image, feature BAND - 1 - j."""
    cdef vec even = sums[0] * polynomial[0], odd = sums[1] * polynomial[1]
    cdef Py_ssize_t p
    for p in range(2, POWERS, 2):
        even += sums[p] * polynomial[p]
        odd += sums[p + 1] * polynomial[p + 1]
    out[0] = even + odd
    out[1] = even - odd
