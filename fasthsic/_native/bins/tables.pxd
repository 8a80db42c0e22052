from fasthsic._native.bins.column cimport Bins

cdef double table_count(const Bins* bins, Py_ssize_t marked) noexcept nogil
cdef double log_table_tail(const Bins* bins, const double* matrix, const double* table,
                           const double* log_factorials, double* increments) noexcept nogil
