"""Small boosted regression trees, whose nodes serve as functions of a design.

Each tree is fitted by least squares to what those before it leave (Friedman 2001). The nodes'
indicators are then candidates for a linear model, as in RuleFit (Friedman and Popescu 2008).
Nodes are numbered as in a heap: the root is 1, and node k has the children 2 k and 2 k + 1.
"""

import numpy as np

from libc.math cimport INFINITY

from fasthsic._native.arena cimport Arena, Scratch, no_scratch, take_bytes, take_doubles
from fasthsic._native.runtime cimport Workspace, allocate, run_tasks

cdef enum:
    DEPTH = 3  # a leaf is a product of three thresholds; later trees reach further
    LEAVES = 1 << DEPTH
    NODES = 2 * LEAVES

cdef double TIE_SLACK = 1e-7  # so that order, not rounding, settles ties

cdef struct Split:
    double gain  # the fall in the sum of squares
    double threshold  # greater values go right
    Py_ssize_t column

cdef struct Buffers:
    double* residual  # (n,)
    unsigned char* nodes  # (n,): where each sample is
    Split* candidates  # (columns, LEAVES): each column's best split of each node

cdef struct Tree:
    const double* columns  # (d, n)
    const Py_ssize_t* orders  # (d, n): what sorts each column
    Py_ssize_t n, d
    double least_rows  # of c (m - c) / m, for a split of m rows into c and the rest
    Buffers* buffers
    Split[LEAVES] splits
    double[NODES] counts
    double[NODES] means


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Tree* tree = <const Tree*>data
    (<Buffers*>out)[0] = Buffers(take_doubles(arena, tree.n),
                                 <unsigned char*>take_bytes(arena, tree.n),
                                 <Split*>take_bytes(arena, tree.d * LEAVES * sizeof(Split)))


cdef void find_splits(void* data, Py_ssize_t column, int thread, void* scratch) noexcept nogil:
    """With s the sum of c of a node's m centred residuals, a split gains s^2 m / (c (m - c))."""
    cdef Tree* tree = <Tree*>data
    cdef const double* values = tree.columns + column * tree.n
    cdef const Py_ssize_t* order = tree.orders + column * tree.n
    cdef const double* residual = tree.buffers.residual
    cdef const unsigned char* nodes = tree.buffers.nodes
    cdef double[LEAVES] sums, seen, last, best, thresholds
    cdef double sizes
    cdef Py_ssize_t i, j, k
    for k in range(LEAVES):
        sums[k] = seen[k] = best[k] = 0
        last[k] = thresholds[k] = INFINITY
    for j in range(tree.n):
        i = order[j]
        k = nodes[i]
        sizes = seen[k] * (tree.counts[k] - seen[k])
        if (sums[k] * sums[k] > best[k] * sizes and values[i] > last[k]
                and sizes >= tree.least_rows * tree.counts[k]):
            best[k], thresholds[k] = sums[k] * sums[k] / sizes * (1 + TIE_SLACK), last[k]
        sums[k] += residual[i] - tree.means[k]
        seen[k] += 1
        last[k] = values[i]
    for k in range(LEAVES):
        tree.buffers.candidates[column * LEAVES + k] = Split(best[k] * tree.counts[k],
                                                             thresholds[k], column)


cdef inline Py_ssize_t child(const Tree* tree, Py_ssize_t node, Py_ssize_t i) noexcept nogil:
    cdef const Split* split = &tree.splits[node]
    return 2 * node + (tree.columns[split.column * tree.n + i] > split.threshold)


cdef inline Py_ssize_t leaf(const Tree* tree, Py_ssize_t node, Py_ssize_t i) noexcept nogil:
    while node < LEAVES:
        node = child(tree, node, i)
    return node


cdef void take_means(Tree* tree) noexcept nogil:
    """Of the nodes where the samples are, and of all above those."""
    cdef Py_ssize_t i, k
    for k in range(NODES):
        tree.counts[k] = tree.means[k] = 0
    for i in range(tree.n):
        tree.counts[tree.buffers.nodes[i]] += 1
        tree.means[tree.buffers.nodes[i]] += tree.buffers.residual[i]
    for k in range(NODES - 1, 0, -1):
        tree.counts[k // 2] += tree.counts[k]
        tree.means[k // 2] += tree.means[k]
        tree.means[k] /= max(tree.counts[k], 1.0)


cdef int grow(Tree* tree) except -1:
    """Split every node greedily, from the root down."""
    cdef Buffers* buffers = tree.buffers
    cdef Py_ssize_t depth, column, i, k
    cdef Split split
    for i in range(tree.n):
        buffers.nodes[i] = 1
    for depth in range(DEPTH):
        take_means(tree)
        run_tasks(find_splits, tree, tree.d, 3.0 * tree.n, no_scratch())
        for k in range(1 << depth, 2 << depth):
            tree.splits[k] = buffers.candidates[k]
            for column in range(1, tree.d):
                split = buffers.candidates[column * LEAVES + k]
                if split.gain > tree.splits[k].gain * (1 + TIE_SLACK):
                    tree.splits[k] = split
        for i in range(tree.n):
            buffers.nodes[i] = child(tree, buffers.nodes[i], i)
    take_means(tree)
    return 0


cdef void prune(Tree* tree, double least_gain) noexcept nogil:
    """Undo the splits that gain too little and have no split left below them."""
    cdef Py_ssize_t i, k
    cdef double rows
    cdef bint bare
    for k in range(LEAVES - 1, 0, -1):
        bare = 2 * k >= LEAVES or (tree.splits[2 * k].gain == 0 == tree.splits[2 * k + 1].gain)
        rows = tree.counts[2 * k] * tree.counts[2 * k + 1] / max(tree.counts[k], 1.0)
        if bare and tree.splits[k].gain * (1 - tree.least_rows / max(rows, 1.0)) <= least_gain:
            tree.splits[k] = Split(0, INFINITY, 0)
    for i in range(tree.n):
        tree.buffers.nodes[i] = leaf(tree, 1, i)
    take_means(tree)


cdef void mark_node(const Tree* tree, Py_ssize_t node, unsigned char* bits) noexcept nogil:
    """Set the bits of the samples whose leaves lie under a node."""
    cdef const unsigned char* leaves = tree.buffers.nodes
    cdef Py_ssize_t n = tree.n, below = 0, first, i
    cdef unsigned char byte
    while node << below < LEAVES:
        below += 1
    for first in range(0, n, 8):
        byte = 0
        for i in range(min(n - first, 8)):
            byte |= (leaves[first + i] >> below == node) << i
        bits[first // 8] = byte


def boosted_nodes(const double[:, ::1] columns, const Py_ssize_t[:, ::1] orders,
                  const double[::1] target, Py_ssize_t trees, double least_gain,
                  double least_rows):
    """The nodes of at most so many trees, each fitted to what the ones before leave of `target`.

    Each row of the result is a node's indicator, as bits from the lowest up.
    A split of m rows into c and the rest must lower the sum of squares
    by `least_gain` / (1 - `least_rows` m / (c (m - c))).
    """
    cdef Py_ssize_t n = target.shape[0], count = 0, i, k
    cdef Tree tree
    tree.columns, tree.orders, tree.n, tree.d = &columns[0, 0], &orders[0, 0], n, columns.shape[0]
    tree.least_rows = least_rows
    cdef Workspace workspace = allocate(Scratch(sizeof(Buffers), carve, &tree), 1)
    tree.buffers = <Buffers*>workspace.of(0)
    cdef double* residual = tree.buffers.residual
    cdef unsigned char* nodes = tree.buffers.nodes
    result = np.zeros((trees * NODES, (n + 7) // 8), np.uint8)
    cdef unsigned char[:, ::1] bits = result
    for i in range(n):
        residual[i] = target[i]
    for _ in range(trees):
        grow(&tree)
        prune(&tree, least_gain)
        if tree.splits[1].gain == 0:
            break
        for i in range(n):
            residual[i] -= tree.means[nodes[i]]
        for k in range(3, NODES):  # node 2 is the complement of node 3
            if 0 < tree.counts[k] < tree.counts[k // 2]:
                mark_node(&tree, k, &bits[count, 0])
                count += 1
    return result[:count]
