"""tr(KHLH) and its gradients in the rows of Gaussian kernels, from tiles.

With (HKH)[i, j] = K[i, j] - a[i] - a[j], the gradient in row i of L's variable y is

    2 / sigma^2 * sum_j W[i, j] (y[j] - y[i]),    W = (K[i, j] - a[i] - a[j]) L[i, j].

The offsets a take K's row sums. A cheap K gets a pass for them first. A dear K is computed only
once: the main pass takes a = 0, and a pass over L alone then adds the term in a.
"""

import numpy as np

from libc.stdlib cimport calloc, free
from libc.string cimport memset

from fasthsic._native.blas cimport matmul
from fasthsic._native.simd cimport LANES, dot, lane_sum, load, round_up, splat, store, vec
from fasthsic._native.tiles cimport (
    TILE, TILE_SIZE, Gram, Points, block_count, block_rows, entry_ns, pair_tile, visit_tiles,
)

cdef enum:
    MOST_DIRECT_COLUMNS = 6  # beyond, sum W y - y sum W goes through BLAS

# Pairs of arrays hold what a block gathered as `first` and as `second`.
cdef struct Variable:
    const Points* points
    bint centred  # whether the offsets are known; until then they are 0
    double* offsets
    double* row_sums[2]
    double* coordinates  # (blocks, d + 1, TILE), the last being ones; NULL without a gradient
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
        cdef Py_ssize_t padded = round_up(gram.points.n, TILE)
        self.gram, self.variable.points = gram, &gram.points
        self.variable.offsets = zeros(3 * padded)
        self.variable.row_sums[0] = self.variable.offsets + padded
        self.variable.row_sums[1] = self.variable.offsets + 2 * padded

    def __dealloc__(self):
        free(self.variable.offsets)
        free(self.variable.coordinates)

    cdef int find_offsets(self, const double[::1] diagonal) except -1:
        """Leave whole row sums in row_sums[0], and set a = row mean - grand mean / 2."""
        cdef Variable* variable = &self.variable
        cdef Py_ssize_t n = variable.points.n, i
        cdef long double total = 0
        for i in range(n):
            variable.row_sums[0][i] += variable.row_sums[1][i] + diagonal[i]
            total += variable.row_sums[0][i]
        for i in range(n):
            variable.offsets[i] = (variable.row_sums[0][i] - total / (2 * n)) / n
        variable.centred = True

    cdef int start_pulls(self) except -1:
        cdef Variable* variable = &self.variable
        cdef Py_ssize_t n = variable.points.n, d = variable.points.d, i, k
        cdef Py_ssize_t size = round_up(n, TILE) * (d + 1)
        cdef const double[::1] centre
        cdef double* place
        free(variable.coordinates)
        variable.coordinates = NULL
        variable.coordinates = zeros(3 * size)
        variable.pulls[0] = variable.coordinates + size
        variable.pulls[1] = variable.coordinates + 2 * size
        if d > MOST_DIRECT_COLUMNS:  # a median of a few rows, which no outlier moves
            few = self.gram.rows[::1 + n // 7]
            centre = np.sort(few, axis=0)[len(few) // 2]
        for i in range(n):
            place = variable.coordinates + i // TILE * (d + 1) * TILE + i % TILE
            for k in range(d):
                place[k * TILE] = variable.points.rows[i * d + k] - (
                    centre[k] if d > MOST_DIRECT_COLUMNS else 0)
            place[d * TILE] = 1

    cdef gradient(self):
        cdef Variable* variable = &self.variable
        cdef Py_ssize_t n = variable.points.n, d = variable.points.d, i, k, place
        cdef double weight
        result = np.empty((n, d))
        cdef double[:, ::1] out = result
        for i in range(n):
            place = i // TILE * (d + 1) * TILE + i % TILE
            weight = variable.pulls[0][place + d * TILE] + variable.pulls[1][place + d * TILE]
            for k in range(d):
                out[i, k] = -4 * (variable.points.scale * (
                    variable.pulls[0][place] + variable.pulls[1][place]
                    - weight * variable.coordinates[place]))
                place += TILE
        return result


cdef double* zeros(Py_ssize_t count) except NULL:
    cdef double* memory = <double*>calloc(count, 8)
    if memory == NULL:
        raise MemoryError(f"cannot allocate {8 * count:,} bytes for a gradient")
    return memory


cdef inline Py_ssize_t first_column(Py_ssize_t i, bint diagonal) noexcept nogil:
    return i // LANES * LANES if diagonal else 0


cdef void add_row_sums(Variable* variable, Py_ssize_t first, Py_ssize_t second,
                       const double* tile) noexcept nogil:
    cdef Py_ssize_t i, j, columns = block_rows(variable.points.n, second)
    cdef double* by_column = variable.row_sums[1] + second * TILE
    cdef vec total, entries
    for i in range(block_rows(variable.points.n, first)):
        total = splat(0)
        for j from first_column(i, first == second) <= j < columns by LANES:
            entries = load(tile + i * TILE + j)
            total += entries
            store(by_column + j, load(by_column + j) + entries)
        variable.row_sums[0][first * TILE + i] += lane_sum(total)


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
    cdef Py_ssize_t rows = block_rows(n, first), columns = block_rows(n, second)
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
        matmul(False, False, d + 1, columns, rows, 1, own, TILE, weights, TILE, 1, by_column, TILE)
        if first != second:
            matmul(False, True, d + 1, rows, columns, 1, far, TILE, weights, TILE, 1, by_row, TILE)


cdef void visit(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                double* scratch) noexcept nogil:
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
    if job.products:
        for i in range(block_rows(job.variables[0].points.n, first)):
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
    return visit_tiles(visit, job, job.variables[0].points.n, pair_ns, 3 * TILE_SIZE)


def trace_and_gradients(Centring x, Centring y, bint move_x, bint move_y):
    """tr(KHLH), and its (n, d) gradient in the rows of each variable that moves, else None."""
    cdef Py_ssize_t n = x.variable.points.n, i
    cdef const double[::1] x_diagonal = x.gram.diagonal(), y_diagonal = y.gram.diagonal()
    cdef double[::1] products = np.zeros(block_count(n))
    cdef Pass main = Pass([&x.variable, &y.variable], [True, True], [move_x, move_y], &products[0])
    cdef Pass alone = Pass(main.variables, [False, False], [False, False], NULL)
    cdef Centring moving, other
    cdef bint[2] late = [False, False]
    cdef long double trace = 0
    cdef int side
    for side in range(2):
        moving, other = (y, x) if side else (x, y)
        if not main.pulled[side]:
            continue
        moving.start_pulls()
        late[side] = not other.variable.centred and entry_ns(other.variable.points) > (
            entry_ns(moving.variable.points) + pull_ns(&moving.variable))
        if not other.variable.centred and not late[side]:
            alone.tiled = [side == 1, side == 0]
            run_pass(&alone)
            other.find_offsets(x_diagonal if side else y_diagonal)
    run_pass(&main)
    if not x.variable.centred:
        x.find_offsets(x_diagonal)
    if not y.variable.centred:
        y.find_offsets(y_diagonal)
    if late[0] or late[1]:
        for side in range(2):
            alone.tiled[side] = alone.pulled[side] = late[side]
        run_pass(&alone)
    for i in range(n):
        trace += (x_diagonal[i] * y_diagonal[i]
                  - 2 * x.variable.offsets[i] * y.variable.row_sums[0][i])
    for i in range(block_count(n)):
        trace += 2 * products[i]
    return trace, x.gradient() if move_x else None, y.gradient() if move_y else None
