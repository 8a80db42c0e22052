from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.nodes cimport Nodes

cdef double table_count(const Nodes* nodes, Py_ssize_t marked) noexcept nogil
cdef double* carve_increments(Arena* arena, Py_ssize_t n) noexcept nogil
cdef double log_table_tail(const Nodes* nodes, Py_ssize_t n, Py_ssize_t marked, double least,
                           const double* log_factorials, double* increments) noexcept nogil
