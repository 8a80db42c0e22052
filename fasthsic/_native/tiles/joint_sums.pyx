"""Sums over the entrywise product of several Gram matrices, from tiles or from stored matrices.

They are the sum over i != j of prod_k K_k[i, j], and each matrix's row sums: see
_gram/joint_terms.py.
"""

import numpy as np

from fasthsic._native.arena cimport Arena, Scratch, one_buffer
from fasthsic._native.runtime cimport Workspace, allocate, run_tasks
from fasthsic._native.simd cimport LANES, lane_sum, load, splat, store, vec
from fasthsic._native.tiles.filling cimport pair_tile
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport (
    TILE, Points, entry_ns, first_column, tile_count, tile_rows,
)
from fasthsic._native.tiles.row_sums cimport RowSums, add_row_sums, row_sum, take_row_sums
from fasthsic._native.tiles.visits cimport TwoTiles, two_tiles, visit_tiles

cdef enum:
    ORDERS_A_TASK = 4  # they share each row of the first matrix while it is in the first cache

cdef struct Variable:
    const Points* points
    RowSums row_sums  # out

cdef struct Tiled:
    void* variables  # a Workspace with a Variable for each
    Py_ssize_t count, n
    double* products  # out, (tile_count,)


cdef void carve_variable(const void* job, Arena* arena, void* out) noexcept nogil:
    (<Variable*>out).row_sums = take_row_sums(arena, (<const Tiled*>job).n)


cdef void add_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                   void* scratch) noexcept nogil:
    # Tiles hold k = K - s. With S the product of the shifts so far, and D that of the kernels less
    # S, another variable makes D into D (k + s) + S k: nothing cancels, and padding stays 0.
    cdef Tiled* job = <Tiled*>data
    cdef double* excess = (<TwoTiles*>scratch).x  # D
    cdef double* tile = (<TwoTiles*>scratch).y
    cdef Variable* variable = <Variable*>(<Workspace>job.variables).of(0)
    cdef Py_ssize_t columns = tile_rows(job.n, second), v, i, j
    cdef double shifts = variable.points.shift, shift
    cdef vec k, d, row_product, product = splat(0)
    cdef bint last
    pair_tile(variable.points, first, second, excess)
    add_row_sums(job.n, first, second, excess, &variable.row_sums, NULL, NULL)
    for v in range(1, job.count):
        variable, last = <Variable*>(<Workspace>job.variables).of(v), v + 1 == job.count
        pair_tile(variable.points, first, second, tile)
        add_row_sums(job.n, first, second, tile, &variable.row_sums, NULL, NULL)
        shift = variable.points.shift
        for i in range(tile_rows(job.n, first)):
            row_product = splat(0)
            for j from first_column(i, first == second) <= j < columns by LANES:
                k = load(tile + i * TILE + j)
                d = load(excess + i * TILE + j) * (k + shift) + k * shifts
                if last:
                    row_product += d
                else:
                    store(excess + i * TILE + j, d)
            product += row_product
        shifts *= shift
    job.products[first] += lane_sum(product)


def off_diagonal_sums(grams):
    """Over i != j, of two or more kernels: their product's sum, and their (count, n) row sums."""
    cdef Py_ssize_t count = len(grams), n = len(grams[0].rows), v, i
    products, row_sums = np.zeros(tile_count(n)), np.empty((count, n))
    cdef double[::1] product_view = products
    cdef double[:, ::1] rows = row_sums
    cdef Tiled job = Tiled(NULL, count, n, &product_view[0])
    cdef Workspace variables = allocate(Scratch(sizeof(Variable), carve_variable, &job), count)
    cdef Variable* variable
    cdef double pair_ns = 0, shifts = 1
    job.variables = <void*>variables
    for v in range(count):
        variable = <Variable*>variables.of(v)
        variable.points = &(<Gram?>grams[v]).points
        pair_ns += entry_ns(variable.points)
    visit_tiles(add_tile, &job, n, pair_ns, two_tiles())
    for v in range(count):
        variable = <Variable*>variables.of(v)
        shifts *= variable.points.shift
        for i in range(n):
            rows[v, i] = row_sum(&variable.row_sums, i) + (n - 1) * variable.points.shift
    return 2 * products.sum() + n * (n - 1) * shifts, row_sums


cdef struct Stored:
    const double* matrices  # (count, n, n)
    const int* orders  # (permutations, count - 1, n)
    Py_ssize_t count, n, permutations
    double* out  # (permutations,)


cdef inline double upper_row(const Stored* job, const int* orders, Py_ssize_t i,
                             double* running) noexcept nogil:
    """The product's sum over j > i, for one permutation's `orders` (count - 1, n).

    `running` (n,) is scratch. The last two variables are gathered in one loop, which is the only
    one where there are three.
    """
    cdef Py_ssize_t n = job.n, last = job.count - 1, v, j, u, whole = n - (n - i - 1) % 4
    cdef const double* so_far = job.matrices + i * n
    cdef const int* order
    cdef const int* last_order = orders + (last - 1) * n
    cdef const double* row
    cdef const double* last_row = job.matrices + (last * n + last_order[i]) * n
    cdef double[4] sums = [0, 0, 0, 0]
    if job.count == 2:
        for j in range(i + 1, n):
            sums[j & 3] += so_far[j] * last_row[last_order[j]]
        return (sums[0] + sums[1]) + (sums[2] + sums[3])
    for v in range(1, last - 1):
        order = orders + (v - 1) * n
        row = job.matrices + (v * n + order[i]) * n
        for j in range(i + 1, n):
            running[j] = so_far[j] * row[order[j]]
        so_far = running
    order = last_order - n
    row = job.matrices + ((last - 1) * n + order[i]) * n
    for j from i + 1 <= j < whole by 4:
        for u in range(4):
            sums[u] += so_far[j + u] * row[order[j + u]] * last_row[last_order[j + u]]
    for j in range(whole, n):
        sums[0] += so_far[j] * row[order[j]] * last_row[last_order[j]]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef void add_orders(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef double* running = <double*>scratch
    cdef Stored* job = <Stored*>data
    cdef Py_ssize_t first = task * ORDERS_A_TASK, i, index
    cdef Py_ssize_t stop = min(first + ORDERS_A_TASK, job.permutations)
    cdef double[ORDERS_A_TASK] totals = [0, 0, 0, 0]
    for i in range(job.n):
        for index in range(first, stop):
            totals[index - first] += upper_row(job, job.orders + index * (job.count - 1) * job.n, i,
                                               running)
    for index in range(first, stop):
        job.out[index] = 2 * totals[index - first]


def permuted_sums(const double[:, :, ::1] matrices, const int[:, :, ::1] orders):
    """For each set of orders of all matrices but the first, their product's sum over i != j."""
    cdef Py_ssize_t count = matrices.shape[0], n = matrices.shape[1]
    result = np.empty(orders.shape[0])
    cdef double[::1] out = result
    cdef Stored job = Stored(&matrices[0, 0, 0], &orders[0, 0, 0], count, n, len(out), &out[0])
    run_tasks(add_orders, &job, (len(out) + ORDERS_A_TASK - 1) // ORDERS_A_TASK,
              0.2 * ORDERS_A_TASK * count * n * n, one_buffer(n))
    return result
