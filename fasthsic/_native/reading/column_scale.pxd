# Standardising one column, at any scale that float64 holds.
#
# Differences of values near 1e308 overflow, and tasks flush those under 2e-308 to zero. So values
# are first multiplied by a power of two, which is exact, and only then subtracted.

from libc.math cimport fabs, isfinite, ldexp, sqrt

from fasthsic._native.simd cimport (
    LANES, lane, lane_sum, load, round_up, splat, vec, vector_max, vector_min,
)

cdef struct Scale:
    # A value x becomes z = (x * prescale - origin) * factor, which is 0 for the least value.
    double prescale, origin, factor
    double mean, greatest  # of z


cdef inline double scaled(Scale scale, double value) noexcept nogil:
    return (value * scale.prescale - scale.origin) * scale.factor


cdef inline bint is_finite(Scale scale) noexcept nogil:
    """Whether all the values that it was measured on are."""
    return isfinite(scale.mean)


cdef inline Scale unit_range(double least, double greatest) noexcept nogil:
    """The scale that takes `least` to 0 and `greatest`, if it is larger, to 1."""
    # Within 2^-500 to 2^500 a range, which is at least 2^-53 of the values, and its reciprocal are
    # far from both limits. A factor of 2^600 brings any other magnitude within those bounds.
    cdef double size = max(fabs(least), fabs(greatest)), prescale = 1
    if size > ldexp(1, 500):
        prescale = ldexp(1, -600)
    elif size < ldexp(1, -500):
        prescale = ldexp(1, 600)
    cdef double span = greatest * prescale - least * prescale
    return Scale(prescale, least * prescale, 1 / span if span > 0 else 1, 0, 0)


cdef inline Scale unit_deviation(Scale scale, double greatest, double mean,
                                 double variance) noexcept nogil:
    """From `unit_range`, and the mean and variance of its z, the scale with variance 1."""
    cdef double ratio = 1 / sqrt(variance) if variance > 0 else 1
    scale.factor *= ratio
    scale.mean, scale.greatest = mean * ratio, scaled(scale, greatest)
    return scale


cdef inline Scale measure_scale(double* values, Py_ssize_t count, Py_ssize_t n) noexcept nogil:
    """The scale that gives variance 1 (ddof 0) to `count` >= 1 values and n - count zeros.

    Up to 2 * LANES doubles after the values are overwritten.
    """
    cdef Py_ssize_t whole = round_up(count, 2 * LANES), i
    cdef vec low = splat(values[0] if count == n else 0), high = low, a, b
    for i in range(count, whole):
        values[i] = values[0]
    for i from 0 <= i < whole by 2 * LANES:
        a = load(values + i)
        b = load(values + i + LANES)
        low = vector_min(low, vector_min(a, b))
        high = vector_max(high, vector_max(a, b))
    cdef double least = lane(low, 0), greatest = lane(high, 0)
    for i in range(LANES):
        least, greatest = min(least, lane(low, i)), max(greatest, lane(high, i))

    # On [0, 1], with both ends taken, the variance is at least 1 / (2 n), so one pass is enough.
    # A NaN, which the extremes may have missed, or an infinity makes the mean NaN.
    cdef Scale scale = unit_range(least, greatest)
    cdef vec total = splat(0), squares = splat(0)
    for i in range(count, whole):
        values[i] = least  # adds 0 to both sums
    for i from 0 <= i < whole by 2 * LANES:
        a = (load(values + i) * scale.prescale - scale.origin) * scale.factor
        b = (load(values + i + LANES) * scale.prescale - scale.origin) * scale.factor
        total += a + b
        squares += a * a + b * b
    cdef double zero = scaled(scale, 0) if count < n else 0
    cdef double mean = (lane_sum(total) + (n - count) * zero) / n
    return unit_deviation(scale, greatest, mean,
                          (lane_sum(squares) + (n - count) * zero * zero) / n - mean * mean)
