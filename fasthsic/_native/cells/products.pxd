from libc.stdint cimport int32_t

from fasthsic._native.cells.sorting cimport Design
from fasthsic._native.cells.cell_pairs cimport Grid

cdef struct Target:
    const double* panels
    Py_ssize_t panel_count
    const int32_t* codes  # or NULL
    const double* class_sizes
    Py_ssize_t classes
    Grid grid

cdef class Targets:
    cdef readonly list arrays
    cdef list buffers
    cdef bytearray table  # one Target for each array
    cdef Py_ssize_t most_classes, most_cells
    cdef Py_ssize_t spare_size(self, Py_ssize_t n)

cdef double target_product(const Design* design, const Target* target, Py_ssize_t first_panel,
                           Py_ssize_t last_panel) noexcept nogil
