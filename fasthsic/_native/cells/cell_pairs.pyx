"""NHSIC against a long single column, from sums of u^p v^q over each pair of cells.

The target has the features of `column_design` too, so it is one number a row where its factor would
be dozens, and a row costs the same on any tails. Each pair of cells then costs about as much as 20
rows, which is why short columns use a factor.
"""

import numpy as np

from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.cells.sorting cimport (
    BAND, CATEGORICAL, POWERS, Design, Group, band_polynomials,
)
from fasthsic._native.simd cimport LANES, dot, load, round_up, splat, store, vec

cdef enum:
    TABLE = POWERS * POWERS

cdef const double* POLYNOMIALS = band_polynomials()
cdef const double* BY_POWER = POLYNOMIALS + BAND * POWERS
cdef double[3 * POWERS] HAS_BIT
for _index in range(3 * POWERS):
    HAS_BIT[_index] = _index % POWERS >> _index // POWERS & 1


cdef inline Py_ssize_t locate(double coordinate, vec* powers) noexcept nogil:
    """Return the cell, and write v^0 to v^7 for the place v in it, by repeated squaring."""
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


cdef object prepare_grid(Grid* grid, const double[::1] coordinates, double norm):
    """Fill `grid`, and return what must be kept alive for it."""
    cdef Py_ssize_t n = coordinates.shape[0], cells = int(np.max(coordinates)) + 1, i, cell, k
    cdef Py_ssize_t rank = round_up(2 * cells + BAND, 8)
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
    grid[0] = Grid(&coordinates[0], &totals[0], &means[0], cells, rank, norm)
    return totals, means


cdef Py_ssize_t grid_scratch(Py_ssize_t cells, Py_ssize_t column_rank) noexcept nogil:
    return cells * (TABLE + POWERS + 1) + (column_rank + 1) * (2 * cells + BAND + 9)


cdef inline Py_ssize_t fill_tables(const Design* design, const Group* group, Py_ssize_t x_powers,
                                   const double* coordinates, double* tables,
                                   Py_ssize_t* met) noexcept nogil:
    """Add u^p v^q, p < x_powers, over a group's rows to their cells' tables; list those cells."""
    cdef const double* u = design.powers
    cdef const int32_t* order = design.order
    cdef Py_ssize_t stride = design.stride, found = 0, cell, i, k, p
    cdef vec[POWERS] powers
    cdef vec high
    cdef double* table
    for i in range(group.first, group.first + group.count):
        cell = locate(coordinates[order[i]], powers)
        table = tables + cell * TABLE
        if table[0] == 0:
            met[found] = cell
            found += 1
        for k in range(POWERS // LANES):
            store(table, load(table) + powers[k])
            if x_powers > 1:
                high = powers[k] * u[3 * stride + i]
                store(table + 4 * POWERS, load(table + 4 * POWERS) + high)
                for p in range(1, 4):
                    store(table + p * POWERS,
                          load(table + p * POWERS) + powers[k] * u[(p - 1) * stride + i])
                    store(table + (4 + p) * POWERS,
                          load(table + (4 + p) * POWERS) + high * u[(p - 1) * stride + i])
            table += LANES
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


cdef inline double centred_square(double* row, double weight, const Grid* grid) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(grid.rank):
        row[j] -= weight * grid.means[j]
    return dot(row, row, grid.rank)


cdef double grid_product(const Design* design, const Grid* grid) noexcept nogil:
    """|F'HG|^2 / |G'HG|_F, in `grid_scratch` spare doubles."""
    cdef Py_ssize_t width = grid.rank, found, index, g, i, j, p, cell
    cdef double* tables = design.spare
    cdef double* listed = tables + grid.cells * TABLE  # (cells, POWERS)
    cdef double* cross = listed + grid.cells * POWERS  # (rank + 1, width): F'G, then a category's
    cdef double* sums = cross + (design.rank + 1) * width  # (rank,): F's column sums
    cdef Py_ssize_t* met = <Py_ssize_t*>(sums + design.rank)
    cdef const Group* group
    cdef const double* features
    cdef double[POWERS * BAND] half
    cdef double[POWERS] own_powers
    cdef double* table
    cdef double total = 0
    memset(tables, 0, 8 * (<double*>met - tables))
    for index in range(design.group_count):
        g = (design.rest + 1 + index) % design.group_count  # the rest comes last
        group, features = design.groups + g, design.point_features + (g - design.cells) * BAND
        if g < design.cells:
            found = fill_tables(design, group, POWERS, grid.coordinates, tables, met)
        elif g != design.rest:
            found = fill_tables(design, group, 1, grid.coordinates, tables, met)
        else:
            found = 0
            for cell in range(grid.cells):
                if grid.totals[cell * POWERS] > listed[cell * POWERS]:
                    met[found] = cell
                    found += 1
                    for p in range(POWERS):
                        tables[cell * TABLE + p] = (grid.totals[cell * POWERS + p]
                                                    - listed[cell * POWERS + p])
        memset(own_powers, 0, sizeof(own_powers))
        for i in range(found):
            cell = met[i]
            table = tables + cell * TABLE
            for p in range(POWERS):
                listed[cell * POWERS + p] += table[p]
                own_powers[p] += table[p * POWERS]
            if design.form == CATEGORICAL:
                add_features(table, cross + 2 * cell)
            elif g < design.cells:
                memset(half, 0, sizeof(half))
                for p in range(POWERS):
                    add_features(table + p * POWERS, half + p * BAND)
                add_outer(POLYNOMIALS, POWERS, half, cross + group.band * width + 2 * cell, width)
            else:
                for j in range(BAND):
                    half[j] = 0
                add_features(table, half)
                add_outer(features, 1, half, cross + group.band * width + 2 * cell, width)
            memset(table, 0, 8 * TABLE if g < design.cells else 8 * POWERS)
        if design.form == CATEGORICAL:
            total += centred_square(cross, group.count, grid) / group.count
            memset(cross, 0, 8 * width)
        elif g < design.cells:
            add_features(own_powers, sums + group.band)
        else:
            for j in range(BAND):
                sums[group.band + j] += group.count * features[j]
    for j in range(design.rank):
        total += centred_square(cross + j * width, sums[j], grid)
    return total / grid.norm
