"""One column's Gaussian kernel (sigma = its standard deviation), as rows sorted into cells.

The features exp(-(z - j / 2)^2) of the standardised value z multiply out to the kernel, up to a
constant factor. The line is cut into cells of width 1. On each, BAND features matter, and each is
within 1e-7 of a polynomial in the place u within the cell. So a sum over rows of features times
anything needs only the sums of u^0 to u^7 times it in each cell, whatever the tails are like.

Rows that share a value form a point group, which needs one sum in place of eight: that is the
counting path, for few-valued and categorical columns and for the zeros of a sparse one. The largest
point group's rows are never visited, since sums of a centred vector over all rows are 0.
"""

import numpy as np

from libc.math cimport cbrt, isfinite, sqrt
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from fasthsic._native.reading.chunks cimport Entries
from fasthsic._native.cells.counting_sort cimport (
    PARTS, count_equal, list_equal, reserve, scatter, tally,
)
from fasthsic._native.simd cimport (
    LANES, lane, lane_sum, load, round_up, splat, store, vec, vector_max, vector_min,
)

cdef enum:
    FEW_BYTES = 4  # up to here, a pass for each value beats a counting sort
    MOST_POINTS = 256  # of a numeric column
    ROWS_PER_POINT = 16  # counting pays where values are shared by this many rows

cdef int32_t[256 * 8] SET_BITS
for _byte in range(256):
    for _place, _bit in enumerate([bit for bit in range(8) if _byte >> bit & 1]):
        SET_BITS[8 * _byte + _place] = _bit

cdef double[2 * BAND * POWERS] POLYNOMIALS
for _feature in range(BAND):
    _fit = np.polynomial.Chebyshev.interpolate(
        lambda u: np.exp(-((u - _feature + (BAND - 1) / 2.0) / 2) ** 2), POWERS - 1)
    for _power, _coefficient in enumerate(np.polynomial.chebyshev.cheb2poly(_fit.coef)):
        POLYNOMIALS[_feature * POWERS + _power] = _coefficient
        POLYNOMIALS[(POWERS + _power) * BAND + _feature] = _coefficient


cdef const double* band_polynomials() noexcept nogil:
    return POLYNOMIALS


cdef void features_at(double position, double* out) noexcept nogil:
    cdef Py_ssize_t j, power
    cdef vec value
    for j from 0 <= j < BAND by LANES:
        value = splat(0)
        for power in range(POWERS - 1, -1, -1):
            value = value * position + load(POLYNOMIALS + (POWERS + power) * BAND + j)
        store(out + j, value)


cdef inline Py_ssize_t most_cells(Py_ssize_t n) noexcept nogil:
    """Standardised values span at most sqrt(2 n)."""
    return <Py_ssize_t>sqrt(2.0 * n) + 3


cdef Py_ssize_t most_features(Py_ssize_t n) noexcept nogil:
    """Their squares sum to n, so few of them can be far enough apart to share no feature."""
    return round_up(min(2 * most_cells(n) + BAND, <Py_ssize_t>(20 * cbrt(n)) + 128), 8)


cdef inline Py_ssize_t most_groups(Py_ssize_t n) noexcept nogil:
    return n // 2 + most_cells(n) + MOST_POINTS + 8


cdef inline Py_ssize_t padded_rows(Py_ssize_t n) noexcept nogil:
    return round_up(n + LANES * most_cells(n), 16) + 8


cdef Py_ssize_t design_size(Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t rank = most_features(n)
    return round_up(5 * padded_rows(n) + 8 * most_groups(n) + (MOST_POINTS + 1) * BAND + 2048
                    + rank * (2 * rank + 1), 8)


cdef Py_ssize_t count_bytes(const Entries* entries, Group* groups, int32_t* cursors) noexcept nogil:
    """Fill a point group for each distinct byte, and return how many there are."""
    cdef Py_ssize_t found = 0, first = 0, count
    cdef uint8_t least = 255, greatest = 0, flip = entries.flip
    cdef Py_ssize_t i
    cdef int byte
    for i in range(entries.count):
        least = min(least, <uint8_t>(entries.bytes[i] ^ flip))
        greatest = max(greatest, <uint8_t>(entries.bytes[i] ^ flip))
    cdef bint few = greatest - least < FEW_BYTES
    if not few:
        tally(entries.bytes, entries.count, 256, cursors)
    for byte in range(least, greatest + 1):
        count = (count_equal(entries.bytes, entries.count, byte ^ flip) if few
                 else reserve(cursors + (byte ^ flip) * PARTS, first))
        if count:
            groups[found] = Group(first, count, 0, byte - <double>flip, 0)
            found, first = found + 1, first + count
    return found


cdef Py_ssize_t count_values(const Entries* entries, Py_ssize_t most, Group* groups, int32_t* keys,
                             int32_t* table) noexcept nogil:
    """Give groups the distinct values, and entries their `keys`; -1 if there are over `most`."""
    cdef Py_ssize_t i, found = 0
    cdef int bits = 8, group
    cdef uint64_t pattern, slot
    cdef double value
    while (<Py_ssize_t>1 << bits) < 4 * most:
        bits += 1
    memset(table, 0xFF, <size_t>4 << bits)
    for i in range(entries.count):
        value = entries.values[i] + 0.0  # -0 becomes 0
        memcpy(&pattern, &value, 8)
        slot = ((pattern ^ pattern >> 32) * 0x9E3779B97F4A7C15ULL) >> (64 - bits)
        group = table[slot]
        while group >= 0 and groups[group].value != value:
            slot = (slot + 1) & ((<uint64_t>1 << bits) - 1)
            group = table[slot]
        if group < 0:
            if found == most or not isfinite(value):
                return -1
            group = table[slot] = found
            groups[group].value = value
            found += 1
        keys[i] = group
    return found


cdef void lay_out_points(const Entries* entries, Design* design, const int32_t* keys,
                         int32_t* cursors) noexcept nogil:
    """Choose the rest group, and sort the other groups' rows."""
    cdef Group* groups = design.groups
    cdef Py_ssize_t g, i, first = 0, count = entries.count
    cdef Py_ssize_t found = design.group_count
    if entries.bytes == NULL:
        tally(keys, count, found, cursors)
        for g in range(found):
            groups[g].first, groups[g].count = first, reserve(cursors + g * PARTS, first)
            first += groups[g].count
    design.rest = 0
    if count < entries.n:
        design.rest = design.group_count
        for g in range(design.group_count):
            if groups[g].value == 0:
                design.rest = g
        if design.rest == design.group_count:
            groups[design.rest] = Group(0, 0, 0, 0, 0)
            design.group_count += 1
    else:
        for g in range(design.group_count):
            if groups[g].count > groups[design.rest].count:
                design.rest = g
    groups[design.rest].count += entries.n - count
    if entries.bytes == NULL:
        scatter(keys, count, cursors, design.order)
    elif found and groups[found - 1].value - groups[0].value >= FEW_BYTES:
        scatter(entries.bytes, count, cursors, design.order)
    else:
        for g in range(found):
            if g != design.rest:
                list_equal(entries.bytes, count, <uint8_t><int>groups[g].value, SET_BITS,
                           design.order + groups[g].first)
    for g in range(found if entries.rows else 0):
        for i in range(groups[g].first, groups[g].first + groups[g].count * (g != design.rest)):
            design.order[i] = entries.rows[design.order[i]]


cdef void place_points(Design* design, double least, double scale, int32_t* bands) noexcept nogil:
    """Give every group its band. `bands` flags the cells that hold rows, points aside."""
    cdef Py_ssize_t g, cell, last = 0, top = 0, band = 0
    cdef Group* group
    cdef double z
    for g in range(design.group_count):
        group = design.groups + g
        if g >= design.cells:
            z = (group.value - least) * scale
            group.band = <Py_ssize_t>z
            group.position = 2 * (z - group.band) - 1
            features_at(group.position, design.point_features + (g - design.cells) * BAND)
        bands[group.band], top = 1, max(top, group.band)
    for cell in range(top + 1):
        if bands[cell]:
            band += min(2 * (cell - last), <Py_ssize_t>BAND)  # empty stretches get no features
            bands[cell], last = band, cell
    for g in range(design.group_count):
        design.groups[g].band = bands[design.groups[g].band]
    design.rank = band + BAND


cdef void standardise_points(Design* design, int32_t* bands) noexcept nogil:
    cdef Group* groups = design.groups
    cdef double least = groups[0].value, span = 0, mean = 0, variance = 0, gap
    cdef Py_ssize_t g
    for g in range(design.group_count):
        least = min(least, groups[g].value)
    for g in range(design.group_count):
        span = max(span, groups[g].value - least)
    if not isfinite(span + 1 / span):
        design.form = INVALID
        return
    for g in range(design.group_count):
        mean += groups[g].count * ((groups[g].value - least) / span) / design.n
    for g in range(design.group_count):
        gap = (groups[g].value - least) / span - mean
        variance += groups[g].count * gap * gap / design.n
    place_points(design, least, 1 / span / sqrt(variance), bands)


cdef void sort_into_cells(const Entries* entries, Design* design, int32_t* keys, int32_t* cursors,
                          int32_t* bands) noexcept nogil:
    cdef double* x = entries.values
    cdef Py_ssize_t n = entries.n, count = entries.count, whole = round_up(count, 2 * LANES)
    cdef Py_ssize_t i, cell, size, first = 0, stride = design.stride
    cdef vec low = splat(x[0] if count == n else 0), high = low, a, b
    cdef vec total = splat(0), squares = splat(0)
    cdef double least, greatest, scale, zero, mean
    cdef double* u = design.powers
    cdef int32_t* order = design.order
    for i in range(count, whole):
        x[i] = x[0]
    for i from 0 <= i < whole by 2 * LANES:
        a = load(x + i)
        b = load(x + i + LANES)
        low = vector_min(low, vector_min(a, b))
        high = vector_max(high, vector_max(a, b))
    least, greatest = lane(low, 0), lane(high, 0)
    for i in range(LANES):
        least, greatest = min(least, lane(low, i)), max(greatest, lane(high, i))
    scale = 1 / (greatest - least)
    for i in range(count, whole):
        x[i] = least
    for i from 0 <= i < whole by 2 * LANES:
        a = (load(x + i) - least) * scale
        b = (load(x + i + LANES) - least) * scale
        total += a + b
        squares += a * a + b * b
    zero = -least * scale if count < n else 0
    mean = (lane_sum(total) + (n - count) * zero) / n
    scale /= sqrt((lane_sum(squares) + (n - count) * zero * zero) / n - mean * mean)
    if not isfinite(scale):
        design.form = INVALID
        return
    for i in range(count):
        x[i] = (x[i] - least) * scale
        keys[i] = <int32_t>x[i]
        x[i] = 2 * (x[i] - keys[i]) - 1
    cdef Py_ssize_t cells = <Py_ssize_t>((greatest - least) * scale) + 1
    tally(keys, count, cells, cursors)
    for cell in range(cells):
        size = reserve(cursors + cell * PARTS, first)
        if size:
            design.groups[design.cells] = Group(first, size, cell, 0, 0)
            design.cells += 1
            first += round_up(size, LANES)
            for i in range(first - LANES, first):
                order[i] = count
    scatter(keys, count, cursors, order)
    x[count] = 0  # for the padding, which then adds nothing to sums of powers
    for i in range(first):
        u[i] = x[order[i]]
    for i in range(first if entries.rows else 0):
        order[i] = entries.rows[min(<Py_ssize_t>order[i], count - 1)]
    for i from 0 <= i < first by LANES:
        a = load(u + i)
        b = a * a
        store(u + stride + i, b)
        store(u + 2 * stride + i, b * a)
        store(u + 3 * stride + i, b * b)
    design.group_count = design.cells
    if count < n:
        design.rest = design.cells
        design.groups[design.rest] = Group(0, n - count, 0, 0, 0)
        design.group_count += 1
    place_points(design, least, scale, bands)


cdef void build_design(Entries* entries, double* scratch, Design* design) noexcept nogil:
    """Sort a column into groups, in `design_size(n)` doubles of scratch."""
    cdef Py_ssize_t n = entries.n, stride = padded_rows(n), rank = most_features(n), found, i
    cdef int32_t* keys = <int32_t*>(scratch + 4 * stride)
    cdef int32_t* small_table = keys + 2 * stride
    memset(design, 0, sizeof(Design))
    design.n, design.stride, design.rest = n, stride, -1
    design.powers, design.order = scratch, keys + stride
    design.point_features = scratch + 5 * stride + 2048
    design.means = design.point_features + (MOST_POINTS + 1) * BAND
    design.covariance = design.means + rank
    design.basis = design.covariance + rank * rank
    design.groups = <Group*>(design.basis + rank * rank)
    design.spare = scratch + design_size(n)
    cdef int32_t* cursors = <int32_t*>(design.groups + most_groups(n))
    cdef int32_t* bands = cursors + PARTS * most_groups(n)
    cdef Py_ssize_t most = (max(n // 2, 5) if entries.categorical
                            else min(2 + entries.count // ROWS_PER_POINT, <Py_ssize_t>MOST_POINTS))
    if entries.bytes:
        found = count_bytes(entries, design.groups, cursors)
    else:
        if not entries.categorical:
            most = min(most, 32)  # so that a continuous column is found out quickly
        found = count_values(entries, most, design.groups, keys,
                             small_table if most <= 1024 else <int32_t*>scratch)
    memset(bands, 0, 4 * most_cells(n))
    if 0 <= found <= most:
        design.group_count = found
        lay_out_points(entries, design, keys, cursors)
        if design.group_count == 1:
            design.form = CONSTANT
        elif entries.categorical:
            design.form = CATEGORICAL
        else:
            standardise_points(design, bands)
    elif entries.categorical:
        design.form = INVALID
    else:
        if entries.bytes:
            for i in range(entries.count):
                entries.values[i] = (entries.bytes[i] ^ entries.flip) - <double>entries.flip
        sort_into_cells(entries, design, keys, cursors, bands)
