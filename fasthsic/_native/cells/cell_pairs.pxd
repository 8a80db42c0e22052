from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.column cimport SortedColumn

cdef struct CellTarget:
    # A single numeric variable, with features G on cells of its own.
    const double* coordinates  # (n,): each row's cell, plus how far along it the row lies
    const double* totals  # (cells, POWERS): the sums of powers in each cell
    const double* means  # (rank,): of G
    Py_ssize_t cells, rank
    double norm  # |G'HG|_F

cdef struct CellPairBuffers:
    # Each `cells` here is the target's.
    double* moments  # (cells, POWERS, POWERS): the sums of u^p v^q over the group in hand
    Py_ssize_t* met  # (cells,): those in which that group has rows
    double* listed  # (cells, POWERS): the sums of v^q over the groups so far
    double* cross  # (column's rank, target's rank): F'G
    double* row  # (target's rank,): the sum of G over a category, or over the gaps
    double* feature_sums  # (column's rank,): F'1

cdef object prepare_cell_target(const double[::1] coordinates, double norm, CellTarget* target)
cdef void carve_cell_pairs(Arena* arena, Py_ssize_t n, Py_ssize_t cells,
                           CellPairBuffers* buffers) noexcept nogil
cdef double cell_pair_product(const SortedColumn* column, const double* means,
                              const CellTarget* target,
                              const CellPairBuffers* buffers) noexcept nogil
