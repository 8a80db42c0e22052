from fasthsic._native.cells.column cimport SortedColumn
from fasthsic._native.cells.spectrum cimport Spectrum

cdef void write_panel(const SortedColumn* column, const Spectrum* spectrum,
                      const double* directions, double* weights, double* out) noexcept nogil
