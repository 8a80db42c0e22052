cdef struct StopRule:
    # A column is compared with the targets from number depth[index] on, and stops early
    # once the sum of weights[target] * score passes needs[index].
    Py_ssize_t* depth  # in and out; NULL: every column is compared with every target
    const double* weights  # NULL: no column stops early
    const double* needs

cdef class Stopping:
    cdef StopRule rule
    cdef Py_ssize_t count, mean_depth
    cdef object owners

cdef StopRule rule_of(Stopping stopping, Py_ssize_t columns) except *


cdef inline Py_ssize_t first_target(const StopRule* rule, Py_ssize_t index) noexcept nogil:
    return rule.depth[index] if rule.depth else 0


cdef inline bint may_stop(const StopRule* rule, Py_ssize_t index, Py_ssize_t target, double score,
                          double* gained) noexcept nogil:
    """Record a column's comparison with a target; is it the last that the column needs?"""
    if rule.depth == NULL:
        return False
    rule.depth[index] = target + 1
    if rule.weights == NULL:
        return False
    gained[0] += rule.weights[target] * score
    return gained[0] > rule.needs[index]
