from libc.math cimport log

from fasthsic._native.nulls.summary cimport LEADING

cdef struct Spectrum:  # of two matrices over their norms
    double triangles  # tr(AAA) tr(BBB)
    double[LEADING] leading_x, leading_y  # eigenvalues

cdef double gamma_tail(double value, double shape) noexcept nogil
cdef double spectral_tail(double score, const Spectrum* spectrum) noexcept nogil
cdef double far_tail(double bulk, double spectral, double rows, bint bulk_is_safe) noexcept nogil


cdef inline double log_far() noexcept nogil:
    """Above this p-value three moments fit best, and below it the spectrum does."""
    return log(0.01)


cdef inline bint is_far(double log_pearson3) noexcept nogil:
    return log_pearson3 <= log_far()


cdef inline double least_skewness() noexcept nogil:
    """Below this a Pearson III is a normal. A negative skewness would end the upper tail."""
    return 1e-4
