"""HSIC and its gradients in the rows of Gaussian kernels, from tiles.

With (HKH)[i, j] = K[i, j] - a[i] - a[j], the gradient in row i of L's variable y is

    2 / (sigma (n - 1))^2 * sum_j W[i, j] (y[j] - y[i]),    W = (K[i, j] - a[i] - a[j]) L[i, j].

The offsets a take K's row sums. A cheap K gets a pass for them first. A dear K is computed only
once: the main pass takes a = 0, and a pass over L alone then adds the term in a. A single
tile holds its own row sums, and needs neither.
"""

import numpy as np

from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport one_buffer
from fasthsic._native.blas cimport matmul
from fasthsic._native.simd cimport LANES, dot, lane_sum, load, round_up, splat, store, vec
from fasthsic._native.tiles.gram cimport (
    GAUSSIAN, TILE, TILE_SIZE, Gram, Kind, Points, tile_count, tile_rows, central_point, entry_ns,
    pair_tile, visit_tiles,
)

cdef enum:
    MOST_DIRECT_COLUMNS = 6  # beyond, sum W y - y sum W goes through BLAS

# Pairs of arrays hold what a block gathered as `first` and as `second`.
cdef struct Variable:
    const Points* points
    bint centred  # whether the offsets are known; until then they are 0
    double* offsets
    double* diagonal
    double* row_sums[2]
    # NULL without a gradient; else (blocks, d + 1, TILE) or, for BLAS, (n, d + 1) ending in ones.
    double* coordinates
    double* pulls[2]  # shaped as the coordinates

cdef struct Pass:
    Variable* variables[2]
    bint tiled[2]  # a kernel that is not tiled counts as 0
    bint pulled[2]
    double* products  # per block


cdef class Centring:
    """A Gram matrix with the offsets that centre it, which the first pass over it finds."""

    cdef Gram gram
    cdef Variable variable

    def __init__(self, Gram gram):
        cdef Py_ssize_t padded = round_up(gram.points.n, TILE), i
        cdef const double[::1] diagonal
        self.gram, self.variable.points = gram, &gram.points
        self.variable.offsets = zeros(4 * padded)
        self.variable.row_sums[0] = self.variable.offsets + padded
        self.variable.row_sums[1] = self.variable.offsets + 2 * padded
        self.variable.diagonal = self.variable.offsets + 3 * padded
        if gram.points.kind == GAUSSIAN:
            for i in range(gram.points.n):
                self.variable.diagonal[i] = 1 - gram.points.shift
        else:
            diagonal = gram.diagonal()
            memcpy(self.variable.diagonal, &diagonal[0], 8 * gram.points.n)

    def __dealloc__(self):
        free(self.variable.offsets)
        free(self.variable.coordinates)

    cdef int start_pulls(self) except -1:
        cdef Variable* variable = &self.variable
        cdef Py_ssize_t n = variable.points.n, d = variable.points.d, i, k
        cdef Py_ssize_t size = (round_up(n, TILE) if d <= MOST_DIRECT_COLUMNS else n) * (d + 1)
        cdef const double[::1] centre
        free(variable.coordinates)
        variable.coordinates = NULL
        variable.coordinates = zeros(3 * size)
        variable.pulls[0] = variable.coordinates + size
        variable.pulls[1] = variable.coordinates + 2 * size
        if d <= MOST_DIRECT_COLUMNS:
            for i in range(n):
                for k in range(d):
                    variable.coordinates[panel_place(i, k, d)] = variable.points.rows[i * d + k]
            return 0
        centre = central_point(self.gram.rows)
        for i in range(n):
            for k in range(d):
                variable.coordinates[i * (d + 1) + k] = variable.points.rows[i * d + k] - centre[k]
            variable.coordinates[i * (d + 1) + d] = 1

    cdef gradient(self):
        cdef Variable* variable = &self.variable
        cdef Py_ssize_t n = variable.points.n, d = variable.points.d, i, k, place
        cdef double weight, factor = -4.0 / (n - 1) / (n - 1) * variable.points.scale
        cdef double* pulls = variable.pulls[0]
        result = np.empty((n, d))
        cdef double[:, ::1] out = result
        for i in range(variable.pulls[1] - pulls):
            pulls[i] += variable.pulls[1][i]
        for i in range(n):
            if d <= MOST_DIRECT_COLUMNS:
                for k in range(d):
                    out[i, k] = factor * pulls[panel_place(i, k, d)]
            else:
                place = i * (d + 1)
                weight = pulls[place + d]
                for k in range(d):
                    out[i, k] = factor * (
                        pulls[place + k] - weight * variable.coordinates[place + k])
        return result


cdef inline Py_ssize_t panel_place(Py_ssize_t i, Py_ssize_t k, Py_ssize_t d) noexcept nogil:
    return (i // TILE * (d + 1) + k) * TILE + i % TILE


cdef double* zeros(Py_ssize_t count) except NULL:
    cdef double* memory = <double*>calloc(count, 8)
    if memory == NULL:
        raise MemoryError(f"cannot allocate {8 * count:,} bytes for a gradient")
    return memory


cdef inline Py_ssize_t first_column(Py_ssize_t i, bint diagonal) noexcept nogil:
    return i // LANES * LANES if diagonal else 0


cdef void add_row_sums(Variable* variable, Py_ssize_t first, Py_ssize_t second,
                       const double* tile) noexcept nogil:
    cdef Py_ssize_t i, j, columns = tile_rows(variable.points.n, second)
    cdef double* by_column = variable.row_sums[1] + second * TILE
    cdef vec total, entries
    for i in range(tile_rows(variable.points.n, first)):
        total = splat(0)
        for j from first_column(i, first == second) <= j < columns by LANES:
            entries = load(tile + i * TILE + j)
            total += entries
            store(by_column + j, load(by_column + j) + entries)
        variable.row_sums[0][first * TILE + i] += lane_sum(total)


cdef void find_offsets(Variable* variable) noexcept nogil:
    """Leave whole row sums in row_sums[0], and set a = row mean - grand mean / 2."""
    cdef Py_ssize_t n = variable.points.n, i
    cdef long double total = 0
    if variable.centred:
        return
    for i in range(n):
        variable.row_sums[0][i] += variable.row_sums[1][i] + variable.diagonal[i]
        total += variable.row_sums[0][i]
    for i in range(n):
        variable.offsets[i] = (variable.row_sums[0][i] - <double>(total / (2 * n))) / n
    variable.centred = True


cdef inline void pull_row(const double* weights, const double* column, double own,
                          Py_ssize_t start, Py_ssize_t stop, double* by_row,
                          double* by_column) noexcept nogil:
    cdef vec total = splat(0), pull
    cdef Py_ssize_t j
    for j from start <= j < stop by LANES:
        pull = load(weights + j) * (load(column + j) - own)
        total += pull
        store(by_column + j, load(by_column + j) - pull)
    by_row[0] += lane_sum(total)


cdef void add_pulls(Variable* moving, const double* tile, const double* other_tile,
                    const double* offsets, Py_ssize_t first, Py_ssize_t second,
                    double* weights) noexcept nogil:
    cdef Py_ssize_t n = moving.points.n, d = moving.points.d, size = (d + 1) * TILE, i, j, k, start
    cdef Py_ssize_t rows = tile_rows(n, first), columns = tile_rows(n, second)
    cdef const double* column_offsets = offsets + second * TILE
    cdef const double* own = moving.coordinates + first * size
    cdef const double* far = moving.coordinates + second * size
    cdef double* by_row = moving.pulls[0] + first * size
    cdef double* by_column = moving.pulls[1] + second * size
    cdef double* row
    cdef double shift = moving.points.shift, offset
    cdef vec centred
    for i in range(rows):
        start, offset = first_column(i, first == second), offsets[first * TILE + i]
        row = weights if d <= MOST_DIRECT_COLUMNS else weights + i * TILE
        for j from start <= j < columns by LANES:
            centred = -offset - load(column_offsets + j)
            if other_tile:
                centred += load(other_tile + i * TILE + j)
            store(row + j, centred * (load(tile + i * TILE + j) + shift))
        for j in range(columns, round_up(columns, LANES)):
            row[j] = 0
        if first == second:
            memset(row + start, 0, 8 * (i + 1 - start))
        if d <= MOST_DIRECT_COLUMNS:
            for k in range(d):
                pull_row(row, far + k * TILE, own[k * TILE + i], start, columns,
                         by_row + k * TILE + i, by_column + k * TILE)
        elif first == second:
            for j in range(i):
                row[j] = weights[j * TILE + i]
    if d > MOST_DIRECT_COLUMNS:
        matmul(True, False, columns, d + 1, rows, 1, weights, TILE, own, d + 1, 1, by_column, d + 1)
        if first != second:
            matmul(False, False, rows, d + 1, columns, 1, weights, TILE, far, d + 1, 1, by_row,
                   d + 1)


cdef void visit(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                void* buffer) noexcept nogil:
    cdef double* scratch = <double*>buffer
    cdef Pass* job = <Pass*>data
    cdef Py_ssize_t side, i, start
    cdef double* tiles[2]
    cdef double product = 0
    for side in range(2):
        tiles[side] = scratch + side * TILE_SIZE if job.tiled[side] else NULL
        if job.tiled[side]:
            pair_tile(job.variables[side].points, first, second, tiles[side])
            if not job.variables[side].centred:
                add_row_sums(job.variables[side], first, second, tiles[side])
            if job.variables[side].points.n <= TILE:
                find_offsets(job.variables[side])
    if job.products:
        for i in range(tile_rows(job.variables[0].points.n, first)):
            start = i * TILE + first_column(i, first == second)
            product += dot(tiles[0] + start, tiles[1] + start, (i + 1) * TILE - start)
        job.products[first] += product
    for side in range(2):
        if job.pulled[side]:
            add_pulls(job.variables[side], tiles[side], tiles[1 - side],
                      job.variables[1 - side].offsets, first, second, scratch + 2 * TILE_SIZE)


cdef double pull_ns(const Variable* variable) noexcept:
    return 0.2 + 0.1 * variable.points.d


cdef int run_pass(Pass* job) except -1:
    cdef double pair_ns = 0
    cdef int side
    for side in range(2):
        pair_ns += (job.tiled[side] * entry_ns(job.variables[side].points)
                    + job.pulled[side] * pull_ns(job.variables[side]))
    if pair_ns:
        visit_tiles(visit, job, job.variables[0].points.n, pair_ns, one_buffer(3 * TILE_SIZE))
    for side in range(2):
        if job.tiled[side]:
            find_offsets(job.variables[side])


def from_tiles(Centring x, Centring y, bint move_x, bint move_y):
    """HSIC, and its (n, d) gradient in the rows of each variable that moves, else None."""
    cdef Py_ssize_t n = x.variable.points.n, i
    cdef Pass main = Pass([&x.variable, &y.variable], [True, True], [move_x, move_y], NULL)
    cdef Pass early = Pass(main.variables, [False, False], [False, False], NULL), late = early
    cdef long double trace = 0
    cdef int side
    if move_x:
        x.start_pulls()
    if move_y:
        y.start_pulls()
    for side in range(2):
        if main.pulled[side] and not main.variables[1 - side].centred and n > TILE:
            late.tiled[side] = late.pulled[side] = entry_ns(main.variables[1 - side].points) > (
                entry_ns(main.variables[side].points) + pull_ns(main.variables[side]))
            early.tiled[1 - side] = not late.tiled[side]
    for side in range(2):  # a Gram that is centred already is on its second call, of many
        if early.tiled[side] or late.tiled[side] or main.variables[side].centred:
            (y if side else x).gram.keep_distances()
    run_pass(&early)
    main.products = zeros(tile_count(n))
    try:
        run_pass(&main)
        for i in range(tile_count(n)):
            trace += 2 * main.products[i]
    finally:
        free(main.products)
    run_pass(&late)
    for i in range(n):
        trace += (x.variable.diagonal[i] * y.variable.diagonal[i]
                  - 2 * x.variable.offsets[i] * y.variable.row_sums[0][i])
    trace /= (n - 1) * (n - 1)
    return trace, x.gradient() if move_x else None, y.gradient() if move_y else None


def plain_gaussian(const double[:, ::1] rows):
    """A Gaussian Gram with no bandwidth; None for rows that are constant, extreme or not finite."""
    cdef Py_ssize_t d = rows.shape[1], size = rows.shape[0] * d, i
    cdef const double* values = &rows[0, 0]
    if 1e-100 < dot(values, values, size) < 1e100:
        for i in range(d, size):
            if values[i] != values[i - d]:
                return Gram(Kind.GAUSSIAN, rows.base)
    return None


def calls_blas(Gram gram, bint moving):
    """Whether a Gaussian kernel's tiles, or its gradient if it moves, go through BLAS."""
    return gram.points.norms != NULL or (moving and gram.points.d > MOST_DIRECT_COLUMNS)
