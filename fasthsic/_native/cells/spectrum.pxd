from fasthsic._native.cells.sorting cimport Design

cdef void measure(Design* design, Py_ssize_t n_basis) noexcept nogil
cdef Py_ssize_t leading_directions(Design* design, double tolerance, double* out) noexcept nogil
