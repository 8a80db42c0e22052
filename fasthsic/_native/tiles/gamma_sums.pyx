"""The two sums that the gamma test of Gretton et al. (2008) needs of centred Gram matrices.

With A[i, j] = K[i, j] - centring[i] - centring[j], and B from L in the same way, they are those of
A B and of (A B)^2 over i != j.
"""

from collections import namedtuple

import numpy as np

from fasthsic._native.simd cimport LANES, lane_sum, load, splat, vec
from fasthsic._native.tiles.filling cimport pair_tile
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport (
    TILE, Points, entry_ns, first_column, tile_count, tile_rows,
)
from fasthsic._native.tiles.visits cimport TwoTiles, two_tiles, visit_tiles

GammaSums = namedtuple("GammaSums", "products squared_products")

cdef struct Job:
    const Points* x
    const Points* y
    const double* centring_x  # (tile_count * TILE,)
    const double* centring_y
    # Out, (tile_count,) each, by a visit's `first`.
    double* products
    double* squared_products


cdef void add_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                   void* scratch) noexcept nogil:
    cdef TwoTiles tiles = (<TwoTiles*>scratch)[0]
    cdef Job* job = <Job*>data
    cdef Py_ssize_t i, j, columns = tile_rows(job.x.n, second)
    cdef const double* column_x = job.centring_x + second * TILE
    cdef const double* column_y = job.centring_y + second * TILE
    cdef double[TILE] keep  # 1 in the columns that count for the current row, else 0
    cdef double row_x, row_y
    cdef vec a, b, product, products = splat(0), squares = splat(0)
    pair_tile(job.x, first, second, tiles.x)
    pair_tile(job.y, first, second, tiles.y)
    for j in range(TILE):
        keep[j] = 1 if j < columns else 0
    for i in range(tile_rows(job.x.n, first)):
        if first == second:
            keep[i] = 0
        row_x, row_y = job.centring_x[first * TILE + i], job.centring_y[first * TILE + i]
        for j from first_column(i, first == second) <= j < columns by LANES:
            a = (load(tiles.x + i * TILE + j) - load(column_x + j) - row_x) * load(keep + j)
            b = (load(tiles.y + i * TILE + j) - load(column_y + j) - row_y) * load(keep + j)
            product = a * b
            products += product
            squares += product * product
    job.products[first] += 2 * lane_sum(products)
    job.squared_products[first] += 2 * lane_sum(squares)


def gamma_sums(Gram x, Gram y, centring_x, centring_y):
    """From the (n,) centrings of the two shifted matrices."""
    cdef Py_ssize_t n = x.points.n, tiles = tile_count(n)
    cdef double[::1] left = np.zeros(tiles * TILE), right = np.zeros(tiles * TILE)
    cdef double[::1] products = np.zeros(tiles), squared_products = np.zeros(tiles)
    left.base[:n], right.base[:n] = centring_x, centring_y
    cdef Job job = Job(&x.points, &y.points, &left[0], &right[0], &products[0],
                       &squared_products[0])
    visit_tiles(add_tile, &job, n, entry_ns(job.x) + entry_ns(job.y), two_tiles())
    return GammaSums(float(products.base.sum()), float(squared_products.base.sum()))
