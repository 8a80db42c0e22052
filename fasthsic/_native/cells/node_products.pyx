"""A column on its nodes (see bins.pxd) against many targets at once, and at several bandwidths.

A target is a centred factor G, with e_i = |G_i|^2. With S_g the sum of G over the rows of node g,
and E_g that of e, a U-centred kernel A on the nodes has

    sum(A * B) = sum over g and h of A_gh S_g . S_h - sum over g of A_gg E_g.

So each row costs only additions, which serve every bandwidth of the column. They are in float32,
which halves the memory that bounds their speed, and errs by a millionth of the sums.

A few columns are held, and meet each line of targets (see lines.pxd) in turn while it is in the
cache. No column's sums depend on which others are held with it.
"""

import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Scratch, take_bytes, take_doubles
from fasthsic._native.cells.bins cimport Binned, bin_column, carve_binned
from fasthsic._native.cells.column cimport CATEGORICAL, SortedColumn, has_gaps
from fasthsic._native.cells.lines cimport WIDTH, add_stretch, add_unlisted, apply_form
from fasthsic._native.cells.nodes cimport (
    Nodes, Shape, ShapeBuffers, carve_nodes, carve_shape, find_leading, most_nodes, node_shape,
    u_centre,
)
from fasthsic._native.cells.observed cimport (
    Observed, OnObserved, Strata, count_strata, describe_observed, view_strata,
)
from fasthsic._native.cells.tables cimport table_count
from fasthsic._native.reading.chunks cimport Chunk, ColumnLimits, Entries, visit_runs
from fasthsic._native.reading.column_scale cimport is_tame
from fasthsic._native.simd cimport STEP, dot, exp_minus

cdef enum:
    MOST_RUNGS = 3
    LEAST_ROWS = 4  # of the unbiased statistic
    CACHED_BYTES = 1 << 18  # lines this small all stay in the second-level cache, with none held
    FEW_LINES = 5  # one target's ladder; with so few, a column is better kept in the cache
    MOST_HELD = 32  # then under a tenth of a line's reads miss that cache
    HELD_ROWS = 1 << 18  # in all the held columns, which bounds a thread's scratch
    STRETCH_ROWS = 448  # of a line, which nearly fill a first-level cache
    USUAL_NODES = 24  # the bins of a normal column; fewer columns are held if they have more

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
    Py_ssize_t selected  # columns
    ColumnSums* columns  # out: (selected,), 0 on entry
    PairSums* pairs  # out: (count, selected), likewise
    OnObserved* on_observed  # out: the same, with strata

cdef struct Held:  # a column that waits for its turn with each line
    Py_ssize_t index, forms
    Binned binned
    # A form is a matrix M on the nodes and a vector m. Each column of the lines gives S'MS and m'S.
    double* matrices  # (forms, nodes, nodes), in the pool
    double* vectors  # (MOST_RUNGS, nodes)
    double* quadratic  # (MOST_RUNGS, line_count * WIDTH)
    double* linear  # the same
    double* sums  # (nodes, WIDTH): S, for the line in hand
    double* gap_sums  # (line_count * WIDTH,)

cdef struct Buffers:
    Held* held  # (most_held(job),)
    Py_ssize_t held_count, pool_used
    double* pool  # has room for any column's matrices, past the first `shared_pool(job)` entries
    Nodes nodes
    ShapeBuffers shape


cdef inline Py_ssize_t most_held(const Job* job) noexcept nogil:
    cdef Py_ssize_t size = job.line_count * job.limits.n * WIDTH * sizeof(float)
    if job.line_count <= FEW_LINES or size <= CACHED_BYTES:
        return 1
    return max(1, min(<Py_ssize_t>MOST_HELD, HELD_ROWS // job.limits.n))


cdef inline Py_ssize_t shared_pool(const Job* job) noexcept nogil:
    return (most_held(job) - 1) * MOST_RUNGS * USUAL_NODES * USUAL_NODES


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>out
    cdef Py_ssize_t most = most_nodes(job.limits.n), width = job.line_count * WIDTH, k
    cdef Held held
    buffers.held = <Held*>take_bytes(arena, most_held(job) * sizeof(Held))
    for k in range(most_held(job)):
        carve_binned(arena, job.limits, &held.binned)
        held.vectors = take_doubles(arena, MOST_RUNGS * most)
        held.quadratic = take_doubles(arena, MOST_RUNGS * width)
        held.linear = take_doubles(arena, MOST_RUNGS * width)
        held.sums = take_doubles(arena, most * WIDTH)
        held.gap_sums = take_doubles(arena, width)
        if buffers.held:  # NULL while the arena is only being measured
            buffers.held[k] = held
    buffers.held_count = buffers.pool_used = 0
    # `exp_minus` rounds up to a STEP.
    buffers.pool = take_doubles(arena, shared_pool(job) + MOST_RUNGS * most * most + STEP)
    carve_nodes(arena, job.limits.n, &buffers.nodes)
    carve_shape(arena, job.limits.n, &buffers.shape)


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


cdef inline void set_weights(const Binned* binned, Nodes* nodes) noexcept nogil:
    nodes.count = binned.count
    memcpy(nodes.weights, binned.sizes, binned.count * sizeof(double))


cdef void set_statistic(Py_ssize_t form, Held* held, Nodes* nodes) noexcept nogil:
    """U-centre the kernel that is a form's matrix, and let its vector be the diagonal.

    The `nodes` then stand for it.
    """
    cdef const Binned* binned = &held.binned
    cdef Py_ssize_t count = binned.count, g
    set_weights(binned, nodes)
    memcpy(nodes.matrix, held.matrices + form * count * count, count * count * sizeof(double))
    u_centre(nodes, binned.column.observed, 1)
    memcpy(held.matrices + form * count * count, nodes.matrix, count * count * sizeof(double))
    for g in range(count):
        held.vectors[form * count + g] = nodes.matrix[g * count + g]


cdef Py_ssize_t set_ladder(const Job* job, Held* held, Buffers* buffers,
                           ColumnSums* out) noexcept nogil:
    """Make a form of each rung; return how many."""
    cdef const Binned* binned = &held.binned
    cdef Py_ssize_t forms = 1 if binned.column.form == CATEGORICAL else job.rung_count, k
    for k in range(forms):
        out.rungs[k].closeness = fill_kernel(binned, job.rungs[k],
                                             held.matrices + k * binned.count * binned.count)
        set_statistic(k, held, &buffers.nodes)
        node_shape(&buffers.nodes, &buffers.shape, &out.rungs[k].shape)
        find_leading(&buffers.nodes, &buffers.shape, &out.rungs[k].shape)
    return forms


cdef Py_ssize_t set_values(Held* held, Buffers* buffers, ColumnSums* out) noexcept nogil:
    """Make a form of the statistic, and one of NHSIC whose vector gives the trend; return 2."""
    cdef const Binned* binned = &held.binned
    cdef const SortedColumn* column = &binned.column
    cdef Py_ssize_t count = binned.count, g
    fill_kernel(binned, 1, held.matrices)
    centre(binned, held.matrices, held.vectors)
    memcpy(held.matrices + count * count, held.matrices, count * count * sizeof(double))
    set_statistic(0, held, &buffers.nodes)
    node_shape(&buffers.nodes, &buffers.shape, &out.rungs[0].shape)
    for g in range(count):
        held.vectors[count + g] = 0
        if column.form != CATEGORICAL and is_tame(&column.scale, column.groups[g].value):
            held.vectors[count + g] = binned.places[g]
    return 2


cdef void finish_pair(const Job* job, Py_ssize_t target, const Held* held, const Nodes* nodes,
                      PairSums* out) noexcept nogil:
    cdef Py_ssize_t width = job.line_count * WIDTH, diagonal = job.starts[target + 1] - 2, k, j
    cdef Observed observed
    cdef Py_ssize_t marked = job.marked[target]
    cdef double total
    for k in range(held.forms):
        total = -held.linear[k * width + diagonal] if job.rungs or k == 0 else 0
        for j in range(job.starts[target], diagonal):
            total += held.quadratic[k * width + j]
        out.products[k] = total
    if job.rungs:
        return
    out.products[2] = held.linear[width + diagonal + 1]
    if marked and has_gaps(&held.binned.column):  # the classes are the strata
        count_strata(&held.binned.column, job.strata + target, &observed)
        marked = <Py_ssize_t>min(observed.sizes[0], observed.sizes[1])
    out.tables = table_count(nodes, marked) if job.marked[target] else INFINITY


cdef void describe_gaps(const Job* job, Py_ssize_t target, const Held* held, const PairSums* pair,
                        Observed* observed, Buffers* buffers, OnObserved* out) noexcept nogil:
    """`observed` comes as the target before left it: the rungs of one have the same strata."""
    cdef const ColumnSums* own = job.columns + held.index
    cdef const SortedColumn* column = &held.binned.column
    cdef const double* sums = held.gap_sums + job.starts[target]
    cdef Py_ssize_t k
    if target == 0 or job.strata[target].codes != job.strata[target - 1].codes:
        count_strata(column, job.strata + target, observed)
    observed.drift = (dot(sums, sums, job.starts[target + 1] - 2 - job.starts[target])
                      / (<double>column.observed * column.observed))
    cdef double strongest = 0
    for k in range(MOST_RUNGS):
        if own.rungs[k].shape.squares > 0:
            strongest = max(strongest, pair.products[k] / sqrt(own.rungs[k].shape.squares))
    describe_observed(job.strata + target, observed, strongest * column.observed, &buffers.nodes,
                      &buffers.shape, out)


cdef void meet_line(const Job* job, Py_ssize_t number, Held* columns,
                    Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t at = number * WIDTH, width = job.line_count * WIDTH, stretch, nodes, c, k
    cdef Py_ssize_t stretches = 1 + job.limits.n // STRETCH_ROWS * (most_held(job) > 1)
    cdef const float* line = job.lines + at * job.limits.n
    cdef Held* held
    for c in range(count):
        memset(columns[c].sums, 0, columns[c].binned.count * WIDTH * sizeof(double))
    for stretch in range(stretches):
        for c in range(count):
            add_stretch(&columns[c].binned, line, stretch, stretches, columns[c].sums)
    for c in range(count):
        held, nodes = columns + c, columns[c].binned.count
        add_unlisted(&held.binned, line, job.totals + at, held.sums, held.gap_sums + at)
        for k in range(held.forms):
            apply_form(held.matrices + k * nodes * nodes, held.vectors + k * nodes, held.sums,
                       nodes, held.quadratic + k * width + at, held.linear + k * width + at)


cdef void finish_column(const Job* job, const Held* held, Buffers* buffers) noexcept nogil:
    cdef Py_ssize_t target, at
    cdef Observed observed
    set_weights(&held.binned, &buffers.nodes)
    for target in range(job.count):
        at = target * job.selected + held.index
        finish_pair(job, target, held, &buffers.nodes, job.pairs + at)
    if has_gaps(&held.binned.column):
        for target in range(job.count):
            at = target * job.selected + held.index
            describe_gaps(job, target, held, job.pairs + at, &observed, buffers,
                          job.on_observed + at)


cdef void sum_held(void* data, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Py_ssize_t line, k
    for line in range(job.line_count):
        meet_line(job, line, buffers.held, buffers.held_count)
    for k in range(buffers.held_count):
        finish_column(job, buffers.held + k, buffers)
    buffers.held_count = buffers.pool_used = 0


cdef void hold_column(void* data, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Held* held = buffers.held + buffers.held_count
    cdef Binned* binned = &held.binned
    cdef ColumnSums* out = job.columns + index
    if not bin_column(entries, job.rungs == NULL, binned) or binned.column.observed < LEAST_ROWS:
        return
    held.index, held.matrices = index, buffers.pool + buffers.pool_used
    held.forms = (set_ladder(job, held, buffers, out) if job.rungs
                  else set_values(held, buffers, out))
    out.nodes, out.observed = binned.count, binned.column.observed
    buffers.held_count += 1
    buffers.pool_used += held.forms * binned.count * binned.count
    if buffers.held_count == most_held(job) or buffers.pool_used > shared_pool(job):
        sum_held(data, scratch)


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
                       view.shape[0], count, &starts[0], &marked[0], NULL, NULL, 0, 0, NULL, NULL,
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
        pairs = np.zeros((job.count, count, sizeof(PairSums) // 8))
        on_observed = np.zeros((job.count, count, sizeof(OnObserved) // 8 if job.strata else 0))
        job.limits, job.selected = chunk.limits, count
        job.columns = <ColumnSums*><size_t>columns.ctypes.data
        job.pairs = <PairSums*><size_t>pairs.ctypes.data
        job.on_observed = <OnObserved*><size_t>on_observed.ctypes.data
        visit_runs(hold_column, sum_held, most_held(&job), &job, chunk, selection,
                   3 + job.line_count, 1000 * job.rung_count + 300 * job.line_count,  # rough times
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
