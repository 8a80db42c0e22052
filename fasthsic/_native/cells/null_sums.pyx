"""Each column's unbiased statistic and what its null depends on, in the pass for its relevance.

K and L are centred and normalised, with diagonals d and e. For their U-centred forms A and B,
sum(A * B) = tr(KL) - n / (n - 2) * d'(e - mean e) - tr(K) tr(L) / (n - 1).
"""

import numpy as np

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from fasthsic._native.cells.sorting cimport (
    BAND, CATEGORICAL, CONSTANT, INVALID, POWERS, Design, Group, band_polynomials, build_design,
    design_size,
)
from fasthsic._native.cells.nodes cimport Nodes, Shape, column_shape, find_nodes, nodes_size
from fasthsic._native.cells.products cimport Target, Targets, target_product
from fasthsic._native.cells.spectrum cimport measure
from fasthsic._native.cells.tables cimport log_table_tail, table_count
from fasthsic._native.reading.chunks cimport ColumnVisit, Chunk, Entries, visit_columns
from fasthsic._native.simd cimport LANES, dot, load, round_up, splat, store, vec

cdef enum:
    TERMS = 2 * POWERS - 1
    ALL_PANELS = 1 << 30

cdef double[TERMS] SQUARED_LENGTH  # of a row's features, as a polynomial in its place
for _index in range(BAND * POWERS * POWERS):
    _feature, _p, _q = _index // POWERS ** 2, _index // POWERS % POWERS, _index % POWERS
    SQUARED_LENGTH[_p + _q] += (band_polynomials()[_feature * POWERS + _p]
                                * band_polynomials()[_feature * POWERS + _q])

cdef struct Sums:
    double relevance, product  # tr(KL), and sum(A * B)
    double squares  # |A|^2; the shape's is that of the nodes
    double inflation  # the mean of the target's spread over rows, weighted by d
    double values, tables  # infinite unless the nodes are exact
    Shape shape

cdef struct Job:
    const Target* parts
    const double* weights
    Py_ssize_t part_count, spare_size
    const double* diagonal  # less its mean
    double trace
    const double* spread  # less its mean of 1, or NULL
    double* out
    const double* least  # for each place, the smallest sum(A * B) that counts as extreme
    Py_ssize_t marked
    const double* log_factorials
    const int32_t* orders
    Py_ssize_t order_pairs, first_draw, last_draw
    const Py_ssize_t* wanted  # for each place, how many extreme draws end its resampling

cdef struct Column:
    Design design
    double* of_rows  # d, for the cells' rows in the design's order
    double* of_points  # d, for each point group
    double trace, squares  # the sums of d and d^2
    double* spare  # for the nodes, or for the unshuffled rows and then merged classes


cdef inline Py_ssize_t column_size(Py_ssize_t n) noexcept nogil:
    """Padding adds under LANES sqrt(2 n) + 64 rows, and there are at most n / 2 + 257 points."""
    return round_up(2 * n + 1024, 8)


cdef void fill_cell_diagonal(Column* column, const Group* cell, double centre) noexcept nogil:
    cdef const Design* design = &column.design
    cdef double[TERMS] terms
    cdef Py_ssize_t i, j, p
    cdef vec u, square, even, odd
    cdef double* out = column.of_rows + cell.first
    for p in range(TERMS):
        terms[p] = SQUARED_LENGTH[p]
    terms[0] += centre
    for j in range(BAND):
        for p in range(POWERS):
            terms[p] -= 2 * design.means[cell.band + j] * band_polynomials()[j * POWERS + p]
    for i from 0 <= i < cell.count by LANES:
        u = load(design.powers + cell.first + i)
        square = u * u
        even = splat(terms[TERMS - 1])
        odd = splat(0)
        for p in range(POWERS - 2, -1, -1):
            even = even * square + terms[2 * p]
            odd = odd * square + terms[2 * p + 1]
        store(out + i, (even + odd * u) * (1 / design.norm))
    column.squares += dot(out, out, cell.count)


cdef void fill_diagonal(Column* column) noexcept nogil:
    """d = |features - their mean|^2 / norm."""
    cdef const Design* design = &column.design
    cdef const Group* group
    cdef const double* features
    cdef double centre = dot(design.means, design.means, design.rank), value
    cdef Py_ssize_t g
    column.squares = 0
    column.trace = design.norm if design.form == CATEGORICAL else 0
    for g in range(design.rank):
        column.trace += design.covariance[g * design.rank + g] / design.norm
    for g in range(design.cells):
        fill_cell_diagonal(column, design.groups + g, centre)
    for g in range(design.cells, design.group_count):
        group = design.groups + g
        if design.form == CATEGORICAL:
            value = 1.0 / group.count - 1.0 / design.n
        else:
            features = design.point_features + (g - design.cells) * BAND
            value = (dot(features, features, BAND) + centre
                     - 2 * dot(features, design.means + group.band, BAND))
        column.of_points[g - design.cells] = value = value / design.norm
        column.squares += group.count * value * value


cdef bint prepare(const Job* job, Entries* entries, double* scratch, Column* column) noexcept nogil:
    """Whether the column is valid and varies."""
    cdef Design* design = &column.design
    build_design(entries, scratch, design)
    if design.form == INVALID or design.form == CONSTANT:
        return False
    measure(design, 0)
    if not design.norm:
        return False
    column.of_rows = design.spare + job.spare_size
    column.of_points = column.of_rows + (design.stride if design.cells else 0)
    column.spare = column.of_rows + column_size(design.n)
    fill_diagonal(column)
    return True


cdef double diagonal_product(const Column* column, const double* centred) noexcept nogil:
    """d'w for a w that sums to 0, without a visit to the rest group's rows."""
    cdef const Design* design = &column.design
    cdef double base = column.of_points[design.rest - design.cells] if design.rest >= 0 else 0
    cdef double total = 0
    cdef double[4] sums
    cdef const int32_t* rows
    cdef const double* d
    cdef Py_ssize_t g, i, u, count
    for g in range(design.group_count):
        if g == design.rest:
            continue
        rows, count = design.order + design.groups[g].first, design.groups[g].count
        sums[0] = sums[1] = sums[2] = sums[3] = 0
        if g < design.cells:
            d = column.of_rows + design.groups[g].first
            for i in range(0, count - count % 4, 4):
                for u in range(4):
                    sums[u] += (d[i + u] - base) * centred[rows[i + u]]
            for i in range(count - count % 4, count):
                sums[0] += (d[i] - base) * centred[rows[i]]
        else:
            for i in range(0, count - count % 4, 4):
                for u in range(4):
                    sums[u] += centred[rows[i + u]]
            for i in range(count - count % 4, count):
                sums[0] += centred[rows[i]]
        total += ((sums[0] + sums[1]) + (sums[2] + sums[3])) * (
            1 if g < design.cells else column.of_points[g - design.cells] - base)
    return total


cdef double relevance(const Job* job, const Column* column) noexcept nogil:
    cdef const Design* design = &column.design
    cdef Py_ssize_t t
    cdef double total = 0
    for t in range(job.part_count):
        total += job.weights[t] * target_product(design, job.parts + t, 0, ALL_PANELS)
    return total / design.norm


cdef inline double u_product(const Job* job, const Column* column, double biased) noexcept nogil:
    cdef double n = column.design.n
    return (biased - n / (n - 2) * diagonal_product(column, job.diagonal)
            - column.trace * job.trace / (n - 1))


cdef void sum_column(void* data, Py_ssize_t place, Entries* entries,
                     double* scratch) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef Sums* out = <Sums*>job.out + place
    cdef double n = entries.n
    cdef Column column
    cdef Nodes nodes
    if not prepare(job, entries, scratch, &column):
        out.relevance = NAN if column.design.form == INVALID else 0
        return
    out.relevance = relevance(job, &column)
    out.product = u_product(job, &column, out.relevance)
    out.squares = 1 - (n * column.squares - column.trace * column.trace / (n - 1)) / (n - 2)
    out.inflation = 1 + (diagonal_product(&column, job.spread) / column.trace if job.spread else 0)
    find_nodes(&column.design, column.spare, &nodes)
    column_shape(&column.design, &nodes, &out.shape)
    out.values = nodes.count if nodes.exact else INFINITY
    out.tables = table_count(&nodes, job.marked) if nodes.exact and job.marked else INFINITY


cdef void enumerate_column(void* data, Py_ssize_t place, Entries* entries,
                           double* scratch) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef Column column
    cdef Nodes nodes
    cdef Py_ssize_t n = entries.n
    if prepare(job, entries, scratch, &column):
        find_nodes(&column.design, column.spare, &nodes)
        # L is the marked rows' indicator times itself, over its centred square.
        job.out[place] = log_table_tail(&nodes, n, job.marked,
                                        job.least[place] * job.marked * (n - job.marked) / n,
                                        job.log_factorials)


cdef void resample_column(void* data, Py_ssize_t place, Entries* entries,
                          double* scratch) noexcept nogil:
    """Row i goes to second[first[i] + shift], which costs only the listed rows."""
    cdef Job* job = <Job*>data
    cdef Column column
    cdef Design* design = &column.design
    if not prepare(job, entries, scratch, &column):
        return
    cdef int32_t* rows = <int32_t*>column.spare
    cdef const int32_t* first
    cdef const int32_t* second
    cdef const Group* group
    cdef Py_ssize_t n = design.n, reached = 0, draw, g, i
    memcpy(rows, design.order, 4 * design.stride)
    for draw in range(job.first_draw, job.last_draw):
        first = job.orders + 3 * n * (draw % job.order_pairs)
        second = first + n + draw // job.order_pairs
        for g in range(design.group_count):
            group = design.groups + g
            for i in range(group.first, 0 if g == design.rest else group.first + group.count):
                design.order[i] = second[first[rows[i]]]
        reached += u_product(job, &column, relevance(job, &column)) >= job.least[place]
        job.out[2 * place], job.out[2 * place + 1] = reached, draw + 1
        if reached == job.wanted[place]:
            return


cdef class NullTarget:
    """L, as a weighted sum of target kernels, with its diagonal.

    `spread` is each row's expected diagonal over the mean of that, or None if rows are alike.
    """

    cdef Job job
    cdef Targets parts
    cdef object arrays

    def __init__(self, Targets parts, const double[::1] weights, diagonal, spread):
        cdef const double[::1] centred = diagonal - diagonal.mean()
        cdef const double[::1] excess = None if spread is None else spread - spread.mean()
        self.parts, self.arrays = parts, (weights, centred, excess)
        self.job.parts, self.job.part_count = <Target*><char*>parts.table, len(parts)
        self.job.weights, self.job.diagonal = &weights[0], &centred[0]
        self.job.trace, self.job.spare_size = diagonal.sum(), round_up(
            parts.spare_size(len(diagonal)), 8)
        if spread is not None:
            self.job.spread = &excess[0]

    cdef run(self, ColumnVisit visit, Job* job, Chunk chunk, const Py_ssize_t[::1] selection,
             Py_ssize_t width, double passes, double column_ns):
        cdef Py_ssize_t n = chunk.n, panels = 0, t
        result = np.zeros(selection.shape[0] * width)
        cdef double[::1] out = result
        job.out = &out[0]
        for t in range(job.part_count):
            panels += 3 if job.parts[t].codes else job.parts[t].panel_count
        visit_columns(visit, job, chunk, selection, 8 + passes * (1 + 1.5 * panels),
                      column_ns + passes * (150 * panels + 20 * self.parts.most_classes),
                      design_size(n) + job.spare_size + column_size(n)
                      + max(nodes_size(n), 2 * column_size(n) + n))
        return result

    def sums(self, Chunk chunk, selection, Py_ssize_t marked):
        """The fields of Sums, a row for each column. Two classes have `marked` rows in one."""
        cdef Job job = self.job
        cdef Py_ssize_t width = sizeof(Sums) // 8
        job.marked = marked
        return self.run(sum_column, &job, chunk, selection, width, 1, 3000).reshape(-1, width)

    def enumerate(self, Chunk chunk, selection, const double[::1] least, Py_ssize_t marked,
                  const double[::1] log_factorials):
        """The exact log P(sum(A * B) >= least), for columns with a finite number of tables."""
        cdef Job job = self.job
        job.least, job.marked, job.log_factorials = &least[0], marked, &log_factorials[0]
        return self.run(enumerate_column, &job, chunk, selection, 1, 0, 1e5)

    def resample(self, Chunk chunk, selection, const double[::1] least,
                 const Py_ssize_t[::1] wanted, const int32_t[:, :, ::1] orders, draws):
        """For each column: how many of a range of draws reach `least`, and where it stopped.

        Each of `orders` is (3, n): a permutation, and another one twice.
        """
        cdef Job job = self.job
        job.least, job.orders, job.order_pairs = &least[0], &orders[0, 0, 0], len(orders)
        job.wanted, job.first_draw, job.last_draw = &wanted[0], draws.start, draws.stop
        return self.run(resample_column, &job, chunk, selection, 2, len(draws), 0).reshape(-1, 2)
