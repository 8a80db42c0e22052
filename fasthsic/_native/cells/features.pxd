# The features of one column's Gaussian kernel, whose sigma is the column's standard deviation.
#
# The features exp(-(z - j / 2)^2) of the standardised value z, for whole j, multiply out to the
# kernel, up to a constant factor. The line is cut into cells of width 1. A value's *position* u
# runs from -1 to 1 across its cell. On a cell, BAND features matter, and each is within 1e-7 of a
# polynomial in u. So a sum over rows of features times anything needs only the sums of u^0 to u^7
# times it in each cell, whatever the tails are like. F is the (n, rank) matrix of features.

from fasthsic._native.simd cimport vec

cdef enum:
    POWERS = 8  # terms of each polynomial: the fewest whole vectors that reach 1e-7
    BAND = 16  # features on a cell; any other is under exp(-3.75^2) < 1e-6 there

cdef const double* polynomials_by_feature() noexcept nogil  # (BAND, POWERS)
cdef const double* polynomials_by_power() noexcept nogil  # (POWERS, BAND)
cdef void features_at(double position, double* out) noexcept nogil  # out: (BAND,)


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
