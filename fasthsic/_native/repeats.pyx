"""Quick looks at a table, in one pass with no sorting: rows that repeat, and its magnitude."""

import numpy as np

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
        poison += value - value
    zero = lane_sum(poison)
    for i in range(LANES):
        result = max(result, lane(largest, i))
    for i in range(whole, count):
        result, zero = max(result, values[i], -values[i]), zero + (values[i] - values[i])
    return result + zero
