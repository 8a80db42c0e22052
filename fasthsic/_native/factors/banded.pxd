cdef enum:
    CHUNK = 128  # rows whose features are made at once

cdef class Banded:
    cdef readonly Py_ssize_t n, width, rank
    cdef readonly const Py_ssize_t[::1] start  # each row's first feature
    cdef readonly double[::1] means
    cdef const double[::1] position  # on a grid: each row's place in its cell, in steps
    cdef const double[:, :] values  # otherwise: (width, n)

    cdef Py_ssize_t fill(self, const Py_ssize_t[::1] order, Py_ssize_t first,
                         double* out) noexcept nogil
    cdef void differentiate(self, Py_ssize_t row, double* features) noexcept nogil
