# The straight-line trend of a numeric column, whose sign a screen reports.

from libc.stdint cimport int32_t

from fasthsic._native.cells.column cimport (
    NO_GROUP, NUMERIC, Group, SortedColumn, has_gaps, is_cell,
)
from fasthsic._native.reading.column_scale cimport is_tame


cdef inline double height(const SortedColumn* column, const Group* group) noexcept nogil:
    """A group's z less the mean; 0 if it is wild, which leaves the sum over rows 0."""
    return group.value - column.scale.mean if is_tame(&column.scale, group.value) else 0


cdef inline double trend_with(const SortedColumn* column, const double* centred) noexcept nogil:
    """The sum of height times a vector (n,) that sums to 0; and 0 for categories."""
    cdef const Group* group
    cdef const int32_t* rows
    cdef const double* positions
    cdef double base = 0, result = 0
    cdef double[4] totals, slopes
    cdef Py_ssize_t g, i, u
    if column.form != NUMERIC:
        return 0
    if column.unlisted != NO_GROUP:
        base = height(column, column.groups + column.unlisted)
    for g in range(column.group_count + has_gaps(column)):
        if g == column.unlisted:
            continue
        group = column.groups + g
        rows, positions = column.order + group.first, column.powers + group.first
        for u in range(4):  # four chains, so that no addition waits for the last
            totals[u] = slopes[u] = 0
        for i in range(0, group.count - group.count % 4, 4):
            for u in range(4):
                totals[u] += centred[rows[i + u]]
                if is_cell(column, g):
                    slopes[u] += centred[rows[i + u]] * positions[i + u]
        for i in range(group.count - group.count % 4, group.count):
            totals[0] += centred[rows[i]]
            if is_cell(column, g):
                slopes[0] += centred[rows[i]] * positions[i]
        result += (totals[0] + totals[1] + totals[2] + totals[3]) * (
            (height(column, group) if g < column.group_count else 0) - base)
        if is_cell(column, g) and is_tame(&column.scale, group.value):
            result += (slopes[0] + slopes[1] + slopes[2] + slopes[3]) / 2
    return result
