"""Dense factors, stored one feature to a row: steps of a pivoted Cholesky, and products.

With R the residual K - FF' and R[P, P] = C'C on some pivots P, the new features are C'^-1 R[P, :].
_gram/nystrom.py chooses the candidates, and says when to stop.
"""

from collections import namedtuple

import numpy as np

from libc.math cimport sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dsyrk, dtrsm

from fasthsic._native.arena cimport no_scratch, one_buffer
from fasthsic._native.blas cimport matmul
from fasthsic._native.runtime cimport ordered_sum, run_tasks
from fasthsic._native.simd cimport LANES, dot, lane_sum, load, splat, vec
from fasthsic._native.sums cimport Sum, accumulate, value_of
from fasthsic._native.tiles.filling cimport kernel_tile
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport TILE, TILE_ROOM, Points, entry_ns, tile_count, tile_rows

Pivots = namedtuple("Pivots", "places cholesky trace_left")

# A pivot must have this share of the largest residual, which bounds the growth of rounding errors.
cdef double PIVOT_SHARE = 0.05


def choose_pivots(double[:, ::1] residual, const double[::1] weights, Py_ssize_t most,
                  double least_pivot, double enough):
    """Factor an (m, m) residual in place, each time removing the most weighted trace.

    Stops after `most` pivots, or when the diagonal is under `least_pivot` or the weighted trace
    under `enough`. Returns the pivots, their upper Cholesky factor and the weighted trace left.
    """
    cdef Py_ssize_t m = residual.shape[0], rank = 0, i, j, best = 0
    cdef double largest, trace, gain, best_gain, scale
    pivots, columns = np.empty(most, np.intp), np.empty((most, m))
    cdef Py_ssize_t[::1] pivot_view = pivots
    cdef double[:, ::1] column = columns
    cdef double[::1] weighted = np.empty(m)
    with nogil:
        while True:
            largest = trace = best_gain = 0
            for i in range(m):
                largest = max(largest, residual[i, i])
                trace += weights[i] * max(residual[i, i], 0.0)
            if rank == most or largest <= least_pivot or trace <= enough:
                break
            for i in range(m):
                if residual[i, i] >= PIVOT_SHARE * largest:
                    for j in range(m):
                        weighted[j] = weights[j] * residual[i, j]
                    gain = dot(&weighted[0], &residual[i, 0], m) / residual[i, i]
                    # The slack lets the order of the rows, not rounding, settle ties.
                    if gain >= best_gain * (1 + 1e-9):
                        best, best_gain = i, gain
            scale = 1 / sqrt(residual[best, best])
            for j in range(m):
                column[rank, j] = residual[best, j] * scale
            for i in range(m):
                scale = column[rank, i]
                for j in range(m):
                    residual[i, j] -= scale * column[rank, j]
            pivot_view[rank] = best
            rank += 1
    return Pivots(pivots[:rank], np.ascontiguousarray(columns[:rank, pivots[:rank]]), trace)


cdef struct Extension:
    const Points* points
    const Points* pivots
    const double* anchor  # (n,)
    const double* pivot_anchor  # (pivots,)
    const double* pivot_features  # (rank, pivots)
    const double* cholesky  # (pivots, pivots), upper
    double* features  # (rank + pivots, n): the first `rank` rows in, the others out
    double* residual  # (n,), in and out
    Py_ssize_t rank


cdef void extend_tile(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    # With R the residual between the pivots and TILE rows, the new features solve cholesky' X = R.
    cdef double* tile = <double*>scratch
    cdef Extension* job = <Extension*>data
    cdef Py_ssize_t n = job.points.n, start = index * TILE, p, j
    cdef int count = job.pivots.n, columns = tile_rows(n, index), stride = TILE
    cdef double one = 1
    kernel_tile(job.pivots, 0, job.points, index, tile)
    for p in range(count):
        for j in range(columns):
            tile[p * TILE + j] -= job.anchor[start + j] + job.pivot_anchor[p]
    if job.rank:
        matmul(True, False, count, columns, job.rank, -1, job.pivot_features, count,
               job.features + start, n, 1, tile, TILE)
    dtrsm(b"R", b"L", b"T", b"N", &columns, &count, &one, <double*>job.cholesky, &count, tile,
          &stride)
    for p in range(count):
        memcpy(job.features + (job.rank + p) * n + start, tile + p * TILE, columns * sizeof(double))
        for j in range(columns):
            job.residual[start + j] -= tile[p * TILE + j] * tile[p * TILE + j]


cdef struct Rows:
    double* values  # (count, n)
    Py_ssize_t n


cdef void centre_row(void* data, Py_ssize_t row, int thread, void* scratch) noexcept nogil:
    cdef Py_ssize_t n = (<Rows*>data).n, first, i
    cdef double* values = (<Rows*>data).values + row * n
    cdef Sum total = Sum(0, 0)
    cdef vec part
    for first from 0 <= first <= n - TILE by TILE:
        part = splat(0)
        for i from first <= i < first + TILE by LANES:
            part += load(values + i)
        accumulate(&total, lane_sum(part))
    for i in range(n - n % TILE, n):
        accumulate(&total, values[i])
    cdef double mean = value_of(total) / n
    for i in range(n):
        values[i] -= mean


def centre_features(double[:, ::1] features):
    """Take each row's mean from it."""
    cdef Rows rows = Rows(&features[0, 0], features.shape[1])
    run_tasks(centre_row, &rows, features.shape[0], 0.7 * rows.n, no_scratch())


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
    run_tasks(extend_tile, &job, tile_count(gram.points.n), TILE * row_ns, one_buffer(TILE_ROOM))


cdef struct Product:
    const double* left  # (left_rank, n)
    const double* right  # (right_rank, n)
    Py_ssize_t n, left_rank, right_rank


cdef void add_rows(void* data, Py_ssize_t first, Py_ssize_t stop, double* total,
                   void* scratch) noexcept nogil:
    cdef Product* job = <Product*>data
    matmul(False, True, job.left_rank, job.right_rank, stop - first, 1, job.left + first, job.n,
           job.right + first, job.n, 1, total, job.right_rank)


cdef void add_own_rows(void* data, Py_ssize_t first, Py_ssize_t stop, double* total,
                       void* scratch) noexcept nogil:
    """Only the upper triangle, which takes half the work."""
    cdef Product* job = <Product*>data
    cdef int rank = job.left_rank, rows = stop - first, stride = job.n
    cdef double one = 1
    dsyrk(b"L", b"T", &rank, &rows, &one, <double*>job.left + first, &stride, &one, total, &rank)


def cross_product(const double[::1, :] left, const double[::1, :] right):
    """left.T @ right for tall factors in Fortran order, the same at any thread count."""
    cdef Py_ssize_t n = left.shape[0], r = left.shape[1], s = right.shape[1], i, j
    if r * s == 0:
        return np.zeros((r, s))
    cdef Product job = Product(&left[0, 0], &right[0, 0], n, r, s)
    cdef double row_ns = 0.06 * r * s + 0.3 * (r + s)
    if r != s or job.left != job.right:
        return ordered_sum(add_rows, &job, n, row_ns, r * s, no_scratch()).reshape(r, s)
    result = ordered_sum(add_own_rows, &job, n, row_ns / 2, r * r, no_scratch()).reshape(r, r)
    cdef double[:, ::1] out = result
    for i in range(r):
        for j in range(i):
            out[i, j] = out[j, i]
    return result
