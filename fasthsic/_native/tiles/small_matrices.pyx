"""A Gram matrix of a few hundred rows at most, held whole: its centring, powers and spectrum.

The diagonal is left out. Only the upper triangle is kept, with zeros below it and beside it, so
every loop runs over whole vectors.
"""

import numpy as np

cimport cython
from libc.math cimport sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_lapack cimport dsterf

from fasthsic._native.arena cimport (
    Arena, Scratch, forbid_access, one_buffer, scratch_bytes, take_doubles, take_scratch,
)
from fasthsic._native.blas cimport matmul
from fasthsic._native.runtime cimport Workspace, allocate, run_tasks
from fasthsic._native.simd cimport LANES, dot, lane_sum, load, round_up, splat, store, vec
from fasthsic._native.tiles.gram cimport (
    TILE, TILE_SIZE, Gram, Points, tile_count, tile_rows, entry_ns, pair_tile, visit_tiles,
)

cdef enum:
    LANCZOS_STEPS = 6  # a null takes only the few largest eigenvalues one by one
    SURE_STEPS = 4

# Lanczos stops where the next direction's norm is under this share of the largest eigenvalue: in
# the first SURE_STEPS only if it is rounding noise, and later as soon as it would change little.
cdef double NOISE_SHARE = 1e-6, SMALL_SHARE = 0.2

# The memory of the last two matrices. Fresh pages would cost a small test more than its arithmetic.
cdef list spare_memory = []

cdef struct Buffers:  # all are 0 past row and column n
    double* upper  # (size, size)
    double* ones  # (size,)
    double* centring  # (size,)
    double* roots  # (size,): of the rows' weights
    double* directions  # (LANCZOS_STEPS + 1, size): the first, and one from each step


cdef void carve_buffers(const void* job, Arena* arena, void* out) noexcept nogil:
    cdef Py_ssize_t size = (<const Py_ssize_t*>job)[0]
    cdef Buffers* buffers = <Buffers*>out
    buffers.upper = take_doubles(arena, size * size)
    buffers.ones = take_doubles(arena, size)
    buffers.centring = take_doubles(arena, size)
    buffers.roots = take_doubles(arena, size)
    buffers.directions = take_doubles(arena, (LANCZOS_STEPS + 1) * size)


cdef Workspace recycle(Scratch scratch):
    """As `allocate` for one copy, but in spare memory if that is large enough."""
    cdef Workspace memory = spare_memory.pop() if spare_memory else None
    if memory is None or memory.size < scratch_bytes(scratch):
        return allocate(scratch, 1)
    cdef Arena arena = Arena(memory.memory, 0)
    forbid_access(memory.memory, memory.size)
    take_scratch(&arena, scratch)
    return memory


@cython.final
@cython.no_gc
cdef class SmallMatrix:
    """A symmetric matrix. Make one with a function of this module."""

    cdef Py_ssize_t n, size
    cdef Workspace memory
    cdef Buffers buffers

    def __cinit__(self, Py_ssize_t n):
        # Loops take up to two vectors at once. An odd number of cache lines a row keeps the rows
        # from sharing cache sets.
        self.n, self.size = n, round_up(n, max(8, 2 * LANES)) | 8
        self.memory = recycle(Scratch(sizeof(Buffers), carve_buffers, &self.size))
        self.buffers = (<Buffers*>self.memory.of(0))[0]

    def __dealloc__(self):
        if self.memory is not None and spare_memory is not None and len(spare_memory) < 2:
            spare_memory.append(self.memory)

    cdef void clear(self) noexcept nogil:
        cdef size_t row_bytes = self.size * sizeof(double)
        memset(self.buffers.upper, 0, self.size * row_bytes)
        memset(self.buffers.ones, 0, row_bytes)
        memset(self.buffers.centring, 0, row_bytes)
        memset(self.buffers.roots, 0, row_bytes)
        memset(self.buffers.directions, 0, (LANCZOS_STEPS + 1) * row_bytes)

    cdef void multiply(self, const double* vector, double* out) noexcept nogil:
        """out = A @ vector, four rows of the triangle at a time."""
        cdef vec[4] sums
        cdef vec entries, across, down
        cdef Py_ssize_t size = self.size, i, j, u
        memset(out, 0, size * sizeof(double))
        for i from 0 <= i < self.n by 4:
            for u in range(4):
                sums[u] = splat(0)
            for j from i // LANES * LANES <= j < self.n by LANES:
                across, down = load(vector + j), load(out + j)
                for u in range(4):
                    entries = load(self.buffers.upper + (i + u) * size + j)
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
            row, own = self.buffers.upper + i * self.size, centring[i]
            for j in range(i + 1, n):
                row[j] -= own + centring[j]

    def centre(self, const double[::1] centring):
        """Subtract centring[i] + centring[j] from each entry."""
        self.subtract(&centring[0])

    cdef double u_centre(self) noexcept nogil:
        """Make each row sum to 0, and return about the sum of squares that this removed."""
        cdef Py_ssize_t n = self.n, i
        cdef double* ones = self.buffers.ones
        cdef double* centring = self.buffers.centring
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
        cdef double* root = self.buffers.roots
        cdef double* row
        cdef double own
        cdef vec a, weighted, squares = splat(0), cubes = splat(0), fourths = splat(0)
        for i in range(n):
            root[i] = sqrt(weights[i]) if weights else 1
        for i in range(n):
            row, own = self.buffers.upper + i * self.size, root[i]
            for j from i // LANES * LANES <= j < n by LANES:
                a = load(row + j)
                weighted = a * load(root + j) * own
                store(row + j, weighted)
                weighted *= weighted
                squares += weighted
                cubes += weighted * a
                fourths += weighted * (a * a)
        out[0], out[1], out[2] = 2 * lane_sum(squares), 2 * lane_sum(cubes), 2 * lane_sum(fourths)
        out[3] = triangle_sum(self.buffers.upper, n, self.size)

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
        return 2 * dot(self.buffers.upper, other.buffers.upper, self.n * self.size)

    def entries(self, const Py_ssize_t[:] rows, const Py_ssize_t[::1] columns):
        """A[rows][:, columns]."""
        result = np.empty((rows.shape[0], columns.shape[0]))
        cdef double[:, ::1] out = result
        cdef Py_ssize_t i, j
        for i in range(rows.shape[0]):
            for j in range(columns.shape[0]):
                out[i, j] = self.buffers.upper[min(rows[i], columns[j]) * self.size
                                               + max(rows[i], columns[j])]
        return result

    def leading_eigenvalues(self, double scale):
        """`scale` times lower bounds on the largest eigenvalues, from a few steps of Lanczos.

        It starts from the row of greatest norm, so the order of the rows does not matter.
        """
        cdef Py_ssize_t n = self.n, size = self.size, i, j, k, best = 0
        cdef double[LANCZOS_STEPS] diagonal, beside
        cdef const double* upper = self.buffers.upper
        cdef double* directions = self.buffers.directions
        cdef double* vector = directions
        cdef double* fresh = directions + size  # first, each row's sum of squares
        cdef double norm, largest, overlap = 0
        cdef vec squares, total
        cdef int steps = 0, info
        memset(fresh, 0, size * sizeof(double))
        for i in range(n):
            total = splat(0)
            for j from i // LANES * LANES <= j < n by LANES:
                squares = load(upper + i * size + j) * load(upper + i * size + j)
                total += squares
                store(fresh + j, load(fresh + j) + squares)
            fresh[i] += lane_sum(total)
            if fresh[i] > fresh[best] * (1 + 1e-9):  # rounding must not settle a tie
                best = i
        for i in range(n):
            vector[i] = upper[min(i, best) * size + max(i, best)]
        largest = norm = sqrt(fresh[best])
        while steps < LANCZOS_STEPS and norm > largest * (
                NOISE_SHARE if steps < SURE_STEPS else SMALL_SHARE):
            vector, fresh = directions + steps * size, directions + (steps + 1) * size
            for i in range(n):
                vector[i] *= 1 / norm
            self.multiply(vector, fresh)
            for k in range(steps + 1):
                overlap = dot(fresh, directions + k * size, n)
                for i in range(n):
                    fresh[i] -= overlap * directions[k * size + i]
            norm = sqrt(dot(fresh, fresh, n))
            diagonal[steps], beside[steps] = overlap, norm
            largest = max(largest, overlap)
            steps += 1
        dsterf(&steps, diagonal, beside, &info)
        if info:
            raise np.linalg.LinAlgError(f"no eigenvalues of a kernel: dsterf returned {info}")
        return [scale * diagonal[k] for k in range(steps - 1, -1, -1)]


cdef double triangle_sum(const double* upper, Py_ssize_t n, Py_ssize_t size) noexcept nogil:
    """tr(AAA) = 6 sum over i < j < k of A[i, j] A[i, k] A[j, k].

    The sums over j for four rows i and two vectors of columns k stay in registers.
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
    double* upper  # out, (size, size)
    Py_ssize_t size


cdef void copy_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                    void* scratch) noexcept nogil:
    cdef double* tile = <double*>scratch
    cdef Filling* job = <Filling*>data
    first, second = min(first, second), max(first, second)  # the mirror image, if need be
    cdef Py_ssize_t columns = tile_rows(job.points.n, second), i, start
    pair_tile(job.points, first, second, tile)
    for i in range(tile_rows(job.points.n, first)):
        start = i if first == second else 0
        memcpy(job.upper + (first * TILE + i) * job.size + second * TILE + start,
               tile + i * TILE + start, (columns - start) * sizeof(double))


def of_gram(Gram gram):
    """K - shift."""
    cdef SmallMatrix matrix = SmallMatrix(gram.points.n)
    cdef Filling job = Filling(&gram.points, matrix.buffers.upper, matrix.size)
    matrix.clear()
    visit_tiles(copy_tile, &job, matrix.n, entry_ns(job.points), one_buffer(TILE_SIZE))
    return matrix


def of_features(const double[:, ::1] features):
    """features @ features.T."""
    cdef Py_ssize_t n = features.shape[0], rank = features.shape[1], i
    cdef SmallMatrix matrix = SmallMatrix(n)
    matrix.clear()
    matmul(False, True, n, n, rank, 1, &features[0, 0], rank, &features[0, 0], rank, 0,
           matrix.buffers.upper, matrix.size)
    for i in range(n):
        memset(matrix.buffers.upper + i * matrix.size, 0, (i + 1) * sizeof(double))
    return matrix


cdef struct Whole:
    Filling filling
    void* matrix  # a SmallMatrix
    double[5] sums  # out: its four powers, and the squares that centring removed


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
    jobs[0].filling = Filling(&x.points, left.buffers.upper, left.size)
    jobs[1].filling = Filling(&y.points, right.buffers.upper, right.size)
    jobs[0].matrix, jobs[1].matrix = <void*>left, <void*>right
    run_tasks(reduce_whole, jobs, 2, n * n * (1.5 + entry_ns(&x.points) + 0.01 * n),
              one_buffer(TILE_SIZE))
    return left, jobs[0].sums, right, jobs[1].sums
