"""A column against a target held on cells, from sums of u^p v^q over each pair of cells.

Here u is a row's position in the column's cell, and v that in the target's. Such a target is one
number a row where its factor would be dozens, and a row costs the same on any tails. Each pair of
cells then costs about as much as 20 rows, which is why short columns use a factor.
"""

import numpy as np

from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles, take_indices
from fasthsic._native.cells.column cimport (
    CATEGORICAL, Group, SortedColumn, features_of_point, gaps_of, has_gaps, is_cell, most_features,
    unlisted_last,
)
from fasthsic._native.cells.features cimport (
    BAND, POWERS, polynomials_by_feature, polynomials_by_power,
)
from fasthsic._native.simd cimport LANES, dot, load, round_up, splat, store, vec

cdef enum:
    PAIR_MOMENTS = POWERS * POWERS

cdef const double* BY_FEATURE = polynomials_by_feature()
cdef const double* BY_POWER = polynomials_by_power()
cdef double[3 * POWERS] HAS_BIT  # [b, q]: bit b of the exponent q
for _index in range(3 * POWERS):
    HAS_BIT[_index] = _index % POWERS >> _index // POWERS & 1


cdef inline Py_ssize_t locate(double coordinate, vec* powers) noexcept nogil:
    """Return the cell, and write v^0 to v^7 for the position v in it, by repeated squaring."""
    cdef Py_ssize_t cell = <Py_ssize_t>coordinate, bit, k
    cdef vec square = splat(2 * (coordinate - cell) - 1), flag
    powers[0] = splat(1)
    for bit in range(3):
        if 1 << bit < LANES:
            flag = load(HAS_BIT + bit * POWERS)
            powers[0] *= flag * square + (1.0 - flag)
        else:
            for k in range((1 << bit) // LANES):
                powers[(1 << bit) // LANES + k] = powers[k] * square
        square *= square
    return cell


cdef inline void add_features(const double* sums, double* out) noexcept nogil:
    """From a cell's sums of powers to the sums of its BAND features, added to `out`."""
    cdef Py_ssize_t j, q
    cdef vec total
    for j from 0 <= j < BAND by LANES:
        total = load(out + j)
        for q in range(POWERS):
            total += load(BY_POWER + q * BAND + j) * sums[q]
        store(out + j, total)


cdef inline Py_ssize_t target_rank(Py_ssize_t cells) noexcept nogil:
    """Each cell's band starts two features on; in whole vectors at any width."""
    return round_up(2 * cells + BAND, 8)


cdef object prepare_cell_target(const double[::1] coordinates, double norm, CellTarget* target):
    """Fill `target`, and return what must be kept alive for it."""
    cdef Py_ssize_t n = coordinates.shape[0], cells = int(np.max(coordinates)) + 1, i, cell, k
    cdef Py_ssize_t rank = target_rank(cells)
    cdef double[::1] totals = np.zeros(cells * POWERS), means = np.zeros(rank)
    cdef vec[POWERS] powers
    cdef double* total
    for i in range(n):
        total = &totals[locate(coordinates[i], powers) * POWERS]
        for k in range(POWERS // LANES):
            store(total + k * LANES, load(total + k * LANES) + powers[k])
    for cell in range(cells):
        add_features(&totals[cell * POWERS], &means[2 * cell])
    for i in range(rank):
        means[i] /= n
    target[0] = CellTarget(&coordinates[0], &totals[0], &means[0], cells, rank, norm)
    return coordinates, totals, means


cdef void carve_cell_pairs(Arena* arena, Py_ssize_t n, Py_ssize_t cells,
                           CellPairBuffers* buffers) noexcept nogil:
    """For targets of up to `cells` cells."""
    buffers.moments = take_doubles(arena, cells * PAIR_MOMENTS)
    buffers.met = take_indices(arena, cells)
    buffers.listed = take_doubles(arena, cells * POWERS)
    buffers.cross = take_doubles(arena, most_features(n) * target_rank(cells))
    buffers.row = take_doubles(arena, target_rank(cells))
    buffers.feature_sums = take_doubles(arena, most_features(n))


cdef inline Py_ssize_t add_moments(const SortedColumn* column, const Group* group,
                                   Py_ssize_t x_powers, const double* coordinates, double* moments,
                                   Py_ssize_t* met) noexcept nogil:
    """Add u^p v^q, p < x_powers, over a group's rows to `moments`; return how many cells it met."""
    cdef const double* u = column.powers
    cdef const int32_t* order = column.order
    cdef Py_ssize_t stride = column.stride, found = 0, cell, i, k, p
    cdef vec[POWERS] powers
    cdef vec high
    cdef double* pair
    for i in range(group.first, group.first + group.count):
        cell = locate(coordinates[order[i]], powers)
        pair = moments + cell * PAIR_MOMENTS
        if pair[0] == 0:
            met[found] = cell
            found += 1
        for k in range(POWERS // LANES):
            store(pair, load(pair) + powers[k])
            if x_powers > 1:
                high = powers[k] * u[3 * stride + i]
                store(pair + 4 * POWERS, load(pair + 4 * POWERS) + high)
                for p in range(1, 4):
                    store(pair + p * POWERS,
                          load(pair + p * POWERS) + powers[k] * u[(p - 1) * stride + i])
                    store(pair + (4 + p) * POWERS,
                          load(pair + (4 + p) * POWERS) + high * u[(p - 1) * stride + i])
            pair += LANES
    return found


cdef inline void add_outer(const double* weights, Py_ssize_t x_powers, const double* half,
                           double* out, Py_ssize_t stride) noexcept nogil:
    """out (BAND, BAND) += weights (BAND, x_powers) @ half (x_powers, BAND)."""
    cdef vec[BAND] row
    cdef Py_ssize_t i, j, p
    for i in range(BAND):
        for j in range(BAND // LANES):
            row[j] = load(out + i * stride + j * LANES)
        for p in range(x_powers):
            for j in range(BAND // LANES):
                row[j] += load(half + p * BAND + j * LANES) * weights[i * x_powers + p]
        for j in range(BAND // LANES):
            store(out + i * stride + j * LANES, row[j])


cdef inline double centred_square(double* row, double weight,
                                  const CellTarget* target) noexcept nogil:
    """|f'HG|^2, from the `row` f'G, which is overwritten, and the `weight` f'1."""
    cdef Py_ssize_t j
    for j in range(target.rank):
        row[j] -= weight * target.means[j]
    return dot(row, row, target.rank)


cdef inline Py_ssize_t point_moments(const SortedColumn* column, Py_ssize_t g,
                                     const CellTarget* target,
                                     const CellPairBuffers* buffers) noexcept nogil:
    """As `add_moments`, for p = 0 alone. The unlisted point must come after all other groups."""
    cdef Py_ssize_t found = 0, cell, q
    if g != column.unlisted:
        return add_moments(column, column.groups + g, 1, target.coordinates, buffers.moments,
                           buffers.met)
    for cell in range(target.cells):
        if target.totals[cell * POWERS] > buffers.listed[cell * POWERS]:
            buffers.met[found] = cell
            found += 1
            for q in range(POWERS):
                buffers.moments[cell * PAIR_MOMENTS + q] = (target.totals[cell * POWERS + q]
                                                            - buffers.listed[cell * POWERS + q])
    return found


cdef inline void finish_pair(const CellPairBuffers* buffers, Py_ssize_t cell,
                             Py_ssize_t x_powers) noexcept nogil:
    """Count the rows of the group in hand that lie in a cell as listed, and clear their moments."""
    cdef double* pair = buffers.moments + cell * PAIR_MOMENTS
    cdef Py_ssize_t q
    for q in range(POWERS):
        buffers.listed[cell * POWERS + q] += pair[q]
    memset(pair, 0, x_powers * POWERS * sizeof(double))


cdef void add_cell(const SortedColumn* column, const Group* group, const CellTarget* target,
                   const CellPairBuffers* buffers) noexcept nogil:
    """With A the polynomials and M a pair's moments, F'G gains A M A'."""
    cdef double[POWERS * BAND] half  # M A'
    cdef double[POWERS] own_powers
    cdef const double* pair
    cdef Py_ssize_t width = target.rank, i, p, cell
    cdef Py_ssize_t found = add_moments(column, group, POWERS, target.coordinates, buffers.moments,
                                        buffers.met)
    memset(own_powers, 0, sizeof(own_powers))
    for i in range(found):
        cell = buffers.met[i]
        pair = buffers.moments + cell * PAIR_MOMENTS
        memset(half, 0, sizeof(half))
        for p in range(POWERS):
            own_powers[p] += pair[p * POWERS]
            add_features(pair + p * POWERS, half + p * BAND)
        add_outer(BY_FEATURE, POWERS, half, buffers.cross + group.band * width + 2 * cell, width)
        finish_pair(buffers, cell, POWERS)
    add_features(own_powers, buffers.feature_sums + group.band)


cdef void add_point(const SortedColumn* column, Py_ssize_t g, const CellTarget* target,
                    const CellPairBuffers* buffers) noexcept nogil:
    """F'G gains the point's features times the sum of G over its rows."""
    cdef const Group* point = column.groups + g
    cdef const double* features = features_of_point(column, g)
    cdef double[BAND] sums
    cdef Py_ssize_t found = point_moments(column, g, target, buffers), width = target.rank
    cdef Py_ssize_t i, j, cell
    for i in range(found):
        cell = buffers.met[i]
        memset(sums, 0, sizeof(sums))
        add_features(buffers.moments + cell * PAIR_MOMENTS, sums)
        add_outer(features, 1, sums, buffers.cross + point.band * width + 2 * cell, width)
        finish_pair(buffers, cell, 1)
    for j in range(BAND):
        buffers.feature_sums[point.band + j] += point.count * features[j]


cdef void sum_over_point(const SortedColumn* column, Py_ssize_t g, const CellTarget* target,
                         const CellPairBuffers* buffers) noexcept nogil:
    """Fill `row` with the sum of G over a point's rows."""
    cdef Py_ssize_t found = point_moments(column, g, target, buffers), i, cell
    memset(buffers.row, 0, target.rank * sizeof(double))
    for i in range(found):
        cell = buffers.met[i]
        add_features(buffers.moments + cell * PAIR_MOMENTS, buffers.row + 2 * cell)
        finish_pair(buffers, cell, 1)


cdef void add_gaps(const SortedColumn* column, const double* means, const CellTarget* target,
                   const CellPairBuffers* buffers) noexcept nogil:
    """As `add_point`, for the missing rows."""
    cdef Py_ssize_t i, j
    sum_over_point(column, column.group_count, target, buffers)
    for i in range(column.rank):
        buffers.feature_sums[i] += gaps_of(column).count * means[i]
        for j in range(target.rank):
            buffers.cross[i * target.rank + j] += means[i] * buffers.row[j]


cdef double category_square(const SortedColumn* column, Py_ssize_t g, const CellTarget* target,
                            const CellPairBuffers* buffers) noexcept nogil:
    """|f'HG|^2 for a category's one feature f: its indicator over the root of its count."""
    cdef double count = column.groups[g].count
    sum_over_point(column, g, target, buffers)
    return centred_square(buffers.row, count, target) / count


cdef double cell_pair_product(const SortedColumn* column, const double* means,
                              const CellTarget* target,
                              const CellPairBuffers* buffers) noexcept nogil:
    """|F'HG|^2 / |G'HG|_F, where the `means` of F stand in for missing rows."""
    cdef Py_ssize_t step, g, j
    cdef double total = 0
    memset(buffers.moments, 0, target.cells * PAIR_MOMENTS * sizeof(double))
    memset(buffers.listed, 0, target.cells * POWERS * sizeof(double))
    memset(buffers.cross, 0, column.rank * target.rank * sizeof(double))
    memset(buffers.feature_sums, 0, column.rank * sizeof(double))
    if has_gaps(column):
        add_gaps(column, means, target, buffers)
    for step in range(column.group_count):
        g = unlisted_last(column, step)
        if column.form == CATEGORICAL:
            total += category_square(column, g, target, buffers)
        elif is_cell(column, g):
            add_cell(column, column.groups + g, target, buffers)
        else:
            add_point(column, g, target, buffers)
    for j in range(column.rank):
        total += centred_square(buffers.cross + j * target.rank, buffers.feature_sums[j], target)
    return total / target.norm
