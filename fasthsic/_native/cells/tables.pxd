from fasthsic._native.cells.nodes cimport Nodes

cdef double table_count(const Nodes* nodes, Py_ssize_t marked) noexcept nogil
cdef double log_table_tail(const Nodes* nodes, Py_ssize_t n, Py_ssize_t marked, double least,
                           const double* log_factorials) noexcept nogil
