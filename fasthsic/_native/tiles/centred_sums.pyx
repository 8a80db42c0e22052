"""Sums of powers of centred Gram matrices, from which the moments of a test's null follow.

A centred entry is K[i, j] - centring[i] - centring[j], and every sum leaves out the diagonal.
"""

import numpy as np

from fasthsic._native.simd cimport LANES, lane_sum, load, splat, vec
from fasthsic._native.tiles.filling cimport pair_tile
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport (
    TILE, Points, entry_ns, first_column, tile_count, tile_rows,
)
from fasthsic._native.tiles.visits cimport TwoTiles, two_tiles, visit_tiles

cdef enum:
    SUMS = 8  # those that `tile_powers` lists


cdef struct Job:
    const Points* x
    const Points* y
    const double* centring_x  # (tile_count * TILE,)
    const double* centring_y
    double* sums  # out, (tile_count, SUMS)


cdef void add_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                   void* scratch) noexcept nogil:
    cdef TwoTiles tiles = (<TwoTiles*>scratch)[0]
    cdef Job* job = <Job*>data
    cdef Py_ssize_t i, j, columns = tile_rows(job.x.n, second)
    cdef const double* column_x = job.centring_x + second * TILE
    cdef const double* column_y = job.centring_y + second * TILE
    cdef double[TILE] keep  # 1 in the columns that count for the current row, else 0
    cdef double row_x, row_y
    cdef vec a, b, aa, bb
    cdef vec[SUMS] sums
    pair_tile(job.x, first, second, tiles.x)
    pair_tile(job.y, first, second, tiles.y)
    for j in range(TILE):
        keep[j] = j < columns
    for j in range(SUMS):
        sums[j] = splat(0)
    for i in range(tile_rows(job.x.n, first)):
        if first == second:
            keep[i] = 0
        row_x, row_y = job.centring_x[first * TILE + i], job.centring_y[first * TILE + i]
        for j from first_column(i, first == second) <= j < columns by LANES:
            a = (load(tiles.x + i * TILE + j) - load(column_x + j) - row_x) * load(keep + j)
            b = (load(tiles.y + i * TILE + j) - load(column_y + j) - row_y) * load(keep + j)
            aa = a * a
            bb = b * b
            sums[0] += a * b
            sums[1] += aa * bb
            sums[2] += aa
            sums[3] += aa * a
            sums[4] += aa * aa
            sums[5] += bb
            sums[6] += bb * b
            sums[7] += bb * bb
    for j in range(SUMS):
        job.sums[first * SUMS + j] += 2 * lane_sum(sums[j])


def tile_powers(Gram x, Gram y, centrings):
    """For (2, n) centrings, the sums of AB, (AB)^2, A^2, A^3, A^4, B^2, B^3 and B^4."""
    cdef Py_ssize_t n = x.points.n
    padded, sums = np.zeros((2, tile_count(n) * TILE)), np.zeros((tile_count(n), SUMS))
    padded[:, :n] = centrings
    cdef double[:, ::1] centring = padded, out = sums
    cdef Job job = Job(&x.points, &y.points, &centring[0, 0], &centring[1, 0], &out[0, 0])
    visit_tiles(add_tile, &job, n, entry_ns(job.x) + entry_ns(job.y), two_tiles())
    return sums.sum(axis=0).tolist()
