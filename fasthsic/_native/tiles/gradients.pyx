"""HSIC and its gradients in the rows of Gaussian kernels, from tiles.

With (HKH)[i, j] = K[i, j] - a[i] - a[j], the gradient in row i of L's variable y is

    2 / (sigma (n - 1))^2 * sum_j W[i, j] (y[j] - y[i]),    W = (K[i, j] - a[i] - a[j]) L[i, j].

The offsets a take K's row sums. A cheap K gets a pass for them first. A dear K is computed only
once: the main pass takes a = 0, and a pass over L alone then adds the term in a. A single
tile holds its own row sums, and needs neither.
"""

import numpy as np

from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Scratch, one_buffer, take_doubles
from fasthsic._native.blas cimport matmul
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport LANES, dot, lane_sum, load, round_up, splat, store, vec
from fasthsic._native.sums cimport Sum, accumulate, value_of
from fasthsic._native.tiles.centre cimport central_point
from fasthsic._native.tiles.gram cimport (
    GAUSSIAN, TILE, TILE_SIZE, Gram, Points, entry_ns, first_column, packed_index, pair_tile,
    take_zeros, tile_count, tile_rows,
)
from fasthsic._native.tiles.row_sums cimport RowSums, add_row_sums, row_sum, take_row_sums
from fasthsic._native.tiles.visits cimport visit_tiles

cdef enum:
    # Each column takes a loop of its own over W. Beyond this many, W y - y (W 1) by BLAS is faster.
    MOST_DIRECT_COLUMNS = 6

cdef struct Variable:
    const Points* points
    bint centred  # whether the offsets are known; until then they are 0
    double* offsets  # (tile_count * TILE,)
    double* diagonal  # (n,)
    RowSums row_sums

# For a gradient. On the direct route, all three are packed as (tile_count, d, TILE), and the sums
# are those of W[i, j] (y[j] - y[i]). For BLAS they are (n, d + 1): [y - centre, 1], and W times it.
cdef struct Motion:
    double* coordinates
    double* by_row  # the sums from visits in which a row is among the `first`
    double* by_column  # and among the `second`

cdef struct Pass:
    Variable* variables[2]
    bint tiled[2]  # a kernel that is not tiled counts as 0
    Motion* motions[2]  # NULL where this pass adds nothing to a gradient
    double* products  # out, (tile_count,): sums of K * L by a visit's `first`; or NULL

cdef struct Tiles:
    double* kernels[2]
    double* weights  # W; the direct route uses one row at a time


cdef void carve_variable(const void* points, Arena* arena, void* out) noexcept nogil:
    cdef Variable* variable = <Variable*>out
    variable.points, variable.centred = <const Points*>points, False
    variable.offsets = take_zeros(arena, round_up(variable.points.n, TILE))
    variable.diagonal = take_doubles(arena, variable.points.n)
    variable.row_sums = take_row_sums(arena, variable.points.n)


cdef void carve_motion(const void* points, Arena* arena, void* out) noexcept nogil:
    cdef Py_ssize_t n = (<const Points*>points).n, d = (<const Points*>points).d
    cdef Py_ssize_t size = round_up(n, TILE) * d if d <= MOST_DIRECT_COLUMNS else n * (d + 1)
    cdef Motion* motion = <Motion*>out
    motion.coordinates = take_doubles(arena, size)
    motion.by_row = take_zeros(arena, size)
    motion.by_column = take_zeros(arena, size)


cdef void carve_tiles(const void* job, Arena* arena, void* out) noexcept nogil:
    cdef Tiles* tiles = <Tiles*>out
    tiles.kernels[0] = take_doubles(arena, TILE_SIZE)
    tiles.kernels[1] = take_doubles(arena, TILE_SIZE)
    tiles.weights = take_doubles(arena, TILE_SIZE)


cdef class Centring:
    """A Gram matrix with the offsets that centre it, which the first pass over it finds."""

    cdef Gram gram
    cdef Workspace storage
    cdef Variable* variable

    def __init__(self, Gram gram):
        cdef const double[::1] diagonal
        cdef Py_ssize_t i
        self.gram = gram
        self.storage = allocate(Scratch(sizeof(Variable), carve_variable, &gram.points), 1)
        self.variable = <Variable*>self.storage.of(0)
        if gram.points.kind == GAUSSIAN:
            for i in range(gram.points.n):
                self.variable.diagonal[i] = 1 - gram.points.shift
        else:
            diagonal = gram.diagonal()
            memcpy(self.variable.diagonal, &diagonal[0], gram.points.n * sizeof(double))


cdef Workspace start_motion(Gram gram):
    """A Motion, with its coordinates and with sums of 0."""
    cdef Workspace storage = allocate(Scratch(sizeof(Motion), carve_motion, &gram.points), 1)
    cdef double* coordinates = (<Motion*>storage.of(0)).coordinates
    cdef Py_ssize_t n = gram.points.n, d = gram.points.d, i, k
    cdef const double[::1] centre
    if d <= MOST_DIRECT_COLUMNS:
        memset(coordinates, 0, round_up(n, TILE) * d * sizeof(double))
        for i in range(n):
            for k in range(d):
                coordinates[packed_index(i, k, d)] = gram.points.rows[i * d + k]
        return storage
    centre = central_point(gram.rows)
    for i in range(n):
        for k in range(d):
            coordinates[i * (d + 1) + k] = gram.points.rows[i * d + k] - centre[k]
        coordinates[i * (d + 1) + d] = 1
    return storage


cdef gradient(const Points* points, const Motion* motion):
    """The (n, d) gradient, from complete sums."""
    cdef Py_ssize_t n = points.n, d = points.d, i, k, at
    cdef double weight, factor = -4.0 / (n - 1) / (n - 1) * points.scale  # 2 / (sigma (n - 1))^2
    result = np.empty((n, d))
    cdef double[:, ::1] out = result
    for i in range(n):
        if d <= MOST_DIRECT_COLUMNS:
            for k in range(d):
                at = packed_index(i, k, d)
                out[i, k] = factor * (motion.by_row[at] + motion.by_column[at])
        else:
            at = i * (d + 1)
            weight = motion.by_row[at + d] + motion.by_column[at + d]
            for k in range(d):
                out[i, k] = factor * (motion.by_row[at + k] + motion.by_column[at + k]
                                      - weight * motion.coordinates[at + k])
    return result


cdef inline double whole_row_sum(const Variable* variable, Py_ssize_t i) noexcept nogil:
    return row_sum(&variable.row_sums, i) + variable.diagonal[i]


cdef void find_offsets(Variable* variable) noexcept nogil:
    """a = row mean - grand mean / 2."""
    cdef Py_ssize_t n = variable.points.n, i
    cdef Sum total = Sum(0, 0)
    if variable.centred:
        return
    for i in range(n):
        accumulate(&total, whole_row_sum(variable, i))
    for i in range(n):
        variable.offsets[i] = (whole_row_sum(variable, i) - value_of(total) / (2 * n)) / n
    variable.centred = True


cdef inline void add_weighted_gaps(const double* weights, const double* column, double own,
                                   Py_ssize_t start, Py_ssize_t stop, double* by_row,
                                   double* by_column) noexcept nogil:
    """Add each W[i, j] (y[j] - y[i]) to row i's sum, and take it from row j's."""
    cdef vec total = splat(0), term
    cdef Py_ssize_t j
    for j from start <= j < stop by LANES:
        term = load(weights + j) * (load(column + j) - own)
        total += term
        store(by_column + j, load(by_column + j) - term)
    by_row[0] += lane_sum(total)


cdef void add_to_gradient(const Points* points, Motion* motion, const double* tile,
                          const double* other_tile, const double* offsets, Py_ssize_t first,
                          Py_ssize_t second, double* weights) noexcept nogil:
    """Add one tile of W to `motion`, from L's `tile` and from K's tile (or NULL) and offsets."""
    cdef Py_ssize_t n = points.n, d = points.d, i, j, k, start
    cdef bint direct = d <= MOST_DIRECT_COLUMNS
    cdef Py_ssize_t size = TILE * (d if direct else d + 1)  # of the coordinates of TILE rows
    cdef Py_ssize_t rows = tile_rows(n, first), columns = tile_rows(n, second)
    cdef const double* column_offsets = offsets + second * TILE
    cdef const double* own = motion.coordinates + first * size
    cdef const double* far = motion.coordinates + second * size
    cdef double* by_row = motion.by_row + first * size
    cdef double* by_column = motion.by_column + second * size
    cdef double* row
    cdef double shift = points.shift, offset
    cdef vec centred
    for i in range(rows):
        start, offset = first_column(i, first == second), offsets[first * TILE + i]
        row = weights if direct else weights + i * TILE
        for j from start <= j < columns by LANES:
            centred = -offset - load(column_offsets + j)
            if other_tile:
                centred += load(other_tile + i * TILE + j)
            store(row + j, centred * (load(tile + i * TILE + j) + shift))
        for j in range(columns, round_up(columns, LANES)):
            row[j] = 0
        if first == second:
            memset(row + start, 0, (i + 1 - start) * sizeof(double))
        if direct:
            for k in range(d):
                add_weighted_gaps(row, far + k * TILE, own[k * TILE + i], start, columns,
                                  by_row + k * TILE + i, by_column + k * TILE)
        elif first == second:  # made symmetric, so that one product serves
            for j in range(i):
                row[j] = weights[j * TILE + i]
    if not direct:
        matmul(True, False, columns, d + 1, rows, 1, weights, TILE, own, d + 1, 1, by_column, d + 1)
        if first != second:
            matmul(False, False, rows, d + 1, columns, 1, weights, TILE, far, d + 1, 1, by_row,
                   d + 1)


cdef void visit(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                void* scratch) noexcept nogil:
    cdef Pass* job = <Pass*>data
    cdef Tiles* buffers = <Tiles*>scratch
    cdef Variable* variable
    cdef Py_ssize_t side, i, start
    cdef double* tiles[2]
    cdef double product = 0
    for side in range(2):
        variable = job.variables[side]
        tiles[side] = buffers.kernels[side] if job.tiled[side] else NULL
        if job.tiled[side]:
            pair_tile(variable.points, first, second, tiles[side])
        if job.tiled[side] and not variable.centred:
            add_row_sums(variable.points.n, first, second, tiles[side], &variable.row_sums, NULL,
                         NULL)
            if variable.points.n <= TILE:
                find_offsets(variable)
    if job.products:
        for i in range(tile_rows(job.variables[0].points.n, first)):
            start = i * TILE + first_column(i, first == second)
            product += dot(tiles[0] + start, tiles[1] + start, (i + 1) * TILE - start)
        job.products[first] += product
    for side in range(2):
        if job.motions[side]:
            add_to_gradient(job.variables[side].points, job.motions[side], tiles[side],
                            tiles[1 - side], job.variables[1 - side].offsets, first, second,
                            buffers.weights)


cdef double gradient_ns(const Points* points) noexcept:
    """An entry of W, and its term in each column."""
    return 0.2 + 0.1 * points.d


cdef int run_pass(Pass* job) except -1:
    cdef double pair_ns = 0
    cdef int side
    for side in range(2):
        if job.tiled[side]:
            pair_ns += entry_ns(job.variables[side].points)
        if job.motions[side]:
            pair_ns += gradient_ns(job.variables[side].points)
    if pair_ns:
        visit_tiles(visit, job, job.variables[0].points.n, pair_ns,
                    Scratch(sizeof(Tiles), carve_tiles, NULL))
    for side in range(2):
        if job.tiled[side]:
            find_offsets(job.variables[side])


def from_tiles(Centring x, Centring y, bint move_x, bint move_y):
    """HSIC, and its (n, d) gradient in the rows of each variable that moves, else None."""
    cdef Py_ssize_t n = x.variable.points.n, i
    cdef Workspace x_motion = start_motion(x.gram) if move_x else None
    cdef Workspace y_motion = start_motion(y.gram) if move_y else None
    cdef Workspace products = allocate(one_buffer(tile_count(n)), 1)
    cdef Pass early = Pass([x.variable, y.variable], [False, False], [NULL, NULL], NULL)
    cdef Pass main = early, late = early
    cdef const Points* moving
    cdef Sum trace = Sum(0, 0)
    cdef int side
    main.tiled, main.products = [True, True], <double*>products.of(0)
    main.motions[0] = <Motion*>x_motion.of(0) if move_x else NULL
    main.motions[1] = <Motion*>y_motion.of(0) if move_y else NULL
    for side in range(2):
        if main.motions[side] and not main.variables[1 - side].centred and n > TILE:
            moving = main.variables[side].points
            if entry_ns(main.variables[1 - side].points) > entry_ns(moving) + gradient_ns(moving):
                late.tiled[side], late.motions[side] = True, main.motions[side]
            else:
                early.tiled[1 - side] = True
    for side in range(2):  # a Gram that is centred already is on its second call, of many
        if early.tiled[side] or late.tiled[side] or main.variables[side].centred:
            (y if side else x).gram.keep_distances()
    memset(main.products, 0, tile_count(n) * sizeof(double))
    run_pass(&early)
    run_pass(&main)
    run_pass(&late)
    # tr(KHLH) = sum(K * L) - 2 a'(L1)
    for i in range(tile_count(n)):
        accumulate(&trace, 2 * main.products[i])
    for i in range(n):
        accumulate(&trace, x.variable.diagonal[i] * y.variable.diagonal[i]
                   - 2 * x.variable.offsets[i] * whole_row_sum(y.variable, i))
    return (value_of(trace) / ((n - 1) * (n - 1)),
            gradient(x.variable.points, main.motions[0]) if move_x else None,
            gradient(y.variable.points, main.motions[1]) if move_y else None)


def calls_blas(Gram gram, bint moving):
    """Whether a Gaussian kernel's tiles, or its gradient if it moves, go through BLAS."""
    return gram.points.norms != NULL or (moving and gram.points.d > MOST_DIRECT_COLUMNS)
