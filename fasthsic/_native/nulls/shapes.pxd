from libc.math cimport sqrt

from fasthsic._native.nulls.tails cimport LEADING

cdef struct Sums:
    double squares, cubes, fourths, triangles

cdef struct Side:
    Sums sums
    double[LEADING] leading  # eigenvalues
    double values  # how many its variable takes

cdef struct Pair:  # laid out as the arguments of a formula
    double n
    Sums x, y
    double values_x, values_y, least_rows, least_rows_two_by_two  # only for `rough_formula`

cdef struct Limits:
    double least_rows, least_rows_two_by_two, least_skewness, log_far, trusted_depth

cdef struct Tails:
    double deviation, skewness, log_pearson3, log_pvalue
    bint rough

cdef Tails pair_tails(const Pair* pair, double product, const double* leading_x,
                      const double* leading_y, const Limits* limits) noexcept nogil


cdef inline double cubed_norm(double squares) noexcept nogil:
    return squares * sqrt(squares)


cdef inline double null_deviation(double n, double x_squares, double y_squares) noexcept nogil:
    return sqrt(2 * x_squares / (n * (n - 3))) * sqrt(y_squares)


cdef inline void rescale(Side* side, double scale) noexcept nogil:
    """To that of the matrix times `scale`."""
    cdef Sums* sums = &side.sums
    cdef double square = scale * scale
    cdef Py_ssize_t k
    sums[0] = Sums(sums.squares * square, sums.cubes * square * scale,
                   sums.fourths * square * square, sums.triangles * square * scale)
    for k in range(LEADING):
        side.leading[k] *= scale


cdef inline double u_squares(double n, double freedom, double trace, double norm_squared,
                             double scatter) noexcept nogil:
    """|A|^2 for the U-centred form of a kernel of residuals, which have so much `freedom`: n - 1 if
    they are only centred. `scatter` is the sum of squares of its diagonal about the mean.
    """
    return norm_squared - trace * trace / freedom - n / (n - 2) * scatter
