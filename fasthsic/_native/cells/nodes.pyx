"""The shape of a column's U-centred kernel, which sets the skewness and the tail of its null.

Sums over pairs and triples of rows become sums over a few weighted nodes: in each cell, the three
nodes of the Gauss rule for the rows that it holds, or their values if they have only one or two.
So the nodes are the same whether or not sorting has counted equal values or left out zeros.
"""

import numpy as np

from libc.math cimport acos, cos, round, sin, sqrt
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, take_doubles, take_indices
from fasthsic._native.cells.column cimport CATEGORICAL, Group, SortedColumn, is_cell, most_features
from fasthsic._native.cells.features cimport BAND, features_at
from fasthsic._native.simd cimport (
    LANES, add_scaled, dot, keep_if_equal, lane_sum, load, round_up, splat, store, vec,
)

cdef enum:
    MOMENTS = 6  # of orders 0 to 5, which fix a Gauss rule of three nodes
    POWER_STEPS = 4  # on the square, so eight on A: eigenvalues to about 2%

cdef double[8] LANE_NUMBERS = [0, 1, 2, 3, 4, 5, 6, 7]
cdef double ONE_VALUE = 1e-24  # a variance of positions that rounding alone could leave
cdef double TWO_VALUES = 1e-8  # of the kurtosis: with less room, rounding would set the third node
cdef double TIE = 1e-9  # so that rounding does not choose the power method's start
cdef double LEAST_EIGENVALUE = 1e-14  # squared, over |A|^2: below, deflation has left only rounding


cdef Py_ssize_t most_nodes(Py_ssize_t n) noexcept nogil:
    """Three for each cell, whose bands are at least two apart; over MOST_CATEGORIES_AS_NODES."""
    return 3 * most_features(n) // 2


cdef void carve_nodes(Arena* arena, Py_ssize_t n, Nodes* nodes) noexcept nogil:
    cdef Py_ssize_t most = most_nodes(n)
    nodes.weights = take_doubles(arena, most)
    nodes.matrix = take_doubles(arena, most * most)
    nodes.moments = take_doubles(arena, most_features(n) * MOMENTS)
    nodes.features = take_doubles(arena, most * BAND)
    nodes.bands = take_indices(arena, most)
    nodes.offsets = take_doubles(arena, most)


cdef void carve_shape(Arena* arena, Py_ssize_t n, ShapeBuffers* buffers) noexcept nogil:
    cdef Py_ssize_t most = round_up(most_nodes(n), LANES)
    buffers.acting = take_doubles(arena, most * most)
    buffers.square = take_doubles(arena, most * most)
    buffers.roots = take_doubles(arena, most)
    buffers.vector = take_doubles(arena, most)
    buffers.image = take_doubles(arena, most)


cdef inline void add_position(double gap, double rows, double* moments) noexcept nogil:
    """Add rows * gap^p to moments[p], for p from 2."""
    cdef double term = gap * rows
    cdef Py_ssize_t p
    for p in range(2, MOMENTS):
        term *= gap
        moments[p] += term


cdef void add_cell(const SortedColumn* column, const Group* cell, double centre,
                   double* moments) noexcept nogil:
    """Add the sums of (u - centre)^2 to (u - centre)^5."""
    cdef const double* u = column.powers + cell.first
    cdef Py_ssize_t whole = cell.count - cell.count % LANES, i, p
    cdef vec[4] sums
    cdef vec gaps, squares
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
    for i in range(whole, cell.count):
        add_position(u[i] - centre, 1, moments)


cdef void band_moments(const SortedColumn* column, double* moments) noexcept nogil:
    """For each band: its rows, the mean of their positions, and the sums of powers about that."""
    cdef const Group* group
    cdef double* row
    cdef vec total
    cdef Py_ssize_t bands = column.rank - BAND + 1, g, i
    memset(moments, 0, bands * MOMENTS * sizeof(double))
    for g in range(column.group_count):
        group, row = column.groups + g, moments + column.groups[g].band * MOMENTS
        row[0] += group.count
        if is_cell(column, g):
            total = splat(0)
            for i from 0 <= i < group.count by LANES:
                total += load(column.powers + group.first + i)
            row[1] += lane_sum(total)
        else:
            row[1] += group.count * group.position
    for i in range(bands):
        moments[i * MOMENTS + 1] /= max(moments[i * MOMENTS], 1.0)
    for g in range(column.group_count):
        group, row = column.groups + g, moments + column.groups[g].band * MOMENTS
        if is_cell(column, g):
            add_cell(column, group, row[1], row)
        else:
            add_position(group.position - row[1], group.count, row)


cdef int gauss_rule(const double* moments, double* positions, double* weights) noexcept nogil:
    """Up to three nodes with a cell's moments; return how many.

    For standardised x the orthogonal polynomials are x, p = x^2 - skew x - 1 and
    (x - shift) p - room x. The nodes are the roots of the first that is 0 on every row.
    """
    cdef double rows = moments[0], variance = moments[2] / rows, deviation = sqrt(variance)
    if variance < ONE_VALUE:
        positions[0], weights[0] = moments[1], rows
        return 1
    cdef double skew = moments[3] / (moments[2] * deviation)
    cdef double fourth = moments[4] / (moments[2] * variance), room = fourth - skew * skew - 1
    cdef double fifth = moments[5] / (moments[2] * variance * deviation)
    cdef double shift, centre, linear, radius, angle, x
    cdef int count = 2 if room < TWO_VALUES * fourth else 3, k
    if count == 2:
        radius = sqrt(1 + skew * skew / 4)
        positions[0], positions[1] = skew / 2 - radius, skew / 2 + radius
    else:
        shift = (fifth - 2 * skew * fourth + skew * skew * skew) / room
        centre, linear = (skew + shift) / 3, shift * skew - 1 - room
        radius = sqrt(centre * centre - linear / 3)
        x = (centre * (2 * centre * centre - linear) - shift) / (2 * radius * radius * radius)
        angle = acos(max(-1.0, min(x, 1.0))) / 3
        x, angle = radius * cos(angle), sqrt(3.0) * radius * sin(angle)
        positions[0], positions[1] = centre - x - angle, centre - x + angle
        positions[2] = centre + 2 * x
    for k in range(count):
        x = positions[k]
        weights[k] = rows / (1 + x * x + ((x * x - skew * x - 1) ** 2 / room if count == 3 else 0))
        positions[k] = max(-1.0, min(moments[1] + deviation * x, 1.0))
    if count == 2:
        weights[0] = max(1.0, min(round(weights[0]), rows - 1))
        weights[1] = rows - weights[0]
    return count


cdef void numeric_kernel(const SortedColumn* column, Nodes* nodes) noexcept nogil:
    """Fill the nodes, with the kernel itself as their matrix."""
    cdef Py_ssize_t count = 0, band, g, h, gap
    cdef double* features = nodes.features
    cdef Py_ssize_t* bands = nodes.bands
    cdef double* moments = nodes.moments
    cdef double[3] positions
    band_moments(column, moments)
    for band in range(column.rank - BAND + 1):
        if moments[band * MOMENTS]:
            h = gauss_rule(moments + band * MOMENTS, positions, nodes.weights + count)
            nodes.exact &= h < 3
            for g in range(h):
                features_at(positions[g], features + count * BAND)
                bands[count] = band
                count += 1
    for g in range(count):
        for h in range(g + 1):
            gap = min(bands[g] - bands[h], <Py_ssize_t>BAND)
            nodes.matrix[g * count + h] = nodes.matrix[h * count + g] = dot(
                features + g * BAND, features + h * BAND + gap, BAND - gap)
    nodes.count = count


cdef void find_nodes(const SortedColumn* column, double norm, Nodes* nodes) noexcept nogil:
    """Fill the nodes of a column whose |HKH|_F is `norm`. Many categories get none."""
    cdef Py_ssize_t count = column.group_count, g
    cdef double* matrix = nodes.matrix
    nodes.count, nodes.exact = 0, True
    if column.form != CATEGORICAL:
        numeric_kernel(column, nodes)
    elif count <= MOST_CATEGORIES_AS_NODES:
        nodes.count = count
        memset(matrix, 0, 8 * count * count)
        for g in range(count):
            nodes.weights[g] = column.groups[g].count
            matrix[g * count + g] = 1 / nodes.weights[g]
    else:
        nodes.exact = False
    u_centre(nodes, column.observed, 1 / norm)


cdef void u_centre(Nodes* nodes, double n, double scale) noexcept nogil:
    """From a kernel K on nodes of n rows in all, to its U-centred form times `scale`."""
    # A = K - o_i - o_j + sum(o) / (n - 1), for o = K's row sums off the diagonal / (n - 2)
    cdef Py_ssize_t count = nodes.count, g, h
    cdef double* matrix = nodes.matrix
    cdef double* offsets = nodes.offsets
    cdef double total = 0
    for g in range(count):
        offsets[g] = (dot(matrix + g * count, nodes.weights, count)
                      - matrix[g * count + g]) / (n - 2)
        total += nodes.weights[g] * offsets[g] / (n - 1)
    for g in range(count):
        for h in range(count):
            matrix[g * count + h] = (matrix[g * count + h] - offsets[g] - offsets[h]
                                     + total) * scale


cdef inline void multiply(const double* matrix, const double* vector, Py_ssize_t width,
                          double* out) noexcept nogil:
    """out = matrix @ vector, for a symmetric matrix whose `width` is whole vectors."""
    cdef Py_ssize_t g, h
    cdef vec even, odd
    for h from 0 <= h < width by LANES:
        even = odd = splat(0)
        for g in range(0, width, 2):
            even += load(matrix + g * width + h) * vector[g]
            odd += load(matrix + (g + 1) * width + h) * vector[g + 1]
        store(out + h, even + odd)


cdef inline void square_symmetric(const double* matrix, Py_ssize_t width,
                                  double* out) noexcept nogil:
    """out = matrix @ matrix, by blocks on and below the diagonal. `width` is whole vectors."""
    cdef Py_ssize_t g, h, k, u
    cdef vec[LANES] block
    for g from 0 <= g < width by LANES:
        for h from 0 <= h <= g by LANES:
            for u in range(LANES):
                block[u] = splat(0)
            for k in range(width):
                for u in range(LANES):
                    block[u] += load(matrix + k * width + h) * matrix[k * width + g + u]
            for u in range(LANES):
                store(out + (g + u) * width + h, block[u])
        for h in range(g):
            for u in range(LANES):
                out[h * width + g + u] = out[(g + u) * width + h]


cdef void leading_eigenvalues(const ShapeBuffers* buffers, Py_ssize_t count, double least,
                              double* out) noexcept nogil:
    """Those of `acting`, by power steps on its `square`, which deflation destroys.

    `count` is whole vectors. One that is negative, or whose square is under `least`, is left 0.
    """
    cdef double* square = buffers.square
    cdef double* vector = buffers.vector
    cdef double* image = buffers.image
    cdef Py_ssize_t k, g, best, _
    cdef double length
    for k in range(min(count, <Py_ssize_t>LEADING)):
        best = 0
        for g in range(count):
            if square[g * count + g] > square[best * count + best] * (1 + TIE):
                best = g
        memcpy(image, square + best * count, 8 * count)
        if not sqrt(dot(image, image, count)) > least:
            return
        for _ in range(POWER_STEPS - 1):  # too few to overflow, so with no wait for a length
            multiply(square, image, count, vector)
            image, vector = vector, image
        length = sqrt(dot(image, image, count))
        if not length > 0:
            return
        for g from 0 <= g < count by LANES:
            store(vector + g, load(image + g) * (1 / length))
        multiply(square, vector, count, image)
        length = dot(image, vector, count)
        multiply(buffers.acting, vector, count, image)
        out[k] = max(dot(image, vector, count), 0.0)
        if k + 1 < LEADING:
            for g in range(count):
                add_scaled(square + g * count, vector, -length * vector[g], count)


cdef void node_shape(const Nodes* nodes, const ShapeBuffers* buffers, Shape* shape) noexcept nogil:
    """All but the leading eigenvalues. The `buffers` are padded with zeros to whole vectors.

    On functions of the nodes A acts as `acting`; on contrasts within one, as minus its entry.
    """
    cdef Py_ssize_t count = nodes.count, width = round_up(count, LANES), g, h
    cdef double* acting = buffers.acting
    cdef double* roots = buffers.roots
    cdef double* weights = buffers.vector
    cdef double own, weight
    cdef vec entry, term, squares = splat(0), cubes = splat(0), fourths = splat(0)
    memset(shape, 0, sizeof(Shape))
    memset(acting, 0, width * width * sizeof(double))
    for g in range(width):
        weights[g] = nodes.weights[g] if g < count else 0
        roots[g] = sqrt(weights[g])
    for g in range(count):
        memcpy(acting + g * width, nodes.matrix + g * count, count * sizeof(double))
    for g in range(count):
        own, weight = acting[g * width + g], weights[g]
        for h from 0 <= h < width by LANES:
            entry = load(acting + g * width + h)
            store(acting + g * width + h, entry * load(roots + h) * roots[g])
            # At its own node, a row pairs with one row fewer.
            term = load(weights + h) - keep_if_equal(load(LANE_NUMBERS), splat(g - h), splat(1))
            term *= entry * entry * weight
            squares += term
            cubes += term * entry
            fourths += term * entry * entry
        acting[g * width + g] = own * (weight - 1)
        shape.triangles -= (weight - 1) * own * own * own
    shape.squares, shape.cubes = lane_sum(squares), lane_sum(cubes)
    shape.fourths = lane_sum(fourths)
    square_symmetric(acting, width, buffers.square)
    shape.triangles += dot(buffers.square, acting, width * width)


cdef void find_leading(const Nodes* nodes, const ShapeBuffers* buffers,
                       Shape* shape) noexcept nogil:
    """After `node_shape`. Centring leaves one eigenvalue fewer than there are nodes."""
    cdef Py_ssize_t k
    leading_eigenvalues(buffers, round_up(nodes.count, LANES), LEAST_EIGENVALUE * shape.squares,
                        shape.leading)
    for k in range(nodes.count - 1, LEADING):
        shape.leading[k] = 0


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
    memset(shape, 0, sizeof(Shape))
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


cdef void column_shape(const SortedColumn* column, const Nodes* nodes, const ShapeBuffers* buffers,
                       Shape* shape) noexcept nogil:
    if nodes.count:
        node_shape(nodes, buffers, shape)
        find_leading(nodes, buffers, shape)
    else:
        delta_shape(&column.groups[0].count, sizeof(Group) // sizeof(Py_ssize_t),
                    column.group_count, column.observed, shape)


def class_shape(const Py_ssize_t[::1] sizes):
    """The fields of Shape for the normalised delta kernel of classes of these sizes."""
    result = np.zeros(sizeof(Shape) // 8)
    cdef double[::1] out = result
    delta_shape(&sizes[0], 1, sizes.shape[0], np.sum(sizes), <Shape*>&out[0])
    return result
