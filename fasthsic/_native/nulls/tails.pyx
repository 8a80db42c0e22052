"""Logarithms of upper tail probabilities, finite and ordered far past underflow.

Each function takes numbers, or arrays with one entry for each test.
"""

import numpy as np

from libc.math cimport INFINITY, M_PI, atan2, cbrt, erfc, exp, fabs, lgamma, log, log1p, sqrt, tan

from fasthsic._native.nulls.formulas cimport elementwise
from fasthsic._native.nulls.hypergeometric cimport log_outside
from fasthsic._native.nulls.saddlepoint cimport normal_score

cdef double MOST_SHAPE = 1000  # for a gamma tail's series, whose length grows as the root of that


cdef double log_normal_tail(double z) noexcept nogil:
    if z < 0:
        return log1p(-erfc(-z / sqrt(2)) / 2)
    if z < 35:  # where erfc nears underflow, and the series below is good to 1e-10
        return log(erfc(z / sqrt(2)) / 2)
    cdef double small = 1 / (z * z)
    return -z * z / 2 - log(z * sqrt(2 * M_PI)) + log1p(small * (-1 + small * (3 - 15 * small)))


cdef double large_gamma_tail(double x, double shape) noexcept with gil:
    from scipy.special import gammaincc  # which is slow to import

    return gammaincc(shape, x)


cdef double gamma_tail(double value, double shape) noexcept nogil:
    """log P(G >= value), for a gamma variable G of scale 1."""
    cdef double x = 0 if value < 0 else value, term = 1, total = 1, k = 0, gap, below, above
    if not 0 < x < INFINITY or shape != shape:
        return -x + 0 * shape
    if shape > MOST_SHAPE:
        term = large_gamma_tail(x, shape)
        if term > 1e-290:
            return log(term)
    cdef double log_density = shape * log(x) - x - lgamma(shape)  # times x
    if x < shape + 4 + 2 * sqrt(shape):  # the lower tail's series, which this far loses few digits
        while term > 1e-17 * total:
            k += 1
            term *= x / (shape + k)
            total += term
        return log1p(-min(exp(log_density) * total / shape, 1 - 1e-16))
    # Legendre's continued fraction, by Lentz's ratios of successive numerators and denominators.
    total = above = gap = x - shape + 1
    below = term = 0
    while fabs(term - 1) > 1e-15:
        k, gap = k + 1, gap + 2
        below = 1 / (gap + k * (shape - k) * below)
        above = gap + k * (shape - k) / above
        term = above * below
        total *= term
    return log_density - log(total)


cdef double gamma_formula(const double* arguments, const void* shared) except? 1:
    return gamma_tail(arguments[0], arguments[1])


def log_gamma_tail(value, shape):
    """log P(G >= value) for a gamma variable G of scale 1."""
    return elementwise(gamma_formula, (value, shape))


cdef struct Terms:
    const double* weights
    const double* degrees
    Py_ssize_t count


cdef double sum_formula(const double* arguments, const void* shared) except? 1:
    cdef const Terms* terms = <const Terms*>shared
    return log_normal_tail(normal_score(arguments[0], terms.weights, terms.degrees, terms.count))


def log_chi_square_sum_tail(value, const double[::1] weights, const double[::1] degrees):
    """log P(sum of weights[k] * chi-square(degrees[k]) >= value), for one sum.

    The weights are non-negative and not all 0. Degrees need not be whole.
    """
    cdef Terms terms = Terms(&weights[0], &degrees[0], weights.shape[0])
    return elementwise(sum_formula, (value,), &terms)


cdef double spectral_tail(double standardised, double triangles, const double* leading_x,
                          const double* leading_y) noexcept nogil:
    cdef double[LEADING * LEADING + 1] weights, degrees
    cdef double squares = 1, cubes = triangles, mean = 0, weight
    cdef Py_ssize_t count = 0, i, j
    for i in range(LEADING):
        for j in range(LEADING):
            weight = max(leading_x[i], 0.0) * max(leading_y[j], 0.0)
            if weight > 0:
                weights[count], degrees[count] = weight, 1
                mean, squares = mean + weight, squares - weight ** 2
                cubes -= weight * weight * weight
                count += 1
    if squares > 1e-9:
        # The term has at least one degree of freedom, and at the least weight it is a normal.
        weight = max(min(cubes / squares, sqrt(squares)), 1e-4)
        weights[count], degrees[count] = weight, squares / weight ** 2
        mean += squares / weight
        count += 1
    return log_normal_tail(normal_score(standardised * sqrt(2) + mean, weights, degrees, count))


cdef double spectral_formula(const double* arguments, const void* shared) except? 1:
    return spectral_tail(arguments[0], arguments[1], arguments + 2, arguments + 2 + <int>LEADING)


def log_spectral_tail(standardised, triangles, leading_x, leading_y):
    """The tail of sum(w (chi-square(1) - 1)) / sqrt(2), whose weights have squares that sum to 1.

    The weights are the products of two sets of eigenvalues, and their cubes sum to `triangles`. The
    products of the LEADING ones are kept, and one more term has the variance and skewness of the
    rest.
    """
    if len(leading_x) != LEADING or len(leading_y) != LEADING:
        raise ValueError(f"each side needs {LEADING} eigenvalues")
    return elementwise(spectral_formula, (standardised, triangles, *leading_x, *leading_y))


cdef double poisson_depth(double normal_depth, double mean) noexcept nogil:
    """-log of a Poisson count's tail, where that of the normal like it is `normal_depth`."""
    cdef double excess = sqrt(fabs(2 * normal_depth / mean))
    return mean * ((1 + excess) * log1p(excess) - excess)


cdef double far_tail(double bulk, double spectral, double rows, double trusted_depth,
                     double cap) noexcept nogil:
    cdef double trusted = min(-spectral, trusted_depth * cbrt(rows))
    cdef double far = poisson_depth(trusted, rows) - poisson_depth(-spectral, rows) - trusted
    return max(bulk, min(far, cap))


cdef double far_formula(const double* arguments, const void* shared) except? 1:
    return far_tail(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4])


def log_far_tail(bulk, spectral, rows, trusted_depth, cap):
    """The greater of two log tails, of which the second is continued and capped.

    Below -trusted_depth rows^(1/3), `spectral` falls only as that of a count of mean `rows`.
    """
    return elementwise(far_formula, (bulk, spectral, rows, trusted_depth, cap))


cdef double overlap_formula(const double* arguments, const void* shared) except? 1:
    return log_outside(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4])


def log_overlap_outside(n, a, b, lower, upper):
    """log P(k <= lower or k >= upper) for the overlap k of a and b random rows out of n."""
    return elementwise(overlap_formula, (n, a, b, lower, upper))


cdef double cauchy_tail(const double* log_pvalues, const double* weights, Py_ssize_t count,
                        double log_cap, double slack, double half_at) noexcept nogil:
    """The log of a Cauchy variable's tail beyond T, the weighted mean of cot(pi p).

    Each p is capped, and those of weight 0 are passed over. A positive T is first lowered by
    slack T / (T + half_at).
    """
    # Under e^-40, cot(pi p) is 1 / (pi p) and dwarfs the rest. So raising such p-values by a common
    # factor, out of reach of underflow, raises the result by the same.
    cdef double lift = 0, total = 0, scores = 0
    cdef Py_ssize_t k
    for k in range(count):
        if weights[k] > 0:
            lift = max(lift, -40 - log_pvalues[k])
    for k in range(count):
        if weights[k] > 0:
            total += weights[k]
            scores += weights[k] / tan(M_PI * exp(min(log_pvalues[k] + lift, log_cap)))
    scores /= total
    if scores > 0:
        scores -= slack * scores / (scores + half_at)
    return log(atan2(1, scores) / M_PI) - lift


def log_cauchy_tail(const double[:, ::1] log_pvalues, const double[:, ::1] weights, double log_cap,
                    double slack, double half_at):
    """`cauchy_tail` of each row."""
    result = np.empty(log_pvalues.shape[0])
    cdef double[::1] out = result
    cdef Py_ssize_t i
    for i in range(out.shape[0]):
        out[i] = cauchy_tail(&log_pvalues[i, 0], &weights[i, 0], weights.shape[1], log_cap, slack,
                             half_at)
    return result
