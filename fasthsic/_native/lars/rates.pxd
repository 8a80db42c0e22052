cdef class ActiveGram:
    cdef double[:, ::1] gram, lower
    cdef double[::1] pivots, solution
    cdef Py_ssize_t count, factored
    cdef int add(self, const double* row, double own) except -1
    cdef int solve(self, list active, double[::1] rates) except -1
