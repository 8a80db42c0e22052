from fasthsic._native.arena cimport Arena
from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.kernels cimport ColumnKernel
from fasthsic._native.bins.null_model cimport MOST_STRATA, TargetKernel

cdef struct ByStratum:
    # Arrays have MOST_STRATA columns, of which any that are not needed are 0.
    double* counts  # (bins, strata)
    double* shares  # (bins, strata): of each stratum's rows
    double[MOST_STRATA] sizes
    # Scratch.
    double* means  # (bins, strata): of a kernel's row
    double* mean_squares
    double* squared  # (bins, bins)

cdef struct StratumTraces:
    # Of one kernel K of a column, with a for its diagonal less the mean.
    double[MOST_STRATA] diagonals  # tr(K C_k), less the part that follows a over all the strata
    double[MOST_STRATA * MOST_STRATA] squares  # tr(K C_k K C_l) off the diagonal, over their sum

cdef struct Correction:
    double mean  # to add to that of the statistic
    double variance  # to multiply that of the statistic by

cdef void carve_strata(Arena* arena, Py_ssize_t bins, ByStratum* by) noexcept nogil
cdef void count_strata(const Bins* bins, const double* sums, Py_ssize_t step, Py_ssize_t strata,
                       ByStratum* by) noexcept nogil
cdef void find_traces(const Bins* bins, double freedom, const ByStratum* by,
                      const ColumnKernel* kernel, StratumTraces* out) noexcept nogil
cdef Correction correction(const StratumTraces* traces, const TargetKernel* kernel) noexcept nogil
