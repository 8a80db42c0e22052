"""The shape of the permutation null of T = sum(A * B), from sums of each U-centred matrix.

The sums of a matrix are its `squares`, `cubes` and `fourths`, of its entries, and `triangles`,
tr(AAA). `_nulls/moments.py` says what the results mean.
"""

import numpy as np

from libc.math cimport INFINITY, sqrt

from fasthsic._native.nulls.formulas cimport elementwise
from fasthsic._native.nulls.tails cimport LEADING, far_tail, gamma_tail, spectral_tail


cdef double deviation_formula(const double* arguments, const void* shared) noexcept nogil:
    cdef const Pair* pair = <const Pair*>arguments
    return null_deviation(pair.n, pair.x.squares, pair.y.squares)


cdef double skewness_formula(const double* arguments, const void* shared) noexcept nogil:
    # Each term counts the ways for three pairs to cover 2 to 6 rows.
    cdef const Pair* pair = <const Pair*>arguments
    cdef double n = pair.n
    cdef double x_unit = 1 / cubed_norm(pair.x.squares), y_unit = 1 / cubed_norm(pair.y.squares)
    cdef double c = pair.x.cubes * x_unit, t = pair.x.triangles * x_unit
    cdef double C = pair.y.cubes * y_unit, T = pair.y.triangles * y_unit
    # The sum over k of a term over n (n - 1) ... (n - k + 1), by Horner's rule.
    cdef double widest = 0 if n < 5 else (48 + (0 if n < 6 else 64 / (n - 5))) / (n - 4)
    cdef double third = (t - 2 * c) * (T - 2 * C) * widest, pairs = n * (n - 3) / 2
    third = (56 * c * C + 24 * (c - t) * (C - T) + third) / (n - 3)
    third = (24 * c * C + 8 * t * T + third) / (n - 2)
    return (4 * c * C + third) / (n * (n - 1)) * pairs * sqrt(pairs)


cdef double rows_formula(const double* arguments, const void* shared) noexcept nogil:
    cdef const Pair* pair = <const Pair*>arguments
    return (pair.x.squares / sqrt(pair.x.fourths) * pair.y.squares / sqrt(pair.y.fourths)
            / (pair.n - 1))


cdef double freedom(double n, double values, const Sums* sums) noexcept nogil:
    """A variable's number of distinct values less one; but 1 if its kernel sees two clusters.

    Then A is about ff' for one feature f, whose kurtosis is the least that its skewness allows.
    """
    cdef double scale = sqrt(n * (n - 1) / sums.squares) / sums.squares
    cdef double room = scale * (sqrt(sums.fourths * sums.squares) - sums.cubes) - 1
    return 1 if room < -1 / n and sums.triangles > 0.75 * cubed_norm(sums.squares) else values - 1


cdef double rough_formula(const double* arguments, const void* shared) noexcept nogil:
    cdef const Pair* pair = <const Pair*>arguments
    cdef double rows = rows_formula(arguments, NULL)
    if rows >= max(pair.least_rows, pair.least_rows_two_by_two):  # each freedom is at least 1
        return 0
    cdef double both = (freedom(pair.n, pair.values_x, &pair.x)
                        * freedom(pair.n, pair.values_y, &pair.y))
    return rows < pair.least_rows or rows * both * both < pair.least_rows_two_by_two


cdef tuple flat(n, x, y):
    return (n, x.squares, x.cubes, x.fourths, x.triangles, y.squares, y.cubes, y.fourths,
            y.triangles)


def moments(n, x, y):
    """T's deviation, its skewness and the effective rows, for numbers or for arrays of tests."""
    arguments = flat(n, x, y)
    return (elementwise(deviation_formula, arguments), elementwise(skewness_formula, arguments),
            elementwise(rows_formula, arguments))


def is_rough(n, x, y, values_x, values_y, least_rows, least_rows_two_by_two):
    more = values_x, values_y, least_rows, least_rows_two_by_two
    return elementwise(rough_formula, flat(n, x, y) + more) > 0


cdef void normalise(const double* leading, double squares, double* out) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(LEADING):
        out[k] = leading[k] / sqrt(squares)


cdef Tails pair_tails(const Pair* pair, double product, const double* leading_x,
                      const double* leading_y, const Limits* limits) noexcept nogil:
    """For matrices that are not 0. Without leading eigenvalues, the null is Pearson III alone."""
    cdef const double* arguments = <const double*>pair
    cdef double[LEADING] unit_x, unit_y
    cdef bint rough = rough_formula(arguments, NULL) > 0
    cdef Tails out = Tails(deviation_formula(arguments, NULL), skewness_formula(arguments, NULL), 0,
                           0, rough)
    cdef double z = product / out.deviation, spectral
    cdef double root = 2 / max(out.skewness, limits.least_skewness)
    out.log_pvalue = out.log_pearson3 = gamma_tail(root * (z + root), root * root)
    if leading_x and out.log_pearson3 <= limits.log_far:
        normalise(leading_x, pair.x.squares, unit_x)
        normalise(leading_y, pair.y.squares, unit_y)
        spectral = spectral_tail(z, pair.x.triangles / cubed_norm(pair.x.squares)
                                 * pair.y.triangles / cubed_norm(pair.y.squares), unit_x, unit_y)
        out.log_pvalue = far_tail(out.log_pearson3, spectral, rows_formula(arguments, NULL),
                                  limits.trusted_depth, 0 if out.rough else limits.log_far)
    return out


def smooth_tails(double n, const double[:, :] products, const double[:, ::1] x,
                 const double[:, ::1] y, double values_x, double values_y,
                 const double[:, ::1] leading, Limits limits):
    """The log p-value of each pair of one of x's matrices and one of y's, and the least of them.

    `x` and `y` have a matrix's sums in each row. A pair that is rough gets infinity. Without
    `leading`, the eigenvalues of x's matrices and then of y's, the null is Pearson III throughout.
    """
    result = np.empty((x.shape[0], y.shape[0]))
    cdef double[:, ::1] out = result
    cdef Pair pair = Pair(n, Sums(0, 0, 0, 0), Sums(0, 0, 0, 0), values_x, values_y,
                          limits.least_rows, limits.least_rows_two_by_two)
    cdef const double* leading_x = NULL
    cdef const double* leading_y = NULL
    cdef double least = INFINITY
    cdef Tails found
    cdef Py_ssize_t a, b
    for a in range(x.shape[0]):
        for b in range(y.shape[0]):
            pair.x, pair.y = (<const Sums*>&x[a, 0])[0], (<const Sums*>&y[b, 0])[0]
            if leading is not None:
                leading_x, leading_y = &leading[a, 0], &leading[x.shape[0] + b, 0]
            out[a, b] = INFINITY
            if pair.x.squares * pair.y.squares > 0:
                found = pair_tails(&pair, products[a, b], leading_x, leading_y, &limits)
                out[a, b] = INFINITY if found.rough else found.log_pvalue
            least = min(least, out[a, b])
    return result, least
