from libc.stdint cimport int32_t, int64_t, uint8_t

cdef struct Matrix:
    Py_ssize_t n, itemsize
    int dtype  # an index into DTYPES
    const char* data
    Py_ssize_t row_stride, column_stride  # dense, in bytes
    const int64_t* starts  # sparse: where each column's entries start; NULL if dense
    const int32_t* rows
    const uint8_t* categorical

cdef struct Entries:
    # One column: `count` listed entries, and zeros in the other rows. Either `values`, which the
    # receiver may overwrite and pad, or `bytes` is set; byte b stands for (b ^ flip) - flip.
    Py_ssize_t n, count
    double* values
    const uint8_t* bytes
    uint8_t flip
    const int32_t* rows  # NULL if every row is listed, in order
    bint categorical

# `place` is the column's place in the selection.
ctypedef void (*ColumnVisit)(void* job, Py_ssize_t place, Entries* entries,
                             double* scratch) noexcept nogil

cdef class Chunk:
    cdef Matrix matrix
    cdef readonly Py_ssize_t n, d
    cdef readonly object data, categorical
    cdef object buffers

cdef struct Quota:
    Py_ssize_t* depth  # NULL: every column is compared with every target
    const double* weights  # NULL: no column stops early
    const double* needs

cdef class Quotas:
    cdef Quota quota
    cdef Py_ssize_t mean_depth
    cdef object buffers

cdef int visit_columns(ColumnVisit visit, void* job, Chunk chunk, const Py_ssize_t[::1] selection,
                       double entry_ns, double column_ns, Py_ssize_t scratch_size) except -1
cdef void expand(const Entries* entries, double* out) noexcept nogil


cdef inline bint quota_met(const Quota* quota, Py_ssize_t place, Py_ssize_t target, double score,
                           double* gained) noexcept nogil:
    """Record a column's comparison with a target; is it the last that the column needs?"""
    if quota.depth == NULL:
        return False
    quota.depth[place] = target + 1
    if quota.weights == NULL:
        return False
    gained[0] += quota.weights[target] * score
    return gained[0] > quota.needs[place]
