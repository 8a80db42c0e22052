from fasthsic._native.arena cimport Arena
from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.fit cimport Fit
from fasthsic._native.nulls.summary cimport Summary

cdef struct ColumnKernel:
    double* matrix  # (bins, bins): K, centred over the observed rows
    double* diagonal  # (bins,): K's, less its mean
    double whole_trace
    double trace, norm  # of what the covariates leave of K
    double share  # of the trace that they leave
    Summary summary  # its squares are 0 if there is no null
    bint has_leading
    double* operator  # (bins, bins): symmetric, with the eigenvalues of the summary
    double* square  # that times itself
    double* vectors  # (2, bins), scratch

cdef void carve_kernel(Arena* arena, Py_ssize_t bins, ColumnKernel* kernel) noexcept nogil
cdef void fill_kernel(const Bins* bins, double bandwidth, ColumnKernel* kernel) noexcept nogil
cdef void u_centre(const Bins* bins, ColumnKernel* kernel) noexcept nogil
cdef void describe_kernel(const Bins* bins, const Fit* fit, ColumnKernel* kernel) noexcept nogil
cdef void describe_categories(const Bins* bins, double trace, double freedom,
                              ColumnKernel* kernel) noexcept nogil
cdef void find_leading(const Bins* bins, ColumnKernel* kernel) noexcept nogil
