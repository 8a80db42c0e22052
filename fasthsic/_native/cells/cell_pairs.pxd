from fasthsic._native.cells.sorting cimport Design

cdef struct Grid:
    const double* coordinates  # each row's cell, plus how far along it the row lies; or NULL
    const double* totals  # (cells, POWERS): sums of powers in each cell
    const double* means  # (rank,)
    Py_ssize_t cells, rank
    double norm

cdef object prepare_grid(Grid* grid, const double[::1] coordinates, double norm)
cdef Py_ssize_t grid_scratch(Py_ssize_t cells, Py_ssize_t column_rank) noexcept nogil
cdef double grid_product(const Design* design, const Grid* grid) noexcept nogil
