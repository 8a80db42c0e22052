"""The scale of one column, and the one rule for wild values.

The outermost values of a column are wild if a wide gap parts them from a rest that is not constant,
and they are codes or slips: a minority of the rows, with at most MOST_WILD distinct values. A heavy
tail has no such gap, and a real group of rows has more values, so both keep the plain deviation.

A gap is measured in the rest's range, and in its *spread* E[d^2] / E|d|, for the distances d from
its mean. That is 1.25 deviations of a normal, but half the step between two values however rare one
of them is, so the few large counts of a sparse column are not wild.

Errors in the last digits are no scale. Values that differ only by rounding count as one. But no
shape tells a code beside small values, 0 0 1 0 9999, from a rare count beside small errors,
0 0 0.0001 0 1. Only the units do, so a rest about one whole number has no wild small counts.
"""

from libc.math cimport INFINITY, NAN, fabs, floor, isinf, ldexp, rint, sqrt
from libc.stdint cimport uint64_t

from fasthsic._native.simd cimport (
    LANES, count_bits64, keep_if_equal, lane, lane_sum, leading_zeros, load, lowest_bit, or_lanes,
    round_up, splat, vec, vector_max, vector_min,
)

cdef double GAP_IN_SPREADS = 15  # 19 deviations of a normal; beside 0 and 1, 9 is out and 8 is not
# A value that occurs once is weaker evidence than a repeated code: even in a Cauchy sample, it is
# seldom this many ranges out. A code need only be one range out.
cdef double LONE_GAP_IN_RANGES = 5
# More rows with values of their own than this share, and than two, are a group, such as a marker's.
cdef double MOST_LONE_SHARE = 0.02
cdef double LEAST_REST = 5  # rows: fewer lie close together by chance
cdef double LAST_DIGITS = 1e-15  # of a value: a few roundings

cdef struct End:
    # The outermost distinct values at one end, outermost first, and their rows.
    double[MOST_WILD + 1] values  # negated at the low end, so that they always fall
    double[MOST_WILD + 1] rows

cdef struct Moments:
    # Of the values that `unit_range` takes to [0, 1], on that scale.
    double rows, mean, variance, mean_distance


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
    return Scale(prescale, least * prescale, 1 / span if span > 0 else 1, 0, 0, 0, 0, 0, 0,
                 -INFINITY, INFINITY, 0)


cdef inline void to_unit_deviation(Scale* scale, double greatest, double mean,
                                   double variance) noexcept nogil:
    """From `unit_range`, and the mean and variance of its z, to the scale with variance 1."""
    cdef double deviation = sqrt(variance) if variance > 0 else 0
    cdef double ratio = 1 / deviation if deviation else 1, span = 1 / scale.factor
    scale.centre = (scale.origin + mean * span) / scale.prescale
    scale.deviation = deviation * span / scale.prescale
    scale.factor *= ratio
    scale.mean, scale.greatest = mean * ratio, scaled(scale, greatest)
    scale.greatest_tame = scale.greatest


cdef inline double rows_at(const Sample* sample, Py_ssize_t i) noexcept nogil:
    return sample.weights[i] if sample.weights else 1


cdef Moments moments_within(const Sample* sample, double least, double greatest) noexcept nogil:
    cdef Scale scale = unit_range(least, greatest)
    cdef double zeros = sample.zeros if least <= 0 <= greatest else 0
    cdef double zero = scaled(&scale, 0) if zeros else 0
    cdef double rows = zeros, total = zeros * zero, gap
    cdef Py_ssize_t i
    for i in range(sample.count):
        if least <= sample.values[i] <= greatest:
            rows += rows_at(sample, i)
            total += rows_at(sample, i) * scaled(&scale, sample.values[i])
    cdef double mean = total / rows
    cdef double distances = zeros * fabs(zero - mean), squares = distances * fabs(zero - mean)
    for i in range(sample.count):
        if least <= sample.values[i] <= greatest:
            gap = fabs(scaled(&scale, sample.values[i]) - mean)
            distances += rows_at(sample, i) * gap
            squares += rows_at(sample, i) * gap * gap
    return Moments(rows, mean, squares / rows, distances / rows)


cdef inline bint exceeds(double a, double b) noexcept nogil:
    """By more than rounding. Where both sides of the second test are flushed to 0, it holds."""
    return a > b and a - b >= LAST_DIGITS * fabs(a)


cdef inline void offer(End* end, double value, double rows) noexcept nogil:
    """Count a value if it is among the outermost so far. NaN is not."""
    cdef int k = MOST_WILD, j
    if not value >= end.values[k]:
        return
    while k and end.values[k - 1] <= value:
        k -= 1
    if end.values[k] != value:
        if k and not exceeds(end.values[k - 1], value):
            k -= 1
        elif not exceeds(value, end.values[k]):
            end.values[k] = value  # the outermost stands for those that count as one
        else:
            for j in range(MOST_WILD, k, -1):
                end.values[j], end.rows[j] = end.values[j - 1], end.rows[j - 1]
            end.values[k], end.rows[k] = value, 0
    end.rows[k] += rows


cdef void find_ends(const Sample* sample, End* low, End* high) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(MOST_WILD + 1):
        low.values[i] = high.values[i] = -INFINITY
    for i in range(sample.count):
        offer(low, -sample.values[i], rows_at(sample, i))
        offer(high, sample.values[i], rows_at(sample, i))
    if sample.zeros:
        offer(low, 0, sample.zeros)
        offer(high, 0, sample.zeros)


cdef inline double gap_before(const End* end, int k, const Scale* scale) noexcept nogil:
    """From the k-th value to the next one out, in the units of z.

    It may overflow: to NaN or, where the compiler fuses a multiply-add, to either infinity.
    """
    cdef double gap = end.values[k - 1] * scale.prescale - end.values[k] * scale.prescale
    return fabs(gap) * scale.factor


cdef inline bint stands_apart(const End* end, int count, double rest) noexcept nogil:
    """Whether `count` values, if any, lie far enough out, for the rest's other end (negated)."""
    if not count:
        return True
    cdef double prescale = unit_range(-rest, end.values[count]).prescale
    cdef double edge = end.values[count] * prescale
    cdef double ranges = 1 if end.rows[count - 1] > 1 else LONE_GAP_IN_RANGES
    return end.values[count - 1] * prescale - edge > ranges * (edge + rest * prescale)


cdef inline bint is_small_count(double value, double least, double greatest) noexcept nogil:
    """Whether a rest is one whole number but for errors, and `value` a count a few steps from it.

    Whole numbers have a spread of at least 1/2, so without the errors it would not be wild.
    """
    cdef double span = greatest - least, whole = rint(least)
    return (span < 0.5 and least - span <= whole <= greatest + span and value >= 0
            and 1 <= rint(fabs(value - whole)) <= 1 + GAP_IN_SPREADS / 2)


cdef bint are_wild(const Sample* sample, double rows, const End* low, int below, const End* high,
                   int above, Moments* rest) noexcept nogil:
    """The rule, for the `below` lowest and `above` highest values. If so, `rest` is filled."""
    cdef double least = -low.values[below], greatest = high.values[above], wild = 0, lone = 0, count
    cdef int k
    if not (exceeds(greatest, least) and stands_apart(high, above, -least)
            and stands_apart(low, below, greatest)):
        return False
    if ((below and is_small_count(-low.values[below - 1], least, greatest))
            or (above and is_small_count(high.values[above - 1], least, greatest))):
        return False
    for k in range(below + above):
        count = low.rows[k] if k < below else high.rows[k - below]
        wild += count
        if count == 1:
            lone += 1
    if 2 * wild >= rows or rows - wild < LEAST_REST or lone > max(2.0, MOST_LONE_SHARE * rows):
        return False
    rest[0] = moments_within(sample, least, greatest)
    cdef Scale scale = unit_range(least, greatest)
    cdef double needed = GAP_IN_SPREADS * rest.variance / rest.mean_distance
    return ((not below or gap_before(low, below, &scale) > needed)
            and (not above or gap_before(high, above, &scale) > needed))


cdef inline double beyond_edge(const End* end, int count, const Scale* scale,
                               double value) noexcept nogil:
    """How far one of the `count` wild values lies from the rest, with wide gaps closed."""
    cdef double distance = 0, gap
    while count and end.values[count] < value:
        gap = gap_before(end, count, scale)
        distance += gap if gap < FARTHEST_GAP else FARTHEST_GAP
        count -= 1
    return distance


cdef void rewrite(Sample* sample, const End* low, int below, const End* high, int above,
                  Scale* scale) noexcept nogil:
    """Replace each value by its z, and the rest's `scale` by one that leaves those as they are."""
    cdef double bottom = beyond_edge(low, below, scale, INFINITY)
    cdef double* value
    cdef Py_ssize_t i
    scale.least_tame, scale.greatest_tame = bottom, bottom + scale.greatest
    scale.low = -low.values[below] if below else -INFINITY
    scale.high = high.values[above] if above else INFINITY
    for i in range(sample.count + 1 if sample.zeros else sample.count):
        value = sample.values + i if i < sample.count else &sample.zero
        if value[0] < scale.low:
            value[0] = bottom - beyond_edge(low, below, scale, -value[0])
        elif value[0] > scale.high:
            value[0] = scale.greatest_tame + beyond_edge(high, above, scale, value[0])
        else:
            value[0] = min(bottom + scaled(scale, value[0]), scale.greatest_tame)  # for rounding
    scale.greatest = scale.greatest_tame + beyond_edge(high, above, scale, INFINITY)
    scale.mean += bottom
    scale.prescale, scale.origin, scale.factor = 1, 0, 1


cdef void tame(Sample* sample, double rows, Scale* scale) noexcept nogil:
    """If there are wild values, as many as there can be, replace `scale` and the values."""
    cdef End low, high
    cdef Moments rest
    cdef int wild, below, above
    find_ends(sample, &low, &high)
    for wild in range(MOST_WILD, 0, -1):
        for below in range(wild + 1):
            above = wild - below
            if are_wild(sample, rows, &low, below, &high, above, &rest):
                scale[0] = unit_range(-low.values[below], high.values[above])
                to_unit_deviation(scale, high.values[above], rest.mean, rest.variance)
                rewrite(sample, &low, below, &high, above, scale)
                return


cdef bint may_be_wild(uint64_t bins) noexcept nogil:
    """From the bins that hold values: False if no gap near an end can be as wide as the rest."""
    cdef int[MOST_WILD + 1] low, high
    cdef int k, occupied = count_bits64(bins)
    if occupied < 2 * (MOST_WILD + 1):
        return True
    if occupied > LAST_BIN // 2 + 2 + MOST_WILD:  # the rest has under half the range
        return False
    for k in range(MOST_WILD + 1):
        low[k], high[k] = lowest_bit(bins), LAST_BIN - leading_zeros(bins)
        bins ^= (<uint64_t>1 << low[k]) | (<uint64_t>1 << high[k])
    # A distance is within one bin of that between the bins, for the gap and for the range.
    for k in range(1, MOST_WILD + 1):
        if (high[k - 1] - high[k] + 2 > high[k] - low[MOST_WILD - k]
                or low[k] - low[k - 1] + 2 > high[MOST_WILD - k] - low[k]):
            return True
    return False


cdef inline bint are_small_counts(const Sample* sample, double span) noexcept nogil:
    """Whole numbers have a spread of at least 1/2, so within a short span none is wild."""
    cdef Py_ssize_t i
    cdef bint whole = span - 1 <= GAP_IN_SPREADS / 2
    for i in range(sample.count):
        whole &= sample.values[i] == floor(sample.values[i])
    return whole


cdef inline void find_extremes(Sample* sample, double* least, double* greatest) noexcept nogil:
    """Of the values that are not NaN; infinity and minus infinity if there are none."""
    cdef double* values = sample.values
    cdef Py_ssize_t whole = round_up(sample.count, 2 * LANES), i
    cdef vec low = splat(0 if sample.zeros else INFINITY), high = -low, a, b
    cdef vec other_low = low, other_high = high
    for i in range(sample.count, whole):
        values[i] = NAN
    for i from 0 <= i < whole by 2 * LANES:  # given a NaN, these return their second argument
        a = load(values + i)
        b = load(values + i + LANES)
        low, other_low = vector_min(a, low), vector_min(b, other_low)
        high, other_high = vector_max(a, high), vector_max(b, other_high)
    low, high = vector_min(low, other_low), vector_max(high, other_high)
    least[0], greatest[0] = lane(low, 0), lane(high, 0)
    for i in range(LANES):
        least[0], greatest[0] = min(least[0], lane(low, i)), max(greatest[0], lane(high, i))
    for i in range(sample.count, whole):
        values[i] = least[0]  # whose z adds 0 to every sum


cdef inline uint64_t sum_moments(const Sample* sample, const Scale* scale, bint skip_missing,
                                 Moments* moments) noexcept nogil:
    """Fill the rows, mean and variance of z, and return the bins that hold values.

    On [0, 1], with both ends taken, the variance is at least 1 / (2 n), so one pass is enough.
    Without `skip_missing`, a NaN makes the mean NaN.
    """
    cdef Py_ssize_t whole = round_up(sample.count, 2 * LANES), i
    cdef double zero = scaled(scale, 0) if sample.zeros else 0
    cdef vec total = splat(0), squares = splat(0), seen = splat(0), a, b
    cdef vec bins = mark_bins(splat(0), splat(zero))
    for i from 0 <= i < whole by 2 * LANES:
        a = (load(sample.values + i) * scale.prescale - scale.origin) * scale.factor
        b = (load(sample.values + i + LANES) * scale.prescale - scale.origin) * scale.factor
        if skip_missing:
            seen += keep_if_equal(a, a, splat(1)) + keep_if_equal(b, b, splat(1))
            a, b = keep_if_equal(a, a, a), keep_if_equal(b, b, b)
        total += a + b
        squares += a * a + b * b
        bins = mark_bins(mark_bins(bins, a), b)
    moments.rows = sample.zeros + sample.count - (whole - lane_sum(seen) if skip_missing else 0)
    moments.mean = (lane_sum(total) + sample.zeros * zero) / moments.rows
    moments.variance = ((lane_sum(squares) + sample.zeros * zero * zero) / moments.rows
                        - moments.mean * moments.mean)
    return or_lanes(bins)


cdef Scale measure_scale(Sample* sample, bint robust) noexcept nogil:
    """The scale that gives variance 1 to a sample or, if `robust`, to what is not wild in it.

    A constant, or a sample with nothing but NaN, has a deviation of 0. One with `weights` must be
    finite and have no `zeros`.
    """
    cdef double least, greatest
    cdef Moments moments
    cdef Scale scale
    cdef Py_ssize_t missing = 0, i
    cdef uint64_t bins
    if sample.weights:
        least = greatest = sample.values[0]
        for i in range(sample.count):
            least, greatest = min(least, sample.values[i]), max(greatest, sample.values[i])
        scale, moments = unit_range(least, greatest), moments_within(sample, least, greatest)
        robust = robust and not are_small_counts(sample, greatest - least)
    else:
        find_extremes(sample, &least, &greatest)
        if isinf(least) or isinf(greatest):
            scale = unit_range(0, 0)
            if least > greatest:
                scale.missing = sample.count
            else:
                scale.mean = NAN
            return scale
        scale = unit_range(least, greatest)
        bins = sum_moments(sample, &scale, False, &moments)
        if moments.mean != moments.mean:
            bins = sum_moments(sample, &scale, True, &moments)
            missing = sample.zeros + sample.count - <Py_ssize_t>moments.rows
        robust = robust and may_be_wild(bins)
    to_unit_deviation(&scale, greatest, moments.mean, moments.variance)
    if robust:
        tame(sample, moments.rows, &scale)
    scale.missing = missing
    return scale
