"""The scan of distances.pyx by dual-tree pair counting on a k-d tree (Gray and Moore 2000).

The distinct rows, with their counts, are halved along their widest column, again and again. Two
boxes that lie wholly nearer than the bracket are counted at once, and two that lie wholly farther
are passed over. In d columns about (LEAF / rows)^(1 / d) of the pairs are left to look at. The
median of 50,000 x 2 is 4.3 times as fast as on tiles, and that of 20,000 tied rows 240 times.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, nextafter
from libc.stdint cimport int64_t, uint64_t

from fasthsic._native.arena cimport no_scratch
from fasthsic._native.lanes cimport keep_if_less
from fasthsic._native.runtime cimport max_threads, run_tasks
from fasthsic._native.simd cimport (
    LANES, STEP, lane_sum, less_bits, load, lowest_bit, splat, store, vec, vector_max, vector_min,
)
from fasthsic._native.tiles.order cimport select
from fasthsic._native.tiles.tally cimport Tallies, Tally

cpdef enum:
    LEAF = 32  # rows; a whole STEP at any lane count

# A box's bounds are sums like a pair's, but need not be rounded alike.
cdef double SLACK = 1e-12

# Node k has the children 2k and 2k + 1, which halve its range of leaves. The root is node 1.
cdef struct Tree:
    Py_ssize_t d, leaves
    double* values  # (leaves, d, LEAF); the last leaf is filled up with a row that counts 0
    double* counts  # (leaves, LEAF)
    double* boxes  # (nodes, 2, d): the least and the greatest value of each column
    double* totals  # (nodes,): of the counts

cdef struct Source:
    const double* rows  # (m, d)
    const Py_ssize_t* counts  # (m,)
    Py_ssize_t m
    Py_ssize_t* order  # (m,), in and out
    double* keys  # (m,), scratch


cdef void grow(Tree* tree, Source* source, Py_ssize_t node, Py_ssize_t first,
               Py_ssize_t stop) noexcept nogil:
    """Fill a node, which has the leaves first to stop - 1, and those under it."""
    cdef Py_ssize_t d = tree.d, start = first * LEAF, end = min(stop * LEAF, source.m)
    cdef Py_ssize_t middle = (first + stop) // 2, widest = 0, i, k, row
    cdef double* least = tree.boxes + 2 * node * d
    cdef double* greatest = least + d
    cdef double lowest, highest
    for k in range(d):
        lowest, highest = INFINITY, -INFINITY
        for i in range(start, end):
            lowest = min(lowest, source.rows[source.order[i] * d + k])
            highest = max(highest, source.rows[source.order[i] * d + k])
        least[k], greatest[k] = lowest, highest
        if highest - lowest > greatest[widest] - least[widest]:
            widest = k
    if stop - first == 1:
        tree.totals[node] = 0
        for i in range(LEAF):
            row = source.order[min(start + i, end - 1)]
            tree.counts[start + i] = source.counts[row] if start + i < end else 0
            tree.totals[node] += tree.counts[start + i]
            for k in range(d):
                tree.values[(first * d + k) * LEAF + i] = source.rows[row * d + k]
        return
    for i in range(start, end):
        source.keys[i] = source.rows[source.order[i] * d + widest]
    select(source.keys, source.order, start, end - 1, middle * LEAF)
    grow(tree, source, 2 * node, first, middle)
    grow(tree, source, 2 * node + 1, middle, stop)
    tree.totals[node] = tree.totals[2 * node] + tree.totals[2 * node + 1]


cdef struct Scan:
    Tree tree
    double low, beyond  # the bracket, which is open at `beyond`
    void* tallies  # out

cdef struct Query:  # one leaf, against itself and the later ones
    const Scan* scan
    Py_ssize_t leaf, node
    int thread
    double below  # out


cdef inline uint64_t undecided_rows(Query* query, Py_ssize_t node, Py_ssize_t d) noexcept nogil:
    """Count the query's rows that a whole box is near, and return those that it is not far from."""
    cdef const Tree* tree = &query.scan.tree
    cdef const double* box = tree.boxes + 2 * node * d
    cdef vec low = splat(query.scan.low * (1 - SLACK)), near = splat(0)
    cdef vec beyond = splat(query.scan.beyond * (1 + SLACK)), least, greatest, before, after, gap
    cdef uint64_t undecided = 0
    cdef Py_ssize_t i, k
    for i from 0 <= i < LEAF by LANES:
        least = greatest = splat(0)
        for k in range(d):
            before = box[k] - load(tree.values + (query.leaf * d + k) * LEAF + i)
            after = load(tree.values + (query.leaf * d + k) * LEAF + i) - box[d + k]
            gap = vector_max(vector_max(before, after), splat(0))
            least += gap * gap
            gap = vector_min(before, after)
            greatest += gap * gap
        near += keep_if_less(greatest, low, load(tree.counts + query.leaf * LEAF + i))
        undecided |= <uint64_t>(less_bits(least, beyond) & ~less_bits(greatest, low)) << i
    query.below += lane_sum(near) * tree.totals[node]
    return undecided


cdef inline void scan_leaf(Query* query, Py_ssize_t node, Py_ssize_t leaf,
                           Py_ssize_t d) noexcept nogil:
    """The query's rows against those of one leaf. It is compiled apart for a constant d."""
    cdef const Tree* tree = &query.scan.tree
    cdef Tally* tally = (<Tallies>query.scan.tallies).with_room(query.thread, LEAF * LEAF)
    cdef const double* own = tree.values + query.leaf * d * LEAF
    cdef const double* others = tree.values + leaf * d * LEAF
    cdef const double* counts = tree.counts + leaf * LEAF
    cdef double[LEAF] later, squares
    cdef vec low = splat(query.scan.low), beyond = splat(query.scan.beyond), below = splat(0)
    cdef vec[4] sums
    cdef vec gap, under, within
    cdef uint64_t rows = (<uint64_t>1 << LEAF) - 1
    cdef Py_ssize_t i, j, k, u
    cdef double count
    if leaf != query.leaf:
        rows = undecided_rows(query, node, d)
    while rows:
        i, rows = lowest_bit(rows), rows & (rows - 1)
        count, under, within = tree.counts[query.leaf * LEAF + i], splat(0), splat(0)
        if leaf == query.leaf:  # each pair once
            for j in range(LEAF):
                later[j] = tree.counts[leaf * LEAF + j] if j > i else 0
            counts = later
        for j from 0 <= j < LEAF by STEP:
            for u in range(4):
                sums[u] = splat(0)
            for k in range(d):
                for u in range(4):
                    gap = load(others + k * LEAF + j + u * LANES) - own[k * LEAF + i]
                    sums[u] += gap * gap
            for u in range(4):
                store(squares + j + u * LANES, sums[u])
                under += keep_if_less(sums[u], low, load(counts + j + u * LANES))
                within += keep_if_less(sums[u], beyond, load(counts + j + u * LANES))
        below += under * count
        if less_bits(under, within) and count:
            gather(query.scan, squares, counts, count, tally)
    query.below += lane_sum(below)


cdef void gather(const Scan* scan, const double* squares, const double* counts, double count,
                 Tally* tally) noexcept nogil:
    """Keep those of one row's LEAF squared distances that lie in the bracket."""
    cdef uint64_t inside = 0
    cdef Py_ssize_t j
    for j from 0 <= j < LEAF by LANES:
        inside |= <uint64_t>(less_bits(load(squares + j), splat(scan.beyond))
                             & ~less_bits(load(squares + j), splat(scan.low))) << j
    while inside:
        j, inside = lowest_bit(inside), inside & (inside - 1)
        tally.found[tally.held] = squares[j]
        if tally.weights:
            tally.weights[tally.held] = count * counts[j]
        tally.held += counts[j] > 0


cdef void descend(Query* query, Py_ssize_t node, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Tree* tree = &query.scan.tree
    cdef Py_ssize_t d = tree.d, middle = (first + stop) // 2, k
    cdef const double* own = tree.boxes + 2 * query.node * d
    cdef const double* box = tree.boxes + 2 * node * d
    cdef double least = 0, greatest = 0, gap
    if stop <= query.leaf:
        return
    if first > query.leaf:
        for k in range(d):
            gap = max(box[k] - own[d + k], own[k] - box[d + k], 0.0)
            least += gap * gap
            gap = max(box[d + k] - own[k], own[d + k] - box[k])
            greatest += gap * gap
        if least >= query.scan.beyond * (1 + SLACK):
            return
        if greatest < query.scan.low * (1 - SLACK):
            query.below += tree.totals[query.node] * tree.totals[node]
            return
    if stop - first > 1:
        descend(query, 2 * node, first, middle)
        descend(query, 2 * node + 1, middle, stop)
    elif d == 2:
        scan_leaf(query, node, first, 2)
    else:
        scan_leaf(query, node, first, d)


cdef void scan_from(void* data, Py_ssize_t leaf, int thread, void* scratch) noexcept nogil:
    cdef const Scan* scan = <const Scan*>data
    cdef Query query = Query(scan, leaf, 1, thread, 0)
    cdef Py_ssize_t first = 0, stop = scan.tree.leaves, middle
    while stop - first > 1:
        middle = (first + stop) // 2
        query.node = 2 * query.node + (1 if leaf >= middle else 0)
        first, stop = (middle, stop) if leaf >= middle else (first, middle)
    descend(&query, 1, 0, scan.tree.leaves)
    (<Tallies>scan.tallies).with_room(thread, 0).below += <int64_t>query.below


@cython.final
cdef class KDTree:
    """Distinct rows, each of which stands for its count of equal ones."""

    cdef Tree tree
    cdef bint weighted
    cdef double[::1] values, counts, boxes, totals

    def __cinit__(self, const double[:, ::1] rows, const Py_ssize_t[::1] counts):
        cdef Py_ssize_t m = rows.shape[0], d = rows.shape[1], leaves = (m + LEAF - 1) // LEAF
        cdef Py_ssize_t nodes = 2 << (<object>(leaves - 1)).bit_length()
        cdef Py_ssize_t[::1] order = np.arange(m, dtype=np.intp)
        cdef double[::1] keys = np.empty(m)
        cdef Source source = Source(&rows[0, 0], &counts[0], m, &order[0], &keys[0])
        self.values, self.counts = np.empty(leaves * d * LEAF), np.empty(leaves * LEAF)
        self.boxes, self.totals = np.empty(nodes * 2 * d), np.empty(nodes)
        self.tree = Tree(d, leaves, &self.values[0], &self.counts[0], &self.boxes[0],
                         &self.totals[0])
        with nogil:
            grow(&self.tree, &source, 1, 0, leaves)
        self.weighted = self.totals[1] > m

    def scan(self, double low, double high, Py_ssize_t capacity, double pair_ns):
        """As `distances.scan`, between different rows. A pair takes `pair_ns` on average."""
        cdef Tallies tallies = Tallies(low, high, capacity, LEAF * LEAF, max_threads(),
                                       self.weighted)
        cdef Scan job = Scan(self.tree, low, nextafter(high, INFINITY), <void*>tallies)
        run_tasks(scan_from, &job, self.tree.leaves, self.tree.leaves * LEAF * LEAF * pair_ns / 2,
                  no_scratch())
        return tallies.gathered()
