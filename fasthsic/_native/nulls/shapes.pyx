"""The shape of the permutation null of T = sum(A * B), from sums of each U-centred matrix.

`squares`, `cubes` and `fourths` are the sums of a matrix's entries' powers, and `triangles` is
tr(AAA). Each function takes numbers, or arrays with one entry for each test.
"""

from libc.math cimport sqrt

from fasthsic._native.nulls.formulas cimport elementwise


cdef double skewness_formula(const double* arguments, const void* shared) except? 1:
    # Each term counts the ways for three pairs to cover 2 to 6 rows.
    cdef double n = arguments[0]
    cdef double x_unit = 1 / sqrt(arguments[1]) / arguments[1]
    cdef double y_unit = 1 / sqrt(arguments[4]) / arguments[4]
    cdef double c = arguments[2] * x_unit, t = arguments[3] * x_unit
    cdef double C = arguments[5] * y_unit, T = arguments[6] * y_unit
    # The sum over k of a term over n (n - 1) ... (n - k + 1), by Horner's rule.
    cdef double widest = 0 if n < 5 else (48 + (0 if n < 6 else 64 / (n - 5))) / (n - 4)
    cdef double third = (t - 2 * c) * (T - 2 * C) * widest, pairs = n * (n - 3) / 2
    third = (56 * c * C + 24 * (c - t) * (C - T) + third) / (n - 3)
    third = (24 * c * C + 8 * t * T + third) / (n - 2)
    return (4 * c * C + third) / (n * (n - 1)) * pairs * sqrt(pairs)


def skewness(n, x, y):
    """E[T^3] / E[T^2]^1.5, for the sums `x` of A and `y` of B."""
    return elementwise(skewness_formula,
                       (n, x.squares, x.cubes, x.triangles, y.squares, y.cubes, y.triangles))


cdef double freedom_formula(const double* arguments, const void* shared) except? 1:
    cdef double n = arguments[0], values = arguments[1], squares = arguments[2]
    cdef double cubes = arguments[3], fourths = arguments[4], triangles = arguments[5]
    cdef double room = sqrt(n * (n - 1) / squares) / squares * (sqrt(fourths * squares) - cubes) - 1
    return 1 if room < -1 / n and triangles > 0.75 * squares * sqrt(squares) else values - 1


def freedom(n, values, sums):
    """A variable's number of distinct `values` less one; but 1 if its kernel sees two clusters.

    Then A is about ff' for one feature f, whose kurtosis is the least that its skewness allows.
    """
    return elementwise(freedom_formula,
                       (n, values, sums.squares, sums.cubes, sums.fourths, sums.triangles))
