# A column whose rows are sorted into groups, and the bounds on its sizes.
#
# A *group* is a cell or a point. A *cell* holds the rows within one standard deviation, each with
# its own position. A *point* holds rows that share one value, so it needs one sum where a cell
# needs POWERS. A column is all points (few values, or categories), or all cells, or cells and one
# point for the zeros that a sparse matrix leaves out.
#
# One point may be *unlisted*: its rows, the most numerous or the zeros, are never visited. Its sums
# are those over all rows, which are known, less those of the listed groups.
#
# The *gaps* are the rows whose value is missing. They are listed as a further group, after all the
# others. Each has the mean features of the observed rows, which are 0 once centred.

from libc.math cimport cbrt, sqrt
from libc.stdint cimport int32_t

from fasthsic._native.cells.features cimport BAND
from fasthsic._native.reading.column_scale cimport FARTHEST_GAP, MOST_WILD, Scale
from fasthsic._native.simd cimport LANES, round_up

cdef enum:
    STORED_POWERS = 4  # u to u^4; the higher ones are each a product of two
    NO_GROUP = -1

cdef enum Form:
    NUMERIC
    CATEGORICAL  # all points, with the delta kernel, and a rank of 0
    CONSTANT
    INVALID  # infinite, missing where that is not allowed, or with too many categories

cdef struct Group:
    Py_ssize_t first, count  # its rows are order[first:first + count], unless it is unlisted
    Py_ssize_t band  # the first of its BAND features
    double value  # of a point; once a numeric column is sorted, the z of it or of a cell's middle
    double position  # points only

cdef struct SortedColumn:
    # Filled by `sort_column`. Past `sigma`, only NUMERIC and CATEGORICAL columns have any.
    Form form
    Py_ssize_t n, observed
    double sigma  # the bandwidth, in the column's own units: 0 for a constant, NaN for categories
    Scale scale  # of a numeric column
    Py_ssize_t rank
    Py_ssize_t cells, group_count  # the groups are the cells, then the points
    Py_ssize_t unlisted  # a group's index, or NO_GROUP
    Group* groups  # (group_count,), and the gaps if there are any
    int32_t* order  # (stride,): rows, by group; each cell is padded to whole vectors
    double* powers  # (STORED_POWERS, stride): of the cells' rows, in that order; 0 in the padding
    Py_ssize_t stride
    double* point_features  # (points, BAND)


cdef inline bint has_kernel(const SortedColumn* column) noexcept nogil:
    return column.form == NUMERIC or column.form == CATEGORICAL


cdef inline bint is_cell(const SortedColumn* column, Py_ssize_t g) noexcept nogil:
    return g < column.cells


cdef inline bint has_gaps(const SortedColumn* column) noexcept nogil:
    return column.observed < column.n


cdef inline Group* gaps_of(const SortedColumn* column) noexcept nogil:
    return column.groups + column.group_count


cdef inline SortedColumn gap_indicator(const SortedColumn* column, Group* groups) noexcept nogil:
    """Whether each row is missing, as a column of two categories that are kept in `groups` (2,)."""
    cdef SortedColumn indicator = column[0]
    groups[0], groups[1] = gaps_of(column)[0], Group(0, column.observed, 0, 0, 0)
    indicator.form, indicator.groups, indicator.observed = CATEGORICAL, groups, column.n
    indicator.rank, indicator.cells, indicator.group_count, indicator.unlisted = 0, 0, 2, 1
    return indicator


cdef inline double* features_of_point(const SortedColumn* column, Py_ssize_t g) noexcept nogil:
    return column.point_features + (g - column.cells) * BAND


cdef inline Py_ssize_t unlisted_last(const SortedColumn* column, Py_ssize_t step) noexcept nogil:
    """The group to take at each of `group_count` steps, so that the unlisted one comes last."""
    return (column.unlisted + 1 + step) % column.group_count


cdef inline Py_ssize_t most_cells(Py_ssize_t n) noexcept nogil:
    """Standardised values span at most sqrt(2 n); add wild ones, the end cells and rounding."""
    return <Py_ssize_t>sqrt(2.0 * n) + MOST_WILD * FARTHEST_GAP + 3


cdef inline Py_ssize_t most_features(Py_ssize_t n) noexcept nogil:
    """A bound on the rank: two features a cell, or BAND for each value far from all others.

    k values that are BAND / 2 apart have squares that sum to 16 k^3 / 3 <= n, so they have under
    10 cbrt(n) features. The bound doubles that, and allows for the ends and for wild values.
    """
    cdef Py_ssize_t by_cells = 2 * (most_cells(n) - MOST_WILD * FARTHEST_GAP) + BAND
    return round_up(min(by_cells, <Py_ssize_t>(20 * cbrt(n)) + 8 * BAND) + MOST_WILD * BAND, 8)


cdef inline Py_ssize_t padded_rows(Py_ssize_t n) noexcept nogil:
    """The stride: under a vector of padding for each cell, and 8 that `list_equal` may write.

    As doubles it is an odd number of cache lines, which keeps the powers in different cache sets.
    """
    return round_up(n + LANES * most_cells(n), 16) + 8
