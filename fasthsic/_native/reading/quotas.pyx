"""How far each column is compared with a list of targets."""


cdef class Quotas:
    """The quotas (see quotas.pxd) of the selected columns.

    depth : (columns,), in and out. How many targets each has been compared with.
    weights : (targets,), and needs : (columns,). Both, or neither.
    """

    def __init__(self, Py_ssize_t[::1] depth, const double[::1] weights=None,
                 const double[::1] needs=None):
        cdef Py_ssize_t index
        self.owners, self.count = (depth, weights, needs), depth.shape[0]
        if not self.count:
            return
        self.quota.depth = &depth[0]
        if weights is not None:
            self.quota.weights, self.quota.needs = &weights[0], &needs[0]
        for index in range(self.count):
            self.mean_depth += depth[index]
        self.mean_depth //= self.count


cdef Quota quota_of(Quotas quotas, Py_ssize_t columns) except *:
    """What tasks read of `quotas`, which may be None."""
    if quotas is None:
        return Quota(NULL, NULL, NULL)
    if quotas.count != columns:
        raise ValueError(f"{quotas.count} quotas for {columns} columns")
    return quotas.quota


def add_to_rows(double[:, ::1] totals, const Py_ssize_t[::1] rows, const double[:, ::1] scores):
    """totals[rows, :scores.shape[1]] += scores, without NumPy's two copies."""
    cdef Py_ssize_t i, j
    for i in range(rows.shape[0]):
        for j in range(scores.shape[1]):
            totals[rows[i], j] += scores[i, j]
