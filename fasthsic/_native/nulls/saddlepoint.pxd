# Barndorff-Nielsen's r* for a weighted sum of chi-squares: the normal score of its tail.
#
# The cumulant function is K(s) = -sum(degrees * log(1 - 2 s weights)) / 2. With the largest weight
# scaled to 1, K'(s) = x is solved for gap = 1 - 2 s. 1 / K' is concave in gap, so Newton's steps
# from below rise to the root.

from libc.math cimport copysign, fabs, log, log1p, sqrt


cdef inline double normal_score(double value, const double* weights, const double* degrees,
                                Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t k, top = 0, _
    cdef double x, gap, weight, tilted, slope, bend = 0, step, curved, root
    cdef double deviance = 0, cubes = 0
    for k in range(count):
        if weights[k] > weights[top]:
            top = k
    x = max(value / weights[top], 1e-100)
    gap = degrees[top] / x
    for _ in range(200):
        slope = bend = 0
        for k in range(count):
            weight = max(weights[k], 0.0) / weights[top]
            tilted = weight / (1 - weight + gap * weight)
            slope += degrees[k] * tilted
            bend += degrees[k] * tilted * tilted
        step = slope * (slope / x - 1) / bend
        if not step > 1e-15 * gap:
            break
        gap += step
    for k in range(count):
        weight = max(weights[k], 0.0) / weights[top]
        tilted = weight / (1 - weight + gap * weight)
        # Near the mean the two terms all but cancel, so the logarithm needs every digit.
        deviance += degrees[k] * ((1 - gap) * tilted + (
            log1p((gap - 1) * weight) if gap > 0.5 else log(1 - weight + gap * weight)))
        cubes += degrees[k] * tilted * tilted * tilted
    curved, root = (1 - gap) * sqrt(bend / 2), copysign(sqrt(fabs(deviance)), 1 - gap)
    if fabs(1 - gap) < 1e-4:  # the correction is 0 / 0 at the mean, and tends to skewness / 6
        return root + 8 * cubes / (2 * bend * sqrt(2 * bend)) / 6
    return root + log(curved / root) / root
