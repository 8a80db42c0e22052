"""Each column against each target of a null model: from its entries to its analytic p-values.

A column is put in bins, the model's array is summed in each, and the bins' indicators are regressed
on the covariates. All of that serves every bandwidth of the column, and every target.
"""

import numpy as np

from libc.math cimport INFINITY, NAN, sqrt
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, Scratch, take_bytes, take_doubles
from fasthsic._native.bins.column cimport Bins, bin_column, most_bins, take_slice
from fasthsic._native.bins.core_model cimport CoreModel
from fasthsic._native.bins.fit cimport explained_squares, residual_values
from fasthsic._native.bins.kernels cimport ColumnKernel, describe_categories, fill_kernel
from fasthsic._native.bins.null_model cimport (
    MOST_KERNELS, RUNGS, NullModel, Target, TargetKernel, has_covariates,
)
from fasthsic._native.bins.statistic cimport (
    Column, PairSums, carve_column, find_sums, find_tails, observe_kernel, pair_sums, take_target,
    unbinned,
)
from fasthsic._native.bins.strata cimport (
    ByStratum, Correction, StratumTraces, carve_strata, correction, count_strata, find_traces,
)
from fasthsic._native.bins.tables cimport table_count
from fasthsic._native.bins.trend cimport Trend, find_trend
from fasthsic._native.cells.column cimport CATEGORICAL, CONSTANT, INVALID, NUMERIC
from fasthsic._native.nulls.moments cimport Tails
from fasthsic._native.reading.chunks cimport PADDING, Chunk, ColumnLimits, Entries, visit_columns

cdef enum:
    MOST_REPLACEMENTS = 8  # each leaves about a thirtieth of what the model explains
    OTHER_PAIRS = 17  # MOST_KERNELS * RUNGS, less the base pair

# Of a column's variance. With less left, its bins would be too coarse for the rest.
cdef double LEAST_SHARE_LEFT = 0.5
cdef double LEAST_DEVIATION_LEFT = 1e-5  # less is the rounding of the basis

cdef struct Options:
    Py_ssize_t rungs
    double[RUNGS] bandwidths  # in deviations, the base first
    bint keep_gaps

cdef struct ColumnFacts:
    double sigma
    Py_ssize_t observed

cdef struct Outcome:
    # Of the base pair of kernels.
    double nhsic  # NaN for an invalid column
    double chance_trace  # for categories, tr(K) / |K|
    double score  # the unbiased statistic in deviations of its null
    double deviation, skewness  # of that null, on the scale of `nhsic`; 0 if there is none
    double log_pearson3, log_pvalue
    Py_ssize_t rough
    double tables  # that an exact tail would list
    # Of the other pairs that are not rough, and then 0s.
    double[OTHER_PAIRS] other_log_pvalues, other_weights
    double correlation, trend_score

cdef struct Job:
    NullModel model
    Options options
    ColumnLimits limits
    Py_ssize_t selected
    ColumnFacts* facts  # out: (selected,)
    Outcome* outcomes  # out: (targets, selected), 0 on entry

cdef struct Totals:  # of one pair of kernels, over the slices of a column
    double statistic, expected, variance, trace

cdef struct Buffers:
    Column column
    ByStratum by_stratum
    ColumnKernel categories  # of all the slices
    Totals* totals  # (targets, MOST_KERNELS, RUNGS)
    double* residuals  # (n + PADDING,)


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>out
    carve_column(arena, &job.model, job.limits, &buffers.column)
    buffers.totals = <Totals*>take_bytes(
        arena, job.model.count * MOST_KERNELS * RUNGS * sizeof(Totals))
    carve_strata(arena, most_bins(job.limits.n), &buffers.by_stratum)
    if has_covariates(&job.model):
        buffers.residuals = take_doubles(arena, job.limits.n + PADDING)


cdef bint is_mostly_explained(const NullModel* model, const Column* column) noexcept nogil:
    """Beyond chance."""
    cdef const Bins* bins = &column.bins
    cdef double rows = 0
    cdef Py_ssize_t b
    if bins.form != NUMERIC or not has_covariates(model):
        return False
    for b in range(bins.count):
        if bins.is_tame[b]:
            rows += bins.sizes[b]
    return (rows - explained_squares(bins, &column.fit)) * (bins.observed - 1) < (
        LEAST_SHARE_LEFT * rows * column.fit.freedom)


cdef void read_column(const Job* job, Entries* entries, Buffers* buffers) noexcept nogil:
    """Fill the bins and, if they have a kernel, the sums and the fit.

    A column that the covariates mostly explain is replaced by its residual, and binned again.
    That takes the power on such columns from 30% to 76%.
    """
    cdef Column* column = &buffers.column
    cdef Bins* bins = &column.bins
    cdef double sigma, left = 1
    cdef Py_ssize_t n = entries.n, replacements = 0
    cdef Entries residual
    bin_column(entries, job.options.keep_gaps, bins)
    sigma = bins.sigma
    while bins.form == NUMERIC or bins.form == CATEGORICAL:
        find_sums(&job.model, column)
        if not is_mostly_explained(&job.model, column) or replacements == MOST_REPLACEMENTS:
            break
        residual_values(bins, &job.model, &column.fit, buffers.residuals)
        residual = Entries(n, n, buffers.residuals, NULL, 0, NULL, False, entries.conventions)
        bin_column(&residual, job.options.keep_gaps, bins)
        left, replacements = left * bins.sigma, replacements + 1
        if left < LEAST_DEVIATION_LEFT:
            bins.form = CONSTANT
    bins.sigma = sigma


cdef void make_kernels(const Job* job, Column* column) noexcept nogil:
    """On two bins, the kernels of all bandwidths are multiples of each other once centred."""
    cdef const Bins* bins = &column.bins
    cdef Py_ssize_t rung
    column.rungs = job.options.rungs if bins.form == NUMERIC and bins.count > 2 else 1
    for rung in range(column.rungs):
        fill_kernel(bins, job.options.bandwidths[rung], &column.kernels[rung])
    column.is_described = False


cdef inline void record_base(double statistic, const Totals* totals, const Tails* tails,
                             const ColumnKernel* own, const Bins* bins,
                             Outcome* out) noexcept nogil:
    # Where noise has a larger statistic for the strata's sake, NHSIC is lowered to match.
    cdef double widening = sqrt(totals.variance / bins.slices)
    if own.norm:
        out.nhsic = statistic / (own.norm * widening)
        out.chance_trace = own.trace / own.norm if bins.form == CATEGORICAL else 0
    if tails.deviation:
        out.score = (totals.statistic - totals.expected) / widening / tails.deviation
        out.deviation, out.skewness = tails.deviation / own.norm, tails.skewness
        out.rough = tails.rough
        out.log_pearson3, out.log_pvalue = tails.log_pearson3, tails.log_pvalue


cdef void meet_target(const Job* job, const Target* target, bint is_last_slice, Totals* totals,
                      Buffers* buffers, Outcome* out) noexcept nogil:
    """Add a slice to the `totals` (MOST_KERNELS, RUNGS) and, after the last, fill `out`."""
    cdef const NullModel* model = &job.model
    cdef Column* column = &buffers.column
    cdef const Bins* bins = &column.bins
    cdef Py_ssize_t strata = target.strata, others = 0, k, rung
    cdef StratumTraces[RUNGS] traces
    cdef const TargetKernel* kernel
    cdef ColumnKernel* own
    cdef Correction corrected = Correction(0, 1)
    cdef PairSums sums
    cdef Totals* total
    cdef Tails tails
    take_target(model, target, column)
    totals.trace += column.kernels[0].trace
    if is_last_slice and bins.slices > 1:
        describe_categories(bins, totals.trace, column.fit.freedom, &buffers.categories)
    if strata:
        count_strata(bins, column.sums + target.strata_start, model.width, strata,
                     &buffers.by_stratum)
        for rung in range(column.rungs):
            find_traces(bins, column.fit.freedom, &buffers.by_stratum, &column.kernels[rung],
                        &traces[rung])
    for k in range(target.count):
        kernel = target.kernels + k
        observe_kernel(model, target, kernel, column)
        for rung in range(column.rungs):
            sums, total = pair_sums(model, target, kernel, rung, column), totals + k * RUNGS + rung
            if strata:
                corrected = correction(&traces[rung], kernel)
            total.statistic += sums.statistic
            total.expected += sums.expected + corrected.mean
            total.variance += corrected.variance
            if not is_last_slice:
                continue
            own = &buffers.categories if bins.slices > 1 else &column.kernels[rung]
            tails = find_tails(model, kernel, own, (total.statistic - total.expected)
                               / sqrt(total.variance / bins.slices), column)
            if k == 0 and rung == 0:
                record_base(unbinned(model, target, total.statistic, column), total, &tails, own,
                            bins, out)
            elif tails.deviation and not tails.rough:
                out.other_log_pvalues[others] = tails.log_pvalue
                out.other_weights[others] = (kernel.weights[rung] if column.rungs > 1
                                             else kernel.weight_alone)
                others += 1


cdef void add_facts(const NullModel* model, const Target* target, const Column* column,
                    Outcome* out) noexcept nogil:
    """The tables and the trend, for the target in hand."""
    cdef const Bins* bins = &column.bins
    cdef const double* sizes = target.classes.sizes
    cdef Trend trend
    out.tables = INFINITY
    if target.classes.count == 2 and not target.class_sums and bins.slices == 1:
        out.tables = table_count(bins, <Py_ssize_t>min(sizes[0], sizes[1], bins.observed / 2.0))
    if target.trend and bins.form == NUMERIC:
        trend = find_trend(bins, model, target, column.sums, column.residual_sums,
                           explained_squares(bins, &column.fit) if has_covariates(model) else 0,
                           column.fit.freedom)
        out.correlation, out.trend_score = trend.correlation, trend.score


cdef void visit(void* data, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const NullModel* model = &job.model
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Column* column = &buffers.column
    cdef Bins* bins = &column.bins
    cdef Outcome* out
    cdef Py_ssize_t number, t
    read_column(job, entries, buffers)
    job.facts[index] = ColumnFacts(bins.sigma, bins.observed)
    if bins.form == INVALID or bins.form == CONSTANT:
        job.outcomes[index].nhsic = NAN if bins.form == INVALID else 0
        return
    memset(buffers.totals, 0, model.count * MOST_KERNELS * RUNGS * sizeof(Totals))
    for number in range(bins.slices):
        if number:
            take_slice(number, bins)
            find_sums(model, column)
        make_kernels(job, column)
        for t in range(model.count):
            out = job.outcomes + t * job.selected + index
            meet_target(job, model.targets + t, number == bins.slices - 1,
                        buffers.totals + t * MOST_KERNELS * RUNGS, buffers, out)
            add_facts(model, model.targets + t, column, out)


assert OTHER_PAIRS == <int>MOST_KERNELS * <int>RUNGS - 1
cdef ColumnFacts _facts
cdef Outcome _outcome
FACTS = np.asarray(<ColumnFacts[:1]>&_facts).dtype
OUTCOME = np.asarray(<Outcome[:1]>&_outcome).dtype


def screen_columns(CoreModel model, Chunk chunk, const Py_ssize_t[::1] selection, Options options):
    """Records with the fields of ColumnFacts, (columns,), and of Outcome, (targets, columns)."""
    model.check(chunk)
    facts = np.zeros(selection.shape[0], FACTS)
    outcomes = np.zeros((model.view.count, selection.shape[0]), OUTCOME)
    cdef Job job = Job(model.view, options, chunk.limits, selection.shape[0],
                       <ColumnFacts*><size_t>facts.ctypes.data,
                       <Outcome*><size_t>outcomes.ctypes.data)
    visit_columns(visit, &job, chunk, selection, 3 + model.view.width / 30.0,  # rough times
                  2000.0 * (options.rungs + model.view.count),
                  Scratch(sizeof(Buffers), carve, &job))
    return facts, outcomes
