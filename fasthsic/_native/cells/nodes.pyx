"""The shape of a column's U-centred kernel, which sets the skewness and the tail of its null.

Sums over pairs and triples of rows become sums over a few weighted nodes: in each cell, the three
points of the Gauss rule for the rows that it holds, or their values if they have only one or two.
So the nodes are the same whether or not the design has counted equal values or left out zeros.
"""

import numpy as np

from libc.math cimport acos, cos, round, sin, sqrt
from libc.string cimport memcpy, memset

from fasthsic._native.cells.sorting cimport (
    BAND, CATEGORICAL, Design, Group, features_at, most_features,
)
from fasthsic._native.simd cimport LANES, dot, lane_sum, load, round_up, splat, vec

cdef enum:
    MOMENTS = 6
    POWER_STEPS = 4


cdef inline Py_ssize_t most_nodes(Py_ssize_t n) noexcept nogil:
    """Three for each cell. Cells' bands are at least two apart."""
    return 3 * most_features(n) // 2


cdef Py_ssize_t nodes_size(Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t count = most_nodes(n)
    return round_up(count * (3 * count + BAND + 2 * MOMENTS + 8), 8)


cdef void add_moments(const Design* design, const Group* group, bint point, double centre,
                      double* moments) noexcept nogil:
    """Add the sums of (u - centre)^2 to (u - centre)^5."""
    cdef const double* u = design.powers + group.first
    cdef Py_ssize_t whole = 0 if point else group.count - group.count % LANES, i, p
    cdef vec[4] sums
    cdef vec gaps, squares
    cdef double gap, term
    if whole:
        for p in range(4):
            sums[p] = splat(0)
        for i from 0 <= i < whole by LANES:
            gaps = load(u + i) - centre
            squares = gaps * gaps
            sums[0] += squares
            sums[1] += squares * gaps
            squares *= squares
            sums[2] += squares
            sums[3] += squares * gaps
        for p in range(4):
            moments[2 + p] += lane_sum(sums[p])
    for i in range(whole, 1 if point else group.count):
        gap = (group.position if point else u[i]) - centre
        term = gap * (group.count if point else 1)
        for p in range(2, MOMENTS):
            term *= gap
            moments[p] += term


cdef void cell_moments(const Design* design, double* moments) noexcept nogil:
    """For each band: its rows, the mean of their places, and the sums of powers about that."""
    cdef const Group* group
    cdef double* row
    cdef vec total
    cdef Py_ssize_t g, i
    memset(moments, 0, 8 * MOMENTS * (design.rank - BAND + 1))
    for g in range(design.group_count):
        group, row = design.groups + g, moments + design.groups[g].band * MOMENTS
        total = splat(0)
        for i from 0 <= i < (group.count if g < design.cells else 0) by LANES:
            total += load(design.powers + group.first + i)
        row[0] += group.count
        row[1] += lane_sum(total) if g < design.cells else group.count * group.position
    for i in range(design.rank - BAND + 1):
        moments[i * MOMENTS + 1] /= max(moments[i * MOMENTS], 1.0)
    for g in range(design.group_count):
        row = moments + design.groups[g].band * MOMENTS
        add_moments(design, design.groups + g, g >= design.cells, row[1], row)


cdef int gauss_rule(const double* moments, double* places, double* weights) noexcept nogil:
    """Up to three points with a cell's moments; return how many.

    For standardised x the orthogonal polynomials are x, p = x^2 - skew x - 1 and
    (x - shift) p - room x. The points are the roots of the first that is 0 on every row.
    """
    cdef double rows = moments[0], variance = moments[2] / rows, deviation = sqrt(variance)
    if variance < 1e-24:
        places[0], weights[0] = moments[1], rows
        return 1
    cdef double skew = moments[3] / (moments[2] * deviation)
    cdef double fourth = moments[4] / (moments[2] * variance), room = fourth - skew * skew - 1
    cdef double fifth = moments[5] / (moments[2] * variance * deviation)
    cdef double shift, centre, linear, radius, angle, x
    cdef int count = 2 if room < 1e-8 * fourth else 3, k
    if count == 2:
        radius = sqrt(1 + skew * skew / 4)
        places[0], places[1] = skew / 2 - radius, skew / 2 + radius
    else:
        shift = (fifth - 2 * skew * fourth + skew * skew * skew) / room
        centre, linear = (skew + shift) / 3, shift * skew - 1 - room
        radius = sqrt(centre * centre - linear / 3)
        x = (centre * (2 * centre * centre - linear) - shift) / (2 * radius * radius * radius)
        angle = acos(max(-1.0, min(x, 1.0))) / 3
        x, angle = radius * cos(angle), sqrt(3.0) * radius * sin(angle)
        places[0], places[1], places[2] = centre - x - angle, centre - x + angle, centre + 2 * x
    for k in range(count):
        x = places[k]
        weights[k] = rows / (1 + x * x + ((x * x - skew * x - 1) ** 2 / room if count == 3 else 0))
        places[k] = max(-1.0, min(moments[1] + deviation * x, 1.0))
    if count == 2:
        weights[0] = max(1.0, min(round(weights[0]), rows - 1))
        weights[1] = rows - weights[0]
    return count


cdef void numeric_kernel(const Design* design, Nodes* nodes) noexcept nogil:
    cdef Py_ssize_t most = most_nodes(design.n), count = 0, band, g, h, gap
    cdef double* features = nodes.spare
    cdef Py_ssize_t* bands = <Py_ssize_t*>(features + most * BAND)
    cdef double* moments = <double*>(bands + most)
    cdef double[3] places
    cell_moments(design, moments)
    for band in range(design.rank - BAND + 1):
        if moments[band * MOMENTS]:
            h = gauss_rule(moments + band * MOMENTS, places, nodes.weights + count)
            nodes.exact &= h < 3
            for g in range(h):
                features_at(places[g], features + count * BAND)
                bands[count] = band
                count += 1
    for g in range(count):
        for h in range(g + 1):
            gap = min(bands[g] - bands[h], <Py_ssize_t>BAND)
            nodes.matrix[g * count + h] = nodes.matrix[h * count + g] = dot(
                features + g * BAND, features + h * BAND + gap, BAND - gap)
    nodes.count = count


cdef void find_nodes(const Design* design, double* scratch, Nodes* nodes) noexcept nogil:
    """The nodes of a measured design, in `nodes_size(n)` doubles. Many categories get none."""
    cdef Py_ssize_t most = most_nodes(design.n), count = design.group_count, g, h
    cdef double n = design.n, total = 0, scale = 1 / design.norm
    nodes[0] = Nodes(0, True, scratch, scratch + most, scratch + most * (most + 1))
    cdef double* matrix = nodes.matrix
    cdef double* offsets = nodes.spare
    if design.form != CATEGORICAL:
        numeric_kernel(design, nodes)
    elif count <= MOST_CATEGORIES_AS_NODES:
        nodes.count = count
        memset(matrix, 0, 8 * count * count)
        for g in range(count):
            nodes.weights[g] = design.groups[g].count
            matrix[g * count + g] = 1 / nodes.weights[g]
    else:
        nodes.exact = False
    count = nodes.count
    for g in range(count):
        offsets[g] = (dot(matrix + g * count, nodes.weights, count)
                      - matrix[g * count + g]) / (n - 2)
        total += nodes.weights[g] * offsets[g] / (n - 1)
    for g in range(count):
        for h in range(count):
            matrix[g * count + h] = (matrix[g * count + h] - offsets[g] - offsets[h]
                                     + total) * scale


cdef void leading_eigenvalues(double* matrix, double* square, Py_ssize_t count, double least,
                              double* work, double* out) noexcept nogil:
    """By power steps on the square, and deflation.

    One that is negative, or whose square is under `least`, is given as 0.
    """
    cdef double* vector = work
    cdef double* image = work + count
    cdef Py_ssize_t k, g, h, best, _
    cdef double length, value
    for k in range(min(count - 1, <Py_ssize_t>LEADING)):
        best = 0
        for g in range(count):
            if square[g * count + g] > square[best * count + best] * (1 + 1e-9):
                best = g
        memcpy(image, square + best * count, 8 * count)
        for _ in range(POWER_STEPS):
            length = sqrt(dot(image, image, count))
            if not length > least:
                return
            for g in range(count):
                vector[g] = image[g] * (1 / length)
            for g in range(count):
                image[g] = dot(square + g * count, vector, count)
        value = 0
        for g in range(count):
            value += vector[g] * dot(matrix + g * count, vector, count)
        out[k], length = max(value, 0.0), dot(image, vector, count)
        for g in range(count):
            for h in range(count):
                square[g * count + h] -= length * vector[g] * vector[h]


cdef void node_shape(const Nodes* nodes, Shape* shape) noexcept nogil:
    """On functions of the nodes A acts as `acting`; on contrasts within one, as minus its entry."""
    cdef Py_ssize_t count = nodes.count, g, h
    cdef const double* weights = nodes.weights
    cdef double* acting = nodes.spare
    cdef double* square = acting + count * count
    cdef double* roots = square + count * count
    cdef double entry, term
    for g in range(count):
        roots[g] = sqrt(weights[g])
    for g in range(count):
        for h in range(g + 1):
            entry = nodes.matrix[g * count + h]
            term = weights[g] * (weights[g] - 1 if g == h else 2 * weights[h]) * entry * entry
            shape.squares += term
            shape.cubes += term * entry
            shape.fourths += term * entry * entry
            acting[g * count + h] = acting[h * count + g] = entry * (
                weights[g] - 1 if g == h else roots[g] * roots[h])
        shape.triangles -= (weights[g] - 1) * entry * entry * entry
    for g in range(count):
        for h in range(g + 1):
            square[g * count + h] = square[h * count + g] = dot(acting + g * count,
                                                                acting + h * count, count)
    shape.triangles += dot(square, acting, count * count)
    leading_eigenvalues(acting, square, count, 1e-14 * shape.squares, roots, shape.leading)


cdef void delta_shape(const Py_ssize_t* sizes, Py_ssize_t stride, Py_ssize_t count, double n,
                      Shape* shape) noexcept nogil:
    """In closed form, for any number of classes.

    Off the diagonal, A is [same class] / size + a_i + a_j. It is also P - HDH, for the projection P
    on centred class indicators and a diagonal D.
    """
    cdef double[5] a  # the sums of a^p over rows
    cdef double[5] within  # what pairs in one class add to the sums of (a_i + a_j)^p over all
    cdef double[4] d  # the sums of D^p
    cdef double size, offset, own, diagonal, projected = 0, norm = sqrt(count - 1), value
    cdef double power, inside, outside
    cdef Py_ssize_t g, p
    memset(a, 0, sizeof(a))
    memset(within, 0, sizeof(within))
    memset(d, 0, sizeof(d))
    for g in range(count):
        size = sizes[g * stride]
        own = 1 / size - 1 / n
        offset = (own - (count - 1) / (2 * (n - 1))) / (n - 2) - 1 / (2 * n)
        diagonal = 1 / size + 2 * offset
        power, inside, outside = size, size * (size - 1), size * size
        for p in range(1, 5):
            power, inside, outside = power * offset, inside * diagonal, outside * 2 * offset
            a[p] += power
            within[p] += inside - outside
        power = size
        for p in range(1, 4):
            power *= diagonal
            d[p] += power
        projected += size * own * diagonal * (diagonal - 1)
        value = (1 - diagonal) / norm
        for p in range(LEADING):
            if value > shape.leading[p]:
                value, shape.leading[p] = shape.leading[p], value
    for p in range(count - 1, LEADING):
        shape.leading[p] = 0
    shape.squares = (2 * n * a[2] + 2 * a[1] * a[1] + within[2]) / (count - 1)
    shape.cubes = (2 * n * a[3] + 6 * a[2] * a[1] + within[3]) / norm ** 3
    shape.fourths = (2 * n * a[4] + 8 * a[3] * a[1] + 6 * a[2] * a[2] + within[4]) / norm ** 4
    shape.triangles = (count - 1 + 3 * projected - 3 * (d[2] - d[1] * d[1] / n) / n
                       - d[3] * (1 - 3 / n) - (3 * d[2] - d[1] * d[1] / n) * d[1] / (n * n)
                       ) / norm ** 3


cdef void column_shape(const Design* design, const Nodes* nodes, Shape* shape) noexcept nogil:
    memset(shape, 0, sizeof(Shape))
    if nodes.count:
        node_shape(nodes, shape)
    else:
        delta_shape(&design.groups[0].count, sizeof(Group) // sizeof(Py_ssize_t),
                    design.group_count, design.n, shape)


def class_shape(const Py_ssize_t[::1] sizes):
    """The fields of Shape for the normalised delta kernel of classes of these sizes."""
    result = np.zeros(sizeof(Shape) // 8)
    cdef double[::1] out = result
    delta_shape(&sizes[0], 1, sizes.shape[0], np.sum(sizes), <Shape*>&out[0])
    return result
