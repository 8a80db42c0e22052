"""How far each column is compared with a list of targets."""


cdef class Stopping:
    """Where the selected columns start, and when they may stop: see stopping.pxd.

    depth : (columns,), in and out. How many targets each has been compared with.
    weights : (targets,), and needs : (columns,). Both, or neither.
    """

    def __init__(self, Py_ssize_t[::1] depth, const double[::1] weights=None,
                 const double[::1] needs=None):
        cdef Py_ssize_t index
        self.owners, self.count = (depth, weights, needs), depth.shape[0]
        if not self.count:
            return
        self.rule.depth = &depth[0]
        if weights is not None:
            self.rule.weights, self.rule.needs = &weights[0], &needs[0]
        for index in range(self.count):
            self.mean_depth += depth[index]
        self.mean_depth //= self.count


cdef StopRule rule_of(Stopping stopping, Py_ssize_t columns) except *:
    """What tasks read of `stopping`, which may be None."""
    if stopping is None:
        return StopRule(NULL, NULL, NULL)
    if stopping.count != columns:
        raise ValueError(f"{stopping.count} depths for {columns} columns")
    return stopping.rule


def add_to_rows(double[:, ::1] totals, const Py_ssize_t[::1] rows, const double[:, ::1] scores):
    """totals[rows, :scores.shape[1]] += scores, without NumPy's two copies."""
    cdef Py_ssize_t i, j
    for i in range(rows.shape[0]):
        for j in range(scores.shape[1]):
            totals[rows[i], j] += scores[i, j]
