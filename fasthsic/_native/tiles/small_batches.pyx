"""Work on the few small matrices of one test, which threads share: one a side, or one a rung.

Each matrix is U-centred and summarised, and then sum(A * B) is taken between two lists of them. For
matrices between bins, that sum is tr(A N B N') less its diagonal, where N counts the rows in each
pair of bins.
"""

from collections import namedtuple

import numpy as np

from fasthsic._native.nulls.summary import ZERO_MATRIX

from libc.math cimport sqrt
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, Scratch, no_scratch, one_buffer, take_doubles
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport LANES, STEP, dot, lane_sum, load, round_up, splat, store, vec
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport TILE_ROOM, Points, entry_ns
from fasthsic._native.tiles.small_matrices cimport Removed, SmallMatrix

cdef enum:
    MOST_MATRICES = 18  # the rungs of two ladders

# A Gram of a variable with so many `values`. Its rows stand for `counts` rows of data, or None for
# one each.
Uncentred = namedtuple("Uncentred", "gram values counts", defaults=[None])
UCentred = namedtuple("UCentred", "matrix summary mean")
# The `source` is the Gram or the SmallMatrix of some rows. An entry is to lose centring[i] +
# centring[j], and row i stands for weights[i] rows.
Sample = namedtuple("Sample", "source values centring weights")


cdef inline double matrix_ns(Py_ssize_t n, double each_entry_ns) noexcept:
    return n * n * (1.5 + each_entry_ns + 0.01 * n)


cdef struct Centring:
    const Points* points
    void* matrix  # a SmallMatrix, out
    const double* counts  # (n,), or NULL for ones
    Removed removed  # out


cdef void centre_one(void* data, Py_ssize_t index, int thread, void* tile) noexcept nogil:
    cdef Centring* job = <Centring*>data + index
    (<SmallMatrix>job.matrix).fill(job.points, <double*>tile)
    job.removed = (<SmallMatrix>job.matrix).u_centre(job.points, job.counts)
    (<SmallMatrix>job.matrix).sum_powers(job.counts)
    if job.counts:
        (<SmallMatrix>job.matrix).add_powers_within()
    (<SmallMatrix>job.matrix).find_leading()


def u_centred_matrices(list kernels, double noise):
    """For each `Uncentred`: its U-centred matrix, the summary of that, and the kernel's mean entry.

    The summary is of 0 if the norm is under `noise` times what centring removed.
    """
    cdef Centring[MOST_MATRICES] jobs
    cdef const double[::1] counts
    cdef Py_ssize_t k
    cdef double total_ns = 0
    cdef SmallMatrix matrix
    cdef Gram gram
    assert len(kernels) <= MOST_MATRICES
    matrices, results = [], []
    for k, kernel in enumerate(kernels):
        gram, counts = kernel.gram, kernel.counts
        matrix = SmallMatrix(gram.points.n)
        matrices.append(matrix)
        jobs[k] = Centring(&gram.points, <void*>matrix, NULL, Removed(0, 0))
        if counts is not None:
            jobs[k].counts = &counts[0]
        total_ns += matrix_ns(gram.points.n, entry_ns(&gram.points))
    run_tasks(centre_one, jobs, len(kernels), total_ns / len(kernels), one_buffer(TILE_ROOM))
    for k, matrix in enumerate(matrices):
        summary = ZERO_MATRIX
        if matrix.summary.sums.squares > noise * noise * jobs[k].removed.squares:
            summary = matrix.summarised(kernels[k].values)
        results.append(UCentred(matrix, summary, jobs[k].removed.mean))
    return results


cdef struct Weighing:
    const Points* points  # or NULL, for a matrix that is filled already
    void* matrix  # a SmallMatrix, in and out
    const double* centring  # (n,)
    const double* weights  # (n,)


cdef void weigh_one(void* data, Py_ssize_t index, int thread, void* tile) noexcept nogil:
    cdef Weighing* job = <Weighing*>data + index
    if job.points:
        (<SmallMatrix>job.matrix).fill(job.points, <double*>tile)
    (<SmallMatrix>job.matrix).subtract(job.centring)
    (<SmallMatrix>job.matrix).sum_powers(job.weights)
    (<SmallMatrix>job.matrix).find_leading()


def summarise_samples(list samples):
    """For each `Sample`, the Horvitz-Thompson estimate of the whole matrix's summary."""
    cdef Weighing[MOST_MATRICES] jobs
    cdef const double[::1] centring, weights
    cdef const Points* points
    cdef Py_ssize_t k
    cdef double total_ns = 0
    cdef SmallMatrix matrix
    assert len(samples) <= MOST_MATRICES
    matrices = []
    for k, sample in enumerate(samples):
        centring, weights = sample.centring, sample.weights
        source = sample.source
        if isinstance(source, Gram):
            points = &(<Gram>source).points
            matrix = SmallMatrix(points.n)
        else:
            points, matrix = NULL, source
        matrices.append(matrix)
        jobs[k] = Weighing(points, <void*>matrix, &centring[0], &weights[0])
        total_ns += matrix_ns(matrix.n, entry_ns(points) if points else 0)
    if samples:
        run_tasks(weigh_one, jobs, len(samples), total_ns / len(samples), one_buffer(TILE_ROOM))
    return [(<SmallMatrix>matrices[k]).summarised(samples[k].values) for k in range(len(samples))]


cdef double upper_dot(SmallMatrix matrix, const double* other, Py_ssize_t stride) noexcept nogil:
    """The sum over p < q of matrix[p, q] other[p, q], whose rows are padded to whole vectors."""
    cdef vec[4] sums
    cdef const double* upper = matrix.buffers.upper
    cdef Py_ssize_t size = matrix.size, p, q, u
    for u in range(4):
        sums[u] = splat(0)
    for p from 0 <= p < matrix.n by 4:  # both have whole groups of four rows
        for q from p // LANES * LANES <= q < matrix.n by LANES:
            for u in range(4):
                sums[u] += load(upper + (p + u) * size + q) * load(other + (p + u) * stride + q)
    return lane_sum(sums[0] + sums[1] + sums[2] + sums[3])


cdef struct Products:
    void* left[MOST_MATRICES]  # SmallMatrix
    void* right[MOST_MATRICES]
    Py_ssize_t left_count, right_count
    double* out  # (left_count, right_count)
    # Only where the two sides have different bins. The table's cells that hold rows, by row:
    const Py_ssize_t* starts  # (left bins + 1,)
    const Py_ssize_t* columns
    const double* weights  # the rows in the cell, over the roots of those in its two bins
    Py_ssize_t left_stride, right_stride  # the numbers of bins, rounded up to STEP


cdef object prepare(Products* job, list left, list right):
    cdef Py_ssize_t k
    assert len(left) + len(right) <= MOST_MATRICES
    job.left_count, job.right_count = len(left), len(right)
    for k in range(len(left)):
        job.left[k] = <void*><SmallMatrix?>left[k]
    for k in range(len(right)):
        job.right[k] = <void*><SmallMatrix?>right[k]
    result = np.empty((len(left), len(right)))
    cdef double[:, ::1] out = result
    job.out = &out[0, 0]
    return result


cdef void multiply_aligned(void* data, Py_ssize_t b, int thread, void* scratch) noexcept nogil:
    cdef Products* job = <Products*>data
    cdef Py_ssize_t a
    for a in range(job.left_count):
        job.out[a * job.right_count + b] = 2 * upper_dot(
            <SmallMatrix>job.left[a], (<SmallMatrix>job.right[b]).buffers.upper,
            (<SmallMatrix>job.right[b]).size)


def products(list left, list right):
    """sum(A * B) for each A of `left` and B of `right`, all with one row for each row of data."""
    cdef Products job
    result = prepare(&job, left, right)
    run_tasks(multiply_aligned, &job, len(right), 0.15 * len(left) * (<SmallMatrix>left[0]).n ** 2,
              no_scratch())
    return result


cdef struct Squares:  # each (stride, stride), for the greater stride
    double* source
    double* target


cdef void carve_squares(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Products* job = <const Products*>data
    cdef Py_ssize_t side = max(job.left_stride, job.right_stride)
    (<Squares*>out)[0] = Squares(take_doubles(arena, side * side), take_doubles(arena, side * side))


cdef void apply_table(const Products* job, Py_ssize_t bins, const double* source,
                      Py_ssize_t stride, bint upper_only, double* target) noexcept nogil:
    """target (bins, stride) = the weighted table @ source (right bins, stride)."""
    cdef vec[4] sums
    cdef Py_ssize_t p, j, cell, u
    for p in range(bins):
        for j from (p // STEP * STEP if upper_only else 0) <= j < stride by STEP:
            for u in range(4):
                sums[u] = splat(0)
            for cell in range(job.starts[p], job.starts[p + 1]):
                for u in range(4):
                    sums[u] += load(source + job.columns[cell] * stride + j + u * LANES) * (
                        job.weights[cell])
            for u in range(4):
                store(target + p * stride + j + u * LANES, sums[u])


cdef void multiply_through(void* data, Py_ssize_t b, int thread, void* scratch) noexcept nogil:
    # With N the weighted table, N B N' holds the sums of B between the rows of two left bins.
    cdef Products* job = <Products*>data
    cdef Squares squares = (<Squares*>scratch)[0]
    cdef const double* upper = (<SmallMatrix>job.right[b]).buffers.upper
    cdef const double* within = (<SmallMatrix>job.right[b]).buffers.within
    cdef const double* counts = (<SmallMatrix>job.right[b]).buffers.counts
    cdef const double* left_counts = (<SmallMatrix>job.left[0]).buffers.counts
    cdef Py_ssize_t size = (<SmallMatrix>job.right[b]).size, m = (<SmallMatrix>job.right[b]).n
    cdef Py_ssize_t n = (<SmallMatrix>job.left[0]).n, stride = job.right_stride, p, q, a, cell
    cdef double own
    memset(squares.source, 0, m * stride * sizeof(double))
    for p in range(m):
        squares.source[p * stride + p] = counts[p] * within[p]
        for q in range(p + 1, m):
            squares.source[p * stride + q] = squares.source[q * stride + p] = upper[p * size + q]
    apply_table(job, n, squares.source, stride, False, squares.target)
    memset(squares.source, 0, m * job.left_stride * sizeof(double))
    for q in range(m):
        for p in range(n):
            squares.source[q * job.left_stride + p] = squares.target[p * stride + q]
    stride = job.left_stride
    apply_table(job, n, squares.source, stride, True, squares.target)
    memset(squares.target + n * stride, 0, (round_up(n, 4) - n) * stride * sizeof(double))
    for p in range(n):  # the sum within a bin, less each row's entry with itself
        own = squares.target[p * stride + p] * left_counts[p]
        for cell in range(job.starts[p], job.starts[p + 1]):
            q = job.columns[cell]
            own -= within[q] * job.weights[cell] * sqrt(left_counts[p] * counts[q])
        squares.source[p] = own
    for a in range(job.left_count):
        job.out[a * job.right_count + b] = 2 * upper_dot(
            <SmallMatrix>job.left[a], squares.target, stride) + dot(
            (<SmallMatrix>job.left[a]).buffers.within, squares.source, n)


def products_through(list left, list right, const Py_ssize_t[:, ::1] table):
    """As `products`, for matrices on bins. `table` counts the rows in each pair of bins."""
    cdef Products job
    result = prepare(&job, left, right)
    cdef SmallMatrix first = left[0], second = right[0]
    cdef Py_ssize_t[::1] starts = np.zeros(first.n + 1, np.intp)
    cdef Py_ssize_t[::1] columns = np.empty(first.n * second.n, np.intp)
    cdef double[::1] weights = np.empty(first.n * second.n)
    cdef Py_ssize_t p, q, cells = 0
    for p in range(first.n):
        for q in range(second.n):
            if table[p, q]:
                columns[cells] = q
                weights[cells] = table[p, q] / (first.buffers.roots[p] * second.buffers.roots[q])
                cells += 1
        starts[p + 1] = cells
    job.starts, job.columns, job.weights = &starts[0], &columns[0], &weights[0]
    job.left_stride, job.right_stride = round_up(first.n, STEP), round_up(second.n, STEP)
    run_tasks(multiply_through, &job, len(right), (first.n + second.n) * (0.1 * cells + second.n),
              Scratch(sizeof(Squares), carve_squares, &job))
    return result


def products_with_sums(list left, const double[:, ::1] sums):
    """sum(A * L) for each A of `left`, from the sums of L's entries between each two bins.

    On the diagonal of `sums`, a row's entry with itself is left out.
    """
    cdef SmallMatrix matrix = left[0]
    cdef double[:, ::1] scaled = np.zeros((matrix.size, matrix.size))
    cdef double[::1] own = np.empty(matrix.n)
    cdef Py_ssize_t p, q
    for p in range(matrix.n):
        own[p] = sums[p, p]
        for q in range(matrix.n):
            scaled[p, q] = sums[p, q] / (matrix.buffers.roots[p] * matrix.buffers.roots[q])
    result = []
    for matrix in left:
        result.append(2 * upper_dot(matrix, &scaled[0, 0], matrix.size)
                      + dot(matrix.buffers.within, &own[0], matrix.n))
    return result
