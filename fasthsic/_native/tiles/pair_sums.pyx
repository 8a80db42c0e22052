"""The few sums over two Gram matrices from which every HSIC estimate follows, in one tile pass."""

import numpy as np

from libc.string cimport memset

from fasthsic._native.arena cimport one_buffer
from fasthsic._native.simd cimport LANES, lane_sum, load, splat, store, vec
from fasthsic._native.tiles.gram cimport (
    TILE, TILE_SIZE, Gram, Points, tile_count, tile_rows, diagonal_entry, entry_ns, pair_tile,
    visit_tiles,
)


cdef struct Job:
    const Points* x
    const Points* y
    double* sums  # (blocks, SLOT)

cdef enum:
    # Per block: row sums of K and L as `first`, the same as `second`, and the three products.
    PRODUCTS = 4 * TILE
    SLOT = PRODUCTS + 8


cdef void add_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                   void* buffer) noexcept nogil:
    cdef double* scratch = <double*>buffer
    cdef Job* job = <Job*>data
    cdef double* by_row = job.sums + first * SLOT
    cdef double* by_column = job.sums + second * SLOT + 2 * TILE
    cdef Py_ssize_t i, j, columns = tile_rows(job.x.n, second)
    cdef vec kx, ky, row_x, row_y, row_xy, row_xx, row_yy
    cdef vec xy = splat(0), xx = splat(0), yy = splat(0)
    # A tile's own column sums come first: a running sum over all rows would lose digits.
    cdef double[2 * TILE] column_sums
    memset(column_sums, 0, sizeof(column_sums))
    pair_tile(job.x, first, second, scratch)
    pair_tile(job.y, first, second, scratch + TILE_SIZE)
    for i in range(tile_rows(job.x.n, first)):
        row_x = row_y = row_xy = row_xx = row_yy = splat(0)
        for j from (i // LANES * LANES if first == second else 0) <= j < columns by LANES:
            kx = load(scratch + i * TILE + j)
            ky = load(scratch + TILE_SIZE + i * TILE + j)
            row_x += kx
            row_y += ky
            row_xy += kx * ky
            row_xx += kx * kx
            row_yy += ky * ky
            store(column_sums + j, load(column_sums + j) + kx)
            store(column_sums + TILE + j, load(column_sums + TILE + j) + ky)
        by_row[i] += lane_sum(row_x)
        by_row[TILE + i] += lane_sum(row_y)
        xy += row_xy
        xx += row_xx
        yy += row_yy
    for j in range(2 * TILE):
        by_column[j] += column_sums[j]
    by_row[PRODUCTS] += lane_sum(xy)
    by_row[PRODUCTS + 1] += lane_sum(xx)
    by_row[PRODUCTS + 2] += lane_sum(yy)


def off_diagonal_sums(Gram x, Gram y):
    """Over i != j of the shifted matrices: sum KL, sum KK, sum LL, and the (2, n) row sums."""
    cdef Py_ssize_t n = x.points.n, i, side
    cdef double[:, ::1] sums = np.zeros((tile_count(n), SLOT))
    cdef Job job = Job(&x.points, &y.points, &sums[0, 0])
    cdef long double xy = 0, xx = 0, yy = 0
    visit_tiles(add_tile, &job, n, entry_ns(job.x) + entry_ns(job.y), one_buffer(2 * TILE_SIZE))
    row_sums = np.empty((2, n))
    cdef double[:, ::1] rows = row_sums
    for side in range(2):
        for i in range(n):
            rows[side, i] = (sums[i // TILE, side * TILE + i % TILE]
                             + sums[i // TILE, (2 + side) * TILE + i % TILE])
    for i in range(tile_count(n)):
        xy += 2 * sums[i, <Py_ssize_t>PRODUCTS]
        xx += 2 * sums[i, PRODUCTS + 1]
        yy += 2 * sums[i, PRODUCTS + 2]
    return xy, xx, yy, row_sums


def centred_product(double product, const double[::1] left_rows, const double[::1] right_rows,
                    Gram left, Gram right):
    """tr(KHLH), from the off-diagonal sum of K * L and the two off-diagonal row sums."""
    cdef Py_ssize_t n = left.points.n, i
    cdef long double diagonal = 0, rows = 0, left_total = 0, right_total = 0, a, b
    for i in range(n):
        a, b = diagonal_entry(&left.points, i), diagonal_entry(&right.points, i)
        diagonal += a * b
        a, b = a + left_rows[i], b + right_rows[i]
        rows += a * b
        left_total += a
        right_total += b
    return product + diagonal - 2 * rows / n + left_total / n * right_total / n
