# The scale of one column: its standard deviation or, beside wild values, that of the rest.
#
# Differences of values near 1e308 overflow, and tasks flush those under 2e-308 to zero. So values
# are first multiplied by a power of two, which is exact, and only then subtracted.

from libc.math cimport isfinite
from libc.stdint cimport uint64_t

from fasthsic._native.simd cimport set_low_bit, vec

cdef enum:
    MOST_WILD = 5  # distinct values: enough for a survey's codes, and fewer than a real group has
    # In deviations. Wider gaps are closed to this, where the kernel is 0 at thrice the bandwidth.
    FARTHEST_GAP = 20
    LAST_BIN = 63  # the range is cut into as many bins as a word has bits

cdef struct Sample:
    # The values of a column. NaN is a missing one. Wild ones make `measure_scale` rewrite them all.
    double* values  # (count,); without `weights`, 2 * LANES more doubles are overwritten
    const double* weights  # (count,): the rows that have each value; NULL for one each
    Py_ssize_t count
    Py_ssize_t zeros  # further rows, whose value is `zero`
    double zero  # 0 on entry

cdef struct Scale:
    # A value x of the sample becomes z = (x * prescale - origin) * factor, 0 for the least.
    double prescale, origin, factor
    double mean, greatest  # of z; the mean, and the variance of 1, are of those that are not wild
    double least_tame, greatest_tame  # the z of the outermost values that are not wild
    double centre, deviation  # that mean and that deviation (ddof 0), in the column's own units
    double low, high  # in the same units: values beyond are wild. Infinite where none is
    Py_ssize_t missing

cdef Scale measure_scale(Sample* sample, bint robust) noexcept nogil
cdef bint may_be_wild(uint64_t bins) noexcept nogil


cdef inline vec mark_bins(vec bins, vec share) noexcept nogil:
    """In each lane, set the bit of the bin that lies this share of the way along the range."""
    # Adding 2^52 leaves the nearest whole number in the low bits.
    return set_low_bit(bins, share * <double>LAST_BIN + 4503599627370496.0)


cdef inline double scaled(const Scale* scale, double value) noexcept nogil:
    return (value * scale.prescale - scale.origin) * scale.factor


cdef inline bint is_finite(const Scale* scale) noexcept nogil:
    """Whether no value that it was measured on is infinite."""
    return isfinite(scale.mean)


cdef inline bint has_wild(const Scale* scale) noexcept nogil:
    return isfinite(scale.low) or isfinite(scale.high)


cdef inline bint is_tame(const Scale* scale, double z) noexcept nogil:
    """For the z of a value, or anything within a few deviations of that."""
    return scale.least_tame - FARTHEST_GAP / 2 < z < scale.greatest_tame + FARTHEST_GAP / 2
