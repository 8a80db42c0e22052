"""A Gram matrix of a few hundred rows at most, held whole: its centring, powers and spectrum.

The diagonal is left out. Only the upper triangle is kept, with zeros below it and beside it, so
every loop runs over whole vectors.
"""

import numpy as np

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from libc.math cimport sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_lapack cimport dsterf

from fasthsic._native.arena cimport one_buffer
from fasthsic._native.blas cimport matmul
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport LANES, dot, lane_sum, load, round_up, splat, store, vec
from fasthsic._native.tiles.gram cimport (
    TILE, TILE_SIZE, Gram, Points, tile_count, tile_rows, entry_ns, pair_tile, visit_tiles,
)

cdef enum:
    LANCZOS_STEPS = 6
    SPARE_ROWS = LANCZOS_STEPS + 2

# The memory of the last two matrices. Fresh pages would cost a small test more than its arithmetic.
cdef list spare_memory = []


@cython.final
cdef class SmallMatrix:
    """A symmetric matrix. Make one with a function of this module."""

    cdef Py_ssize_t n, size
    cdef bytearray memory
    cdef double* upper  # (size, size)
    cdef double* spare  # (SPARE_ROWS, size), each 0 from n on

    def __cinit__(self, Py_ssize_t n):
        # An odd number of cache lines a row keeps the rows from sharing cache sets.
        self.n, self.size = n, round_up(n, max(8, 2 * LANES)) | 8
        cdef Py_ssize_t length = 8 * self.size * (self.size + SPARE_ROWS)
        self.memory = spare_memory.pop() if spare_memory else bytearray()
        if len(self.memory) < length + 64:
            self.memory = PyByteArray_FromStringAndSize(NULL, length + 64)
        self.upper = <double*>((<size_t>PyByteArray_AS_STRING(self.memory) + 63) & ~<size_t>63)
        self.spare = self.upper + self.size * self.size

    def __dealloc__(self):
        if self.memory is not None and spare_memory is not None and len(spare_memory) < 2:
            spare_memory.append(self.memory)

    cdef void clear(self) noexcept nogil:
        memset(self.upper, 0, 8 * self.size * (self.size + SPARE_ROWS))

    cdef void multiply(self, const double* vector, double* out) noexcept nogil:
        """out = A @ vector, four rows of the triangle at a time."""
        cdef vec[4] sums
        cdef vec entries, across, down
        cdef Py_ssize_t size = self.size, i, j, u
        memset(out, 0, 8 * size)
        for i from 0 <= i < self.n by 4:
            for u in range(4):
                sums[u] = splat(0)
            for j from i // LANES * LANES <= j < self.n by LANES:
                across, down = load(vector + j), load(out + j)
                for u in range(4):
                    entries = load(self.upper + (i + u) * size + j)
                    sums[u] += entries * across
                    down += entries * vector[i + u]
                store(out + j, down)
            for u in range(4):
                out[i + u] += lane_sum(sums[u])

    cdef void subtract(self, const double* centring) noexcept nogil:
        cdef Py_ssize_t n = self.n, i, j
        cdef double* row
        cdef double own
        for i in range(n):
            row, own = self.upper + i * self.size, centring[i]
            for j in range(i + 1, n):
                row[j] -= own + centring[j]

    def centre(self, const double[::1] centring):
        """Subtract centring[i] + centring[j] from each entry."""
        self.subtract(&centring[0])

    cdef double u_centre(self) noexcept nogil:
        """Make each row sum to 0, and return about the sum of squares that this removed."""
        cdef Py_ssize_t n = self.n, i
        cdef double* ones = self.spare
        cdef double* centring = self.spare + self.size
        for i in range(n):
            ones[i] = 1
        self.multiply(ones, centring)
        cdef double total = dot(ones, centring, n)
        for i in range(n):
            centring[i] = (centring[i] - total / (2 * (n - 1))) / (n - 2)
        self.subtract(centring)
        return 2 * n * dot(centring, centring, n)

    cdef void sum_powers(self, const double* weights, double* out) noexcept nogil:
        cdef Py_ssize_t n = self.n, i, j
        cdef double* root = self.spare
        cdef double* row
        cdef double own
        cdef vec a, weighted, squares = splat(0), cubes = splat(0), fourths = splat(0)
        for i in range(n):
            root[i] = sqrt(weights[i]) if weights else 1
        for i in range(n):
            row, own = self.upper + i * self.size, root[i]
            for j from i // LANES * LANES <= j < n by LANES:
                a = load(row + j)
                weighted = a * load(root + j) * own
                store(row + j, weighted)
                weighted *= weighted
                squares += weighted
                cubes += weighted * a
                fourths += weighted * (a * a)
        out[0], out[1], out[2] = 2 * lane_sum(squares), 2 * lane_sum(cubes), 2 * lane_sum(fourths)
        out[3] = triangle_sum(self.upper, n, self.size)

    def powers(self, const double[::1] weights):
        """The sums of A^2, A^3 and A^4, and tr(AAA), where row i stands for weights[i] rows.

        The matrix is left as sqrt(weights[i] weights[j]) A[i, j], whose eigenvalues estimate those
        of the matrix that it is a sample of.
        """
        cdef double[4] sums
        with nogil:
            self.sum_powers(&weights[0], sums)
        return sums

    def dot(self, SmallMatrix other):
        """sum(A * B)."""
        return 2 * dot(self.upper, other.upper, self.n * self.size)

    def entries(self, const Py_ssize_t[:] rows, const Py_ssize_t[::1] columns):
        """A[rows][:, columns]."""
        result = np.empty((rows.shape[0], columns.shape[0]))
        cdef double[:, ::1] out = result
        cdef Py_ssize_t i, j
        for i in range(rows.shape[0]):
            for j in range(columns.shape[0]):
                out[i, j] = self.upper[min(rows[i], columns[j]) * self.size
                                       + max(rows[i], columns[j])]
        return result

    def leading_eigenvalues(self, double scale):
        """`scale` times lower bounds on the largest eigenvalues, from a few steps of Lanczos.

        It starts from the row of greatest norm, so the order of the rows does not matter.
        """
        cdef Py_ssize_t n = self.n, size = self.size, i, j, k, best = 0
        cdef double[LANCZOS_STEPS] diagonal, beside
        cdef double* vector = self.spare
        cdef double* fresh = self.spare + size
        cdef double norm, largest, overlap = 0
        cdef vec squares, total
        cdef int steps = 0, failed
        memset(fresh, 0, 8 * size)
        for i in range(n):
            total = splat(0)
            for j from i // LANES * LANES <= j < n by LANES:
                squares = load(self.upper + i * size + j) * load(self.upper + i * size + j)
                total += squares
                store(fresh + j, load(fresh + j) + squares)
            fresh[i] += lane_sum(total)
            if fresh[i] > fresh[best] * (1 + 1e-9):
                best = i
        for i in range(n):
            vector[i] = self.upper[min(i, best) * size + max(i, best)]
        largest = norm = sqrt(fresh[best])
        while steps < LANCZOS_STEPS and norm > (1e-6 if steps < 4 else 0.2) * largest:
            vector, fresh = self.spare + steps * size, self.spare + (steps + 1) * size
            for i in range(n):
                vector[i] *= 1 / norm
            self.multiply(vector, fresh)
            for k in range(steps + 1):
                overlap = dot(fresh, self.spare + k * size, n)
                for i in range(n):
                    fresh[i] -= overlap * self.spare[k * size + i]
            norm = sqrt(dot(fresh, fresh, n))
            diagonal[steps], beside[steps] = overlap, norm
            largest = max(largest, overlap)
            steps += 1
        dsterf(&steps, diagonal, beside, &failed)
        return [scale * diagonal[k] for k in range(steps - 1, -1, -1)]


cdef double triangle_sum(const double* upper, Py_ssize_t n, Py_ssize_t size) noexcept nogil:
    """tr(AAA) = 6 sum over i < j < k of A[i, j] A[i, k] A[j, k].

    A strip of rows i is multiplied into a block of columns k that stays in registers.
    """
    cdef vec[4][2] products
    cdef vec near, far, total = splat(0)
    cdef Py_ssize_t i, j, k, u
    cdef const double* rows
    for k from 0 <= k < n by 2 * LANES:
        for i from 0 <= i < min(k + 2 * LANES, n) by 4:
            rows = upper + i * size
            for u in range(4):
                products[u][0] = splat(0)
                products[u][1] = splat(0)
            for j in range(i + 1, min(k + 2 * LANES, n)):
                near, far = load(upper + j * size + k), load(upper + j * size + k + LANES)
                for u in range(4):
                    products[u][0] += near * rows[u * size + j]
                    products[u][1] += far * rows[u * size + j]
            near = far = splat(0)
            for u in range(4):
                near += products[u][0] * load(rows + u * size + k)
                far += products[u][1] * load(rows + u * size + k + LANES)
            total += near + far
    return 6 * lane_sum(total)


cdef struct Filling:
    const Points* points
    double* upper
    Py_ssize_t size


cdef void copy_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                    void* scratch) noexcept nogil:
    cdef double* tile = <double*>scratch
    cdef Filling* job = <Filling*>data
    cdef Py_ssize_t columns = tile_rows(job.points.n, second), i, j, start
    pair_tile(job.points, first, second, tile)
    for i in range(tile_rows(job.points.n, first)):
        if first <= second:
            start = i if first == second else 0
            memcpy(job.upper + (first * TILE + i) * job.size + second * TILE + start,
                   tile + i * TILE + start, 8 * (columns - start))
        else:
            for j in range(columns):
                job.upper[(second * TILE + j) * job.size + first * TILE + i] = tile[i * TILE + j]


def of_gram(Gram gram):
    """K - shift."""
    cdef SmallMatrix matrix = SmallMatrix(gram.points.n)
    cdef Filling job = Filling(&gram.points, matrix.upper, matrix.size)
    matrix.clear()
    visit_tiles(copy_tile, &job, matrix.n, entry_ns(job.points), one_buffer(TILE_SIZE))
    return matrix


def of_features(const double[:, ::1] features):
    """features @ features.T."""
    cdef Py_ssize_t n = features.shape[0], rank = features.shape[1], i
    cdef SmallMatrix matrix = SmallMatrix(n)
    matrix.clear()
    matmul(False, True, n, n, rank, 1, &features[0, 0], rank, &features[0, 0], rank, 0,
           matrix.upper, matrix.size)
    for i in range(n):
        memset(matrix.upper + i * matrix.size, 0, 8 * (i + 1))
    return matrix


cdef struct Whole:
    Filling filling
    void* matrix
    double[5] sums


cdef void reduce_whole(void* data, Py_ssize_t side, int thread, void* scratch) noexcept nogil:
    cdef double* tile = <double*>scratch
    cdef Whole* job = <Whole*>data + side
    cdef Py_ssize_t first, second
    (<SmallMatrix>job.matrix).clear()
    for second in range(tile_count(job.filling.points.n)):
        for first in range(second + 1):
            copy_tile(&job.filling, first, second, thread, tile)
    job.sums[4] = (<SmallMatrix>job.matrix).u_centre()
    (<SmallMatrix>job.matrix).sum_powers(NULL, job.sums)


def u_centred_pair(Gram x, Gram y):
    """Both U-centred matrices, each with its `powers` and the squares that centring removed."""
    cdef Py_ssize_t n = x.points.n
    cdef SmallMatrix left = SmallMatrix(n), right = SmallMatrix(n)
    cdef Whole[2] jobs
    jobs[0].filling, jobs[0].matrix = Filling(&x.points, left.upper, left.size), <void*>left
    jobs[1].filling, jobs[1].matrix = Filling(&y.points, right.upper, right.size), <void*>right
    run_tasks(reduce_whole, jobs, 2, n * n * (1.5 + entry_ns(&x.points) + 0.01 * n),
              one_buffer(TILE_SIZE))
    return left, jobs[0].sums, right, jobs[1].sums
