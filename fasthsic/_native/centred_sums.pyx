"""Sums of powers of centred Gram matrices, from which the moments of a test's null follow.

A centred entry is K[i, j] - centring[i] - centring[j], and every sum leaves out the diagonal.
"""

import numpy as np

from libc.math cimport sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_lapack cimport dsterf

from fasthsic._native.simd cimport LANES, dot, lane_sum, load, round_up, splat, store, vec
from fasthsic._native.tiles cimport (
    TILE, TILE_SIZE, Gram, Points, block_count, block_rows, entry_ns, pair_tile, visit_tiles,
)

cdef enum:
    SUMS = 8
    LANCZOS_STEPS = 8


cdef struct Job:
    const Points* x
    const Points* y
    const double* centring_x  # padded to whole blocks
    const double* centring_y
    double* sums  # (blocks, SUMS)


cdef void add_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                   double* scratch) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef Py_ssize_t i, j, columns = block_rows(job.x.n, second)
    cdef const double* column_x = job.centring_x + second * TILE
    cdef const double* column_y = job.centring_y + second * TILE
    cdef double* keep = scratch + 2 * TILE_SIZE
    cdef double row_x, row_y
    cdef vec a, b, aa, bb
    cdef vec[SUMS] sums
    pair_tile(job.x, first, second, scratch)
    pair_tile(job.y, first, second, scratch + TILE_SIZE)
    for j in range(TILE):
        keep[j] = j < columns
    for j in range(SUMS):
        sums[j] = splat(0)
    for i in range(block_rows(job.x.n, first)):
        if first == second:
            keep[i] = 0
        row_x, row_y = job.centring_x[first * TILE + i], job.centring_y[first * TILE + i]
        for j from (i // LANES * LANES if first == second else 0) <= j < columns by LANES:
            a = (load(scratch + i * TILE + j) - load(column_x + j) - row_x) * load(keep + j)
            b = (load(scratch + TILE_SIZE + i * TILE + j) - load(column_y + j) - row_y) * load(
                keep + j)
            aa = a * a
            bb = b * b
            sums[0] += a * b
            sums[1] += aa * bb
            sums[2] += aa
            sums[3] += aa * a
            sums[4] += aa * aa
            sums[5] += bb
            sums[6] += bb * b
            sums[7] += bb * bb
    for j in range(SUMS):
        job.sums[first * SUMS + j] += 2 * lane_sum(sums[j])


def tile_powers(Gram x, Gram y, centrings):
    """For (2, n) centrings, the sums of AB, (AB)^2, A^2, A^3, A^4, B^2, B^3 and B^4."""
    cdef Py_ssize_t n = x.points.n
    padded, sums = np.zeros((2, block_count(n) * TILE)), np.zeros((block_count(n), SUMS))
    padded[:, :n] = centrings
    cdef double[:, ::1] centring = padded, out = sums
    cdef Job job = Job(&x.points, &y.points, &centring[0, 0], &centring[1, 0], &out[0, 0])
    visit_tiles(add_tile, &job, n, entry_ns(job.x) + entry_ns(job.y), 2 * TILE_SIZE + TILE)
    return sums.sum(axis=0).tolist()


cdef double triangle_sum(const double* upper, Py_ssize_t size) noexcept nogil:
    """tr(AAA) = 6 sum over i < j < k of A[i, j] A[i, k] A[j, k], from A's upper triangle."""
    cdef vec[4][2] products
    cdef vec total = splat(0), near, far, above
    cdef Py_ssize_t i, j, k, u
    for i from 0 <= i < size by 4:
        for j from i <= j < size by 2:
            for u in range(4):
                products[u][0] = splat(0)
                products[u][1] = splat(0)
            for k from j // LANES * LANES <= k < size by LANES:
                near = load(upper + j * size + k)
                far = load(upper + (j + 1) * size + k)
                for u in range(4):
                    above = load(upper + (i + u) * size + k)
                    products[u][0] += above * near
                    products[u][1] += above * far
            near = far = splat(0)
            for u in range(4):
                near += products[u][0] * upper[(i + u) * size + j]
                far += products[u][1] * upper[(i + u) * size + j + 1]
            total += near + far
    return 6 * lane_sum(total)


def block_powers(double[:, ::1] block, const double[::1] centring=None,
                 const double[::1] weights=None):
    """Centre a symmetric block in place, and return the sums of A^2, A^3, A^4 and tr(AAA).

    Without `centring` the block is U-centred. Row i stands for weights[i] rows, and the block is
    left as sqrt(weights[i] weights[j]) A[i, j], whose eigenvalues estimate the whole matrix's.
    """
    # An odd number of cache lines a row keeps the rows from sharing cache sets.
    cdef Py_ssize_t n = block.shape[0], size = round_up(n, 8) | 8, i, j
    cdef double[:, ::1] work = np.zeros((size + 3, size))
    cdef double* centre = &work[size, 0]
    cdef double* weight = &work[size + 1, 0]
    cdef double* root = &work[size + 2, 0]
    cdef double* row
    cdef double total = 0, triangles
    cdef vec a, weighted, squares = splat(0), cubes = splat(0), fourths = splat(0)
    with nogil:
        for i in range(n):
            weight[i] = 1 if weights is None else weights[i]
            root[i] = sqrt(weight[i])
        for i in range(n):
            block[i, i] = 0
            centre[i] = dot(&block[i, 0], weight, n) / (n - 2) if centring is None else centring[i]
            total += centre[i]
        if centring is None:
            for i in range(n):
                centre[i] -= total / (2 * (n - 1))
        for i in range(n):
            row = &work[i, 0]
            for j in range(i + 1, n):
                row[j] = block[i, j] - (centre[i] + centre[j])
            for j in range(n):
                block[i, j] = (block[i, j] - (centre[i] + centre[j])) * (root[i] * root[j])
            block[i, i] = 0
            for j from i // LANES * LANES <= j < n by LANES:
                a = load(row + j)
                weighted = a * load(root + j) * root[i]
                store(row + j, weighted)
                weighted *= weighted
                squares += weighted
                cubes += weighted * a
                fourths += weighted * a * a
        triangles = triangle_sum(&work[0, 0], size)
    return 2 * lane_sum(squares), 2 * lane_sum(cubes), 2 * lane_sum(fourths), triangles


def leading_eigenvalues(const double[:, ::1] block):
    """Lower bounds on the largest eigenvalues, largest first, from a few steps of Lanczos.

    It starts from the row of greatest norm, so the order of the rows does not matter.
    """
    cdef Py_ssize_t n = block.shape[0], i, k, best = 0
    cdef double[:, ::1] basis = np.empty((LANCZOS_STEPS + 1, n))
    cdef double[LANCZOS_STEPS] diagonal, beside
    cdef double norm = 0, overlap = 0, first_norm
    cdef double* fresh
    cdef int steps = 0, failed
    for i in range(n):
        overlap = dot(&block[i, 0], &block[i, 0], n)
        if overlap > norm * (1 + 1e-9):
            best, norm = i, overlap
    memcpy(&basis[0, 0], &block[best, 0], 8 * n)
    first_norm = norm = sqrt(norm)
    while steps < LANCZOS_STEPS and norm > 1e-6 * first_norm:
        for i in range(n):
            basis[steps, i] *= 1 / norm
        fresh = &basis[steps + 1, 0]
        for i in range(n):
            fresh[i] = dot(&block[i, 0], &basis[steps, 0], n)
        for k in range(steps + 1):
            overlap = dot(fresh, &basis[k, 0], n)
            for i in range(n):
                fresh[i] -= overlap * basis[k, i]
        norm = sqrt(dot(fresh, fresh, n))
        diagonal[steps], beside[steps] = overlap, norm
        steps += 1
    dsterf(&steps, diagonal, beside, &failed)
    return [diagonal[k] for k in range(steps - 1, -1, -1)]
