"""Dense factors, stored one feature to a row: steps of a blocked pivoted Cholesky, and products."""

import numpy as np

from libc.math cimport sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dtrsm

from fasthsic._native.arena cimport no_scratch, one_buffer
from fasthsic._native.blas cimport matmul
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport dot
from fasthsic._native.tiles.gram cimport (
    TILE, TILE_SIZE, Gram, Points, tile_count, tile_rows, entry_ns, kernel_tile,
)

cdef enum:
    MOST_SLABS = 16
    SLAB_BYTES = 32 << 20

# A pivot must have this share of the largest residual, which bounds the growth of rounding errors.
cdef double PIVOT_SHARE = 0.05


def choose_pivots(double[:, ::1] block, const double[::1] weights, Py_ssize_t most,
                  double least_pivot, double enough):
    """Factor a block of the residual in place, each time removing the most weighted trace.

    Stops after `most` pivots, or when the diagonal is under `least_pivot` or the weighted trace
    under `enough`. Returns the pivots, their upper Cholesky factor and the weighted trace left.
    """
    cdef Py_ssize_t m = block.shape[0], rank = 0, i, j, best = 0
    cdef double largest, trace, gain, best_gain, scale
    pivots, columns = np.empty(most, np.intp), np.empty((most, m))
    cdef Py_ssize_t[::1] pivot_view = pivots
    cdef double[:, ::1] column = columns
    cdef double[::1] weighted = np.empty(m)
    with nogil:
        while True:
            largest = trace = best_gain = 0
            for i in range(m):
                largest = max(largest, block[i, i])
                trace += weights[i] * max(block[i, i], 0.0)
            if rank == most or largest <= least_pivot or trace <= enough:
                break
            for i in range(m):
                if block[i, i] >= PIVOT_SHARE * largest:
                    for j in range(m):
                        weighted[j] = weights[j] * block[i, j]
                    gain = dot(&weighted[0], &block[i, 0], m) / block[i, i]
                    # The slack lets the order of the rows, not rounding, settle ties.
                    if gain >= best_gain * (1 + 1e-9):
                        best, best_gain = i, gain
            scale = 1 / sqrt(block[best, best])
            for j in range(m):
                column[rank, j] = block[best, j] * scale
            for i in range(m):
                scale = column[rank, i]
                for j in range(m):
                    block[i, j] -= scale * column[rank, j]
            pivot_view[rank] = best
            rank += 1
    return pivots[:rank], np.ascontiguousarray(columns[:rank, pivots[:rank]]), trace


cdef struct Extension:
    const Points* points
    const Points* pivots
    const double* anchor  # (n,)
    const double* pivot_anchor  # (pivots,)
    const double* pivot_features  # (rank, pivots)
    const double* cholesky  # (pivots, pivots), upper
    double* features  # (rank + pivots, n)
    double* residual  # (n,)
    Py_ssize_t rank


cdef void extend_block(void* data, Py_ssize_t block, int thread, void* scratch) noexcept nogil:
    cdef double* tile = <double*>scratch
    cdef Extension* job = <Extension*>data
    cdef Py_ssize_t n = job.points.n, start = block * TILE, p, j
    cdef int count = job.pivots.n, columns = tile_rows(n, block), stride = TILE
    cdef double one = 1
    kernel_tile(job.pivots, 0, job.points, block, tile)
    for p in range(count):
        for j in range(columns):
            tile[p * TILE + j] -= job.anchor[start + j] + job.pivot_anchor[p]
    if job.rank:
        matmul(True, False, count, columns, job.rank, -1, job.pivot_features, count,
               job.features + start, n, 1, tile, TILE)
    dtrsm(b"R", b"L", b"T", b"N", &columns, &count, &one, <double*>job.cholesky, &count, tile,
          &stride)
    for p in range(count):
        memcpy(job.features + (job.rank + p) * n + start, tile + p * TILE, 8 * columns)
        for j in range(columns):
            job.residual[start + j] -= tile[p * TILE + j] * tile[p * TILE + j]


def extend(Gram gram, pivots, anchor, const double[:, ::1] cholesky, features, Py_ssize_t rank,
           double[::1] residual):
    """Fill the rows of `features` from `rank` on, one for each of at most TILE pivots.

    The matrix being factored is gram[i, j] - anchor[i] - anchor[j]; `residual` is its diagonal
    less that of the factor's square, and is updated.
    """
    cdef Gram landmarks = gram.take(pivots)
    cdef const double[::1] anchor_view = anchor, pivot_anchor = anchor[pivots]
    cdef const double[:, ::1] pivot_features = features[:rank + 1].take(pivots, axis=1)
    cdef double[:, ::1] out = features
    cdef Extension job = Extension(
        &gram.points, &landmarks.points, &anchor_view[0], &pivot_anchor[0], &pivot_features[0, 0],
        &cholesky[0, 0], &out[0, 0], &residual[0], rank)
    cdef double row_ns = len(pivots) * (2 + entry_ns(job.points) + 0.06 * (rank + len(pivots)))
    run_tasks(extend_block, &job, tile_count(gram.points.n), TILE * row_ns, one_buffer(TILE_SIZE))


cdef struct Product:
    const double* left
    const double* right
    double* out  # (slabs, left_rank, right_rank)
    Py_ssize_t n, left_rank, right_rank, start, slab_rows


cdef void add_slab(void* data, Py_ssize_t slab, int thread, void* scratch) noexcept nogil:
    cdef Product* job = <Product*>data
    cdef Py_ssize_t start = job.start + slab * job.slab_rows
    if start < job.n:
        matmul(False, True, job.left_rank, job.right_rank, min(job.slab_rows, job.n - start), 1,
               job.left + start, job.n, job.right + start, job.n, 1,
               job.out + slab * job.left_rank * job.right_rank, job.right_rank)


def cross_product(const double[::1, :] left, const double[::1, :] right):
    """left.T @ right for tall factors in Fortran order, the same at any thread count."""
    cdef Py_ssize_t n = left.shape[0], size = left.shape[1] * right.shape[1]
    if size == 0:
        return np.zeros((left.shape[1], right.shape[1]))
    cdef Py_ssize_t slabs = max(2, min(MOST_SLABS, SLAB_BYTES // (8 * size), n // 1024 * 2))
    cdef Py_ssize_t slab_rows = min((n + slabs - 1) // slabs, 256 + (1 << 28) // size), start
    sums = np.zeros((slabs, left.shape[1], right.shape[1]))
    cdef double[:, :, ::1] out = sums
    cdef Product job = Product(&left[0, 0], &right[0, 0], &out[0, 0, 0], n, left.shape[1],
                               right.shape[1], 0, slab_rows)
    for start from 0 <= start < n by slabs * slab_rows:
        job.start = start
        run_tasks(add_slab, &job, slabs, 0.06 * slab_rows * size, no_scratch())
    return sums.sum(axis=0)
