"""A column on its nodes (see bins.pxd) against many targets at once, and at several bandwidths.

A target is a centred factor G, with e_i = |G_i|^2. With S_g the sum of G over the rows of node g,
and E_g that of e, a U-centred kernel A on the nodes has

    sum(A * B) = sum over g and h of A_gh S_g . S_h - sum over g of A_gg E_g.

So each row costs only additions, which serve every bandwidth of the column. They are in float32,
which halves the memory that bounds their speed, and errs by a millionth of the sums.
"""

import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.cells.bins cimport Binned, bin_column, carve_binned
from fasthsic._native.cells.column cimport (
    CATEGORICAL, NO_GROUP, SortedColumn, gaps_of, has_gaps,
)
from fasthsic._native.cells.nodes cimport (
    Nodes, Shape, ShapeBuffers, carve_nodes, carve_shape, find_leading, most_nodes, node_shape,
    u_centre,
)
from fasthsic._native.cells.observed cimport (
    Observed, OnObserved, Strata, count_strata, describe_observed, view_strata,
)
from fasthsic._native.cells.tables cimport table_count
from fasthsic._native.reading.chunks cimport Chunk, ColumnLimits, Entries, visit_columns
from fasthsic._native.reading.column_scale cimport is_tame
from fasthsic._native.simd cimport (
    LANES, STEP, add_scaled, dot, exp_minus, load, splat, store, vec,
)

cdef extern from "simd_floats.h" nogil:
    ctypedef float float_vec  # 2 * LANES of them
    float_vec load_floats(const float* address)
    void store_floats(float* address, float_vec value)
    float_vec zero_floats()

cdef enum:
    WIDTH = 16  # floats in a cache line
    VECTORS = WIDTH // LANES
    RUN = 256  # rows that are added in float32, before their sum goes on in float64
    MOST_RUNGS = 3
    LEAST_ROWS = 4  # of the unbiased statistic

LINE = WIDTH

cdef struct Rung:
    double closeness  # the mean of the kernel between two different rows; 0 for categories
    Shape shape  # of A; on a ladder, the kernel is not normalised

cdef struct ColumnSums:
    double nodes, observed  # 0 if the column has no nodes
    Rung[MOST_RUNGS] rungs  # categories, and a column on its own values, have the first alone

cdef struct PairSums:
    double[MOST_RUNGS] products  # sum(A * B) at each rung; or that, NHSIC and the trend
    double tables  # only on the column's own values

cdef struct Job:
    ColumnLimits limits
    # The targets' columns side by side, WIDTH to a line. Each has its factor, e and its trend.
    const float* lines  # (line_count, n, WIDTH)
    const double* totals  # (line_count, WIDTH): over all rows
    Py_ssize_t line_count, count
    const Py_ssize_t* starts  # (count + 1,): where each target's columns start
    const Py_ssize_t* marked  # (count,): the rows in the smaller of two classes, else 0
    const Strata* strata  # (count,), or NULL if no column may have gaps
    const double* rungs  # bandwidths in deviations; NULL for the column's own values, and 1
    Py_ssize_t rung_count
    ColumnSums* columns  # out: (selected columns,), 0 on entry
    PairSums* pairs  # out: (selected columns, count), likewise
    OnObserved* on_observed  # out: the same, with strata

cdef struct Buffers:
    Binned binned
    Nodes nodes
    ShapeBuffers shape
    # A form is a matrix M on the nodes and a vector m. Each column of the lines gives S'MS and m'S.
    double* matrices  # (MOST_RUNGS, nodes, nodes)
    double* vectors  # (MOST_RUNGS, nodes)
    double* quadratic  # (MOST_RUNGS, line_count * WIDTH)
    double* linear  # the same
    double* sums  # (nodes, WIDTH): S, for the line in hand
    double* gap_sums  # (line_count * WIDTH,)


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>out
    cdef Py_ssize_t most = most_nodes(job.limits.n), width = job.line_count * WIDTH
    carve_binned(arena, job.limits, &buffers.binned)
    carve_nodes(arena, job.limits.n, &buffers.nodes)
    carve_shape(arena, job.limits.n, &buffers.shape)
    buffers.matrices = take_doubles(arena, MOST_RUNGS * most * most + STEP)  # `exp_minus` rounds up
    buffers.vectors = take_doubles(arena, MOST_RUNGS * most)
    buffers.quadratic = take_doubles(arena, MOST_RUNGS * width)
    buffers.linear = take_doubles(arena, MOST_RUNGS * width)
    buffers.sums = take_doubles(arena, most * WIDTH)
    buffers.gap_sums = take_doubles(arena, width)


cdef double fill_kernel(const Binned* binned, double bandwidth, double* matrix) noexcept nogil:
    """Fill `matrix` with the kernel on the nodes, less a constant; return its mean closeness."""
    cdef Py_ssize_t count = binned.count, g, h
    cdef double n = binned.column.observed, total = 0
    if binned.column.form == CATEGORICAL:
        memset(matrix, 0, count * count * sizeof(double))
        for g in range(count):
            matrix[g * count + g] = 1 / binned.sizes[g]
        return 0
    for g in range(count):
        for h in range(count):
            matrix[g * count + h] = (binned.places[g] - binned.places[h]) ** 2
    memset(matrix + count * count, 0, STEP * sizeof(double))
    exp_minus(matrix, matrix, count * count, -0.5 / (bandwidth * bandwidth), 1)
    for g in range(count):
        total += binned.sizes[g] * dot(matrix + g * count, binned.sizes, count)
    return 1 + total / (n * (n - 1))


cdef void centre(const Binned* binned, double* matrix, double* means) noexcept nogil:
    """From a kernel on the nodes to HKH / |HKH|, with `means` (count,) as scratch."""
    cdef Py_ssize_t count = binned.count, g, h
    cdef double n = binned.column.observed, squares = 0
    cdef const double* sizes = binned.sizes
    for g in range(count):
        means[g] = dot(matrix + g * count, sizes, count) / n
    cdef double mean = dot(means, sizes, count) / n
    for g in range(count):
        for h in range(count):
            matrix[g * count + h] += mean - means[g] - means[h]
            squares += sizes[g] * sizes[h] * matrix[g * count + h] ** 2
    cdef double scale = 1 / sqrt(squares)
    for g in range(count * count):
        matrix[g] *= scale


cdef void set_statistic(Py_ssize_t form, Buffers* buffers) noexcept nogil:
    """U-centre the kernel that is a form's matrix, and let its vector be the diagonal.

    The buffers' `nodes` then stand for it.
    """
    cdef const Binned* binned = &buffers.binned
    cdef Nodes* nodes = &buffers.nodes
    cdef Py_ssize_t count = binned.count, g
    nodes.count = count
    memcpy(nodes.weights, binned.sizes, count * sizeof(double))
    memcpy(nodes.matrix, buffers.matrices + form * count * count, count * count * sizeof(double))
    u_centre(nodes, binned.column.observed, 1)
    memcpy(buffers.matrices + form * count * count, nodes.matrix, count * count * sizeof(double))
    for g in range(count):
        buffers.vectors[form * count + g] = nodes.matrix[g * count + g]


cdef Py_ssize_t set_ladder(const Job* job, Buffers* buffers, ColumnSums* out) noexcept nogil:
    """Make a form of each rung; return how many."""
    cdef const Binned* binned = &buffers.binned
    cdef Py_ssize_t forms = 1 if binned.column.form == CATEGORICAL else job.rung_count, k
    for k in range(forms):
        out.rungs[k].closeness = fill_kernel(binned, job.rungs[k],
                                             buffers.matrices + k * binned.count * binned.count)
        set_statistic(k, buffers)
        node_shape(&buffers.nodes, &buffers.shape, &out.rungs[k].shape)
        find_leading(&buffers.nodes, &buffers.shape, &out.rungs[k].shape)
    return forms


cdef Py_ssize_t set_values(Buffers* buffers, ColumnSums* out) noexcept nogil:
    """Make a form of the statistic, and one of NHSIC whose vector gives the trend; return 2."""
    cdef const Binned* binned = &buffers.binned
    cdef const SortedColumn* column = &binned.column
    cdef Py_ssize_t count = binned.count, g
    fill_kernel(binned, 1, buffers.matrices)
    centre(binned, buffers.matrices, buffers.vectors)
    memcpy(buffers.matrices + count * count, buffers.matrices, count * count * sizeof(double))
    set_statistic(0, buffers)
    node_shape(&buffers.nodes, &buffers.shape, &out.rungs[0].shape)
    for g in range(count):
        buffers.vectors[count + g] = 0
        if column.form != CATEGORICAL and is_tame(&column.scale, column.groups[g].value):
            buffers.vectors[count + g] = binned.places[g]
    return 2


cdef inline void add_rows(const float* line, const int32_t* rows, Py_ssize_t count,
                          double* out) noexcept nogil:
    """out (WIDTH,) += the sum of some rows of a line, in four chains so that no addition waits."""
    cdef float_vec[2 * VECTORS] sums  # (4, VECTORS / 2)
    cdef float[WIDTH] total
    cdef Py_ssize_t parts = VECTORS // 2, first, stop, i, u, k
    for first from 0 <= first < count by RUN:
        stop = min(first + RUN, count)
        for k in range(4 * parts):
            sums[k] = zero_floats()
        for i in range(first, stop - stop % 4, 4):
            for u in range(4):
                for k in range(parts):
                    sums[u * parts + k] += load_floats(line + <Py_ssize_t>rows[i + u] * WIDTH
                                                       + 2 * LANES * k)
        for i in range(stop - stop % 4, stop):
            for k in range(parts):
                sums[k] += load_floats(line + <Py_ssize_t>rows[i] * WIDTH + 2 * LANES * k)
        for k in range(parts):
            store_floats(total + 2 * LANES * k, (sums[k] + sums[parts + k])
                         + (sums[2 * parts + k] + sums[3 * parts + k]))
        for k in range(WIDTH):
            out[k] += total[k]


cdef void sum_line(const Binned* binned, const float* line, const double* totals, double* sums,
                   double* gap_sums) noexcept nogil:
    """Fill `sums` (count, WIDTH) for the nodes, and `gap_sums` (WIDTH,)."""
    cdef const SortedColumn* column = &binned.column
    cdef double[WIDTH] rest
    cdef Py_ssize_t g
    memset(sums, 0, binned.count * WIDTH * sizeof(double))
    memset(gap_sums, 0, WIDTH * sizeof(double))
    add_rows(line, column.order + gaps_of(column).first, gaps_of(column).count, gap_sums)
    for g in range(column.group_count):
        if g != column.unlisted:
            add_rows(line, column.order + column.groups[g].first, column.groups[g].count,
                     sums + binned.node_of_group[g] * WIDTH)
    if column.unlisted != NO_GROUP:
        memcpy(rest, totals, sizeof(rest))
        add_scaled(rest, gap_sums, -1, WIDTH)
        for g in range(binned.count):
            add_scaled(rest, sums + g * WIDTH, -1, WIDTH)
        add_scaled(sums + binned.node_of_group[column.unlisted] * WIDTH, rest, 1, WIDTH)


cdef void apply_form(const double* matrix, const double* vector, const double* sums,
                     Py_ssize_t count, double* quadratic, double* linear) noexcept nogil:
    """Fill S'MS and m'S, (WIDTH,) each, for a symmetric M."""
    cdef vec[VECTORS] inner, squares, plain
    cdef Py_ssize_t g, h, k
    for k in range(VECTORS):
        squares[k] = plain[k] = splat(0)
    for g in range(count):
        for k in range(VECTORS):
            inner[k] = load(sums + g * WIDTH + k * LANES) * (matrix[g * count + g] / 2)
        for h in range(g):
            for k in range(VECTORS):
                inner[k] += load(sums + h * WIDTH + k * LANES) * matrix[g * count + h]
        for k in range(VECTORS):
            squares[k] += load(sums + g * WIDTH + k * LANES) * inner[k]
            plain[k] += load(sums + g * WIDTH + k * LANES) * vector[g]
    for k in range(VECTORS):
        store(quadratic + k * LANES, squares[k] * 2.0)
        store(linear + k * LANES, plain[k])


cdef void finish_pair(const Job* job, Py_ssize_t target, Py_ssize_t forms, const Buffers* buffers,
                      PairSums* out) noexcept nogil:
    cdef Py_ssize_t width = job.line_count * WIDTH, diagonal = job.starts[target + 1] - 2, k, j
    cdef Observed observed
    cdef Py_ssize_t marked = job.marked[target]
    for k in range(forms):
        for j in range(job.starts[target], diagonal):
            out.products[k] += buffers.quadratic[k * width + j]
        if job.rungs or k == 0:
            out.products[k] -= buffers.linear[k * width + diagonal]
    if job.rungs:
        return
    out.products[2] = buffers.linear[width + diagonal + 1]
    if marked and has_gaps(&buffers.binned.column):  # the classes are the strata
        count_strata(&buffers.binned.column, job.strata + target, &observed)
        marked = <Py_ssize_t>min(observed.sizes[0], observed.sizes[1])
    out.tables = table_count(&buffers.nodes, marked) if job.marked[target] else INFINITY


cdef void describe_gaps(const Job* job, Py_ssize_t target, const ColumnSums* own,
                        const PairSums* pair, Buffers* buffers, OnObserved* out) noexcept nogil:
    cdef const SortedColumn* column = &buffers.binned.column
    cdef const double* sums = buffers.gap_sums + job.starts[target]
    cdef Observed observed
    cdef Py_ssize_t k
    count_strata(column, job.strata + target, &observed)
    observed.drift = (dot(sums, sums, job.starts[target + 1] - 2 - job.starts[target])
                      / (<double>column.observed * column.observed))
    cdef double strongest = 0
    for k in range(MOST_RUNGS):
        if own.rungs[k].shape.squares > 0:
            strongest = max(strongest, pair.products[k] / sqrt(own.rungs[k].shape.squares))
    describe_observed(job.strata + target, &observed, strongest * column.observed, &buffers.nodes,
                      &buffers.shape, out)


cdef void sum_column(void* data, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Binned* binned = &buffers.binned
    cdef ColumnSums* out = job.columns + index
    if not bin_column(entries, job.rungs == NULL, binned) or binned.column.observed < LEAST_ROWS:
        return
    cdef Py_ssize_t count = binned.count, width = job.line_count * WIDTH, line, k, target
    cdef Py_ssize_t forms = (set_ladder(job, buffers, out) if job.rungs
                             else set_values(buffers, out))
    out.nodes, out.observed = count, binned.column.observed
    for line in range(job.line_count):
        sum_line(binned, job.lines + line * entries.n * WIDTH, job.totals + line * WIDTH,
                 buffers.sums, buffers.gap_sums + line * WIDTH)
        for k in range(forms):
            apply_form(buffers.matrices + k * count * count, buffers.vectors + k * count,
                       buffers.sums, count, buffers.quadratic + k * width + line * WIDTH,
                       buffers.linear + k * width + line * WIDTH)
    for target in range(job.count):
        finish_pair(job, target, forms, buffers, job.pairs + index * job.count + target)
    if has_gaps(&binned.column):
        for target in range(job.count):
            k = index * job.count + target
            describe_gaps(job, target, out, job.pairs + k, buffers, job.on_observed + k)


cdef class NodeTargets:
    """Some targets, as the fields of Job describe them. `strata` has one for each, or none."""

    cdef Job job
    cdef object owners

    def __init__(self, lines, const Py_ssize_t[::1] starts, const Py_ssize_t[::1] marked, strata):
        cdef const float[:, :, ::1] view = lines
        cdef double[:, ::1] totals = np.zeros((view.shape[0], WIDTH))
        cdef Py_ssize_t count = marked.shape[0], line, i, k
        cdef Strata one
        cdef bytes views = b""
        if view.shape[2] != WIDTH or starts[count] > view.shape[0] * WIDTH:
            raise ValueError(f"lines of shape {lines.shape} cannot hold {starts[count]} columns")
        for line in range(view.shape[0]):
            for i in range(view.shape[1]):
                for k in range(WIDTH):
                    totals[line, k] += view[line, i, k]
        for each in strata:
            one = view_strata(each)
            views += (<char*>&one)[:sizeof(Strata)]
        self.owners = view, totals, starts, marked, strata, views
        self.job = Job(ColumnLimits(view.shape[1], False), &view[0, 0, 0], &totals[0, 0],
                       view.shape[0], count, &starts[0], &marked[0], NULL, NULL, 0, NULL, NULL,
                       NULL)
        if len(strata) == count:
            self.job.strata = <const Strata*><const char*>views

    cdef run(self, Job job, Chunk chunk, const Py_ssize_t[::1] selection):
        if chunk.n != job.limits.n:
            raise ValueError(f"the targets have {job.limits.n:,} rows, not {chunk.n:,}")
        if chunk.matrix.conventions.allows_missing and not job.strata:
            raise ValueError("columns that may have gaps need the targets' strata")
        cdef Py_ssize_t count = selection.shape[0]
        columns = np.zeros((count, sizeof(ColumnSums) // 8))
        pairs = np.zeros((count, job.count, sizeof(PairSums) // 8))
        on_observed = np.zeros((count, job.count, sizeof(OnObserved) // 8 if job.strata else 0))
        job.limits, job.columns = chunk.limits, <ColumnSums*><size_t>columns.ctypes.data
        job.pairs = <PairSums*><size_t>pairs.ctypes.data
        job.on_observed = <OnObserved*><size_t>on_observed.ctypes.data
        visit_columns(sum_column, &job, chunk, selection, 3 + job.line_count,  # rough times
                      1000 * job.rung_count + 300 * job.line_count,
                      Scratch(sizeof(Buffers), carve, &job))
        return columns, pairs, on_observed

    def on_ladder(self, Chunk chunk, selection, const double[::1] rungs):
        """The fields of ColumnSums, PairSums and OnObserved, for each column in bins."""
        if not 0 < rungs.shape[0] <= MOST_RUNGS:
            raise ValueError(f"a ladder has 1 to {MOST_RUNGS} rungs; got {rungs.shape[0]}")
        cdef Job job = self.job
        job.rungs, job.rung_count = &rungs[0], rungs.shape[0]
        return self.run(job, chunk, selection)

    def on_values(self, Chunk chunk, selection):
        """The same for its own kernel, if a column has few values or categories."""
        return self.run(self.job, chunk, selection)
