from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.column cimport SortedColumn
from fasthsic._native.cells.spectrum cimport Spectrum
from fasthsic._native.reading.chunks cimport ColumnLimits

cdef struct Diagonal:
    # d, the diagonal of a column's centred, normalised kernel.
    double* of_rows  # (stride,): for the cells' rows, in the column's order
    double* of_points  # (points,)
    double trace, squares  # the sums of d and d^2

cdef void carve_diagonal(Arena* arena, ColumnLimits limits, Diagonal* diagonal) noexcept nogil
cdef void fill_diagonal(const SortedColumn* column, const Spectrum* spectrum,
                        Diagonal* diagonal) noexcept nogil
cdef double diagonal_product(const SortedColumn* column, const Diagonal* diagonal,
                             const double* w, double mean) noexcept nogil
