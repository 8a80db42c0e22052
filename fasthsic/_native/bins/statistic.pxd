from fasthsic._native.arena cimport Arena
from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.fit cimport Fit
from fasthsic._native.bins.gaps cimport Observed
from fasthsic._native.bins.kernels cimport ColumnKernel
from fasthsic._native.bins.null_model cimport RUNGS, NullModel, Target, TargetKernel
from fasthsic._native.bins.unbinned cimport Expansion
from fasthsic._native.nulls.moments cimport Tails
from fasthsic._native.reading.chunks cimport ColumnLimits

cdef struct Column:
    # One column, or one slice of its categories, against a null model.
    Bins bins
    Fit fit  # without covariates, only its freedom
    Py_ssize_t rungs
    ColumnKernel[RUNGS] kernels
    bint is_described  # whether they are, for the present fit
    double* sums  # (bins + 1, width): of the model's array
    double* residual_sums  # the same, of the bins' residuals, for the target in hand
    double* quadratic  # (RUNGS, width): s'Ks for each column s of those
    double* table  # (bins, classes): T, the sums of Y, for the target in hand
    Observed observed  # the target's kernel in hand
    # Scratch.
    double* filled_sums
    double* by_class  # (2, classes, bins): the table's transpose T', and UT'
    double* class_products  # (bins, bins): TUT', for the target's kernel in hand
    Expansion expansion

cdef struct PairSums:
    double statistic  # tr(S'KS)
    double expected  # what it owes to chance and to each row's meeting itself

cdef void carve_column(Arena* arena, const NullModel* model, ColumnLimits limits,
                       Column* column) noexcept nogil
cdef void find_sums(const NullModel* model, Column* column) noexcept nogil
cdef void take_target(const NullModel* model, const Target* target, Column* column) noexcept nogil
cdef void observe_kernel(const NullModel* model, const Target* target, const TargetKernel* kernel,
                         Column* column) noexcept nogil
cdef PairSums pair_sums(const NullModel* model, const Target* target, const TargetKernel* kernel,
                        Py_ssize_t rung, Column* column) noexcept nogil
cdef double unbinned(const NullModel* model, const Target* target, double statistic,
                     Column* column) noexcept nogil
cdef Tails find_tails(const NullModel* model, const TargetKernel* kernel, ColumnKernel* own,
                      double excess, Column* column) noexcept nogil
