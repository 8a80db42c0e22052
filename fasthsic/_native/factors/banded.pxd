cimport cython

cdef enum:
    ROWS_AT_ONCE = 128  # the bands of this many rows on a grid take 32 KB, the first cache


@cython.final
cdef class Banded:
    cdef readonly Py_ssize_t n, width, rank
    cdef readonly const Py_ssize_t[::1] start  # (n,): the first feature of each row's band
    cdef readonly double[::1] means  # (rank,)
    cdef const double[::1] position  # (n,) on a grid: steps from the band's feature LEFT to the row
    cdef const double[:, :] values  # (width, n) otherwise

    cdef void fill(self, const Py_ssize_t* rows, Py_ssize_t count, double* out) noexcept nogil
    cdef void differentiate(self, Py_ssize_t row, double* features) noexcept nogil
