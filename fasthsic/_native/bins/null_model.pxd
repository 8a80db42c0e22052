# What a screen's null model gives the core. `_columns/null_model.py` says how each part is fitted.
#
# All that has a row for each sample lies side by side in one float32 array: the covariates' basis
# Q that the targets share, and then each one's columns. A matrix of doubles has its rows padded to
# whole vectors.

from libc.stdint cimport int32_t

from fasthsic._native.nulls.summary cimport Summary

cdef enum:
    LINE = 16  # floats in a cache line; the array is a whole number of them wide
    RUNGS = 3  # bandwidths of a column: the base, a wide one and a narrow one
    MOST_KERNELS = 6  # of a target
    MOST_STRATA = 8

cdef struct Partition:
    Py_ssize_t count
    const int32_t* codes  # (n,)
    const double* sizes  # (count,)

cdef struct Span:
    # Some columns of the array: the first `shared` ones, and then the rest from `start` on.
    Py_ssize_t count, shared, start

cdef struct Symmetric:  # a sparse matrix, by the compressed rows above its diagonal
    const double* diagonal
    const int32_t* starts
    const int32_t* columns
    const double* entries

cdef struct Moments:
    # Of a kernel's features r, centred on some rows, with d = |r|^2.
    double trace  # the sum of d
    double squares  # |B|^2 for the U-centred kernel B
    double skewness, kurtosis  # |E d r|^2 / |E rr'|^3 and (E d^2)^2 / |E rr'|^4
    double triangles  # tr((E rr')^3) / |E rr'|^3

cdef struct TargetKernel:
    # L = RR' of norm 1, with R orthogonal to the covariates' model. With a rank of 0 it is what
    # the model leaves of YMY', for the indicators Y of the target's classes.
    Symmetric between  # M
    Py_ssize_t start, rank  # R's columns in the array. The next is L's diagonal less its mean
    double trace
    Summary summary
    double[RUNGS] weights  # in the join, beside each rung of a column
    double weight_alone  # beside a column that has no other rung
    # For columns with gaps, over all rows.
    const double* gram  # (rank + 1, rank + 1): of R and the diagonal
    Moments moments
    # With strata, padded with zeros to MOST_STRATA.
    const double* diagonal_excess  # (strata,): the mean of L's diagonal in each, less that in all
    const double* pair_squares  # (strata, strata): the mean L_ij^2 between two, over that of all

cdef struct Target:
    Span basis  # its Q: the shared functions, and any of its own
    Py_ssize_t start, stop  # its columns after those
    const TargetKernel* kernels  # the base is first
    Py_ssize_t count
    # The columns that follow the kernels' mark so many strata, in each of which it has about one
    # distribution. There are none if it has that in all rows.
    Py_ssize_t strata, strata_start
    # Its own, or the leaves of a tree over its rows. They serve the kernels whose rank is 0, which
    # come last, and the exact tail.
    Partition classes
    const double* class_sums  # (groups + rank, classes): of Y in each group, and then Q'Y; or NULL
    const double* trend  # (n,): t, for the linear trend; or NULL. The last columns are t and t^2

cdef struct NullModel:
    Py_ssize_t n, width
    const float* array  # (n, width)
    const double* totals  # (width,)
    # The covariates' model: the span of the groups' indicators and of Q, whose columns are
    # orthonormal and sum to 0 in each group. Without covariates, one group and a rank of 0.
    Partition groups
    Py_ssize_t rank, most_rank  # of the shared Q, and of any target's
    const Target* targets
    Py_ssize_t count


cdef inline bint has_covariates(const NullModel* model) noexcept nogil:
    return model.groups.count > 1 or model.most_rank > 0


cdef inline Py_ssize_t column_of(Span span, Py_ssize_t k) noexcept nogil:
    return k if k < span.shared else span.start + k - span.shared


cdef inline void widen_row(const float* row, Span span, double* out) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(span.shared):
        out[k] = row[k]
    for k in range(span.count - span.shared):
        out[span.shared + k] = row[span.start + k]


cdef inline const float* row_of(const NullModel* model, Py_ssize_t row) noexcept nogil:
    return model.array + row * model.width
