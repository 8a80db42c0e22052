"""Each column's unbiased statistic and what its null depends on, in the pass for its relevance.

K and L are centred and normalised, with diagonals d and e. For their U-centred forms A and B,
sum(A * B) = tr(KL) - n / (n - 2) * d'(e - mean e) - tr(K) tr(L) / (n - 1).
For a column with gaps, n counts its observed rows, and L is centred anew on those.
"""

import numpy as np

from libc.math cimport INFINITY, NAN, sqrt
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Carve, Scratch, take_bytes, take_int32
from fasthsic._native.cells.column cimport (
    CATEGORICAL, INVALID, Group, SortedColumn, gaps_of, has_gaps, has_kernel,
)
from fasthsic._native.cells.diagonal cimport (
    Diagonal, carve_diagonal, diagonal_product, fill_diagonal,
)
from fasthsic._native.cells.nodes cimport (
    Nodes, Shape, ShapeBuffers, carve_nodes, carve_shape, column_shape, find_nodes,
)
from fasthsic._native.cells.observed cimport (
    Observed, OnObserved, Strata, carve_observed, count_strata, describe_observed, mean_observed,
    product_with_gaps, sum_gaps, view_strata,
)
from fasthsic._native.cells.products cimport (
    ALL_PANELS, PANELS, FrozenTargets, ProductBuffers, TargetList, Targets, carve_products,
    target_product,
)
from fasthsic._native.cells.sorting cimport SortingBuffers, carve_sorting, sort_column
from fasthsic._native.cells.spectrum cimport Spectrum, carve_spectrum, measure
from fasthsic._native.cells.tables cimport carve_increments, log_table_tail, table_count
from fasthsic._native.cells.trend cimport trend_with
from fasthsic._native.reading.chunks cimport (
    Chunk, ColumnLimits, ColumnVisit, Entries, visit_columns,
)

cdef enum:
    LEAST_ROWS = 4  # of the unbiased statistic

cdef struct Sums:
    double relevance, product  # tr(KL), and sum(A * B)
    double squares  # |A|^2; the shape's is that of the nodes
    double values, tables  # infinite unless the nodes are exact
    Shape shape
    double sigma, category_trace  # as the facts of `Targets.compare`
    double observed
    double trend
    OnObserved on_observed  # only for a column with gaps

cdef struct WeightedTarget:
    # L, the sum of weights[t] times parts[t].
    TargetList parts
    const double* weights
    const double* diagonal  # (n,): e, less its mean
    double trace
    Strata strata  # none if no column may have gaps

cdef struct Job:
    ColumnLimits limits
    WeightedTarget target
    double* out  # a row for each selected column, 0 on entry
    Py_ssize_t marked  # the rows in the smaller of two classes, which are the strata; else 0
    const double* least  # for each selected column, the smallest sum(A * B) that counts as extreme
    const double* trend  # (n,), centred: for `sum_column`, or NULL
    # For `enumerate_column`.
    const double* log_factorials  # (n + 1,)
    # For `resample_column`.
    const int32_t* orders  # (order_pairs, 3, n)
    Py_ssize_t order_pairs, first_draw, last_draw
    const Py_ssize_t* wanted  # for each selected column, how many extreme draws end its resampling

cdef struct Buffers:
    SortingBuffers sorting
    SortedColumn column
    Spectrum spectrum
    # Each visit carves those that it uses.
    Diagonal diagonal
    ProductBuffers products
    Observed observed
    double mean_diagonal, trace  # of L on the observed rows, the first less that on all
    Nodes nodes
    ShapeBuffers shape
    double* increments
    int32_t* unshuffled  # (stride,): the column's order before any draw
    uint8_t* is_missing  # (n,), for a column with gaps


cdef void carve_column(const Job* job, Arena* arena, Buffers* buffers) noexcept nogil:
    carve_sorting(arena, job.limits, &buffers.sorting, &buffers.column)
    carve_spectrum(arena, job.limits.n, 0, &buffers.spectrum)


cdef void carve_statistic(const Job* job, Arena* arena, Buffers* buffers) noexcept nogil:
    carve_column(job, arena, buffers)
    carve_diagonal(arena, job.limits, &buffers.diagonal)
    carve_products(arena, job.limits.n, &job.target.parts, &buffers.products)
    if job.target.strata.count:
        carve_observed(arena, job.target.parts.items, &buffers.observed)
        buffers.products.panels.point_sums = buffers.observed.point_sums


cdef bint prepare(Entries* entries, Buffers* buffers) noexcept nogil:
    """Sort and measure a column; return whether it is valid and varies."""
    sort_column(entries, &buffers.sorting, &buffers.column)
    if not has_kernel(&buffers.column):
        return False
    measure(&buffers.column, &buffers.spectrum)
    return buffers.spectrum.norm != 0


cdef double relevance(const WeightedTarget* target, const Buffers* buffers) noexcept nogil:
    """tr(KL)."""
    cdef Py_ssize_t t
    cdef double total = 0
    for t in range(target.parts.count):
        total += target.weights[t] * target_product(
            &buffers.column, &buffers.spectrum, target.parts.items + t, 0, ALL_PANELS,
            &buffers.products)
    return total / buffers.spectrum.norm


cdef void fill_diagonals(const WeightedTarget* target, Buffers* buffers) noexcept nogil:
    """Find the column's diagonal, and what `u_product` needs of the target's on its rows."""
    cdef const SortedColumn* column = &buffers.column
    cdef double mean
    fill_diagonal(column, &buffers.spectrum, &buffers.diagonal)
    buffers.mean_diagonal, buffers.trace = 0, target.trace
    if has_gaps(column):
        sum_gaps(column, target.parts.items, &buffers.observed)
        mean = mean_observed(column, target.diagonal)
        buffers.mean_diagonal = mean
        buffers.trace = column.observed * (target.trace / column.n + mean - buffers.observed.drift)


cdef inline double u_product(const WeightedTarget* target, const Buffers* buffers,
                             double biased) noexcept nogil:
    """sum(A * B), from tr(KL)."""
    cdef const SortedColumn* column = &buffers.column
    cdef double n = column.observed
    cdef double diagonals = diagonal_product(column, &buffers.diagonal, target.diagonal,
                                             buffers.mean_diagonal)
    if has_gaps(column):
        diagonals += product_with_gaps(column, &buffers.diagonal, target.parts.items,
                                       &buffers.observed)
    return biased - n / (n - 2) * diagonals - buffers.diagonal.trace * buffers.trace / (n - 1)


cdef inline Py_ssize_t marked_rows(const Job* job, const Buffers* buffers) noexcept nogil:
    """Of two classes, the size of the smaller on the column's rows. Either gives the same sums."""
    if not has_gaps(&buffers.column):
        return job.marked
    return <Py_ssize_t>min(buffers.observed.sizes[0], buffers.observed.sizes[1])


cdef void carve_for_sums(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>out
    carve_statistic(job, arena, buffers)
    carve_nodes(arena, job.limits.n, &buffers.nodes)
    carve_shape(arena, job.limits.n, &buffers.shape)


cdef void sum_column(void* data, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef const SortedColumn* column = &buffers.column
    cdef Diagonal* diagonal = &buffers.diagonal
    cdef Nodes* nodes = &buffers.nodes
    cdef Sums* out = <Sums*>job.out + index
    cdef const Strata* strata = &job.target.strata
    cdef bint varies = prepare(entries, buffers)
    cdef double n = column.observed
    out.sigma, out.observed = column.sigma, n
    if not varies:
        out.relevance = NAN if column.form == INVALID else 0
        return
    out.relevance = relevance(&job.target, buffers)
    if column.form == CATEGORICAL:
        out.category_trace = buffers.spectrum.norm
    if job.trend:
        out.trend = trend_with(column, job.trend)
    if n < LEAST_ROWS:
        return
    fill_diagonals(&job.target, buffers)
    out.product = u_product(&job.target, buffers, out.relevance)
    out.squares = 1 - (n * diagonal.squares - diagonal.trace * diagonal.trace / (n - 1)) / (n - 2)
    find_nodes(column, buffers.spectrum.norm, nodes)
    column_shape(column, nodes, &buffers.shape, &out.shape)
    out.values = nodes.count if nodes.exact else INFINITY
    out.tables = INFINITY
    if has_gaps(column):
        count_strata(column, strata, &buffers.observed)
    if nodes.exact and job.marked:
        out.tables = table_count(nodes, marked_rows(job, buffers))
    if has_gaps(column):
        describe_observed(strata, &buffers.observed, n * out.product / sqrt(out.shape.squares),
                          nodes, &buffers.shape, &out.on_observed)


cdef void carve_for_enumeration(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>out
    carve_column(job, arena, buffers)
    carve_nodes(arena, job.limits.n, &buffers.nodes)
    buffers.increments = carve_increments(arena, job.limits.n)


cdef void enumerate_column(void* data, Py_ssize_t index, Entries* entries,
                           void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Py_ssize_t n = entries.n
    if prepare(entries, buffers):
        find_nodes(&buffers.column, buffers.spectrum.norm, &buffers.nodes)
        if has_gaps(&buffers.column):
            count_strata(&buffers.column, &job.target.strata, &buffers.observed)
        # L is the marked rows' indicator times itself, over its centred square on all rows.
        job.out[index] = log_table_tail(&buffers.nodes, buffers.column.observed,
                                        marked_rows(job, buffers),
                                        job.least[index] * job.marked * (n - job.marked) / n,
                                        job.log_factorials, buffers.increments)


cdef void carve_for_resampling(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>out
    carve_statistic(job, arena, buffers)
    buffers.unshuffled = take_int32(arena, buffers.column.stride)
    if job.target.strata.count:
        buffers.is_missing = <uint8_t*>take_bytes(arena, job.limits.n)


cdef void shuffle(const Job* job, Py_ssize_t draw, Buffers* buffers) noexcept nogil:
    """Row i goes to second[first[i] + shift], which costs only the listed rows.

    One that lands in a gap goes on from there, which makes a permutation of the observed rows.
    """
    cdef SortedColumn* column = &buffers.column
    cdef const int32_t* first = job.orders + 3 * column.n * (draw % job.order_pairs)
    cdef const int32_t* second = first + column.n + draw // job.order_pairs
    cdef int32_t* order = column.order
    cdef const Group* group
    cdef Py_ssize_t g, i
    for g in range(column.group_count):
        if g != column.unlisted:
            group = column.groups + g
            for i in range(group.first, group.first + group.count):
                order[i] = second[first[buffers.unshuffled[i]]]
            if has_gaps(column):
                for i in range(group.first, group.first + group.count):
                    while buffers.is_missing[order[i]]:
                        order[i] = second[first[order[i]]]


cdef void resample_column(void* data, Py_ssize_t index, Entries* entries,
                          void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const WeightedTarget* target = &job.target
    cdef Buffers* buffers = <Buffers*>scratch
    cdef SortedColumn* column = &buffers.column
    cdef Py_ssize_t reached = 0, draw, i
    if not prepare(entries, buffers):
        return
    fill_diagonals(target, buffers)
    if has_gaps(column):
        memset(buffers.is_missing, 0, column.n)
        for i in range(gaps_of(column).count):
            buffers.is_missing[column.order[gaps_of(column).first + i]] = True
    memcpy(buffers.unshuffled, column.order, column.stride * sizeof(int32_t))
    for draw in range(job.first_draw, job.last_draw):
        shuffle(job, draw, buffers)
        reached += u_product(target, buffers, relevance(target, buffers)) >= job.least[index]
        job.out[2 * index], job.out[2 * index + 1] = reached, draw + 1
        if reached == job.wanted[index]:
            return


cdef class NullTarget:
    """L, as a weighted sum of the kernels that `parts` holds now, with its diagonal.

    `strata` has the codes, sizes, kernel and scatter of `Strata`; columns with gaps need them,
    and a single part.
    """

    cdef WeightedTarget target
    cdef FrozenTargets parts
    cdef object owners

    def __init__(self, Targets parts, const double[::1] weights, diagonal, strata=None):
        cdef const double[::1] centred = diagonal - diagonal.mean()
        self.parts, self.owners = parts.frozen, (weights, centred, strata)
        self.parts.check_rows(len(diagonal))
        if weights.shape[0] != len(parts):
            raise ValueError(f"{weights.shape[0]} weights for {len(parts)} targets")
        self.target = WeightedTarget(self.parts.view, &weights[0], &centred[0], diagonal.sum(),
                                     Strata(0, NULL, NULL, NULL, NULL))
        if strata is not None:
            if len(parts) != 1:
                raise ValueError(f"strata are for a target in one part; got {len(parts)}")
            self.parts.check_rows(len(strata.codes))
            self.target.strata = view_strata(strata)

    cdef Job new_job(self) noexcept:
        cdef Job job
        memset(&job, 0, sizeof(Job))
        job.target = self.target
        return job

    cdef run(self, ColumnVisit visit, Carve carve, Job* job, Chunk chunk,
             const Py_ssize_t[::1] selection, Py_ssize_t width, double passes, double column_ns):
        """(selected columns, width), from a visit that takes `passes` products with the target."""
        cdef const TargetList* parts = &self.target.parts
        cdef Py_ssize_t panels = 0, t
        self.parts.check_rows(chunk.n)
        if chunk.matrix.conventions.allows_missing and not self.target.strata.count:
            raise ValueError("columns that may have gaps need the target's strata")
        result = np.zeros((selection.shape[0], width))
        cdef double[:, ::1] out = result
        job.limits, job.out = chunk.limits, &out[0, 0]
        for t in range(parts.count):  # rough times, which only size the tasks
            panels += parts.items[t].panels.count if parts.items[t].kind == PANELS else 3
        visit_columns(visit, job, chunk, selection, 8 + passes * (1 + 1.5 * panels),
                      column_ns + passes * (150 * panels + 20 * parts.most_classes),
                      Scratch(sizeof(Buffers), carve, job))
        return result

    def sums(self, Chunk chunk, selection, Py_ssize_t marked, const double[::1] trend=None):
        """The fields of Sums, a row for each column. Two classes have `marked` rows in one."""
        cdef Job job = self.new_job()
        if trend is not None:
            self.parts.check_rows(trend.shape[0])
            job.trend = &trend[0]
        job.marked = marked
        return self.run(sum_column, carve_for_sums, &job, chunk, selection,
                        sizeof(Sums) // sizeof(double), 1, 3000)

    def enumerate(self, Chunk chunk, selection, const double[::1] least, Py_ssize_t marked,
                  const double[::1] log_factorials):
        """The exact log P(sum(A * B) >= least), for columns with a finite number of tables."""
        cdef Job job = self.new_job()
        job.least, job.marked, job.log_factorials = &least[0], marked, &log_factorials[0]
        return self.run(enumerate_column, carve_for_enumeration, &job, chunk, selection, 1, 0,
                        1e5).ravel()

    def resample(self, Chunk chunk, selection, const double[::1] least,
                 const Py_ssize_t[::1] wanted, const int32_t[:, :, ::1] orders, draws):
        """For each column: how many of a range of draws reach `least`, and where it stopped.

        Each of `orders` is (3, n): a permutation, and another one twice.
        """
        cdef Job job = self.new_job()
        job.least, job.orders, job.order_pairs = &least[0], &orders[0, 0, 0], len(orders)
        job.wanted, job.first_draw, job.last_draw = &wanted[0], draws.start, draws.stop
        return self.run(resample_column, carve_for_resampling, &job, chunk, selection, 2,
                        len(draws), 0)
