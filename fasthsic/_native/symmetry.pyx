"""One threaded look at a square matrix: its range, and how far it is from symmetric."""

import numpy as np

from libc.math cimport fabs

from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport LANES, lane, load, splat, vec, vector_max

cdef enum:
    SIDE = 64

cdef struct Job:
    const double* matrix
    Py_ssize_t n
    double* out  # (bands, 3): the greatest of the entries, of their negatives and of the gaps


cdef void scan_band(void* data, Py_ssize_t band, int thread, double* mirror) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef Py_ssize_t n = job.n, top = band * SIDE, rows = min(<Py_ssize_t>SIDE, n - top)
    cdef Py_ssize_t left, width, i, j, k
    cdef const double* row
    cdef double* out = job.out + 3 * band
    cdef vec[3] most
    cdef vec value, gap
    for k in range(3):
        most[k] = splat(out[k])
    for left from 0 <= left <= top by SIDE:
        width = min(<Py_ssize_t>SIDE, n - left)
        for j in range(width):
            for i in range(rows):
                mirror[i * SIDE + j] = job.matrix[(left + j) * n + top + i]
        for i in range(rows):
            row = job.matrix + (top + i) * n + left
            for j from 0 <= j <= width - LANES by LANES:
                value = load(row + j)
                gap = value - load(mirror + i * SIDE + j)
                most[0] = vector_max(most[0], value)
                most[1] = vector_max(most[1], -value)
                most[2] = vector_max(most[2], vector_max(gap, -gap))
            for j in range(width - width % LANES, width):
                out[0], out[1] = max(out[0], row[j]), max(out[1], -row[j])
                out[2] = max(out[2], fabs(row[j] - mirror[i * SIDE + j]))
    for k in range(3):
        for j in range(LANES):
            out[k] = max(out[k], lane(most[k], j))


def range_and_asymmetry(const double[:, ::1] matrix):
    """Of a finite matrix: the least and greatest entry of a triangle, and the most |K - K'|."""
    cdef Py_ssize_t n = matrix.shape[0], bands = (n + SIDE - 1) // SIDE
    result = np.full((bands, 3), -np.inf)
    cdef double[:, ::1] out = result
    cdef Job job = Job(&matrix[0, 0], n, &out[0, 0])
    run_tasks(scan_band, &job, bands, 0.5 * SIDE * n, SIDE * SIDE)
    greatest, negated, gap = result.max(axis=0).tolist()
    return -negated, greatest, gap
