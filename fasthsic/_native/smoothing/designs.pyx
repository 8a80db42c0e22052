"""The design matrix of a kernel regression, made TILE samples at a time and never stored.

Every array has one feature to a row, so that SIMD lanes run along the samples. The features are,
in order: a constant, the `linear` rows, a Gaussian kernel function at each landmark, and a row of
Gaussian bumps along each of the `curved` rows.
"""

import numpy as np

from libc.math cimport log, sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dsyrk, dtrmm

from fasthsic._native.arena cimport one_buffer
from fasthsic._native.blas cimport matmul
from fasthsic._native.runtime cimport Task, run_tasks
from fasthsic._native.simd cimport LANES, STEP, exp_minus, load, round_up, splat, store, vec
from fasthsic._native.tiles.gram cimport TILE, tile_count, tile_rows

cdef enum:
    MOST_SLABS = 16
    TASK_FLOPS = 1 << 29

cdef double BUMP_REACH = 3  # the bumps' centres lie evenly between minus and plus this
cdef double BUMP_WIDTH = 1.4  # in gaps between centres
cdef double NUGGET = 1e-6  # added to the diagonal of the landmarks' kernel matrix

cdef struct Layout:
    Py_ssize_t n, size, linears, landmark_count, dimension, curveds, bumps
    const double* linear  # (linears, n)
    const double* points  # (dimension, n)
    const double* landmarks  # (landmark_count, dimension)
    const double* curved  # (curveds, n)
    const Py_ssize_t* codes  # (n,), or NULL
    const double* class_means  # (classes, size)

cdef struct Job:
    const Layout* layout
    const double* given  # targets, coefficients or class codes
    Py_ssize_t count, start, blocks  # rows of `given`; the first block; blocks in a task
    double* out
    double* square  # (size, size), or NULL


cdef inline void copy_rows(const double* source, Py_ssize_t rows, Py_ssize_t n, Py_ssize_t block,
                           double* out) noexcept nogil:
    cdef Py_ssize_t row, columns = tile_rows(n, block)
    for row in range(rows):
        memcpy(out + row * TILE, source + row * n + block * TILE, 8 * columns)
        memset(out + row * TILE + columns, 0, 8 * (round_up(columns, STEP) - columns))


cdef inline void gaussian_row(const double* points, Py_ssize_t stride, const double* centre,
                              Py_ssize_t dimension, Py_ssize_t columns, double scale,
                              double* out) noexcept nogil:
    cdef vec[4] total
    cdef vec gap
    cdef Py_ssize_t j, k, u
    for j from 0 <= j < columns by STEP:
        for u in range(4):
            total[u] = splat(0)
        for k in range(dimension):
            for u in range(4):
                gap = load(points + k * stride + j + u * LANES) - centre[k]
                total[u] += gap * gap
        for u in range(4):
            store(out + j + u * LANES, total[u])
    exp_minus(out, out, columns, scale, 0)


cdef void fill(const Layout* layout, Py_ssize_t block, double* tile) noexcept nogil:
    """One block of the design, (size, TILE). The scratch space beyond it is overwritten."""
    cdef Py_ssize_t n = layout.n, columns = tile_rows(n, block), j, k, bump
    cdef double* inputs = tile + layout.size * TILE
    cdef double* row = tile + (1 + layout.linears) * TILE
    cdef double gap = 2 * BUMP_REACH / max(layout.bumps - 1, 1), centre
    cdef const double* means
    for j in range(columns):
        tile[j] = 1
    copy_rows(layout.linear, layout.linears, n, block, tile + TILE)
    copy_rows(layout.points, layout.dimension, n, block, inputs)
    for k in range(layout.landmark_count):
        gaussian_row(inputs, TILE, layout.landmarks + k * layout.dimension, layout.dimension,
                     columns, -0.5, row)
        row += TILE
    for k in range(layout.curveds):
        copy_rows(layout.curved + k * n, 1, n, block, inputs)
        for bump in range(layout.bumps):
            centre = bump * gap - BUMP_REACH
            gaussian_row(inputs, TILE, &centre, 1, columns, -1 / (BUMP_WIDTH * gap) ** 2, row)
            row += TILE
    for j in range(columns if layout.codes else 0):
        means = layout.class_means + layout.codes[block * TILE + j] * layout.size
        for k in range(layout.size):
            tile[k * TILE + j] -= means[k]


cdef void copy_block(void* data, Py_ssize_t block, int thread, void* scratch) noexcept nogil:
    cdef double* tile = <double*>scratch
    cdef Job* job = <Job*>data
    cdef Py_ssize_t k, n = job.layout.n
    fill(job.layout, block, tile)
    for k in range(job.layout.size):
        memcpy(job.out + k * n + block * TILE, tile + k * TILE, 8 * tile_rows(n, block))


cdef void sum_classes(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef double* tile = <double*>scratch
    cdef Job* job = <Job*>data
    cdef Py_ssize_t j, k, size = job.layout.size, block = job.start
    cdef const Py_ssize_t* codes = <const Py_ssize_t*>job.given + block * TILE
    fill(job.layout, block, tile)
    for j in range(tile_rows(job.layout.n, block)):
        for k in range(size):
            job.out[codes[j] * size + k] += tile[k * TILE + j]


cdef void add_products(void* data, Py_ssize_t slab, int thread, void* scratch) noexcept nogil:
    cdef double* tile = <double*>scratch
    cdef Job* job = <Job*>data
    cdef Py_ssize_t n = job.layout.n, first = job.start + slab * job.blocks, block
    cdef int size = job.layout.size, columns, stride = TILE
    cdef double one = 1
    for block in range(first, min(first + job.blocks, tile_count(n))):
        columns = tile_rows(n, block)
        fill(job.layout, block, tile)
        matmul(False, True, job.count, size, columns, 1, job.given + block * TILE, n, tile, TILE, 1,
               job.out + slab * job.count * size, size)
        if job.square:
            dsyrk(b"L", b"T", &size, &columns, &one, tile, &stride, &one,
                  job.square + slab * size * size, &size)


cdef void predict_block(void* data, Py_ssize_t block, int thread, void* scratch) noexcept nogil:
    cdef double* tile = <double*>scratch
    cdef Job* job = <Job*>data
    cdef Py_ssize_t n = job.layout.n, j, k
    cdef int size = job.layout.size, columns = tile_rows(n, block), stride = TILE
    cdef double one = 1
    cdef double* leverage = job.out + job.count * n + block * TILE
    fill(job.layout, block, tile)
    matmul(False, False, job.count, columns, size, 1, job.given, size, tile, TILE, 0,
           job.out + block * TILE, n)
    if job.square:
        dtrmm(b"R", b"L", b"T", b"N", &columns, &size, &one, job.square, &size, tile, &stride)
        memset(leverage, 0, 8 * columns)
        for k in range(size):
            for j in range(columns):
                leverage[j] += tile[k * TILE + j] * tile[k * TILE + j]


cdef inline void eliminate(double* row, const double* factor, Py_ssize_t rank, Py_ssize_t width,
                           Py_ssize_t pivot) noexcept nogil:
    """row -= factor[:rank, pivot] @ factor[:rank]."""
    cdef vec[4] total
    cdef Py_ssize_t j, k, u
    for j from 0 <= j < width by STEP:
        for u in range(4):
            total[u] = load(row + j + u * LANES)
        for k in range(rank):
            for u in range(4):
                total[u] -= load(factor + k * width + j + u * LANES) * factor[k * width + pivot]
        for u in range(4):
            store(row + j + u * LANES, total[u])


cdef class Basis:
    """At most `most` landmarks among `points` (d, n), for the Gaussian kernel of bandwidth 1.

    They come from a pivoted Cholesky of twice as many candidates, evenly spaced along `order`, that
    stops at `least_pivot`. Only the pivots' rows of the kernel are computed.
    """

    cdef readonly object landmarks  # (rank, d)
    cdef readonly object block, lower  # their kernel matrix, and its Cholesky factor
    cdef readonly double log_determinant

    def __init__(self, const double[:, ::1] points, const Py_ssize_t[::1] order, Py_ssize_t most,
                 double least_pivot):
        cdef Py_ssize_t d = points.shape[0], n = points.shape[1], m = min(n, max(2 * most, 24))
        cdef Py_ssize_t width = round_up(m, STEP), rank = 0, best, i, j
        cdef double[::1] work = np.zeros((d + 2 * most + 1) * width + most * (d + 1))
        cdef double* candidates = &work[0]
        cdef double* kernel = candidates + d * width
        cdef double* factor = kernel + most * width
        cdef double* residual = factor + most * width
        cdef double* chosen = residual + width
        cdef Py_ssize_t* pivots = <Py_ssize_t*>(chosen + most * d)
        cdef double* row
        cdef double scale
        with nogil:
            for j in range(m):
                residual[j] = 1 + NUGGET * (1 - 1e-3 * j / m)  # so order, not rounding, breaks ties
                best = order[j * (n - 1) // (m - 1)]
                for i in range(d):
                    candidates[i * width + j] = points[i, best]
            while rank < most:
                best = 0
                for j in range(m):
                    best = j if residual[j] > residual[best] else best
                if residual[best] < least_pivot + 3 * NUGGET:
                    break
                for i in range(d):
                    chosen[rank * d + i] = candidates[i * width + best]
                row, scale = factor + rank * width, 1 / sqrt(residual[best])
                gaussian_row(candidates, width, chosen + rank * d, d, width, -0.5, row)
                row[best] = 1 + NUGGET * (1 - 1e-3 * best / m)
                memcpy(kernel + rank * width, row, 8 * width)
                eliminate(row, factor, rank, width, best)
                self.log_determinant += log(residual[best])
                for j in range(width):
                    row[j] *= scale
                    residual[j] -= row[j] * row[j]
                pivots[rank] = best
                rank += 1
        self.landmarks, squares = np.empty((rank, d)), np.zeros((2, rank, rank))
        cdef double[:, ::1] landmarks = self.landmarks
        cdef double[:, :, ::1] square = squares
        memcpy(&landmarks[0, 0], chosen, 8 * rank * d)
        for i in range(rank):
            for j in range(i, rank):
                square[0, i, j] = square[0, j, i] = kernel[i * width + pivots[j]]
                square[1, i, j] = factor[i * width + pivots[j]]
        self.block, self.lower = squares[0], squares[1].T


cdef class Design:
    """The matrix B, of shape (size, n). `points` and `landmarks` are in bandwidths."""

    cdef Layout layout
    cdef object buffers

    def __init__(self, const double[:, ::1] points, const double[:, ::1] landmarks,
                 const double[:, ::1] linear=None, const double[:, ::1] curved=None,
                 Py_ssize_t bumps=0):
        cdef Layout* layout = &self.layout
        self.buffers = [points, landmarks, linear, curved]
        layout.dimension, layout.n = points.shape[0], points.shape[1]
        layout.landmark_count = landmarks.shape[0]
        if layout.dimension and layout.landmark_count:
            layout.points, layout.landmarks = &points[0, 0], &landmarks[0, 0]
        else:
            layout.dimension = 0
        if linear is not None and linear.shape[0]:
            layout.linears, layout.linear = linear.shape[0], &linear[0, 0]
        if bumps:
            layout.curveds, layout.curved, layout.bumps = curved.shape[0], &curved[0, 0], bumps
        layout.size = 1 + layout.linears + layout.landmark_count + layout.curveds * bumps

    @property
    def size(self):
        return self.layout.size

    cdef int run(self, Task task, Job* job, Py_ssize_t count) except -1:
        cdef Py_ssize_t size = self.layout.size, d = self.layout.dimension
        cdef double entry_ns = 1 + 0.06 * (d + job.count) + (0.03 * size if job.square else 0)
        job.layout = &self.layout
        return run_tasks(task, job, count, min(self.layout.n, job.blocks * TILE) * size * entry_ns,
                         one_buffer((size + d + 1) * TILE))

    def matrix(self):
        """B itself."""
        result = np.empty((self.layout.size, self.layout.n))
        cdef double[:, ::1] out = result
        cdef Job job = Job(NULL, NULL, 0, 0, 1, &out[0, 0], NULL)
        self.run(copy_block, &job, tile_count(self.layout.n))
        return result

    def centre_classes(self, const Py_ssize_t[::1] codes, counts):
        """From now on, take from each feature its mean in the sample's class."""
        result = np.zeros((len(counts), self.layout.size))
        cdef double[:, ::1] means = result
        cdef Job job = Job(NULL, <const double*>&codes[0], 0, 0, 1, &means[0, 0], NULL)
        for block in range(tile_count(self.layout.n)):  # in turn: blocks share classes
            job.start = block
            self.run(sum_classes, &job, 1)
        result /= counts[:, None]
        self.buffers += [codes, means]
        self.layout.codes, self.layout.class_means = &codes[0], &means[0, 0]

    def products(self, const double[:, ::1] targets, bint with_gram=False):
        """targets @ B.T and, on request, the upper triangle of B @ B.T."""
        cdef Py_ssize_t size = self.layout.size, blocks = tile_count(self.layout.n), start
        cdef Py_ssize_t slabs = min(blocks, max(2, min(MOST_SLABS, 16 * blocks // size * 2)))
        cdef Py_ssize_t each = min((blocks + slabs - 1) // slabs,
                                   1 + TASK_FLOPS // (TILE * size * size))
        crosses = np.zeros((slabs, targets.shape[0], size))
        grams = np.zeros((slabs, size * with_gram, size))
        cdef double[:, :, ::1] cross = crosses, gram = grams
        cdef Job job = Job(NULL, &targets[0, 0], targets.shape[0], 0, each, &cross[0, 0, 0], NULL)
        if with_gram:
            job.square = &gram[0, 0, 0]
        for start from 0 <= start < blocks by slabs * each:
            job.start = start
            self.run(add_products, &job, slabs)
        return crosses.sum(axis=0), grams.sum(axis=0)

    def predict(self, const double[:, ::1] coefficients, const double[::1, :] lower=None):
        """coefficients @ B and, with a triangle, one more row: |lower @ B[:, i]|^2."""
        cdef Py_ssize_t count = coefficients.shape[0]
        result = np.empty((count + (lower is not None), self.layout.n))
        cdef double[:, ::1] out = result
        cdef Job job = Job(NULL, &coefficients[0, 0], count, 0, 1, &out[0, 0], NULL)
        if lower is not None:
            job.square = <double*>&lower[0, 0]
        self.run(predict_block, &job, tile_count(self.layout.n))
        return result
