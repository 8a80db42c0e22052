from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.column cimport SortedColumn

cdef struct Spectrum:
    # Of a column's features F, with H the centring matrix. Categories have only the norm.
    double norm  # |HKH|_F
    double* means  # (rank,): over the observed rows
    double* covariance  # (rank, rank): F'HF, projected on the basis if there is one
    double* basis  # (basis_size, rank): orthonormal rows that span the Nystrom landmarks' features
    Py_ssize_t basis_size  # 0 for the full kernel
    Py_ssize_t n_basis  # how many landmarks were asked for; 0 for the full kernel
    # Scratch, for the basis alone.
    Py_ssize_t* bands  # the distinct bands of the groups
    double* projected  # (rank, rank): the covariance, projected on one side

cdef void carve_spectrum(Arena* arena, Py_ssize_t n, Py_ssize_t n_basis,
                         Spectrum* spectrum) noexcept nogil
cdef void find_means(const SortedColumn* column, Spectrum* spectrum) noexcept nogil
cdef void measure(const SortedColumn* column, Spectrum* spectrum) noexcept nogil
cdef Py_ssize_t leading_directions(const SortedColumn* column, Spectrum* spectrum, double tolerance,
                                   double* image, double* out) noexcept nogil
