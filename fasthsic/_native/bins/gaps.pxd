from fasthsic._native.arena cimport Arena
from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.null_model cimport Moments, NullModel, Span, Target, TargetKernel
from fasthsic._native.nulls.summary cimport Summary

cdef enum:
    ROWS_AT_ONCE = 64

cdef struct Observed:
    # A target's kernel on the rows that a column has.
    double trace
    Summary summary
    bint has_leading  # until `find_observed_leading`, its eigenvalues may be those on all rows
    double* means  # (rank,) or (classes,): of R, or of YM less those on all rows
    # Scratch.
    double* gram  # (rank + 1, rank + 1), and then R's centred sums of products
    double* by_class  # (2, classes)
    double* square
    double* rows

cdef void carve_observed(Arena* arena, Py_ssize_t rank, Py_ssize_t classes,
                         Observed* observed) noexcept nogil
cdef void subtract_gap_products(const Bins* bins, const NullModel* model, Span span,
                                double* rows, double* gram) noexcept nogil
cdef Moments moments_without(const Bins* bins, const NullModel* model, const Target* target,
                             const TargetKernel* kernel, const double* gap_sums,
                             Observed* observed) noexcept nogil
cdef void observe(const Bins* bins, const NullModel* model, const Target* target,
                  const TargetKernel* kernel, const double* gap_sums,
                  Observed* observed) noexcept nogil
cdef void find_observed_leading(const TargetKernel* kernel, Observed* observed) noexcept nogil
