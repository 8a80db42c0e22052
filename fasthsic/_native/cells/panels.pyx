"""A column against a target held as panels of its factor.

tr(KHLH) = |F'G|^2, since G is centred. Each panel adds |F'G_panel|^2 >= 0 to that, so leaving some
out gives a lower bound. Below, g is one row of a panel.
"""

from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.cells.column cimport (
    CATEGORICAL, NO_GROUP, Group, SortedColumn, features_of_point, gaps_of, has_gaps, most_features,
)
from fasthsic._native.cells.features cimport BAND, POWERS, mirrored_features, polynomials_by_feature
from fasthsic._native.cells.spectrum cimport Spectrum
from fasthsic._native.simd cimport LANES, lane_sum, load, prefetch, splat, vec

cdef enum:
    TOGETHER = 4  # panels that share one read of a long column; a usual target has no more
    PART_ROWS = 1024  # of a long column at a time: 64 KB of each panel, which stays in the cache
    LONG_COLUMN = 8 * PART_ROWS  # up to here a whole panel stays in the second-level cache

cdef const double* BY_FEATURE = polynomials_by_feature()


cdef void carve_panels(Arena* arena, Py_ssize_t n, PanelBuffers* buffers) noexcept nogil:
    buffers.cross = <vec*>take_doubles(arena, TOGETHER * most_features(n) * LANES)


cdef inline vec point_sum(const int32_t* rows, Py_ssize_t count,
                          const double* panel) noexcept nogil:
    """The sum of some rows of a panel, in four chains so that no addition waits for the last."""
    cdef Py_ssize_t i, u, whole = count - count % 4
    cdef vec[4] sums
    for u in range(4):
        sums[u] = splat(0)
    for i in range(0, whole, 4):
        for u in range(4):
            sums[u] += load(panel + <Py_ssize_t>rows[i + u] * LANES)
    for i in range(whole, count):
        sums[0] += load(panel + <Py_ssize_t>rows[i] * LANES)
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline void cell_moments(const SortedColumn* column, Py_ssize_t start, Py_ssize_t stop,
                              const double* panel, Py_ssize_t ahead, vec* sums) noexcept nogil:
    """sums[p] = the sum of u^p g over order[start:stop]. Fetches the rows `ahead` on."""
    cdef const double* u = column.powers
    cdef Py_ssize_t stride = column.stride, i, p
    cdef vec g, high
    for p in range(POWERS):
        sums[p] = splat(0)
    for i in range(start, stop):
        g = load(panel + <Py_ssize_t>column.order[i] * LANES)
        prefetch(panel + (<Py_ssize_t>column.order[i] + ahead) * LANES)
        high = g * u[3 * stride + i]
        sums[0] += g
        sums[4] += high
        for p in range(3):
            sums[1 + p] += g * u[p * stride + i]
            sums[5 + p] += high * u[p * stride + i]


cdef inline void add_cells(const SortedColumn* column, Py_ssize_t part, Py_ssize_t parts,
                           const double* panel, vec* cross, vec* listed) noexcept nogil:
    """Add one of `parts` equal parts of each cell to `cross`, and its sum of g to `listed`."""
    cdef vec[POWERS] sums
    cdef vec[2] mirrored
    cdef const Group* cell
    cdef Py_ssize_t start, stop, band, g, j
    for g in range(column.cells):
        cell = column.groups + g
        start, stop, band = cell.first, cell.first + cell.count, cell.band
        if parts > 1:
            stop = start + cell.count * (part + 1) // parts
            start += cell.count * part // parts
            if start == stop:
                continue
            cell_moments(column, start, stop, panel, PART_ROWS, sums)
        else:  # in a long list of targets, the next panel is seldom in the cache
            cell_moments(column, start, stop, panel, column.n, sums)
        listed[0] += sums[0]
        for j in range(BAND // 2):
            mirrored_features(BY_FEATURE + j * POWERS, sums, mirrored)
            cross[band + j] += mirrored[0]
            cross[band + BAND - 1 - j] += mirrored[1]


cdef inline void add_points(const SortedColumn* column, const double* means, const double* panel,
                            vec listed, vec* cross) noexcept nogil:
    """Add the points and gaps to `cross`, given the cells' sum of g. That over all rows is 0."""
    cdef const Group* point
    cdef vec total
    cdef Py_ssize_t g
    for g in range(column.cells, column.group_count):
        if g != column.unlisted:
            point = column.groups + g
            total = point_sum(column.order + point.first, point.count, panel)
            listed += total
            add_point(column, g, total, cross)
    if has_gaps(column):
        total = point_sum(column.order + gaps_of(column).first, gaps_of(column).count, panel)
        listed += total
        for g in range(column.rank):
            cross[g] += total * means[g]
    if column.unlisted != NO_GROUP:
        add_point(column, column.unlisted, -listed, cross)


cdef inline void add_point(const SortedColumn* column, Py_ssize_t g, vec total,
                           vec* cross) noexcept nogil:
    cdef const double* features = features_of_point(column, g)
    cdef Py_ssize_t band = column.groups[g].band, j
    for j in range(BAND):
        cross[band + j] += total * features[j]


cdef inline vec category_squares(const SortedColumn* column, const double* panel) noexcept nogil:
    """A category's one feature is its indicator over the root of its count."""
    cdef const Group* point
    cdef vec squares = splat(0), listed = splat(0), total
    cdef Py_ssize_t g
    for g in range(column.group_count):
        if g != column.unlisted:
            point = column.groups + g
            total = point_sum(column.order + point.first, point.count, panel)
            listed += total
            squares += total * total * (1.0 / point.count)
    return squares + listed * listed * (1.0 / column.groups[column.unlisted].count)


cdef inline vec cross_squares(const vec* cross, Py_ssize_t rank,
                              const Spectrum* spectrum) noexcept nogil:
    """The squared length of each lane of `cross`, within the basis if there is one."""
    cdef vec squares = splat(0), total
    cdef Py_ssize_t b, j
    if spectrum.basis_size:
        for b in range(spectrum.basis_size):
            total = splat(0)
            for j in range(rank):
                total += cross[j] * spectrum.basis[b * rank + j]
            squares += total * total
    else:
        for j in range(rank):
            squares += cross[j] * cross[j]
    return squares


cdef double numeric_squares(const SortedColumn* column, const Spectrum* spectrum,
                            const double* panels, Py_ssize_t count, vec* cross) noexcept nogil:
    """|F'G|^2 for `count` <= TOGETHER panels, with `cross` (count, rank) as scratch.

    A long column is taken a part of each cell at a time. Rows keep their order within cells, so
    those parts lie in about the same rows of the panel, while the next are fetched.
    """
    cdef Py_ssize_t rank = column.rank, size = column.n * LANES, part, k
    cdef Py_ssize_t parts = 1 + column.n // PART_ROWS if column.n > LONG_COLUMN else 1
    cdef vec[TOGETHER] listed
    cdef vec squares = splat(0)
    memset(cross, 0, count * rank * LANES * sizeof(double))
    for k in range(count):
        listed[k] = splat(0)
    if column.cells:
        for part in range(parts):
            for k in range(count):
                add_cells(column, part, parts, panels + k * size, cross + k * rank, listed + k)
    for k in range(count):
        add_points(column, spectrum.means, panels + k * size, listed[k], cross + k * rank)
        squares += cross_squares(cross + k * rank, rank, spectrum)
    return lane_sum(squares)


cdef double panel_product(const SortedColumn* column, const Spectrum* spectrum,
                          const PanelTarget* target, Py_ssize_t first, Py_ssize_t stop,
                          const PanelBuffers* buffers) noexcept nogil:
    """|F'G|^2 over those of the panels `first` to `stop - 1` that the target has."""
    cdef Py_ssize_t size = column.n * LANES, panel
    cdef double total = 0
    stop = min(stop, target.count)
    if column.form == CATEGORICAL:
        for panel in range(first, stop):
            total += lane_sum(category_squares(column, target.values + panel * size))
    else:
        for panel from first <= panel < stop by TOGETHER:
            total += numeric_squares(column, spectrum, target.values + panel * size,
                                     min(<Py_ssize_t>TOGETHER, stop - panel), buffers.cross)
    return total
