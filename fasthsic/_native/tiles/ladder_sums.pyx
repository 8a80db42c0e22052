"""The sums of pair_sums.pyx for every rung of two ladders, in one pass over the pairs of rows.

Each rung's bandwidth is a third of the one before. So a Gaussian kernel is the ninth power of the
last, and a Laplacian one its cube: only their widest rung takes an exponential.
"""

from collections import namedtuple

import numpy as np

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport LANES, STEP, lane_sum, load, round_up, splat, store, vec
from fasthsic._native.tiles.filling cimport distance_tile, pair_tile
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.kinds cimport GAUSSIAN, LAPLACIAN, is_radial, radial_entries
from fasthsic._native.tiles.points cimport (
    TILE, TILE_ROOM, Points, entry_ns, take_zeros, tile_count, tile_rows,
)
from fasthsic._native.tiles.row_sums cimport RowSums, row_sum, take_row_sums
from fasthsic._native.tiles.visits cimport visit_tiles

cdef enum:
    RUNGS = 9  # the most
    TOGETHER = 3  # rungs whose products with a row are taken at once

LadderSums = namedtuple("LadderSums", "products x y")  # (x's rungs, y's rungs), and two RungSums
RungSums = namedtuple("RungSums", "squares row_sums")  # (rungs,) and (rungs, n)

cdef struct Side:
    const Points* widest
    Py_ssize_t rungs  # 1, for any kernel; more only for a radial one
    int power  # of each rung's kernel, that gives the next; 0 if none does
    double[RUNGS] scales, shifts

cdef struct SideSums:
    RowSums[RUNGS] rows
    double* squares  # (tile_count, RUNGS), by a visit's `first`

cdef struct Sums:
    SideSums x, y
    double* products  # (tile_count, RUNGS, RUNGS)

cdef struct Job:
    Side x, y
    Sums* sums  # out

cdef struct SideBuffers:
    double* tile  # (TILE, TILE): squared distances, or the entries of a single kernel
    double* powers  # (TILE,): a row of the current rung's kernel
    double* entries  # (RUNGS, TILE): a row of each kernel, less its shift
    double* columns  # (RUNGS, TILE): the tile's column sums

cdef struct Buffers:
    SideBuffers x, y
    double* keep  # (TILE,): 1 in the columns that count for the current row, else 0


cdef void carve_side_sums(const Side* side, Arena* arena, SideSums* sums) noexcept nogil:
    cdef Py_ssize_t a
    for a in range(side.rungs):
        sums.rows[a] = take_row_sums(arena, side.widest.n)
    sums.squares = take_zeros(arena, tile_count(side.widest.n) * RUNGS)


cdef void carve_sums(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    carve_side_sums(&job.x, arena, &(<Sums*>out).x)
    carve_side_sums(&job.y, arena, &(<Sums*>out).y)
    (<Sums*>out).products = take_zeros(arena, tile_count(job.x.widest.n) * RUNGS * RUNGS)


cdef inline SideBuffers take_side(Arena* arena) noexcept nogil:
    return SideBuffers(take_doubles(arena, TILE_ROOM), take_doubles(arena, TILE),
                       take_zeros(arena, RUNGS * TILE), take_doubles(arena, RUNGS * TILE))


cdef void carve_buffers(const void* job, Arena* arena, void* out) noexcept nogil:
    (<Buffers*>out)[0] = Buffers(take_side(arena), take_side(arena), take_doubles(arena, TILE))


cdef inline void start_tile(const Side* side, Py_ssize_t first, Py_ssize_t second,
                            SideBuffers* buffers) noexcept nogil:
    cdef Py_ssize_t j
    if side.rungs == 1:
        pair_tile(side.widest, first, second, buffers.tile)
    else:
        distance_tile(side.widest, first, second, buffers.tile)
    for j in range(side.rungs * TILE):
        buffers.columns[j] = 0


cdef inline void add_row(const Side* side, SideBuffers* buffers, const double* keep, Py_ssize_t i,
                         Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, SideSums* sums,
                         vec* squares) noexcept nogil:
    """Fill `entries` for a tile's row i, from column `start` to `stop`, and add up their sums."""
    cdef double* source = buffers.tile + i * TILE
    cdef double* powers = source if side.rungs == 1 else buffers.powers
    cdef double* entries
    cdef double* columns
    cdef bint is_cubed = side.power == 3
    cdef vec kernel, entry, row, row_squares
    cdef double shift
    cdef Py_ssize_t a, j
    for a in range(side.rungs):
        if side.rungs > 1 and (a == 0 or side.power == 0):
            radial_entries(side.widest.kind, side.scales[a], 0, source + start, stop - start,
                           powers + start)
        entries, columns = buffers.entries + a * TILE, buffers.columns + a * TILE
        row, row_squares, shift = splat(0), splat(0), side.shifts[a]
        for j from start <= j < stop by LANES:
            kernel = load(powers + j)
            entry = kernel - load(keep + j) * shift
            store(entries + j, entry)
            store(columns + j, load(columns + j) + entry)
            row += entry
            row_squares += entry * entry
            kernel *= kernel * kernel
            store(powers + j, kernel if is_cubed else kernel * kernel * kernel)
        sums.rows[a].by_row[first * TILE + i] += lane_sum(row)
        squares[a] += row_squares


cdef inline void add_products(const double* one, const double* ladder, Py_ssize_t start,
                              Py_ssize_t stop, vec* totals) noexcept nogil:
    """totals[b] += the products of one row of entries with rung b's, for a few rungs."""
    cdef vec[TOGETHER] sums
    cdef vec entry
    cdef Py_ssize_t b, j
    for b in range(TOGETHER):
        sums[b] = splat(0)
    for j from start <= j < stop by LANES:
        entry = load(one + j)
        for b in range(TOGETHER):
            sums[b] += entry * load(ladder + b * TILE + j)
    for b in range(TOGETHER):
        totals[b] += sums[b]


cdef inline void finish_tile(const Side* side, const SideBuffers* buffers, const vec* squares,
                             Py_ssize_t first, Py_ssize_t second, SideSums* sums) noexcept nogil:
    cdef Py_ssize_t a, j
    for a in range(side.rungs):
        sums.squares[first * RUNGS + a] += lane_sum(squares[a])
        for j in range(TILE):
            sums.rows[a].by_column[second * TILE + j] += buffers.columns[a * TILE + j]


cdef void add_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                   void* scratch) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Py_ssize_t n = job.x.widest.n, columns = tile_rows(n, second), i, j, a, b
    cdef Py_ssize_t start = 0, stop = round_up(columns, STEP)
    cdef vec[RUNGS] squares_x, squares_y
    cdef vec[RUNGS * RUNGS] products
    start_tile(&job.x, first, second, &buffers.x)
    start_tile(&job.y, first, second, &buffers.y)
    for a in range(RUNGS):
        squares_x[a] = squares_y[a] = splat(0)
    for j in range(RUNGS * RUNGS):
        products[j] = splat(0)
    for j in range(TILE):
        buffers.keep[j] = 1 if j < columns else 0
    for i in range(tile_rows(n, first)):
        if first == second:
            buffers.keep[i], start = 0, i // STEP * STEP
        add_row(&job.x, &buffers.x, buffers.keep, i, start, stop, first, &job.sums.x, squares_x)
        add_row(&job.y, &buffers.y, buffers.keep, i, start, stop, first, &job.sums.y, squares_y)
        for a in range(job.x.rungs):
            for b from 0 <= b < job.y.rungs by TOGETHER:
                add_products(buffers.x.entries + a * TILE, buffers.y.entries + b * TILE, start,
                             stop, products + a * RUNGS + b)
    finish_tile(&job.x, &buffers.x, squares_x, first, second, &job.sums.x)
    finish_tile(&job.y, &buffers.y, squares_y, first, second, &job.sums.y)
    for j in range(RUNGS * RUNGS):
        job.sums.products[first * RUNGS * RUNGS + j] += lane_sum(products[j])


cdef int power_of_next_rung(int kind) except -1:
    if kind == GAUSSIAN:
        return 9
    if kind == LAPLACIAN:
        return 3
    if is_radial(kind):
        return 0
    raise ValueError(f"the kernel of kind {kind} has no bandwidth, and so no ladder")


cdef Side side_of(list grams) except *:
    cdef Side side
    cdef Py_ssize_t a
    assert 0 < len(grams) <= RUNGS
    side.widest, side.rungs = &(<Gram?>grams[0]).points, len(grams)
    side.power = power_of_next_rung(side.widest.kind) if side.rungs > 1 else 1
    for a in range(side.rungs):
        side.scales[a] = (<Gram?>grams[a]).points.scale
        # A single kernel's tiles come shifted.
        side.shifts[a] = (<Gram?>grams[a]).points.shift if side.rungs > 1 else 0
    return side


cdef object gathered(const Side* side, const SideSums* sums):
    cdef Py_ssize_t n = side.widest.n, a, i
    rows = np.empty((side.rungs, n))
    cdef double[:, ::1] out = rows
    for a in range(side.rungs):
        for i in range(n):
            out[a, i] = row_sum(&sums.rows[a], i)
    squares = np.asarray(<double[:tile_count(n), :RUNGS]>sums.squares)
    return RungSums(2 * squares.sum(axis=0)[:side.rungs], rows)


def ladder_sums(list x, list y):
    """Over i != j of the shifted matrices: each sum KL, and for each side sum KK and the row sums.

    A side is the Grams of its rungs, the widest first, or a single Gram of any kind.
    """
    if len(y) < len(x):
        swapped = ladder_sums(y, x)
        return LadderSums(swapped.products.T, swapped.y, swapped.x)
    cdef Job job = Job(side_of(x), side_of(y), NULL)
    cdef Py_ssize_t n = job.x.widest.n
    cdef Workspace workspace = allocate(Scratch(sizeof(Sums), carve_sums, &job), 1)
    job.sums = <Sums*>workspace.of(0)
    visit_tiles(add_tile, &job, n, 2 * (entry_ns(job.x.widest) + entry_ns(job.y.widest)),
                Scratch(sizeof(Buffers), carve_buffers, NULL))
    products = np.asarray(<double[:tile_count(n), :RUNGS, :RUNGS]>job.sums.products)
    return LadderSums(2 * products.sum(axis=0)[:len(x), :len(y)], gathered(&job.x, &job.sums.x),
                      gathered(&job.y, &job.sums.y))
