from libc.stdint cimport int32_t, int64_t

ctypedef fused sorted_integer:
    int32_t
    int64_t
    Py_ssize_t


cdef inline Py_ssize_t first_from(const sorted_integer* values, Py_ssize_t first, Py_ssize_t stop,
                                  Py_ssize_t least) noexcept nogil:
    """The first index in [first, stop) at which sorted `values` is `least` or more, else stop."""
    cdef Py_ssize_t middle
    while first < stop:
        middle = (first + stop) // 2
        if values[middle] < least:
            first = middle + 1
        else:
            stop = middle
    return first
