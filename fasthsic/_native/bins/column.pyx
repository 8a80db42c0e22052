"""A column in bins, on each of which its kernel is taken to be constant.

Few values, or categories, each have a bin. Other numbers are cut at steps of a third of their
deviation, and bins that hold many of the rows are split at their means, which resolves the bulk
of a skewed column. A bin's place is the mean of its rows. The bins depend neither on the order
of the rows nor on how they are stored.
"""

from libc.math cimport NAN, cbrt, ceil
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, take_bytes, take_doubles, take_indices, take_int32
from fasthsic._native.cells.column cimport (
    CATEGORICAL, CONSTANT, INVALID, NUMERIC, Group, SortedColumn, gaps_of, most_cells,
)
from fasthsic._native.cells.counting_sort cimport PARTS
from fasthsic._native.cells.points cimport hash_table_size, sort_into_points
from fasthsic._native.cells.sorting cimport most_points, most_values, scale_of_points
from fasthsic._native.lanes cimport take_floats
from fasthsic._native.reading.chunks cimport ColumnLimits, Entries, widen_bytes
from fasthsic._native.reading.column_scale cimport (
    MOST_WILD, Sample, Scale, is_finite, is_tame, measure_scale, scaled,
)

cdef enum:
    # If a bin has over one in HEAVY rows, as none of a normal column has, all are split to LIGHT.
    HEAVY = 6
    LIGHT = 14
    MOST_SPLITS = 20

# A step is about the narrowest bandwidth. The odd ratio keeps the values of a regular column off
# the edges, where rounding would choose their bin; and so does the margin beside a mean.
cdef double STEPS_A_DEVIATION = 3.0731, MARGIN = 1.4142e-5
cdef double LEAST_SPLIT = 0.003  # deviations between the parts of a bin: no kernel sees less
cdef double FAR_AWAY = 1e3  # deviations, from every value to the bin of the gaps


cdef inline Py_ssize_t most_keys(Py_ssize_t n) noexcept nogil:
    return <Py_ssize_t>(STEPS_A_DEVIATION * most_cells(n)) + 4 + MOST_SPLITS


cdef Py_ssize_t most_bins(Py_ssize_t n) noexcept nogil:
    """With the gaps. Rows in k + 2 steps have squares that sum to k^3 / (12 steps^2) <= n."""
    cdef Py_ssize_t steps = <Py_ssize_t>cbrt(12 * STEPS_A_DEVIATION ** 2 * n) + 3
    return max(steps + MOST_WILD + MOST_SPLITS, <Py_ssize_t>MOST_VALUES + 1) + 2


cdef void carve_bins(Arena* arena, ColumnLimits limits, Bins* bins) noexcept nogil:
    cdef Py_ssize_t n = limits.n, values = most_points(limits) + 2
    bins.sizes, bins.places = take_doubles(arena, most_bins(n)), take_doubles(arena, most_bins(n))
    bins.is_tame = <uint8_t*>take_bytes(arena, most_bins(n))
    bins.values.groups = <Group*>take_bytes(arena, values * sizeof(Group))
    bins.values.order = take_int32(arena, n + 8)  # which `list_equal` may write
    bins.keys = bins.sorting.keys = take_int32(arena, n)
    bins.sorting.cursors = take_int32(arena, values * PARTS)
    bins.sorting.hash_table = take_int32(arena, hash_table_size(most_points(limits)))
    bins.rows, bins.offsets = take_int32(arena, n), take_floats(arena, n)
    bins.starts = take_indices(arena, most_bins(n) + 1)
    bins.tallies_of_parts = bins.positions = take_int32(arena, n)
    bins.tallies = <Tally*>take_bytes(arena, most_keys(n) * sizeof(Tally))


cdef inline Py_ssize_t list_rows(const Group* group, Py_ssize_t start, Bins* bins) noexcept nogil:
    memcpy(bins.rows + start, bins.values.order + group.first, group.count * sizeof(int32_t))
    return start + group.count


cdef void take_slice(Py_ssize_t number, Bins* bins) noexcept nogil:
    """Give a bin to each of some values. Those of other slices share one more, the last."""
    cdef const SortedColumn* values = &bins.values
    cdef const Group* groups = values.groups
    cdef Py_ssize_t first = number * MOST_VALUES, listed = 0, g
    cdef Py_ssize_t own = min(<Py_ssize_t>MOST_VALUES, values.group_count - first)
    cdef bint has_unlisted = first <= values.unlisted < first + own
    bins.count = own + 1 if bins.slices > 1 else own
    bins.unlisted = values.unlisted - first if has_unlisted else own
    bins.sizes[own] = bins.observed
    for g in range(own):
        bins.sizes[g], bins.places[g] = groups[first + g].count, groups[first + g].value
        bins.sizes[own] -= bins.sizes[g]
        bins.starts[g] = listed
        if g != bins.unlisted:
            listed = list_rows(groups + first + g, listed, bins)
    bins.starts[own] = listed
    if has_unlisted:  # else the last bin is the one that is not listed
        for g in range(values.group_count):
            if not first <= g < first + own:
                listed = list_rows(groups + g, listed, bins)
    bins.starts[bins.count], bins.gaps = listed, bins.rows + listed
    if bins.observed < bins.n:
        listed = list_rows(gaps_of(values), listed, bins)
    bins.starts[bins.count + 1] = listed


cdef void bin_values(bint robust, bint keep_gaps, Bins* bins) noexcept nogil:
    """For a column that is sorted into few values, or into categories."""
    cdef SortedColumn* values = &bins.values
    cdef Group* gaps = gaps_of(values)
    cdef Scale scale
    cdef Py_ssize_t g
    memset(bins.is_tame, 0, MOST_VALUES + 1)
    if bins.form == NUMERIC and values.group_count:
        scale = scale_of_points(robust, values)
        bins.sigma = scale.deviation
        for g in range(values.group_count):
            bins.is_tame[g] = is_tame(&scale, scaled(&scale, values.groups[g].value))
            values.groups[g].value = scaled(&scale, values.groups[g].value) - scale.mean
    bins.observed = values.observed
    if keep_gaps and gaps.count:
        gaps.value, bins.kept_gaps, bins.observed = FAR_AWAY + bins.n, values.group_count, bins.n
        values.group_count += 1
    bins.slices = (values.group_count + MOST_VALUES - 1) // MOST_VALUES
    bins.count = 0
    if values.group_count > 1:
        take_slice(0, bins)


cdef Tally move_above(int32_t cut, int32_t key, int32_t new_key, Bins* bins) noexcept nogil:
    """Give a new key to the entries of one whose position is above a cut."""
    cdef int32_t* keys = bins.keys
    cdef const int32_t* positions = bins.positions
    cdef int64_t total = 0
    cdef int32_t rows = 0, moves
    cdef Py_ssize_t i
    for i in range(bins.entries):
        moves = -((keys[i] == key) & (positions[i] > cut))  # all bits or none
        keys[i] += moves & (new_key - key)
        rows, total = rows - moves, total + (moves & positions[i])
    return Tally(rows, total, False, 0, 0)


cdef Py_ssize_t split_heavy(Py_ssize_t count, double unit, int32_t zero, Bins* bins) noexcept nogil:
    """Split the keys from 1 on, heaviest first, for half a point of power; return their new count.

    A deviation is `unit` positions. The rows that are not stored lie at `zero`, in `unlisted`.
    """
    cdef Tally* tallies = bins.tallies
    cdef Py_ssize_t zeros = bins.n - bins.entries, stop = count + MOST_SPLITS, key, k
    cdef Py_ssize_t parts = HEAVY
    cdef Tally upper
    cdef int32_t cut
    while count < stop:
        key = 0
        for k in range(1, count):
            if not tallies[k].is_final and (key == 0 or tallies[k].rows > tallies[key].rows):
                key = k
        if key == 0 or tallies[key].rows * parts <= bins.observed:
            break
        cut = <int32_t>(<double>tallies[key].total / tallies[key].rows + MARGIN * unit + 1)
        upper = move_above(cut, key, count, bins)
        if key == bins.unlisted and zero > cut:
            upper.rows, upper.total = upper.rows + zeros, upper.total + zeros * <int64_t>zero
            bins.unlisted = count
        tallies[key].rows -= upper.rows
        tallies[key].total -= upper.total
        tallies[key].is_final = upper.is_final = not upper.rows or (
            <double>upper.total / upper.rows - <double>tallies[key].total / tallies[key].rows
            < LEAST_SPLIT * unit)
        if upper.rows:
            tallies[count], count = upper, count + 1
        parts = LIGHT
    return count


cdef inline int32_t step_of(double z, double origin) noexcept nogil:
    return <int32_t>(z * STEPS_A_DEVIATION + origin)


cdef Py_ssize_t cut_into_steps(double* values, Scale scale, double zero, double unit,
                               Bins* bins) noexcept nogil:
    """Turn the values into z, and fill the keys and their tallies; return how many there are.

    The key of a gap is 0. Positions are whole numbers, whose sums do not depend on their order.
    """
    cdef int32_t* keys = bins.keys
    cdef int32_t* positions = bins.positions
    cdef Tally* tallies = bins.tallies
    # The mean is in the middle of a step, so that a column and its mirror image have the same.
    cdef double mean = scale.mean * STEPS_A_DEVIATION, origin = ceil(mean) - mean + 2.5
    cdef Py_ssize_t count = step_of(scale.greatest, origin) + 2, i
    cdef Py_ssize_t zeros = bins.n - bins.entries
    cdef double z, below_all = -origin / STEPS_A_DEVIATION
    for i in range(bins.entries):
        z = scaled(&scale, values[i])
        values[i] = z = z if z == z else below_all
        keys[i], positions[i] = step_of(z, origin), <int32_t>(z * unit)
    memset(tallies, 0, count * sizeof(Tally))
    for i in range(bins.entries):
        tallies[keys[i]].rows += 1
        tallies[keys[i]].total += positions[i]
    if zeros:
        bins.unlisted = step_of(zero, origin)
        tallies[bins.unlisted].rows += zeros
        tallies[bins.unlisted].total += zeros * <int64_t>(zero * unit)
    return count


cdef inline double mean_of(const Tally* tally, double unit) noexcept nogil:
    return (<double>tally.total / tally.rows + 0.5) / unit  # positions were rounded down


cdef void sort_rows(const Entries* entries, Bins* bins) noexcept nogil:
    """Fill the rows and their offsets, once each key's tally has its cursor and its place."""
    cdef const int32_t* keys = bins.keys
    cdef const double* values = entries.values
    cdef int32_t* rows = bins.rows
    cdef float* offsets = bins.offsets
    cdef Tally* tallies = bins.tallies
    cdef Tally* tally
    cdef Py_ssize_t i, at
    for i in range(entries.count):
        tally = tallies + keys[i]
        at, tally.cursor = tally.cursor, tally.cursor + 1
        rows[at], offsets[at] = i, values[i] - tally.place
    if entries.rows:
        for i in range(entries.count):
            rows[i] = entries.rows[rows[i]]
    for i in range(bins.starts[bins.count], entries.count):
        offsets[i] = -bins.unlisted_offset


cdef void bin_numbers(Entries* entries, bint keep_gaps, Bins* bins) noexcept nogil:
    """For a column of many values."""
    cdef Sample sample = Sample(entries.values, NULL, entries.count, entries.n - entries.count, 0)
    widen_bytes(entries)
    cdef Scale scale = measure_scale(&sample, entries.conventions.robust)
    if not is_finite(&scale):
        bins.form = INVALID
        return
    bins.sigma, bins.observed = scale.deviation, bins.n - scale.missing
    bins.entries, bins.unlisted, bins.has_offsets = entries.count, NO_BIN, True
    cdef double zero = scaled(&scale, sample.zero) if sample.zeros else 0
    cdef double unit = 2.0 ** 30 / (scale.greatest + 1), rows = 0, squares = 0
    cdef Py_ssize_t keys = cut_into_steps(entries.values, scale, zero, unit, bins)
    keys = split_heavy(keys, unit, <int32_t>(zero * unit), bins)
    cdef Py_ssize_t count = 0, listed = 0, key_of_zeros = bins.unlisted, key
    cdef Tally* tally = bins.tallies + max(key_of_zeros, 0)
    if sample.zeros:
        bins.unlisted_offset = zero - mean_of(tally, unit)
    for key in range(1, keys):
        tally = bins.tallies + key
        if tally.rows:
            tally.cursor, tally.place = listed, mean_of(tally, unit) + bins.unlisted_offset
            bins.starts[count], bins.sizes[count] = listed, tally.rows
            bins.places[count] = mean_of(tally, unit) - scale.mean
            bins.is_tame[count] = is_tame(&scale, mean_of(tally, unit))
            if bins.is_tame[count]:
                rows, squares = rows + tally.rows, squares + tally.rows * bins.places[count] ** 2
            if key == key_of_zeros:
                bins.unlisted, listed = count, listed - sample.zeros
            count, listed = count + 1, listed + tally.rows
    bins.count, bins.blur, bins.gaps = count, max(1 - squares / rows, 0.0), bins.rows + listed
    bins.starts[count] = bins.tallies.cursor = listed
    bins.starts[count + 1] = bins.starts[count + 2] = entries.count
    sort_rows(entries, bins)
    if keep_gaps and scale.missing:
        bins.sizes[count], bins.places[count] = scale.missing, FAR_AWAY + bins.n
        bins.is_tame[count] = False
        bins.kept_gaps, bins.count, bins.observed = count, count + 1, bins.n


cdef void bin_column(Entries* entries, bint keep_gaps, Bins* bins) noexcept nogil:
    """Only a NUMERIC or CATEGORICAL column has any bins. The entries' values are overwritten."""
    cdef SortedColumn* values = &bins.values
    cdef Py_ssize_t most = most_values(entries) if entries.categorical else MOST_VALUES - 1
    bins.n = bins.observed = values.n = entries.n
    bins.form = CATEGORICAL if entries.categorical else NUMERIC
    bins.sigma, bins.kept_gaps, bins.slices = NAN if entries.categorical else 0, NO_BIN, 1
    bins.has_offsets, bins.unlisted_offset = False, 0
    # It does not count the zeros that are not stored.
    if sort_into_points(entries, most, bins.sorting.keys, bins.sorting.cursors,
                        bins.sorting.hash_table, values) and values.group_count <= most:
        bin_values(entries.conventions.robust, keep_gaps, bins)
    elif entries.categorical:
        bins.form = INVALID
    else:
        bin_numbers(entries, keep_gaps, bins)
    if bins.observed < bins.n and not entries.conventions.allows_missing:
        bins.form = INVALID
    elif bins.form != INVALID and bins.count < 2:
        bins.form = CONSTANT
