"""A long column pooled into a few points, each of which stands for the rows nearest to it."""

import numpy as np

from libc.math cimport INFINITY

from fasthsic._native.arena cimport no_scratch
from fasthsic._native.runtime cimport run_tasks

cpdef enum:
    MOST_POINTS = 127  # one under a power of two, for bisection


def pool_column(const double[::1] x, const double[::1] ordered, double sigma, Py_ssize_t most):
    """Each row's point, each point's count of rows and middle value, and whether values merged.

    With at most `most` distinct values, those are the points. Otherwise half the points are
    spread evenly over the distinct values, and half over the length that they cover, in which no
    gap counts for more than sigma. So dense parts are resolved, and a far cluster stays apart.
    `most` is odd, so that the middle of a symmetric column is no boundary.
    """
    cdef Py_ssize_t n = x.shape[0], gaps = 0, points = 1, start = 0, i, low, step
    cdef double length = 0, gap, along, per_gap, per_length
    cdef double[MOST_POINTS + 1] least  # each point's least value
    labels, counts, values = np.empty(n, np.intp), np.empty(MOST_POINTS), np.empty(MOST_POINTS)
    cdef Py_ssize_t[::1] label_view = labels
    cdef double[::1] count_view = counts, value_view = values
    cdef bint cut
    assert most <= MOST_POINTS
    with nogil:
        for i in range(1, n):
            gap = ordered[i] - ordered[i - 1]
            gaps += gap > 0
            length += min(gap, sigma)
        # An irrational margin at both ends keeps the boundaries off a lattice of values.
        along = 0.4142
        per_gap = (most / 2.0 - along) / gaps
        per_length = (most / 2.0 - along) / length
        least[0] = ordered[0]
        for i in range(1, n + 1):
            cut = i == n
            if not cut and ordered[i] > ordered[i - 1]:
                low = <Py_ssize_t>along
                along += per_gap + per_length * min(ordered[i] - ordered[i - 1], sigma)
                cut = gaps < most or <Py_ssize_t>along > low
            if cut:
                count_view[points - 1] = i - start
                value_view[points - 1] = (ordered[(start + i - 1) // 2] / 2
                                          + ordered[(start + i) // 2] / 2)
                start = i
                if i < n:
                    least[points] = ordered[i]
                    points += 1
        for i in range(points, MOST_POINTS + 1):
            least[i] = INFINITY
        for i in range(n):
            low, step = 0, (MOST_POINTS + 1) // 2
            while step:  # bisection, with no branch to mispredict
                low += step * (least[low + step] <= x[i])
                step //= 2
            label_view[i] = low
    return labels, counts[:points], values[:points], gaps >= most


cdef struct Totals:
    const double* features  # (rank, n)
    const Py_ssize_t* labels  # (n,)
    double* totals  # out, (rank, points)
    Py_ssize_t n, points


cdef void total_one(void* data, Py_ssize_t k, int thread, void* scratch) noexcept nogil:
    cdef Totals* job = <Totals*>data
    cdef Py_ssize_t i
    for i in range(job.n):
        job.totals[k * job.points + job.labels[i]] += job.features[k * job.n + i]


def totals_by_point(const double[:, ::1] features, const Py_ssize_t[::1] labels, Py_ssize_t points):
    """(rank, points): the sum of each of the (rank, n) features over the rows of each point."""
    result = np.zeros((features.shape[0], points))
    cdef double[:, ::1] out = result
    cdef Totals job = Totals(&features[0, 0], &labels[0], &out[0, 0], len(labels), points)
    run_tasks(total_one, &job, features.shape[0], len(labels), no_scratch())
    return result
