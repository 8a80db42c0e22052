"""Sums over the entrywise product of several Gram matrices, from tiles or from stored matrices."""

import numpy as np

from fasthsic._native.arena cimport one_buffer
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport LANES, lane_sum, load, splat, store, vec
from fasthsic._native.tiles.gram cimport (
    TILE, TILE_SIZE, Gram, Points, tile_count, tile_rows, entry_ns, pair_tile, visit_tiles,
)

cdef enum:
    GROUP = 4  # permutations that share a pass over the first matrix

cdef struct Tiled:
    const Points** variables
    Py_ssize_t count
    double* row_sums  # (blocks, count, 2, TILE): as the first block of a visit, and as the second
    double* products  # (blocks,)


cdef void add_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                   void* scratch) noexcept nogil:
    # Tiles hold k = K - s. With S the product of the shifts so far, and D that of the kernels less
    # S, another variable makes D into D (k + s) + S k: nothing cancels, and padding stays 0.
    cdef double* tile = <double*>scratch
    cdef Tiled* job = <Tiled*>data
    cdef Py_ssize_t n = job.variables[0].n, columns = tile_rows(n, second), v, i, j
    cdef double* excess = tile + TILE_SIZE
    cdef double* by_column
    cdef double shifts = 1, shift
    cdef vec k, d, row, row_product, product = splat(0)
    for v in range(job.count):
        pair_tile(job.variables[v], first, second, tile)
        by_column = job.row_sums + ((second * job.count + v) * 2 + 1) * TILE
        shift = job.variables[v].shift
        for i in range(tile_rows(n, first)):
            row = row_product = splat(0)
            for j from (i // LANES * LANES if first == second else 0) <= j < columns by LANES:
                d = k = load(tile + i * TILE + j)
                row += k
                store(by_column + j, load(by_column + j) + k)
                if v:
                    d = load(excess + i * TILE + j) * (k + shift) + k * shifts
                if v + 1 < job.count:
                    store(excess + i * TILE + j, d)
                else:
                    row_product += d
            job.row_sums[(first * job.count + v) * 2 * TILE + i] += lane_sum(row)
            product += row_product
        shifts *= shift
    job.products[first] += lane_sum(product)


def off_diagonal_sums(grams):
    """Over i != j: the sum of the kernels' product, and each kernel's row sums (count, n)."""
    cdef Py_ssize_t count = len(grams), n = len(grams[0].rows), v
    cdef size_t[::1] addresses = np.empty(count, np.uintp)
    halves, products = np.zeros((tile_count(n), count, 2, TILE)), np.zeros(tile_count(n))
    cdef double[:, :, :, ::1] half_view = halves
    cdef double[::1] product_view = products
    cdef Tiled job = Tiled(<const Points**>&addresses[0], count, &half_view[0, 0, 0, 0],
                           &product_view[0])
    cdef double pair_ns = 0
    for v in range(count):
        job.variables[v] = &(<Gram?>grams[v]).points
        pair_ns += entry_ns(job.variables[v])
    visit_tiles(add_tile, &job, n, pair_ns, one_buffer(2 * TILE_SIZE))
    shifts = np.array([gram.shift for gram in grams])
    row_sums = halves.sum(axis=2).transpose(1, 0, 2).reshape(count, -1)[:, :n]
    return 2 * products.sum() + n * (n - 1) * shifts.prod(), row_sums + (n - 1) * shifts[:, None]


cdef struct Stored:
    const double* matrices  # (count, n, n)
    const int* orders  # (permutations, count - 1, n)
    Py_ssize_t count, n, permutations
    double* out


cdef inline double upper_row(const Stored* job, const int* order, Py_ssize_t i,
                             double* running) noexcept nogil:
    """The product's sum over j > i. The last two variables are gathered in one sweep."""
    cdef Py_ssize_t n = job.n, v = 1, j, u, whole = n - (n - i - 1) % 4
    cdef const double* so_far = job.matrices + i * n
    cdef const double* a
    cdef const double* b
    cdef double[4] sums = [0, 0, 0, 0]
    while v + 2 != job.count:
        a = job.matrices + (v * n + order[i]) * n
        for j in range(i + 1, n):
            running[j] = so_far[j] * a[order[j]]
        so_far, order, v = running, order + n, v + 1
        if v == job.count:
            for j in range(i + 1, n):
                sums[j & 3] += running[j]
            return (sums[0] + sums[1]) + (sums[2] + sums[3])
    a, b = job.matrices + (v * n + order[i]) * n, job.matrices + ((v + 1) * n + order[n + i]) * n
    for j from i + 1 <= j < whole by 4:
        for u in range(4):
            sums[u] += so_far[j + u] * a[order[j + u]] * b[order[n + j + u]]
    for j in range(whole, n):
        sums[0] += so_far[j] * a[order[j]] * b[order[n + j]]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef void add_group(void* data, Py_ssize_t group, int thread, void* scratch) noexcept nogil:
    cdef double* running = <double*>scratch
    cdef Stored* job = <Stored*>data
    cdef Py_ssize_t i, index, first = group * GROUP, last = min(first + GROUP, job.permutations)
    cdef double[GROUP] totals = [0, 0, 0, 0]
    for i in range(job.n):
        for index in range(first, last):
            totals[index - first] += upper_row(job, job.orders + index * (job.count - 1) * job.n, i,
                                               running)
    for index in range(first, last):
        job.out[index] = 2 * totals[index - first]


def permuted_sums(const double[:, :, ::1] matrices, const int[:, :, ::1] orders):
    """For each set of orders of all matrices but the first, their product's sum over i != j."""
    cdef Py_ssize_t count = matrices.shape[0], n = matrices.shape[1]
    result = np.empty(orders.shape[0])
    cdef double[::1] out = result
    cdef Stored job = Stored(&matrices[0, 0, 0], &orders[0, 0, 0], count, n, len(out), &out[0])
    run_tasks(add_group, &job, (len(out) + GROUP - 1) // GROUP, 0.2 * GROUP * count * n * n,
              one_buffer(n))
    return result
