"""Rows put in a few bins, by rules that look at no other variable.

A kernel between the bins' centres is a kernel of the rows like any other, and costs bins^2 and not
n^2. The result is each row's bin, each bin's count of rows and its centre, and whether any bin
holds different values.
"""

from collections import namedtuple

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memcpy

from fasthsic._native.arena cimport no_scratch
from fasthsic._native.runtime cimport run_tasks

cpdef enum:
    MOST_BINS = 127  # one under a power of two, for bisection

Bins = namedtuple("Bins", "labels counts centres merged")

# A box is cut just short of its middle, at an irrational share that no lattice of values has.
cdef double CUT_SHARE = 0.49586
cdef double TIE = 1 + 1e-6  # sizes within this ratio are equal, so that rounding settles no tie


def bin_column(const double[::1] x, const double[::1] ordered, double sigma, Py_ssize_t most):
    """The `Bins` of one column, given with its sorted copy. A centre is its bin's median.

    With at most `most` distinct values, those are the bins. Otherwise half the bins are
    spread evenly over the distinct values, and half over the length that they cover, in which no
    gap counts for more than sigma. So dense parts are resolved, and a far cluster stays apart.
    `most` is odd, so that the middle of a symmetric column is no boundary.
    """
    cdef Py_ssize_t n = x.shape[0], gaps = 0, bins = 1, start = 0, i, low, step
    cdef double length = 0, gap, along, per_gap, per_length
    cdef double[MOST_BINS + 1] least  # each bin's least value
    labels, counts, values = np.empty(n, np.intp), np.empty(MOST_BINS), np.empty(MOST_BINS)
    cdef Py_ssize_t[::1] label_view = labels
    cdef double[::1] count_view = counts, value_view = values
    cdef bint cut
    assert most <= MOST_BINS
    with nogil:
        for i in range(1, n):
            gap = ordered[i] - ordered[i - 1]
            gaps += 1 if gap > 0 else 0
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
                count_view[bins - 1] = i - start
                value_view[bins - 1] = (ordered[(start + i - 1) // 2] / 2
                                        + ordered[(start + i) // 2] / 2)
                start = i
                if i < n:
                    least[bins] = ordered[i]
                    bins += 1
        for i in range(bins, MOST_BINS + 1):
            least[i] = INFINITY
        for i in range(n):
            low, step = 0, (MOST_BINS + 1) // 2
            while step:  # bisection, with no branch to mispredict
                low += step * (least[low + step] <= x[i])
                step //= 2
            label_view[i] = low
    return Bins(labels, counts[:bins], values[:bins], gaps >= most)


cdef struct Tree:
    const double* rows  # (n, q)
    Py_ssize_t q
    Py_ssize_t* order  # (n,): the rows, leaf by leaf
    Py_ssize_t* spare  # (n,)
    double* least  # (q,), and
    double* greatest  # (q,): room for one leaf's box

cdef struct Leaf:
    Py_ssize_t start, stop  # in `order`
    Py_ssize_t column  # in which its box is widest
    double cut, size  # where that would be cut; and the width times the rows


cdef Leaf leaf_of(const Tree* tree, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef double* least = tree.least
    cdef double* greatest = tree.greatest
    cdef const double* row
    cdef Py_ssize_t q = tree.q, widest = 0, i, k
    for k in range(q):
        least[k], greatest[k] = INFINITY, -INFINITY
    for i in range(start, stop):
        row = tree.rows + tree.order[i] * q
        for k in range(q):
            least[k], greatest[k] = min(least[k], row[k]), max(greatest[k], row[k])
    for k in range(q):
        if greatest[k] - least[k] > TIE * (greatest[widest] - least[widest]):
            widest = k
    cdef double width = greatest[widest] - least[widest]
    return Leaf(start, stop, widest, least[widest] + CUT_SHARE * width, width * (stop - start))


cdef Py_ssize_t partition(const Tree* tree, Leaf leaf) noexcept nogil:
    """Put a leaf's rows up to its cut first, and return where the others start."""
    cdef Py_ssize_t below = leaf.start, above = 0, i, row
    cdef bint is_above
    for i in range(leaf.start, leaf.stop):  # with no branch to mispredict
        row = tree.order[below] = tree.spare[above] = tree.order[i]
        is_above = tree.rows[row * tree.q + leaf.column] > leaf.cut
        below, above = below + 1 - is_above, above + is_above
    memcpy(tree.order + below, tree.spare, above * sizeof(Py_ssize_t))
    return below


def bin_rows(values, Py_ssize_t most):
    """The `Bins` of finite (n, q) values on one scale: the leaves of a k-d tree, and their means.

    The leaf with the greatest product of its rows and its width is halved across its widest column,
    until there are `most`. So dense parts are resolved, and a far cluster stays apart. With no more
    distinct rows than that, those are the bins. The order of the rows changes only the rounding of
    the centres. The time is about n q log(most).
    """
    cdef const double[:, ::1] rows = np.ascontiguousarray(values, np.float64)
    cdef Py_ssize_t n = rows.shape[0], q = rows.shape[1], count = 1, largest, middle, p, i, k
    cdef Py_ssize_t[::1] order = np.arange(n, dtype=np.intp), spare = np.empty(n, np.intp)
    cdef double[:, ::1] box = np.empty((2, q))
    cdef Tree tree = Tree(&rows[0, 0], q, &order[0], &spare[0], &box[0, 0], &box[1, 0])
    cdef double[::1] room = np.empty(most * sizeof(Leaf) // sizeof(double) + 1)
    cdef Leaf* leaves = <Leaf*>&room[0]
    with nogil:
        leaves[0] = leaf_of(&tree, 0, n)
        while count < most:
            largest = 0
            for p in range(count):
                if leaves[p].size > TIE * leaves[largest].size:
                    largest = p
            if not leaves[largest].size > 0:
                break
            middle = partition(&tree, leaves[largest])
            leaves[count] = leaf_of(&tree, middle, leaves[largest].stop)
            leaves[largest] = leaf_of(&tree, leaves[largest].start, middle)
            count += 1
    labels, counts, centres = np.empty(n, np.intp), np.empty(count), np.zeros((count, q))
    cdef Py_ssize_t[::1] label_view = labels
    cdef double[::1] count_view = counts
    cdef double[:, ::1] centre_view = centres
    cdef const double* first
    cdef bint merged = False
    with nogil:
        for p in range(count):  # by way of its first row, so that equal rows are their own mean
            count_view[p] = leaves[p].stop - leaves[p].start
            merged = merged or leaves[p].size > 0
            first = &rows[order[leaves[p].start], 0]
            for i in range(leaves[p].start, leaves[p].stop):
                label_view[order[i]] = p
                for k in range(q):
                    centre_view[p, k] += rows[order[i], k] - first[k]
            for k in range(q):
                centre_view[p, k] = first[k] + centre_view[p, k] / count_view[p]
    return Bins(labels, counts, centres, merged)


cdef struct Totals:
    const double* features  # (rank, n)
    const Py_ssize_t* labels  # (n,)
    double* totals  # out, (rank, bins)
    Py_ssize_t n, bins


cdef void total_one(void* data, Py_ssize_t k, int thread, void* scratch) noexcept nogil:
    cdef Totals* job = <Totals*>data
    cdef Py_ssize_t i
    for i in range(job.n):
        job.totals[k * job.bins + job.labels[i]] += job.features[k * job.n + i]


def totals_by_bin(const double[:, ::1] features, const Py_ssize_t[::1] labels, Py_ssize_t bins):
    """(rank, bins): the sum of each of the (rank, n) features over the rows of each bin."""
    result = np.zeros((features.shape[0], bins))
    cdef double[:, ::1] out = result
    cdef Totals job = Totals(&features[0, 0], &labels[0], &out[0, 0], len(labels), bins)
    run_tasks(total_one, &job, features.shape[0], len(labels), no_scratch())
    return result
