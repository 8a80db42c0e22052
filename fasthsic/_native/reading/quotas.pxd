cdef struct Quota:
    # A column's quota is the run of targets that it is still to be compared with: from target
    # depth[index] on, until the sum of weights[target] * score passes needs[index].
    Py_ssize_t* depth  # in and out; NULL: every column is compared with every target
    const double* weights  # NULL: no column stops early
    const double* needs

cdef class Quotas:
    cdef Quota quota
    cdef Py_ssize_t count, mean_depth
    cdef object owners

cdef Quota quota_of(Quotas quotas, Py_ssize_t columns) except *


cdef inline Py_ssize_t first_target(const Quota* quota, Py_ssize_t index) noexcept nogil:
    return quota.depth[index] if quota.depth else 0


cdef inline bint quota_met(const Quota* quota, Py_ssize_t index, Py_ssize_t target, double score,
                           double* gained) noexcept nogil:
    """Record a column's comparison with a target; is it the last that the column needs?"""
    if quota.depth == NULL:
        return False
    quota.depth[index] = target + 1
    if quota.weights == NULL:
        return False
    gained[0] += quota.weights[target] * score
    return gained[0] > quota.needs[index]
