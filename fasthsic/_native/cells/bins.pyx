"""From a column's entries to its nodes: see bins.pxd."""

from libc.math cimport ceil
from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_bytes, take_doubles, take_int32
from fasthsic._native.cells.column cimport (
    CATEGORICAL, NO_GROUP, NUMERIC, Group, SortedColumn, gaps_of, has_gaps, most_cells,
)
from fasthsic._native.cells.counting_sort cimport PARTS, reserve, scatter, tally
from fasthsic._native.cells.points cimport hash_table_size, sort_into_points
from fasthsic._native.cells.sorting cimport most_points, most_values, scale_of_points
from fasthsic._native.reading.chunks cimport ColumnLimits, Entries, widen_bytes
from fasthsic._native.reading.column_scale cimport Sample, Scale, is_finite, measure_scale, scaled

# A bin is about as wide as the narrowest bandwidth, which it widens by 8%. The odd ratio keeps the
# values of a regular column off the edges, where rounding would choose their bin.
cdef double BINS_A_DEVIATION = 3.0731


cdef inline Py_ssize_t most_bins(Py_ssize_t n) noexcept nogil:
    return <Py_ssize_t>(BINS_A_DEVIATION * most_cells(n))


cdef void carve_binned(Arena* arena, ColumnLimits limits, Binned* binned) noexcept nogil:
    cdef Py_ssize_t n = limits.n
    cdef Py_ssize_t groups = max(most_points(limits), most_bins(n) + 1) + 1  # zeros, and gaps
    binned.column.groups = <Group*>take_bytes(arena, groups * sizeof(Group))
    binned.column.order = take_int32(arena, n + 8)  # which `list_equal` may write
    binned.node_of_group = take_int32(arena, groups)
    binned.sizes, binned.places = take_doubles(arena, groups), take_doubles(arena, groups)
    binned.sorting.keys = take_int32(arena, n)
    binned.sorting.cursors = take_int32(arena, groups * PARTS)
    binned.sorting.hash_table = take_int32(arena, hash_table_size(most_points(limits)))
    binned.node_of_bin = take_int32(arena, most_bins(n))


cdef inline double middle_bin(const Scale* scale) noexcept nogil:
    """The one around the mean, so that a column and its mirror image have the same bins."""
    return ceil(scale.mean * BINS_A_DEVIATION)


cdef inline int32_t bin_of(double z, double mean, double middle) noexcept nogil:
    return <int32_t>((z - mean) * BINS_A_DEVIATION + (middle + 0.5))


cdef void sort_into_bins(const Entries* entries, double zero, Binned* binned) noexcept nogil:
    """Fill the column's groups and order. Each group's value is a z in its bin."""
    cdef SortedColumn* column = &binned.column
    cdef Scale scale = column.scale
    cdef const double* values = entries.values
    cdef int32_t* keys = binned.sorting.keys
    cdef double middle = middle_bin(&scale), z
    # One to spare, for a value that rounding takes past the edge of the last.
    cdef int32_t bins = bin_of(scale.greatest, scale.mean, middle) + 2
    cdef double past_all = scale.mean + (bins - middle) / BINS_A_DEVIATION
    cdef Py_ssize_t count = entries.count, first = 0, size, i
    for i in range(count):
        z = scaled(&scale, values[i])
        keys[i] = bin_of(z if z == z else past_all, scale.mean, middle)
    tally(keys, count, bins + 1, binned.sorting.cursors)
    for i in range(bins):
        size = reserve(binned.sorting.cursors + i * PARTS, first)
        z = scale.mean + (i - middle) / BINS_A_DEVIATION
        column.groups[column.group_count] = Group(first, size, 0, z, 0)
        column.group_count, first = column.group_count + (size > 0), first + size
    reserve(binned.sorting.cursors + bins * PARTS, first)
    scatter(keys, count, binned.sorting.cursors, column.order)
    if entries.rows:  # so far, `order` numbers the entries
        for i in range(count):
            column.order[i] = entries.rows[column.order[i]]
    if count < column.n:
        column.unlisted = column.group_count
        column.groups[column.unlisted] = Group(0, column.n - count, 0, scaled(&scale, zero), 0)
        column.group_count += 1
    column.observed = column.n - scale.missing
    gaps_of(column)[0] = Group(first, scale.missing, 0, 0, 0)


cdef void gather_nodes(bint into_bins, Binned* binned) noexcept nogil:
    """A node for each group, or for each bin that holds any."""
    cdef const SortedColumn* column = &binned.column
    cdef const Scale* scale = &column.scale
    cdef double middle = middle_bin(scale), place
    cdef Py_ssize_t g, node, number
    if into_bins:
        memset(binned.node_of_bin, 0xFF,  # -1: none yet
               (bin_of(scale.greatest, scale.mean, middle) + 2) * sizeof(int32_t))
    binned.count = 0
    for g in range(column.group_count):
        node, place = binned.count, column.groups[g].value - scale.mean
        if into_bins:
            number = bin_of(column.groups[g].value, scale.mean, middle)
            if binned.node_of_bin[number] < 0:
                binned.node_of_bin[number] = node
            node, place = binned.node_of_bin[number], (number - middle) / BINS_A_DEVIATION
        if node == binned.count:
            binned.sizes[node], binned.places[node] = 0, place
            binned.count += 1
        binned.node_of_group[g] = node
        binned.sizes[node] += column.groups[g].count


cdef bint bin_column(Entries* entries, bint exact, Binned* binned) noexcept nogil:
    """Whether the column is valid, and has two or more nodes. If `exact`, they must be its values.

    The entries' values may be overwritten.
    """
    cdef SortedColumn* column = &binned.column
    cdef Sample sample = Sample(entries.values, NULL, entries.count, entries.n - entries.count, 0)
    cdef Py_ssize_t g
    column.n, column.unlisted, column.cells, column.group_count = entries.n, NO_GROUP, 0, 0
    column.form, column.scale.mean = CATEGORICAL if entries.categorical else NUMERIC, 0
    if sort_into_points(entries, most_values(entries), binned.sorting.keys, binned.sorting.cursors,
                        binned.sorting.hash_table, column):
        if column.group_count < 2:
            return False
        if not entries.categorical:
            column.scale = scale_of_points(entries.conventions.robust, column)
            for g in range(column.group_count):
                column.groups[g].value = scaled(&column.scale, column.groups[g].value)
        elif column.group_count > MOST_BINNED_CATEGORIES:
            return False
    elif exact or entries.categorical:
        return False
    else:
        widen_bytes(entries)
        column.scale = measure_scale(&sample, entries.conventions.robust)
        if not is_finite(&column.scale):
            return False
        sort_into_bins(entries, sample.zero, binned)
    gather_nodes(not (exact or entries.categorical), binned)
    return binned.count > 1 and (entries.conventions.allows_missing or not has_gaps(column))
