# What a permutation null needs to know of a U-centred kernel matrix A, whose diagonal is 0.

from libc.math cimport sqrt

cpdef enum:
    LEADING = 3  # eigenvalues of each matrix that a spectral null keeps apart
    MOST_COUNTED_VALUES = 10  # of a variable: with more, their number changes no null

cdef struct PowerSums:
    double squares, cubes, fourths  # of A's entries
    double triangles  # tr(AAA)

cdef struct Summary:
    PowerSums sums  # the squares are 0 if there is no null
    double[LEADING] leading  # about the largest eigenvalues of A, falling
    double values  # how many distinct ones the variable takes

cdef object to_python(const Summary* summary)
cdef Summary from_python(summary) except *


cdef inline double cubed_norm(double squares) noexcept nogil:
    return squares * sqrt(squares)


cdef inline void rescale(Summary* summary, double scale) noexcept nogil:
    """To that of the matrix times `scale`."""
    cdef PowerSums* sums = &summary.sums
    cdef double square = scale * scale
    cdef Py_ssize_t k
    sums[0] = PowerSums(sums.squares * square, sums.cubes * square * scale,
                        sums.fourths * square * square, sums.triangles * square * scale)
    for k in range(LEADING):
        summary.leading[k] *= scale


cdef inline double u_squares(double n, double freedom, double trace, double norm_squared,
                             double scatter) noexcept nogil:
    """|A|^2 for the U-centred form of a kernel of residuals, which have so much `freedom`: n - 1 if
    they are only centred. `scatter` is the sum of squares of its diagonal about the mean.
    """
    return norm_squared - trace * trace / freedom - n / (n - 2) * scatter
