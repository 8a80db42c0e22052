cimport cython

cdef struct Range:
    Py_ssize_t low, high  # features, or columns: low to high - 1
    Py_ssize_t first, stop  # the listed rows whose bands reach into them

cdef struct Halves:
    Range lower, upper

cdef struct Strip:
    Range features  # of G
    Py_ssize_t columns


@cython.final
cdef class Strips:
    cdef Py_ssize_t count
    cdef Strip* strips  # (count,)
    cdef object storage
    # For each listed row: its number, and where its bands start in G and in its strip's columns.
    cdef Py_ssize_t[::1] rows, g_starts, columns


cdef Halves halve(Range whole, const Py_ssize_t* starts, Py_ssize_t width) noexcept nogil
