"""Rows that repeat, found in one pass with no sorting."""

import numpy as np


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
