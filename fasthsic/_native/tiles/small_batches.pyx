"""Work on the few small matrices of one test, which threads share: one a side, or one a rung."""

import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Scratch, no_scratch, one_buffer, take_doubles
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport LANES, STEP, dot, lane_sum, load, round_up, splat, store, vec
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport TILE_ROOM, Points, entry_ns
from fasthsic._native.tiles.small_matrices cimport Removed, SmallMatrix

cdef enum:
    MOST_MATRICES = 18  # the rungs of two ladders


cdef inline double matrix_ns(Py_ssize_t n, double each_entry_ns) noexcept:
    return n * n * (1.5 + each_entry_ns + 0.01 * n)


cdef struct Centring:
    const Points* points
    void* matrix  # a SmallMatrix, out
    const double* counts  # (n,), or NULL for ones
    double least_mean
    double[4] powers  # out
    Removed removed  # out


cdef void centre_one(void* data, Py_ssize_t index, int thread, void* tile) noexcept nogil:
    cdef Centring* job = <Centring*>data + index
    (<SmallMatrix>job.matrix).fill(job.points, <double*>tile)
    job.removed = (<SmallMatrix>job.matrix).u_centre(job.points, job.counts)
    if job.removed.mean < job.least_mean:
        memset(job.powers, 0, sizeof(job.powers))
        return
    (<SmallMatrix>job.matrix).sum_powers(job.counts, job.powers)
    if job.counts:
        (<SmallMatrix>job.matrix).add_powers_within(job.powers)
    (<SmallMatrix>job.matrix).find_leading()  # now, while the matrix is in this core's cache


def u_centred_matrices(list grams, double noise, list counts=None, list least_means=None):
    """For each Gram: its U-centred matrix, a row of its four powers, and its mean entry.

    Each has its `counts` of the rows of data that its rows stand for, or None for ones. The powers
    are 0 for a matrix whose norm is under `noise` times what centring removed, or whose mean entry
    is under its own in `least_means`.
    """
    cdef Centring[MOST_MATRICES] jobs
    cdef const double[::1] view
    cdef Py_ssize_t k
    cdef double total_ns = 0
    cdef SmallMatrix matrix
    cdef Gram gram
    assert len(grams) <= MOST_MATRICES
    matrices = []
    for k, gram in enumerate(grams):
        matrix = SmallMatrix(gram.points.n)
        matrices.append(matrix)
        jobs[k].points = &gram.points
        jobs[k].matrix, jobs[k].counts = <void*>matrix, NULL
        jobs[k].least_mean = least_means[k] if least_means else -INFINITY
        if counts and counts[k] is not None:
            view = counts[k]
            jobs[k].counts = &view[0]
        total_ns += matrix_ns(gram.points.n, entry_ns(&gram.points))
    run_tasks(centre_one, jobs, len(grams), total_ns / len(grams), one_buffer(TILE_ROOM))
    powers = np.zeros((len(grams), 4))
    cdef double[:, ::1] out = powers
    for k in range(len(grams)):
        if jobs[k].powers[0] > noise * noise * jobs[k].removed.squares:
            memcpy(&out[k, 0], jobs[k].powers, sizeof(jobs[k].powers))
    return matrices, powers, [jobs[k].removed.mean for k in range(len(grams))]


cdef struct Sample:
    const Points* points  # or NULL, for a matrix that is filled already
    const Py_ssize_t* rows  # (n,) to gather from its kept distances, or NULL for all its rows
    void* matrix  # a SmallMatrix, in and out
    const double* centring  # (n,)
    const double* weights  # (n,)
    double[4] powers  # out


cdef void weigh_one(void* data, Py_ssize_t index, int thread, void* tile) noexcept nogil:
    cdef Sample* job = <Sample*>data + index
    if job.rows:
        (<SmallMatrix>job.matrix).gather(job.points, job.rows, <double*>tile)
    elif job.points:
        (<SmallMatrix>job.matrix).fill(job.points, <double*>tile)
    (<SmallMatrix>job.matrix).subtract(job.centring)
    (<SmallMatrix>job.matrix).sum_powers(job.weights, job.powers)


def weighted_samples(list samples):
    """For each (source, rows, centring, weights): the matrix of those rows, and its four powers.

    The source is a Gram of all rows, or the SmallMatrix itself. An entry loses centring[i] +
    centring[j], and row i stands for weights[i] rows. The matrix is left as
    sqrt(weights[i] weights[j]) A[i, j], whose eigenvalues estimate those of the whole.
    """
    cdef Sample[MOST_MATRICES] jobs
    cdef const double[::1] centring, weights
    cdef const Py_ssize_t[::1] rows
    cdef Py_ssize_t k
    cdef double total_ns = 0
    assert len(samples) <= MOST_MATRICES
    matrices, parts = [], []
    for k, (source, rows, centring, weights) in enumerate(samples):
        jobs[k].points, jobs[k].rows = NULL, NULL
        if isinstance(source, Gram):
            if source.has_all_distances:
                jobs[k].rows = &rows[0]
            parts.append(source if jobs[k].rows else source.take(rows))
            jobs[k].points, source = &(<Gram>parts[len(parts) - 1]).points, SmallMatrix(len(rows))
        matrices.append(source)
        jobs[k].matrix = <void*><SmallMatrix?>source
        jobs[k].centring, jobs[k].weights = &centring[0], &weights[0]
        total_ns += matrix_ns(len(rows), entry_ns(jobs[k].points) if jobs[k].points else 0)
    if samples:
        run_tasks(weigh_one, jobs, len(samples), total_ns / len(samples), one_buffer(TILE_ROOM))
    return [(matrices[k], jobs[k].powers) for k in range(len(samples))]


cdef void find_spectrum(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    (<SmallMatrix>(<void**>data)[index]).find_leading()


def leading_eigenvalues(list matrices, Py_ssize_t count):
    """(matrices, count): lower bounds on the largest eigenvalues of each, falling, and then 0s."""
    cdef void* unknown[MOST_MATRICES]
    cdef Py_ssize_t tasks = 0, k, j, n = 0
    cdef SmallMatrix matrix
    assert len(matrices) <= MOST_MATRICES
    for matrix in matrices:
        if not matrix.leading_count:
            unknown[tasks], tasks, n = <void*>matrix, tasks + 1, max(n, matrix.n)
    if tasks:
        run_tasks(find_spectrum, unknown, tasks, 0.7 * n * n, no_scratch())
    result = np.zeros((len(matrices), count))
    cdef double[:, ::1] out = result
    for k, matrix in enumerate(matrices):
        if matrix.leading_count < 0:
            raise np.linalg.LinAlgError("no eigenvalues of a kernel: dsterf did not converge")
        for j in range(min(count, matrix.leading_count)):
            out[k, j] = matrix.leading[matrix.leading_count - 1 - j]
    return result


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
    # Only where the two sides have different points. The table's cells that hold rows, by row:
    const Py_ssize_t* starts  # (left points + 1,)
    const Py_ssize_t* columns
    const double* weights  # the rows in the cell, over the roots of those in its two points
    Py_ssize_t left_stride, right_stride  # the numbers of points, rounded up to STEP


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


cdef void apply_table(const Products* job, Py_ssize_t points, const double* source,
                      Py_ssize_t stride, bint upper_only, double* target) noexcept nogil:
    """target (points, stride) = the weighted table @ source (right points, stride)."""
    cdef vec[4] sums
    cdef Py_ssize_t p, j, cell, u
    for p in range(points):
        for j from p // STEP * STEP * upper_only <= j < stride by STEP:
            for u in range(4):
                sums[u] = splat(0)
            for cell in range(job.starts[p], job.starts[p + 1]):
                for u in range(4):
                    sums[u] += load(source + job.columns[cell] * stride + j + u * LANES) * (
                        job.weights[cell])
            for u in range(4):
                store(target + p * stride + j + u * LANES, sums[u])


cdef void multiply_through(void* data, Py_ssize_t b, int thread, void* scratch) noexcept nogil:
    # With N the weighted table, N B N' holds the sums of B between the rows of two left points.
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
    for p in range(n):  # the sum within a point, less each row's entry with itself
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
    """As `products`, for matrices on points. `table` counts the rows in each pair of points."""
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
    """sum(A * L) for each A of `left`, from the sums of L's entries between each two points.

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
