"""The null of T = sum(A * B), for U-centred matrices, when the rows of B are shuffled.

Its first three moments are exact, and depend on each matrix only through its `Summary`. The mean is
0, and the variance is 2 |A|^2 |B|^2 / (n (n - 3)). Pearson's type III curve with those moments
gives the bulk (Kazi-Aoual, Hitier, Sabatier and Lebreton 1995). For large n, T tends to a sum of
chi-squares weighted by the products of the two matrices' eigenvalues (Zhang, Filippi, Gretton and
Sejdinovic 2018), which gives the far tail.

The effective rows are n over the geometric mean of the kurtoses of A's and of B's entries. They are
about n for two balanced binary variables, and for two sparse binary ones they are the expected
number of rows in which both are 1.
"""

from collections import namedtuple

import numpy as np

from libc.math cimport INFINITY, sqrt

from fasthsic._native.nulls.summary cimport LEADING, PowerSums, Summary, cubed_norm, from_python
from fasthsic._native.nulls.tails cimport (
    Spectrum, far_tail, gamma_tail, is_far, least_skewness, spectral_tail,
)

cdef enum:
    MOST_RUNGS = 9

# From permutation nulls and exact tables of continuous, sparse and few-valued variables;
# bench/studies/independence.py measures the outcome. With fewer effective rows than the first, a
# few rows decide T. Under the second, a two-by-two table's lattice shows at the 5% level.
cdef double LEAST_EFFECTIVE_ROWS = 4, LEAST_EFFECTIVE_ROWS_TWO_BY_TWO = 400

Moments = namedtuple("Moments", "deviation skewness effective_rows rough")
UnitSpectrum = namedtuple("UnitSpectrum", "triangles leading_x leading_y")


cdef double skewness_of(double n, const PowerSums* x, const PowerSums* y) noexcept nogil:
    # Each term counts the ways for three pairs to cover 2 to 6 rows.
    cdef double c = x.cubes / cubed_norm(x.squares), t = x.triangles / cubed_norm(x.squares)
    cdef double C = y.cubes / cubed_norm(y.squares), T = y.triangles / cubed_norm(y.squares)
    # The sum over k of a term over n (n - 1) ... (n - k + 1), by Horner's rule.
    cdef double widest = 0 if n < 5 else (48 + (0 if n < 6 else 64 / (n - 5))) / (n - 4)
    cdef double third = (t - 2 * c) * (T - 2 * C) * widest, pairs = n * (n - 3) / 2
    third = (56 * c * C + 24 * (c - t) * (C - T) + third) / (n - 3)
    third = (24 * c * C + 8 * t * T + third) / (n - 2)
    return (4 * c * C + third) / (n * (n - 1)) * pairs * sqrt(pairs)


cdef double freedom(double n, const Summary* summary) noexcept nogil:
    """A variable's number of distinct values less one; but 1 if its kernel sees two clusters.

    Then A is about ff' for one feature f, whose kurtosis is the least that its skewness allows.
    """
    cdef const PowerSums* sums = &summary.sums
    cdef double scale = sqrt(n * (n - 1) / sums.squares) / sums.squares
    cdef double room = scale * (sqrt(sums.fourths * sums.squares) - sums.cubes) - 1
    if room < -1 / n and sums.triangles > 0.75 * cubed_norm(sums.squares):
        return 1
    return summary.values - 1


cdef bint is_rough(double n, double rows, const Summary* x, const Summary* y) noexcept nogil:
    """Whether a few rows decide T, or a small table puts it on a lattice."""
    if rows >= LEAST_EFFECTIVE_ROWS_TWO_BY_TWO:  # each freedom is at least 1
        return False
    cdef double cells = freedom(n, x) * freedom(n, y)
    return rows < LEAST_EFFECTIVE_ROWS or rows * cells * cells < LEAST_EFFECTIVE_ROWS_TWO_BY_TWO


cdef Spectrum unit_spectrum(const Summary* x, const Summary* y) noexcept nogil:
    cdef Spectrum result
    cdef Py_ssize_t k
    result.triangles = (x.sums.triangles / cubed_norm(x.sums.squares)
                        * (y.sums.triangles / cubed_norm(y.sums.squares)))
    for k in range(LEADING):
        result.leading_x[k] = x.leading[k] / sqrt(x.sums.squares)
        result.leading_y[k] = y.leading[k] / sqrt(y.sums.squares)
    return result


cdef Tails pearson3_tails(double n, const Summary* x, const Summary* y,
                          double product) noexcept nogil:
    """For matrices that are not 0. It reads no eigenvalues, which a screen finds only if needed."""
    cdef Tails out
    out.deviation = null_deviation(n, x.sums.squares, y.sums.squares)
    out.skewness = skewness_of(n, &x.sums, &y.sums)
    out.effective_rows = (x.sums.squares / sqrt(x.sums.fourths) * y.sums.squares
                          / sqrt(y.sums.fourths) / (n - 1))
    out.rough = is_rough(n, out.effective_rows, x, y)
    out.score = product / out.deviation
    cdef double root = 2 / max(out.skewness, least_skewness())  # of the gamma's shape
    out.log_pvalue = out.log_pearson3 = gamma_tail(root * (out.score + root), root * root)
    return out


cdef void take_far_tail(Tails* tails, const Summary* x, const Summary* y) noexcept nogil:
    """Replace a p-value that `is_far`."""
    cdef Spectrum spectrum = unit_spectrum(x, y)
    tails.log_pvalue = far_tail(tails.log_pearson3, spectral_tail(tails.score, &spectrum),
                                tails.effective_rows, not tails.rough)


def moments_of(double n, x, y):
    """Of T, from two `KernelSummary`s of matrices that are not 0."""
    cdef Summary left = from_python(x), right = from_python(y)
    cdef Tails tails = pearson3_tails(n, &left, &right, 0)
    return Moments(tails.deviation, tails.skewness, tails.effective_rows, tails.rough)


def spectrum_of(x, y):
    """tr(AAA) tr(BBB) and the leading eigenvalues, for the same matrices over their norms."""
    cdef Summary left = from_python(x), right = from_python(y)
    cdef Spectrum spectrum = unit_spectrum(&left, &right)
    return UnitSpectrum(spectrum.triangles, tuple(spectrum.leading_x), tuple(spectrum.leading_y))


def smooth_log_pvalues(double n, const double[:, :] products, list x, list y):
    """For each of x's summaries with each of y's; infinity where the null is rough, or is none."""
    result = np.empty((len(x), len(y)))
    cdef double[:, ::1] out = result
    cdef Summary[MOST_RUNGS] right
    cdef Summary left
    cdef Tails tails
    cdef Py_ssize_t a, b
    assert len(y) <= MOST_RUNGS
    for b in range(len(y)):
        right[b] = from_python(y[b])
    for a in range(len(x)):
        left = from_python(x[a])
        for b in range(len(y)):
            out[a, b] = INFINITY
            if not left.sums.squares * right[b].sums.squares > 0:
                continue
            tails = pearson3_tails(n, &left, &right[b], products[a, b])
            if tails.rough:
                continue
            if is_far(tails.log_pearson3):
                take_far_tail(&tails, &left, &right[b])
            out[a, b] = tails.log_pvalue
    return result
