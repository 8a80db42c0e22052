"""The few sums over two Gram matrices from which every HSIC estimate follows, in one tile pass.

Over i != j they are sum(K * L), sum(K * K), sum(L * L) and each matrix's row sums. The biased
estimate (Gretton et al. 2005) is `centred_product` below, and the unbiased one `u_centre` in
_gram/terms.py.
"""

from collections import namedtuple

import numpy as np

from fasthsic._native.arena cimport Arena, Scratch
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.sums cimport Sum, accumulate, value_of
from fasthsic._native.tiles.filling cimport pair_tile
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport Points, diagonal_entry, entry_ns, take_zeros, tile_count
from fasthsic._native.tiles.row_sums cimport Products, RowSums, add_row_sums, row_sum, take_row_sums
from fasthsic._native.tiles.visits cimport TwoTiles, two_tiles, visit_tiles

PairSums = namedtuple("PairSums", "xy xx yy row_sums")

cdef struct Sums:
    RowSums x, y
    # (tile_count,) each: the sums of K * L, K * K and L * L, by a visit's `first`
    double* xy
    double* xx
    double* yy

cdef struct Job:
    const Points* x
    const Points* y
    Sums* sums  # out


cdef void carve_sums(const void* points, Arena* arena, void* out) noexcept nogil:
    cdef Py_ssize_t n = (<const Points*>points).n
    cdef Sums* sums = <Sums*>out
    sums.x = take_row_sums(arena, n)
    sums.y = take_row_sums(arena, n)
    sums.xy = take_zeros(arena, tile_count(n))
    sums.xx = take_zeros(arena, tile_count(n))
    sums.yy = take_zeros(arena, tile_count(n))


cdef void add_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                   void* scratch) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef TwoTiles tiles = (<TwoTiles*>scratch)[0]
    pair_tile(job.x, first, second, tiles.x)
    pair_tile(job.y, first, second, tiles.y)
    cdef Products products = add_row_sums(job.x.n, first, second, tiles.x, &job.sums.x, tiles.y,
                                          &job.sums.y)
    job.sums.xy[first] += products.xy
    job.sums.xx[first] += products.xx
    job.sums.yy[first] += products.yy


def off_diagonal_sums(Gram x, Gram y):
    """Over i != j of the shifted matrices: sum KL, sum KK, sum LL, and the (2, n) row sums."""
    cdef Py_ssize_t n = x.points.n, i
    cdef Workspace workspace = allocate(Scratch(sizeof(Sums), carve_sums, &x.points), 1)
    cdef Sums* sums = <Sums*>workspace.of(0)
    cdef Job job = Job(&x.points, &y.points, sums)
    cdef Sum xy = Sum(0, 0), xx = xy, yy = xy
    visit_tiles(add_tile, &job, n, entry_ns(job.x) + entry_ns(job.y), two_tiles())
    row_sums = np.empty((2, n))
    cdef double[:, ::1] rows = row_sums
    for i in range(n):
        rows[0, i], rows[1, i] = row_sum(&sums.x, i), row_sum(&sums.y, i)
    for i in range(tile_count(n)):
        accumulate(&xy, 2 * sums.xy[i])
        accumulate(&xx, 2 * sums.xx[i])
        accumulate(&yy, 2 * sums.yy[i])
    return PairSums(value_of(xy), value_of(xx), value_of(yy), row_sums)


def centred_product(double product, const double[::1] left_rows, const double[::1] right_rows,
                    Gram left, Gram right):
    """tr(KHLH), from the off-diagonal sum of K * L and the two off-diagonal row sums."""
    cdef Py_ssize_t n = left.points.n, i
    cdef Sum entries = Sum(product, 0), rows = Sum(0, 0), left_total = rows, right_total = rows
    cdef double a, b
    # tr(KHLH) = sum(K * L) - 2 (K1)'(L1) / n + sum(K) sum(L) / n^2
    for i in range(n):
        a, b = diagonal_entry(&left.points, i), diagonal_entry(&right.points, i)
        accumulate(&entries, a * b)
        a, b = a + left_rows[i], b + right_rows[i]
        accumulate(&rows, a * b)
        accumulate(&left_total, a)
        accumulate(&right_total, b)
    return (value_of(entries) - 2 * value_of(rows) / n
            + value_of(left_total) / n * value_of(right_total) / n)
