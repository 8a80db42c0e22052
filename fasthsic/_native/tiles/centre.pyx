"""A central point of some rows, which products by BLAS subtract so that less cancels."""

import numpy as np


cdef inline double middle(double a, double b, double c) noexcept nogil:
    return max(min(a, b), min(max(a, b), c))


cdef central_point(array):
    """For each column, a median of medians of nine rows, which no single outlier moves."""
    cdef const double[:, ::1] rows = array
    cdef Py_ssize_t n = rows.shape[0], k, g
    cdef double[3] medians
    result = np.empty(rows.shape[1])
    cdef double[::1] out = result
    for k in range(rows.shape[1]):
        for g in range(3):
            medians[g] = middle(rows[g * n // 9, k], rows[(g + 3) * n // 9, k],
                                rows[(g + 6) * n // 9, k])
        out[k] = middle(medians[0], medians[1], medians[2])
    return result
