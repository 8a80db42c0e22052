"""The target on the rows that a column has, among which alone that column's null shuffles.

Its factor G sums to 0 over all rows, so on m observed ones its mean is -s / m, for the sum s over
the gaps. That gives the statistic exactly. The shape of its null comes from how many rows of each
stratum are left. Both cost only the gaps and the listed rows.
"""

import numpy as np

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.cells.cell_pairs cimport CellTarget
from fasthsic._native.cells.classes cimport ClassTarget
from fasthsic._native.cells.column cimport NO_GROUP, NUMERIC, SortedColumn, gaps_of, is_cell
from fasthsic._native.cells.diagonal cimport Diagonal
from fasthsic._native.cells.features cimport BAND, POWERS, polynomials_by_power
from fasthsic._native.cells.nodes cimport (
    Nodes, Shape, ShapeBuffers, carve_nodes, carve_shape, find_leading, most_nodes, node_shape,
    u_centre,
)
from fasthsic._native.cells.panels cimport KEPT_POINTS, PanelTarget, point_sum
from fasthsic._native.cells.products cimport CLASSES, PANELS, AnyTarget
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport LANES, add_scaled, dot, lane_sum, load, splat, store, vec

STRATA = MOST_STRATA

cdef const double* BY_POWER = polynomials_by_power()


cdef Strata view_strata(strata) except *:
    """Of an object with those arrays as attributes, which must be kept alive."""
    cdef const int32_t[::1] codes = strata.codes
    cdef const double[::1] sizes = strata.sizes, scatter = strata.scatter
    cdef const double[:, ::1] kernel = strata.kernel
    if sizes.shape[0] > MOST_STRATA:
        raise ValueError(f"at most {STRATA} strata; got {sizes.shape[0]}")
    return Strata(sizes.shape[0], &codes[0], &sizes[0], &kernel[0, 0], &scatter[0])


cdef void carve_observed(Arena* arena, const AnyTarget* target, Observed* observed) noexcept nogil:
    observed.gap_sums = take_doubles(arena, max(target.panels.count * LANES, target.classes.count,
                                                target.cells.cells * POWERS))
    observed.point_sums = <vec*>take_doubles(arena, target.panels.count * KEPT_POINTS * LANES)
    observed.features = take_doubles(arena, target.cells.rank)


cdef void count_strata(const SortedColumn* column, const Strata* strata,
                       Observed* observed) noexcept nogil:
    cdef const int32_t* rows = column.order + gaps_of(column).first
    cdef int32_t[MOST_STRATA] missing
    cdef Py_ssize_t i
    memset(missing, 0, sizeof(missing))
    for i in range(gaps_of(column).count):
        missing[strata.codes[rows[i]]] += 1
    for i in range(strata.count):
        observed.sizes[i] = strata.sizes[i] - missing[i]


cdef double mean_observed(const SortedColumn* column, const double* centred) noexcept nogil:
    """The mean over the observed rows of a vector (n,) that sums to 0 over all."""
    cdef const int32_t* rows = column.order + gaps_of(column).first
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(gaps_of(column).count):
        total -= centred[rows[i]]
    return total / column.observed


cdef double sum_in_panels(const int32_t* rows, Py_ssize_t count, Py_ssize_t n,
                          const PanelTarget* target, double* out) noexcept nogil:
    """Fill `out` (panels, LANES) with s itself, and return |s|^2."""
    cdef Py_ssize_t k
    for k in range(target.count):
        store(out + k * LANES, point_sum(rows, count, target.values + k * n * LANES))
    return dot(out, out, target.count * LANES)


cdef double sum_in_classes(const int32_t* rows, Py_ssize_t count, Py_ssize_t n,
                           const ClassTarget* target, double* out) noexcept nogil:
    """Fill `out` (classes,) with G_i . s for a row of each class, and return |s|^2."""
    cdef double square = 0, missing, scale = 1 / sqrt(target.count - 1)
    cdef Py_ssize_t i
    memset(out, 0, target.count * sizeof(double))
    for i in range(count):
        out[target.codes[rows[i]]] += 1
    for i in range(target.count):
        missing, out[i] = out[i], (out[i] / target.sizes[i] - <double>count / n) * scale
        square += missing * out[i]
    return square


cdef double sum_on_cells(const int32_t* rows, Py_ssize_t count, const CellTarget* target,
                         double* features, double* out) noexcept nogil:
    """Fill `out` (cells, POWERS) with G_i . s as a polynomial on each cell, and return |s|^2."""
    cdef Py_ssize_t i, cell, p
    cdef double position, power
    memset(out, 0, target.cells * POWERS * sizeof(double))  # for now, the sums of powers
    for i in range(count):
        cell = <Py_ssize_t>target.coordinates[rows[i]]
        position, power = 2 * (target.coordinates[rows[i]] - cell) - 1, 1
        for p in range(POWERS):
            out[cell * POWERS + p] += power
            power *= position
    for i in range(target.rank):
        features[i] = -count * target.means[i]
    for cell in range(target.cells):
        for p in range(POWERS):
            add_scaled(features + 2 * cell, BY_POWER + p * BAND, out[cell * POWERS + p], BAND)
    cdef double centre = dot(features, target.means, target.rank)
    for cell in range(target.cells):
        for p in range(POWERS):
            out[cell * POWERS + p] = (dot(features + 2 * cell, BY_POWER + p * BAND, BAND)
                                      - centre * (p == 0)) / target.norm
    return dot(features, features, target.rank) / target.norm


cdef void sum_gaps(const SortedColumn* column, const AnyTarget* target,
                   Observed* observed) noexcept nogil:
    """Fill `gap_sums` and `drift`."""
    cdef const int32_t* rows = column.order + gaps_of(column).first
    cdef Py_ssize_t count = gaps_of(column).count
    cdef double* out = observed.gap_sums
    if target.kind == PANELS:
        observed.drift = sum_in_panels(rows, count, column.n, &target.panels, out)
    elif target.kind == CLASSES:
        observed.drift = sum_in_classes(rows, count, column.n, &target.classes, out)
    else:
        observed.drift = sum_on_cells(rows, count, &target.cells, observed.features, out)
    observed.drift /= <double>column.observed * column.observed


cdef inline double over_rows(const int32_t* rows, Py_ssize_t count, const double* weights,
                             double base, Py_ssize_t n, const AnyTarget* target,
                             const double* gap_sums) noexcept nogil:
    """The sum of G_i . s over some rows, each times its weight, if any, less `base`."""
    cdef const double* panel
    cdef vec part, total = splat(0)
    cdef Py_ssize_t i, k, cell
    cdef double position, value, result = 0
    for k in range(target.panels.count):
        panel, part = target.panels.values + k * n * LANES, splat(0)
        if weights:
            for i in range(count):
                part += load(panel + <Py_ssize_t>rows[i] * LANES) * (weights[i] - base)
        else:
            part = point_sum(rows, count, panel)
        total += part * load(gap_sums + k * LANES)
    if target.kind == PANELS:
        return lane_sum(total)
    for i in range(count):
        if target.kind == CLASSES:
            value = gap_sums[target.classes.codes[rows[i]]]
        else:
            cell = <Py_ssize_t>target.cells.coordinates[rows[i]]
            position, value = 2 * (target.cells.coordinates[rows[i]] - cell) - 1, 0
            for k in range(POWERS - 1, -1, -1):
                value = value * position + gap_sums[cell * POWERS + k]
        result += value * (weights[i] - base) if weights else value
    return result


cdef double product_with_gaps(const SortedColumn* column, const Diagonal* diagonal,
                              const AnyTarget* target, const Observed* observed) noexcept nogil:
    """What centring the target on the observed rows adds to `diagonal_product`.

    Call it after `sum_gaps`, and after the product with the column's rows in their present order.
    The diagonal |G_i + s / m|^2 gains 2 G_i . s / m, whose mean is -2 drift, and a constant.
    """
    cdef double base = 0, total = 0
    cdef Py_ssize_t g, first, k
    if column.unlisted != NO_GROUP:
        base = diagonal.of_points[column.unlisted - column.cells]
    for g in range(column.group_count):
        first = column.groups[g].first
        if is_cell(column, g):
            total += over_rows(column.order + first, column.groups[g].count,
                               diagonal.of_rows + first, base, column.n, target, observed.gap_sums)
        elif g != column.unlisted and column.form == NUMERIC and target.kind == PANELS:
            for k in range(target.panels.count):
                total += (diagonal.of_points[g - column.cells] - base) * lane_sum(
                    observed.point_sums[k * KEPT_POINTS + g - column.cells]
                    * load(observed.gap_sums + k * LANES))
        elif g != column.unlisted:
            total += (diagonal.of_points[g - column.cells] - base) * over_rows(
                column.order + first, column.groups[g].count, NULL, 0, column.n, target,
                observed.gap_sums)
    return 2 * (total / column.observed
                + observed.drift * (diagonal.trace - base * column.observed))


cdef void strata_shape(const Strata* strata, const double* sizes, Nodes* nodes,
                       const ShapeBuffers* buffers, Shape* shape) noexcept nogil:
    """That of the strata's U-centred kernel, with these sizes. `nodes` gets those with any rows.

    As after `node_shape`, the leading eigenvalues are still to be found.
    """
    cdef Py_ssize_t[MOST_STRATA] kept
    cdef Py_ssize_t count = 0, g, h
    cdef double rows = 0
    for g in range(strata.count):
        kept[count], nodes.weights[count] = g, sizes[g]
        count, rows = count + (sizes[g] > 0), rows + sizes[g]
    for g in range(count):
        for h in range(count):
            nodes.matrix[g * count + h] = strata.kernel[kept[g] * strata.count + kept[h]]
    nodes.count = count
    u_centre(nodes, rows, 1)
    node_shape(nodes, buffers, shape)


cdef void describe_observed(const Strata* strata, const Observed* observed, double strength,
                            Nodes* nodes, const ShapeBuffers* buffers,
                            OnObserved* out) noexcept nogil:
    """`strength` is the column's observed rows times sum(A * B) / |A|. `nodes` is scratch."""
    strata_shape(strata, observed.sizes, nodes, buffers, &out.shape)
    if strength > sqrt(2 * out.shape.squares):  # else under a deviation, and far from any far tail
        find_leading(nodes, buffers, &out.shape)
    out.drift, out.strata = observed.drift, nodes.count
    out.scatter = dot(observed.sizes, strata.scatter, strata.count)


cdef struct Buffers:
    Nodes nodes
    ShapeBuffers shape


cdef void carve(const void* count, Arena* arena, void* out) noexcept nogil:
    carve_nodes(arena, (<const Py_ssize_t*>count)[0], &(<Buffers*>out).nodes)
    carve_shape(arena, (<const Py_ssize_t*>count)[0], &(<Buffers*>out).shape)


def shape_on_nodes(const double[:, ::1] kernel, const double[::1] sizes):
    """The fields of Shape, for a kernel between different rows of some nodes of these sizes."""
    cdef Py_ssize_t count = sizes.shape[0]
    if count > most_nodes(count):
        raise ValueError(f"{count} nodes are too many")
    cdef Workspace space = allocate(Scratch(sizeof(Buffers), carve, &count), 1)
    cdef Buffers* buffers = <Buffers*>space.of(0)
    result = np.zeros(sizeof(Shape) // 8)
    cdef double[::1] out = result
    buffers.nodes.count = count
    memcpy(buffers.nodes.weights, &sizes[0], count * sizeof(double))
    memcpy(buffers.nodes.matrix, &kernel[0, 0], count * count * sizeof(double))
    u_centre(&buffers.nodes, np.sum(sizes), 1)
    node_shape(&buffers.nodes, &buffers.shape, <Shape*>&out[0])
    find_leading(&buffers.nodes, &buffers.shape, <Shape*>&out[0])
    return result
