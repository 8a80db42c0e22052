"""Quick looks at a table, in one pass each: its repeated rows, magnitude and symmetry."""

import numpy as np

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport fabs

from fasthsic._native.arena cimport one_buffer
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport LANES, lane, lane_sum, load, splat, vec, vector_max


cdef inline bint same(const double[:, ::1] rows, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(rows.shape[1]):
        if rows[i, k] != rows[j, k]:
            return False
    return True


def distinct_rows(const double[:, ::1] rows, Py_ssize_t most):
    """Where each distinct row first appears; None as soon as there are over `most` (up to 64)."""
    cdef Py_ssize_t[64] firsts
    cdef Py_ssize_t count = 0, i, k
    cdef bint known
    for i in range(rows.shape[0]):
        known = False
        for k in range(count):
            known |= same(rows, i, firsts[k])
        if not known:
            if count == min(most, 64):
                return None
            firsts[count] = i
            count += 1
    return [firsts[k] for k in range(count)]


def minority(const double[:, ::1] rows):
    """A mask of the rows unlike one that over half equal, or None: Boyer and Moore's vote."""
    cdef Py_ssize_t n = rows.shape[0], leader = 0, lead = 0, count = 0, i
    for i in range(n):
        if lead == 0:
            leader = i
        lead += 2 * same(rows, i, leader) - 1
    for i in range(n):
        count += same(rows, i, leader)
    if 2 * count <= n:
        return None
    result = np.empty(n, np.uint8)
    cdef unsigned char[::1] out = result
    for i in range(n):
        out[i] = not same(rows, i, leader)
    return result.view(bool)


def largest_magnitude(const double[:, ::1] rows):
    """The largest absolute value, or NaN if any value is not finite."""
    cdef const double* values = &rows[0, 0] if rows.shape[1] else NULL
    cdef Py_ssize_t count = rows.shape[0] * rows.shape[1], whole = count - count % LANES, i
    cdef vec largest = splat(0), poison = splat(0), value
    cdef double result = 0, zero
    for i from 0 <= i < whole by LANES:
        value = load(values + i)
        largest = vector_max(largest, vector_max(value, -value))
        poison += value - value  # 0, or NaN for a value that is not finite
    zero = lane_sum(poison)
    for i in range(LANES):
        result = max(result, lane(largest, i))
    for i in range(whole, count):
        result, zero = max(result, values[i], -values[i]), zero + (values[i] - values[i])
    return result + zero


cdef enum:
    SIDE = 64  # a square of this side, transposed, takes 32 KB and stays in the first cache

cdef struct Job:
    const double* matrix
    Py_ssize_t n
    double* out  # (strips, 3): the greatest of the entries, of their negatives and of the gaps


cdef void scan_strip(void* data, Py_ssize_t strip, int thread, void* scratch) noexcept nogil:
    """Compare SIDE rows, as far as the diagonal, with their mirror image."""
    cdef double* mirror = <double*>scratch  # (SIDE, SIDE)
    cdef Job* job = <Job*>data
    cdef Py_ssize_t n = job.n, top = strip * SIDE, rows = min(<Py_ssize_t>SIDE, n - top)
    cdef Py_ssize_t left, width, i, j, k
    cdef const double* row
    cdef double* out = job.out + 3 * strip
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
    cdef Py_ssize_t n = matrix.shape[0], strips = (n + SIDE - 1) // SIDE
    result = np.full((strips, 3), -np.inf)
    cdef double[:, ::1] out = result
    cdef Job job = Job(&matrix[0, 0], n, &out[0, 0])
    run_tasks(scan_strip, &job, strips, 0.5 * SIDE * n, one_buffer(SIDE * SIDE))
    greatest, negated, gap = result.max(axis=0).tolist()
    return -negated, greatest, gap


cdef (size_t, size_t) span(array) except *:
    """The address of an array's lowest byte, and the one past its highest."""
    cdef Py_buffer view
    cdef Py_ssize_t down = 0, up = 0, axis
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)  # without a format, any dtype gives one
    for axis in range(view.ndim):
        down += min((view.shape[axis] - 1) * view.strides[axis], 0)
        up += max((view.shape[axis] - 1) * view.strides[axis], 0)
    cdef size_t first = <size_t>view.buf + down, stop = <size_t>view.buf + up + view.itemsize
    PyBuffer_Release(&view)
    return first, stop


def lies_within(view, owner):
    """Whether all of an array is in the memory of another. Neither may be empty."""
    cdef (size_t, size_t) inner = span(view), outer = span(owner)
    return outer[0] <= inner[0] and inner[1] <= outer[1]
