cdef class Pool:
    cdef double[::1] block
    cdef Py_ssize_t used, taken  # of the block, and in all
    cdef list blocks
    cdef double* take(self, Py_ssize_t count) except NULL
