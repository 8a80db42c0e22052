# A column's linear trend with a target's t, given the covariates and without its wild values.
#
# The slope's variance is White's sandwich, sum(x^2 e^2) / sum(x^2)^2 for the residuals e of t, or
# the ordinary one if that is larger: the sandwich is far too small where a few rows hold x.

from libc.math cimport sqrt

from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.null_model cimport NullModel, Target

cdef struct Trend:
    double correlation
    double score  # of the slope, as a standard normal


cdef inline double within_bins(const Bins* bins, const double* trend) noexcept nogil:
    """What the places miss of sum(z t)."""
    cdef double[4] totals = [0, 0, 0, 0]  # so that no addition waits for the last
    cdef Py_ssize_t listed = bins.starts[bins.count + 1] if bins.has_offsets else 0, i, u
    for i in range(0, listed - listed % 4, 4):
        for u in range(4):
            totals[u] += bins.offsets[i + u] * trend[bins.rows[i + u]]
    for i in range(listed - listed % 4, listed):
        totals[0] += bins.offsets[i] * trend[bins.rows[i]]
    return (totals[0] + totals[1]) + (totals[2] + totals[3])


cdef inline Trend find_trend(const Bins* bins, const NullModel* model, const Target* target,
                             const double* sums, const double* residual_sums, double explained,
                             double freedom) noexcept nogil:
    """From the array's sums by bin, plain and of the bins' residuals; the sum of squares that the
    model has `explained` of the column; and the degrees of freedom that it leaves.
    """
    cdef Py_ssize_t start = target.stop - 2, b
    cdef double rows = 0, total = 0, squares = 0, product = within_bins(bins, target.trend)
    cdef double plain_product = product, sandwich = 0, weights = 0, x, fitted
    cdef const double* own
    for b in range(bins.count):
        if bins.is_tame[b]:
            own = sums + b * model.width + start
            rows, total, squares = rows + bins.sizes[b], total + own[0], squares + own[1]
            plain_product += bins.places[b] * own[0]
            product += bins.places[b] * residual_sums[b * model.width + start]
    cdef double scatter = squares - total * total / rows, slope = plain_product / rows  # var z = 1
    freedom -= bins.observed - rows + 1
    if not (freedom > 0 and scatter > 1e-5 * squares and explained < rows):
        return Trend(0, 0)
    for b in range(bins.count):
        if bins.is_tame[b]:
            own, x = sums + b * model.width + start, bins.places[b]
            fitted = total / rows + slope * x
            sandwich += x * x * (own[1] - fitted * (2 * own[0] - bins.sizes[b] * fitted))
            weights += x * x * bins.sizes[b]
    if not weights > 0:  # one value, beside gaps that are kept
        return Trend(0, 0)
    cdef double correlation = max(-1.0, min(product / sqrt((rows - explained) * scatter), 1.0))
    cdef double ordinary = weights * max(scatter / rows - slope * slope, 1e-3 * scatter / rows)
    cdef double t = correlation * sqrt(freedom / (1 + 1e-12 - correlation * correlation)
                                       / max(sandwich / ordinary, 1.0))
    # Student's t as a normal score (Abramowitz and Stegun 26.7.8).
    return Trend(correlation, t * (1 - 1 / (4 * freedom)) / sqrt(1 + t * t / (2 * freedom)))
