from fasthsic._native.arena cimport Arena
from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.null_model cimport NullModel, Span, Target

cdef struct Fit:
    Span basis  # Q
    double freedom  # the observed rows, less the rank of the model on them
    double* coefficients  # (groups + rank, bins): B
    double* covariance  # (bins, bins): C
    double* root  # (bins, bins): R, with R'R = C
    double* root_transposed
    # Scratch.
    double* moments  # (groups + rank, bins): W'E
    double* gram  # (rank, rank)
    double* gap_sums  # (groups, rank): of Q over the gaps
    double* gap_means  # the same, over each group's observed rows
    double* rows  # for `subtract_gap_products`
    double* row  # (rank,)
    double* fitted  # (bins,)
    double* slopes  # (groups + rank,)

cdef void carve_fit(Arena* arena, const NullModel* model, Py_ssize_t bins, Fit* fit) noexcept nogil
cdef void fit_bins(const Bins* bins, const NullModel* model, Span basis, const double* sums,
                   Fit* fit) noexcept nogil
cdef const double* fitted_at(Py_ssize_t row, const Bins* bins, const NullModel* model,
                             const Fit* fit) noexcept nogil
cdef void fill_gaps(const Bins* bins, const NullModel* model, const Target* target, const Fit* fit,
                    const double* sums, double* out) noexcept nogil
cdef double explained_squares(const Bins* bins, const Fit* fit) noexcept nogil
cdef void residual_values(const Bins* bins, const NullModel* model, const Fit* fit,
                          double* out) noexcept nogil
