"""The sums over j of W[i, j] (y[j] - y[i]) for each row i of y, from the tiles of a symmetric W.

A few columns take a loop each, over every row of a tile as it is made. For more, the sums are the
product W y, once W's diagonal makes each of its rows add up to 0. The tiles of some visits
are kept, and then multiplied by tasks that each own a part of the result. The diagonal is known
only at the end, so the rounds of a pass come in falling order.
"""

import numpy as np

cimport cython
from libc.string cimport memcpy

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.runtime cimport allocate, run_tasks
from fasthsic._native.simd cimport LANES, lane_sum, load, round_up, splat, store, vec
from fasthsic._native.tiles.centre cimport central_point
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport (
    TILE, Points, coordinate, packed_index, product_ns, real, take_zeros, tile_count, tile_rows,
)
from fasthsic._native.tiles.products cimport (
    PANEL_PADDING, Lines, Operand, lines_of, multiply, pack, panel_lines,
)
from fasthsic._native.tiles.row_sums cimport add_row_sums, row_sum, take_row_sums
from fasthsic._native.tiles.visits cimport Round

cdef enum:
    KEPT_STRIDE = TILE + 8  # so that a column of a tile does not fall in a few cache sets
    # The columns of a task: whole threes of panels at any lane count, within the second cache.
    PART = 192


cdef inline Py_ssize_t part_count(const Sums* sums) noexcept nogil:
    return (sums.points.d + PART - 1) // PART


cdef inline double* kept_tile(const Sums* sums, Py_ssize_t first) noexcept nogil:
    return sums.weights + first % KEPT_TILES * TILE * KEPT_STRIDE


cdef void carve_sums(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef Sums* sums = <Sums*>out
    sums.points = (<const Points*>data)[0]
    cdef Py_ssize_t n = sums.points.n, size = round_up(n, TILE) * sums.points.d
    if is_looped(sums):
        sums.coordinates = take_zeros(arena, size)
        sums.by_row = take_zeros(arena, size)
        sums.by_column = take_zeros(arena, size)
    else:
        sums.totals = take_row_sums(arena, n)
        sums.weights = take_doubles(arena, min(tile_count(n), KEPT_TILES) * TILE * KEPT_STRIDE)
        sums.started = take_zeros(arena, tile_count(n) * part_count(sums))


@cython.final
cdef class GradientSums:
    """The sums for one variable. Make one with `start_gradient`."""

    cdef finished(self):
        """They are (n, d), and float32 where the variable's products are."""
        cdef const Sums* sums = self.sums
        cdef Py_ssize_t i, k, at
        cdef double[:, ::1] out
        if is_looped(sums):
            out = self.result
            for i in range(sums.points.n):
                for k in range(sums.points.d):
                    at = packed_index(i, k, sums.points.d)
                    out[i, k] = sums.by_row[at] + sums.by_column[at]
        return self.result


cdef GradientSums start_gradient(Gram gram):
    cdef GradientSums gradient = GradientSums.__new__(GradientSums)
    cdef Py_ssize_t n = gram.points.n, d = gram.points.d, i, k
    cdef const double[::1] centre
    cdef unsigned char[:, ::1] out
    gradient.storage = allocate(Scratch(sizeof(Sums), carve_sums, &gram.points), 1)
    gradient.sums = <Sums*>gradient.storage.of(0)
    gradient.result = np.empty((n, d), np.float32 if gram.points.single else np.float64)
    if is_looped(gradient.sums):
        for i in range(n):
            for k in range(d):
                gradient.sums.coordinates[packed_index(i, k, d)] = coordinate(&gram.points, i, k)
        return gradient
    gradient.centre = central_point(&gram.points) if gram.centre is None else gram.centre
    centre = gradient.centre
    out = gradient.result.view(np.uint8)
    gradient.sums.points.centre, gradient.sums.out = &centre[0], &out[0, 0]
    return gradient


cdef void add_weight_row(Sums* sums, Py_ssize_t first, Py_ssize_t second, Py_ssize_t i,
                         Py_ssize_t start, const double* row) noexcept nogil:
    """In loops: add each W[i, j] (y[j] - y[i]) to row i's sum, and take it from row j's.

    `row` is that of a tile, in whole vectors from `start` on.
    """
    cdef Py_ssize_t d = sums.points.d, stop = tile_rows(sums.points.n, second), j, k
    cdef const double* column
    cdef double* by_column
    cdef double own
    cdef vec total, term
    for k in range(d):
        column = sums.coordinates + (second * d + k) * TILE
        by_column = sums.by_column + (second * d + k) * TILE
        own, total = sums.coordinates[(first * d + k) * TILE + i], splat(0)
        for j from start <= j < stop by LANES:
            term = load(row + j) * (load(column + j) - own)
            total += term
            store(by_column + j, load(by_column + j) - term)
        sums.by_row[(first * d + k) * TILE + i] += lane_sum(total)


cdef void add_weight_tile(Sums* sums, Py_ssize_t first, Py_ssize_t second,
                          double* tile) noexcept nogil:
    """By products: keep a tile of W, laid out as `pair_tile` does it, for `finish_round`."""
    cdef Py_ssize_t n = sums.points.n, rows = tile_rows(n, first), columns = tile_rows(n, second)
    cdef double* kept = kept_tile(sums, first)
    cdef Py_ssize_t i, j
    add_row_sums(n, first, second, tile, &sums.totals, NULL, NULL)
    if first == second:
        for i in range(rows):
            for j in range(i):
                tile[i * TILE + j] = tile[j * TILE + i]
            tile[i * TILE + i] = -row_sum(&sums.totals, first * TILE + i)
            sums.totals.by_row[first * TILE + i] = sums.totals.by_column[first * TILE + i] = 0
    for i in range(rows):
        if sums.points.single:
            for j in range(columns):
                (<float*>kept)[i * KEPT_STRIDE + j] = <float>tile[i * TILE + j]
        else:
            memcpy(kept + i * KEPT_STRIDE, tile + i * TILE, columns * sizeof(double))


cdef struct Job:
    Sums* sums[2]
    Py_ssize_t tasks[2]
    Round some

cdef struct Buffers:
    double* panels  # of a part of the columns of one tile of rows
    double* products  # (TILE, PART)


cdef void carve_buffers(const void* job, Arena* arena, void* out) noexcept nogil:
    (<Buffers*>out)[0] = Buffers(take_doubles(arena, PART * (TILE + PANEL_PADDING)),
                                 take_doubles(arena, TILE * PART))


cdef inline void move_part(const real* products, Py_ssize_t stride, Py_ssize_t rows,
                           Py_ssize_t columns, bint add, real* out, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(rows):
        for k in range(columns):
            out[i * d + k] = products[i * stride + k] + (out[i * d + k] if add else 0)


cdef void multiply_part(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    """Add the terms of the kept tiles, if any has them, to some columns of one tile of rows."""
    cdef Job* job = <Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Sums* sums = job.sums[0]
    if task >= job.tasks[0]:
        sums, task = job.sums[1], task - job.tasks[0]
    cdef Py_ssize_t n = sums.points.n, d = sums.points.d, mirrored, far, first
    cdef Py_ssize_t own = task // part_count(sums), left = task % part_count(sums) * PART
    cdef Operand columns = lines_of(&sums.points, True, left, min(<Py_ssize_t>PART, d - left))
    cdef bint single = sums.points.single, found = False
    cdef Py_ssize_t rows = tile_rows(n, own), stride = round_up(columns.count, panel_lines(single))
    cdef Round some = job.some
    cdef Lines weights
    # In a round, these rows are the `first` of one visit and the `second` of another.
    for mirrored in range(1 if some.offset == 0 else 0, 2):
        far = (own + (some.side - some.offset if mirrored else some.offset)) % some.side
        first = far if mirrored else own
        if some.start <= first < some.stop:
            pack(&columns, far * TILE, tile_rows(n, far), single, buffers.panels)
            weights = Lines(kept_tile(sums, first), 1 if mirrored else KEPT_STRIDE,
                            KEPT_STRIDE if mirrored else 1)
            multiply(single, weights, rows, buffers.panels, columns.count, tile_rows(n, far), False,
                     found, buffers.products, stride)
            found = True
    if not found:
        return
    if single:
        move_part(<const float*>buffers.products, stride, rows, columns.count,
                  sums.started[task] != 0, <float*>sums.out + own * TILE * d + left, d)
    else:
        move_part(buffers.products, stride, rows, columns.count, sums.started[task] != 0,
                  <double*>sums.out + own * TILE * d + left, d)
    sums.started[task] = True


cdef int finish_round(Sums** both, Round some) except -1:
    """Multiply the tiles that two variables keep from these visits. Either may be NULL."""
    cdef Job job = Job([both[0], both[1]], [0, 0], some)
    cdef Py_ssize_t products = (some.stop - some.start) * (2 if some.offset else 1)
    cdef const Points* points
    cdef double total_ns = 0
    cdef int k
    for k in range(2):
        if both[k] and not is_looped(both[k]):
            points = &both[k].points
            job.tasks[k] = some.side * part_count(both[k])
            total_ns += (products * tile_rows(points.n, 0) * tile_rows(points.n, 0) * points.d
                         * product_ns(points.single))
    if total_ns:
        run_tasks(multiply_part, &job, job.tasks[0] + job.tasks[1],
                  total_ns / (job.tasks[0] + job.tasks[1]),
                  Scratch(sizeof(Buffers), carve_buffers, NULL))
    return 0
