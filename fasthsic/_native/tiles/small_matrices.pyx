"""A Gram matrix of a thousand rows at most, held whole: its centring and its `Summary`.

Only the upper triangle is kept, with zeros just below it and beside it, so every loop runs over
whole vectors. The diagonal is left out. A row may be a bin that stands for several equal rows of
data: the entry between two of those is kept apart, in `within`.
"""

import numpy as np

cimport cython
from libc.math cimport sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_lapack cimport dsterf

from fasthsic._native.arena cimport (
    Arena, Scratch, forbid_access, scratch_bytes, take_doubles, take_scratch,
)
from fasthsic._native.blas cimport matmul
from fasthsic._native.nulls.summary cimport LEADING, PowerSums, to_python
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport LANES, dot, lane_sum, load, round_up, splat, store, vec
from fasthsic._native.tiles.filling cimport pair_tile
from fasthsic._native.tiles.points cimport TILE, Points, diagonal_entry, tile_count, tile_rows

cdef enum:
    SURE_STEPS = 4
    SPARE_MATRICES = 12  # the usual rungs of two ladders, and one more pair
    MOST_SPARE_ROWS = 512  # a larger matrix is not kept: its arithmetic costs more than its pages

# Lanczos stops where the next direction's norm is under this share of the largest eigenvalue: in
# the first SURE_STEPS only if it is rounding noise, and later as soon as it would change little.
cdef double NOISE_SHARE = 1e-6, SMALL_SHARE = 0.2

# The memory of the last few matrices. On fresh pages, a test of 250 x 3 takes 2.3 times as long.
cdef list spare_memory = []


cdef void carve_buffers(const void* job, Arena* arena, void* out) noexcept nogil:
    cdef Py_ssize_t size = (<const Py_ssize_t*>job)[0]
    cdef Buffers* buffers = <Buffers*>out
    buffers.upper = take_doubles(arena, size * size)
    buffers.counts = take_doubles(arena, size)
    buffers.within = take_doubles(arena, size)
    buffers.centring = take_doubles(arena, size)
    buffers.roots = take_doubles(arena, size)
    buffers.directions = take_doubles(arena, (LANCZOS_STEPS + 1) * size)


cdef Workspace recycle(Scratch scratch):
    """As `allocate` for one copy, but in the smallest spare memory that is large enough."""
    cdef Workspace memory = None, spare
    cdef size_t needed = scratch_bytes(scratch)
    for spare in spare_memory:
        if spare.size >= needed and (memory is None or spare.size < memory.size):
            memory = spare
    if memory is None:
        return allocate(scratch, 1)
    spare_memory.remove(memory)
    cdef Arena arena = Arena(memory.memory, 0)
    forbid_access(memory.memory, memory.size)
    take_scratch(&arena, scratch)
    return memory


@cython.final
@cython.no_gc
cdef class SmallMatrix:
    """A symmetric matrix. Make one with `of_features`, or a function of small_batches.pyx."""

    def __cinit__(self, Py_ssize_t n):
        # Loops take up to two vectors at once. An odd number of cache lines a row keeps the rows
        # from sharing cache sets.
        self.n, self.size = n, round_up(n, max(8, 2 * LANES)) | 8
        self.memory = recycle(Scratch(sizeof(Buffers), carve_buffers, &self.size))
        self.buffers = (<Buffers*>self.memory.of(0))[0]

    def __dealloc__(self):
        if self.memory is not None and spare_memory is not None and self.n <= MOST_SPARE_ROWS:
            spare_memory.append(self.memory)
            del spare_memory[:max(len(spare_memory) - SPARE_MATRICES, 0)]

    cdef void clear(self) noexcept nogil:
        cdef size_t row_bytes = self.size * sizeof(double)
        cdef Py_ssize_t i, start
        for i in range(self.size):
            start = i // (2 * LANES) * (2 * LANES)  # no loop reads further left
            memset(self.buffers.upper + i * self.size + start, 0,
                   (self.size - start) * sizeof(double))
        memset(self.buffers.counts, 0, row_bytes)
        memset(self.buffers.within, 0, row_bytes)
        memset(self.buffers.centring, 0, row_bytes)
        memset(self.buffers.roots, 0, row_bytes)
        memset(self.buffers.directions, 0, (LANCZOS_STEPS + 1) * row_bytes)

    cdef void fill(self, const Points* points, double* tile) noexcept nogil:
        """With K - shift. `tile` is a buffer of TILE_ROOM."""
        cdef Py_ssize_t first, second, i, start
        cdef double* row
        self.clear()
        for second in range(tile_count(self.n)):
            for first in range(second + 1):
                pair_tile(points, first, second, tile)
                for i in range(tile_rows(self.n, first)):
                    start = i if first == second else 0
                    row = self.buffers.upper + (first * TILE + i) * self.size + second * TILE
                    memcpy(row + start, tile + i * TILE + start,
                           (tile_rows(self.n, second) - start) * sizeof(double))

    cdef void multiply(self, const double* vector, double* out) noexcept nogil:
        """out = A @ vector, without `within`, four rows of the triangle at a time."""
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

    cdef Removed u_centre(self, const Points* points, const double* counts) noexcept nogil:
        """Make each row of the data's matrix sum to 0. `counts` (n,) may be NULL for ones."""
        cdef Py_ssize_t i
        cdef double* weights = self.buffers.counts
        cdef double* within = self.buffers.within
        cdef double* centring = self.buffers.centring
        cdef double rows = 0, squares = 0
        for i in range(self.n):
            weights[i] = counts[i] if counts else 1
            rows += weights[i]
        self.multiply(weights, centring)
        for i in range(self.n):
            if weights[i] > 1:
                within[i] = diagonal_entry(points, i)
                centring[i] += (weights[i] - 1) * within[i]
        cdef double total = dot(weights, centring, self.n)
        for i in range(self.n):
            centring[i] = (centring[i] - total / (2 * (rows - 1))) / (rows - 2)
            squares += weights[i] * centring[i] * centring[i]
            if weights[i] > 1:
                within[i] -= 2 * centring[i]
        self.subtract(centring)
        return Removed(points.shift + total / (rows * (rows - 1)), 2 * rows * squares)

    cdef void sum_powers(self, const double* weights) noexcept nogil:
        """Set `summary.sums`, and leave the matrix as sqrt(weights[i] weights[j]) A[i, j]."""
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
        self.summary.sums = PowerSums(2 * lane_sum(squares), 2 * lane_sum(cubes),
                                      2 * lane_sum(fourths),
                                      triangle_sum(self.buffers.upper, n, self.size))

    cdef void sum_row_squares(self, double* out) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef const double* row
        cdef vec squares, total
        memset(out, 0, self.size * sizeof(double))
        for i in range(self.n):
            row, total = self.buffers.upper + i * self.size, splat(0)
            for j from i // LANES * LANES <= j < self.n by LANES:
                squares = load(row + j) * load(row + j)
                total += squares
                store(out + j, load(out + j) + squares)
            out[i] += lane_sum(total)

    cdef void add_powers_within(self) noexcept nogil:
        """Add to the result of `sum_powers` the pairs and triangles with two rows in a bin."""
        cdef double* row_squares = self.buffers.directions
        cdef PowerSums* sums = &self.summary.sums
        cdef double a, others, count
        cdef Py_ssize_t i
        self.sum_row_squares(row_squares)
        for i in range(self.n):
            a, count = self.buffers.within[i], self.buffers.counts[i]
            others = a * (count - 1)
            sums.squares += count * others * a
            sums.cubes += count * others * a * a
            sums.fourths += count * others * a * a * a
            sums.triangles += others * (3 * row_squares[i] + count * (count - 2) * a * a)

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

    cdef void find_leading(self) noexcept nogil:
        """Set `summary.leading`: lower bounds on the largest eigenvalues, by Lanczos' method.

        It starts from the row of greatest norm, so the order of the rows does not matter.
        """
        cdef Py_ssize_t n = self.n, size = self.size, i, k, best = 0
        cdef double[LANCZOS_STEPS] diagonal, beside
        cdef const double* upper = self.buffers.upper
        cdef double* own = self.buffers.centring  # the weighted matrix's diagonal
        cdef double* directions = self.buffers.directions
        cdef double* vector = directions
        cdef double* fresh = directions + size  # first, each row's sum of squares
        cdef double norm, largest, overlap = 0
        cdef int steps = 0, info
        self.sum_row_squares(fresh)
        for i in range(n):
            own[i] = (self.buffers.counts[i] - 1) * self.buffers.within[i]
            fresh[i] += own[i] * own[i]
            if fresh[i] > fresh[best] * (1 + 1e-9):  # rounding must not settle a tie
                best = i
        for i in range(n):
            vector[i] = upper[min(i, best) * size + max(i, best)]
        vector[best] = own[best]
        largest = norm = sqrt(fresh[best])
        while steps < LANCZOS_STEPS and norm > largest * (
                NOISE_SHARE if steps < SURE_STEPS else SMALL_SHARE):
            vector, fresh = directions + steps * size, directions + (steps + 1) * size
            for i in range(n):
                vector[i] *= 1 / norm
            self.multiply(vector, fresh)
            for i in range(n):
                fresh[i] += own[i] * vector[i]
            for k in range(steps + 1):
                overlap = dot(fresh, directions + k * size, n)
                for i in range(n):
                    fresh[i] -= overlap * directions[k * size + i]
            norm = sqrt(dot(fresh, fresh, n))
            diagonal[steps], beside[steps] = overlap, norm
            largest = max(largest, overlap)
            steps += 1
        dsterf(&steps, diagonal, beside, &info)
        self.failed = info != 0
        for k in range(min(steps, <int>LEADING)):
            self.summary.leading[k] = diagonal[steps - 1 - k]

    cdef object summarised(self, double values):
        """The `KernelSummary`, for a variable of so many values."""
        if self.failed:
            raise np.linalg.LinAlgError("no eigenvalues of a kernel: dsterf did not converge")
        self.summary.values = values
        return to_python(&self.summary)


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
