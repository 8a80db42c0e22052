"""From a column's entries to a `SortedColumn`: its form, its scale, its groups and their bands."""

from libc.math cimport NAN
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_bytes, take_doubles, take_int32
from fasthsic._native.cells.column cimport (
    CATEGORICAL, CONSTANT, INVALID, NO_GROUP, NUMERIC, STORED_POWERS, Form, Group, SortedColumn,
    features_of_point, gaps_of, has_gaps, is_cell, most_cells, padded_rows,
)
from fasthsic._native.cells.counting_sort cimport PARTS, reserve, scatter, tally
from fasthsic._native.cells.features cimport BAND, features_at
from fasthsic._native.cells.points cimport (
    BYTE_VALUES, FEW_KEYS, hash_table_size, list_equal, sort_into_points,
)
from fasthsic._native.reading.chunks cimport ColumnLimits, Entries, widen_bytes
from fasthsic._native.reading.column_scale cimport Sample, Scale, is_finite, measure_scale, scaled
from fasthsic._native.simd cimport LANES, load, round_up, store, vec

cdef enum:
    ROWS_PER_POINT = 16  # a point's BAND features pay once this many rows share them
    MOST_HASHED_VALUES = 32  # of wide numbers, so that a continuous column is found out quickly
    ALWAYS_CATEGORIES = 5  # a handful of rows cannot tell labels from an ID


cdef inline Py_ssize_t most_categories(Py_ssize_t n) noexcept nogil:
    """With under two rows to a category, a column is like an ID, which outscores every feature."""
    return max(n // 2, <Py_ssize_t>ALWAYS_CATEGORIES)


cdef Py_ssize_t most_values(const Entries* entries) noexcept nogil:
    """With more distinct stored values than this, a column is not made into points."""
    if entries.categorical:
        return most_categories(entries.n)
    cdef Py_ssize_t most = BYTE_VALUES if entries.bytes else <Py_ssize_t>MOST_HASHED_VALUES
    return min(2 + entries.count // ROWS_PER_POINT, most)  # two values are always points


cdef Py_ssize_t most_points(ColumnLimits limits) noexcept nogil:
    """One for each byte or category, and one for zeros that are not stored."""
    return max(<Py_ssize_t>BYTE_VALUES, most_categories(limits.n) if limits.categorical else 0) + 1


cdef void carve_sorting(Arena* arena, ColumnLimits limits, SortingBuffers* buffers,
                        SortedColumn* column) noexcept nogil:
    """Take the buffers that sorting needs, and those of the column that it fills."""
    cdef Py_ssize_t n = limits.n
    cdef Py_ssize_t groups = max(most_points(limits), most_cells(n) + 1) + 1  # zeros, and gaps
    column.stride = padded_rows(n)
    column.groups = <Group*>take_bytes(arena, groups * sizeof(Group))
    column.order = take_int32(arena, column.stride)
    column.powers = take_doubles(arena, STORED_POWERS * column.stride)
    column.point_features = take_doubles(arena, (BYTE_VALUES + 1) * BAND)  # categories have none
    buffers.keys = take_int32(arena, n)
    buffers.byte_keys = <uint8_t*>take_bytes(arena, n + 16)
    buffers.cursors = take_int32(arena, groups * PARTS)
    buffers.hash_table = take_int32(arena, hash_table_size(most_points(limits)))
    buffers.band_of_cell = take_int32(arena, most_cells(n))


cdef void assign_bands(Scale scale, int32_t* band_of_cell, SortedColumn* column) noexcept nogil:
    """Give points their positions and features, all groups their bands, and the column its rank.

    On entry a cell's `band` is its number on the line. The next cell's band starts two features
    on, but an empty run of cells adds at most BAND: features that no row has are left out.
    """
    cdef Py_ssize_t cells = <Py_ssize_t>scale.greatest + 1, previous = 0, band = 0, g, cell
    cdef Group* group
    cdef double z
    memset(band_of_cell, 0, cells * sizeof(int32_t))
    for g in range(column.group_count):
        group = column.groups + g
        if is_cell(column, g):
            group.value = group.band + 0.5
        else:
            group.value = z = scaled(&scale, group.value)
            group.band = <Py_ssize_t>z
            group.position = 2 * (z - group.band) - 1
            features_at(group.position, features_of_point(column, g))
        band_of_cell[group.band] = 1  # for now, only that it holds rows
    for cell in range(cells):
        if band_of_cell[cell]:
            band += min(2 * (cell - previous), <Py_ssize_t>BAND)
            band_of_cell[cell], previous = band, cell
    for g in range(column.group_count):
        column.groups[g].band = band_of_cell[column.groups[g].band]
    column.rank = band + BAND


cdef Scale scale_of_points(bint robust, SortedColumn* column) noexcept nogil:
    """`measure_scale`, with each value weighted by its rows. It may rewrite the values."""
    cdef double[BYTE_VALUES + 1] values, weights
    cdef Py_ssize_t g
    for g in range(column.group_count):
        values[g], weights[g] = column.groups[g].value, column.groups[g].count
    cdef Sample sample = Sample(&values[0], &weights[0], column.group_count, 0, 0)
    cdef Scale scale = measure_scale(&sample, robust)
    for g in range(column.group_count):
        column.groups[g].value = values[g]
    return scale


cdef void fill_powers(const double* positions, Py_ssize_t length,
                      SortedColumn* column) noexcept nogil:
    """powers[p - 1, i] = positions[order[i]]^p, for i below `length`, which is whole vectors."""
    cdef double* u = column.powers
    cdef const int32_t* order = column.order
    cdef Py_ssize_t stride = column.stride, i
    cdef vec position, square
    for i in range(length):
        u[i] = positions[order[i]]
    for i from 0 <= i < length by LANES:
        position = load(u + i)
        square = position * position
        store(u + stride + i, square)
        store(u + 2 * stride + i, square * position)
        store(u + 3 * stride + i, square * square)


cdef inline Py_ssize_t add_cell(Py_ssize_t cell, Py_ssize_t first, Py_ssize_t size,
                                int32_t padding, SortedColumn* column) noexcept nogil:
    """Make a group of any rows from `first` on, and return where the next one starts."""
    cdef Py_ssize_t k
    column.groups[column.cells] = Group(first, size, cell, 0, 0)
    if size:
        column.cells += 1
    for k in range(LANES):
        column.order[first + size + k] = padding
    return first + round_up(size, LANES)


cdef Py_ssize_t order_by_cells(Py_ssize_t count, Py_ssize_t cells, bint gaps,
                               const SortingBuffers* buffers, SortedColumn* column) noexcept nogil:
    """From the keys of `count` entries to the cells and the order; return where the gaps start."""
    cdef const int32_t* keys = buffers.keys
    cdef uint8_t* byte_keys = buffers.byte_keys
    cdef Py_ssize_t length = 0, whole = round_up(count, 16), cell, size, i
    if cells > FEW_KEYS:
        tally(keys, count, cells + 1, buffers.cursors)
        for cell in range(cells):
            size = reserve(buffers.cursors + cell * PARTS, length)
            length = add_cell(cell, length, size, count, column)
        reserve(buffers.cursors + cells * PARTS, length)
        scatter(keys, count, buffers.cursors, column.order)
        return length
    for i in range(count):
        byte_keys[i] = <uint8_t>keys[i]
    memset(byte_keys + count, 0xFF, 16)
    for cell in range(cells):
        size = list_equal(byte_keys, whole, cell, column.order + length)
        length = add_cell(cell, length, size, count, column)
    if gaps:
        list_equal(byte_keys, whole, cells, column.order + length)
    return length


cdef void sort_into_cells(Entries* entries, Scale scale, double zero, const SortingBuffers* buffers,
                          SortedColumn* column) noexcept nogil:
    """Fill the column's groups, order and powers. Each value is replaced by its position.

    The rows that are not stored have the value `zero`.
    """
    cdef double* values = entries.values
    cdef int32_t* keys = buffers.keys
    cdef int32_t* order = column.order
    cdef Py_ssize_t count = entries.count, cells = <Py_ssize_t>scale.greatest + 1, i
    cdef double z
    if scale.missing:  # the gaps sort last
        for i in range(count):
            z = scaled(&scale, values[i])
            values[i] = z if z == z else cells
        scale.prescale, scale.origin, scale.factor = 1, 0, 1
    for i in range(count):
        z = scaled(&scale, values[i])
        keys[i] = <int32_t>z
        values[i] = 2 * (z - keys[i]) - 1
    values[count] = 0  # the padding names this entry, so it adds nothing to sums of powers
    cdef Py_ssize_t length = order_by_cells(count, cells, scale.missing > 0, buffers, column)
    fill_powers(values, length, column)
    if entries.rows:  # so far, `order` numbers the entries
        for i in range(length + scale.missing):
            order[i] = entries.rows[min(<Py_ssize_t>order[i], count - 1)]

    column.group_count = column.cells
    if count < column.n:
        column.unlisted = column.cells
        column.groups[column.unlisted] = Group(0, column.n - count, 0, zero, 0)
        column.group_count += 1
    column.observed = column.n - scale.missing
    gaps_of(column)[0] = Group(length, scale.missing, 0, 0, 0)


cdef Form fill_groups(Entries* entries, const SortingBuffers* buffers,
                      SortedColumn* column) noexcept nogil:
    cdef Py_ssize_t most = most_values(entries)
    cdef Sample sample = Sample(entries.values, NULL, entries.count, entries.n - entries.count, 0)
    cdef Scale scale
    if sort_into_points(entries, most, buffers.keys, buffers.cursors, buffers.hash_table, column):
        if column.group_count <= 1:
            return CONSTANT
        if entries.categorical:  # zeros that were not stored are a category too
            return CATEGORICAL if column.group_count <= most else INVALID
        scale = scale_of_points(entries.conventions.robust, column)
    elif entries.categorical:
        return INVALID
    else:
        widen_bytes(entries)
        scale = measure_scale(&sample, entries.conventions.robust)
        if not is_finite(&scale):
            return INVALID
        sort_into_cells(entries, scale, sample.zero, buffers, column)
    column.sigma, column.scale = scale.deviation, scale
    assign_bands(scale, buffers.band_of_cell, column)
    return NUMERIC


cdef void sort_column(Entries* entries, const SortingBuffers* buffers,
                      SortedColumn* column) noexcept nogil:
    """Fill `column`, which was carved with `buffers`. The entries' values are overwritten."""
    column.n = column.observed = entries.n
    column.unlisted, column.sigma = NO_GROUP, NAN if entries.categorical else 0
    column.rank = column.cells = column.group_count = 0
    column.form = fill_groups(entries, buffers, column)
    if has_gaps(column) and not entries.conventions.allows_missing:
        column.form = INVALID
