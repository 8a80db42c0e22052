"""Logarithms of upper tail probabilities, finite and ordered far past underflow.

The gamma tail is the regularised incomplete gamma function. That of a weighted sum of chi-squares
is the saddlepoint approximation of saddlepoint.pxd. A statistic may be a number or an array.
"""

import numpy as np

from libc.math cimport INFINITY, M_PI, atan2, cbrt, erfc, exp, fabs, lgamma, log, log1p, sqrt, tan

from fasthsic._native.nulls.formulas cimport elementwise
from fasthsic._native.nulls.hypergeometric cimport log_outside
from fasthsic._native.nulls.saddlepoint cimport normal_score
from fasthsic._native.nulls.summary cimport LEADING

# Sums over E effective rows are normal down to a log p of about this times -E^(1/3) (Cramer).
cdef double TRUSTED_DEPTH = 3
cdef double MOST_SHAPE = 1000  # for a gamma tail's series, whose length grows as the root of that

LOG_FAR, LEAST_SKEWNESS = log_far(), least_skewness()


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


cdef double gamma_formula(double value, double shape, const void* parameters) noexcept nogil:
    return gamma_tail(value, shape)


def log_gamma_tail(value, shape):
    """log P(G >= value) for a gamma variable G of scale 1."""
    return elementwise(gamma_formula, value, shape, NULL)


cdef struct Terms:
    const double* weights
    const double* degrees
    Py_ssize_t count


cdef double sum_formula(double value, double unused, const void* parameters) noexcept nogil:
    cdef const Terms* terms = <const Terms*>parameters
    return log_normal_tail(normal_score(value, terms.weights, terms.degrees, terms.count))


def log_chi_square_sum_tail(value, const double[::1] weights, const double[::1] degrees):
    """log P(sum of weights[k] * chi-square(degrees[k]) >= value), for one sum.

    The weights are non-negative and not all 0. Degrees need not be whole.
    """
    cdef Terms terms = Terms(&weights[0], &degrees[0], weights.shape[0])
    return elementwise(sum_formula, value, 0, &terms)


cdef double spectral_tail(double score, const Spectrum* spectrum) noexcept nogil:
    cdef double[LEADING * LEADING + 1] weights, degrees
    cdef double squares = 1, cubes = spectrum.triangles, mean = 0, weight
    cdef Py_ssize_t count = 0, i, j
    for i in range(LEADING):
        for j in range(LEADING):
            weight = max(spectrum.leading_x[i], 0.0) * max(spectrum.leading_y[j], 0.0)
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
    return log_normal_tail(normal_score(score * sqrt(2) + mean, weights, degrees, count))


cdef double spectral_formula(double score, double unused, const void* parameters) noexcept nogil:
    return spectral_tail(score, <const Spectrum*>parameters)


def log_spectral_tail(score, double triangles, leading_x, leading_y):
    """The tail of sum(w (chi-square(1) - 1)) / sqrt(2), whose weights have squares that sum to 1.

    The weights are the products of two sets of eigenvalues, and their cubes sum to `triangles`. The
    products of the LEADING ones are kept, and one more term has the variance and skewness of the
    rest.
    """
    cdef Spectrum spectrum
    spectrum.triangles, spectrum.leading_x, spectrum.leading_y = triangles, leading_x, leading_y
    return elementwise(spectral_formula, score, 0, &spectrum)


cdef double poisson_depth(double normal_depth, double mean) noexcept nogil:
    """-log of a Poisson count's tail, where that of the normal like it is `normal_depth`."""
    cdef double excess = sqrt(fabs(2 * normal_depth / mean))
    return mean * ((1 + excess) * log1p(excess) - excess)


cdef double far_tail(double bulk, double spectral, double rows, bint bulk_is_safe) noexcept nogil:
    cdef double trusted = min(-spectral, TRUSTED_DEPTH * cbrt(rows))
    cdef double far = poisson_depth(trusted, rows) - poisson_depth(-spectral, rows) - trusted
    return max(bulk, min(far, log_far() if bulk_is_safe else 0.0))


cdef struct Trust:
    double rows
    bint bulk_is_safe


cdef double far_formula(double bulk, double spectral, const void* parameters) noexcept nogil:
    cdef const Trust* trust = <const Trust*>parameters
    return far_tail(bulk, spectral, trust.rows, trust.bulk_is_safe)


def log_far_tail(bulk, spectral, double rows, bint bulk_is_safe):
    """The greater of two log tails; but the first wherever it is safe and over LOG_FAR.

    Below -TRUSTED_DEPTH rows^(1/3), `spectral` falls only as that of a count of mean `rows`.
    """
    cdef Trust trust = Trust(rows, bulk_is_safe)
    return elementwise(far_formula, bulk, spectral, &trust)


cdef struct Margins:
    double n, a, b


cdef double overlap_formula(double lower, double upper, const void* parameters) noexcept nogil:
    cdef const Margins* margins = <const Margins*>parameters
    return log_outside(margins.n, margins.a, margins.b, lower, upper)


def log_overlap_outside(double n, double a, double b, lower, upper):
    """log P(k <= lower or k >= upper) for the overlap k of a and b random rows out of n."""
    cdef Margins margins = Margins(n, a, b)
    return elementwise(overlap_formula, lower, upper, &margins)


cdef double cauchy_tail(const double* log_pvalues, const double* weights, Py_ssize_t count,
                        double log_cap, double slack, double half_at) noexcept nogil:
    """The log of a Cauchy variable's tail beyond T, the weighted mean of cot(pi p).

    Each p is capped, and those of weight 0 are passed over. A positive T is first lowered by
    slack T / (T + half_at). A p-value that is alone stays as it is.
    """
    # Under e^-40, cot(pi p) is 1 / (pi p) and dwarfs the rest. So raising such p-values by a common
    # factor, out of reach of underflow, raises the result by the same.
    cdef double total = 0, scores = 0, least = 0
    cdef Py_ssize_t k, joined = 0
    for k in range(count):
        if weights[k] > 0:
            least, joined = min(least, log_pvalues[k]), joined + 1
    if joined <= 1:
        return least
    cdef double lift = max(-40 - least, 0.0)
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
