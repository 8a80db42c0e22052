"""The statistic of a column's kernel K against a target's L = RR', and its tail.

With S the sums of R by bin, HSIC is tr(S'KS). The test takes its unbiased form (Song et al. 2012),

    tr(S'KS) - tr(K) tr(L) / v - n / (n - 2) sum over rows of (K_ii - mean) (L_ii - mean),

where the covariates leave v degrees of freedom and both kernels are what they leave. Its null is
that of shuffling v + 1 rows, which is exact without covariates: see `nulls/moments.pyx`.
"""

from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.bins.column cimport Bins, carve_bins, most_bins
from fasthsic._native.bins.fit cimport Fit, carve_fit, fill_gaps, fit_bins, fitted_at
from fasthsic._native.bins.gaps cimport carve_observed, find_observed_leading, observe
from fasthsic._native.bins.kernels cimport ColumnKernel, carve_kernel, describe_kernel, find_leading
from fasthsic._native.bins.matrices cimport (
    Strided, add_product, padded, quadratic_forms, set_product,
)
from fasthsic._native.bins.null_model cimport (
    RUNGS, NullModel, Span, Symmetric, Target, TargetKernel, has_covariates,
)
from fasthsic._native.bins.sums cimport count_by_bin, sum_by_bin
from fasthsic._native.bins.unbinned cimport carve_expansion, lost_to_bins
from fasthsic._native.nulls.moments cimport Tails, pearson3_tails, take_far_tail
from fasthsic._native.nulls.summary cimport Summary, rescale
from fasthsic._native.nulls.tails cimport is_far
from fasthsic._native.reading.chunks cimport ColumnLimits
from fasthsic._native.simd cimport LANES, dot, load, splat, store, vec

# With covariates, a column with gaps is tested only on so many degrees of freedom. On 5, a level of
# 0.002 was exceeded twentyfold.
cdef double LEAST_FREEDOM = 3, LEAST_FREEDOM_WITH_GAPS = 9


cdef void carve_column(Arena* arena, const NullModel* model, ColumnLimits limits,
                       Column* column) noexcept nogil:
    cdef Py_ssize_t bins = most_bins(limits.n), rank = 0, classes = 0, t, k
    for t in range(model.count):
        classes = max(classes, padded(model.targets[t].classes.count))
        for k in range(model.targets[t].count):
            rank = max(rank, model.targets[t].kernels[k].rank)
    carve_bins(arena, limits, &column.bins)
    carve_fit(arena, model, bins, &column.fit)
    carve_expansion(arena, bins, max(rank, classes), &column.expansion)
    carve_observed(arena, rank, classes, &column.observed)
    for k in range(RUNGS):
        carve_kernel(arena, bins, &column.kernels[k])
    column.sums = take_doubles(arena, bins * model.width)
    column.filled_sums = take_doubles(arena, bins * model.width)
    column.quadratic = take_doubles(arena, RUNGS * model.width)
    column.table = take_doubles(arena, bins * classes)
    column.by_class = take_doubles(arena, 2 * classes * padded(bins))
    column.class_products = take_doubles(arena, bins * padded(bins))


cdef void find_sums(const NullModel* model, Column* column) noexcept nogil:
    """Fill the sums, and the fit on the shared basis."""
    sum_by_bin(&column.bins, model, column.sums)
    column.fit.freedom = column.bins.observed - 1
    if has_covariates(model):
        fit_bins(&column.bins, model, Span(model.rank, model.rank, 0), column.sums, &column.fit)


cdef void take_target(const NullModel* model, const Target* target, Column* column) noexcept nogil:
    """Once the kernels are filled. They are centred, so that only covariates ask more of gaps."""
    cdef const Bins* bins = &column.bins
    cdef Fit* fit = &column.fit if has_covariates(model) else NULL
    cdef Py_ssize_t rung
    if fit and max(fit.basis.count, target.basis.count) > model.rank:
        fit_bins(bins, model, target.basis, column.sums, fit)
        column.is_described = False
    if not column.is_described:
        for rung in range(column.rungs):
            describe_kernel(bins, fit, &column.kernels[rung])
    column.is_described, column.residual_sums = True, column.sums
    if fit and bins.observed < model.n:
        column.residual_sums = column.filled_sums
        fill_gaps(bins, model, target, fit, column.sums, column.residual_sums)
    for rung in range(column.rungs):
        quadratic_forms(column.kernels[rung].matrix, bins.count, column.residual_sums, target.start,
                        target.stop, model.width, column.quadratic + rung * model.width)
    if target.class_sums:
        find_table(model, target, column)


cdef void find_table(const NullModel* model, const Target* target, Column* column) noexcept nogil:
    """(E - WB)'Y over the observed rows."""
    cdef Py_ssize_t count = column.bins.count, width = padded(target.classes.count), b, c, i
    cdef const double* fitted
    memset(column.table, 0, count * width * sizeof(double))
    count_by_bin(&column.bins, &target.classes, width, 1, column.bins.tallies_of_parts,
                 column.table)
    if has_covariates(model):
        for i in range(model.n - column.bins.observed):
            fitted = fitted_at(column.bins.gaps[i], &column.bins, model, &column.fit)
            for b in range(count):
                column.table[b * width + target.classes.codes[column.bins.gaps[i]]] += fitted[b]
        add_product(column.table, count, model.groups.count + target.basis.count, width, -1,
                    Strided(column.fit.coefficients, 1, padded(count)), target.class_sums)
    for c in range(target.classes.count):
        for b in range(padded(count)):
            column.by_class[c * padded(count) + b] = column.table[b * width + c] if b < count else 0


cdef void find_class_products(Py_ssize_t classes, Symmetric between, Column* column) noexcept nogil:
    """TUT', where U has M's diagonal and twice what is above it: tr(KTUT') is tr(KTMT')."""
    cdef Py_ssize_t count = column.bins.count, width = padded(count), b, c, i
    cdef const double* by_class = column.by_class
    cdef double* spread = column.by_class + classes * width
    cdef vec even, odd  # two chains, so that no addition waits
    for b from 0 <= b < width by LANES:
        for c in range(classes):
            even, odd = load(by_class + c * width + b) * (between.diagonal[c] / 2), splat(0)
            for i in range(between.starts[c], between.starts[c + 1]):
                even, odd = odd, even + (
                    load(by_class + between.columns[i] * width + b) * between.entries[i])
            store(spread + c * width + b, (even + odd) * 2.0)
    set_product(column.class_products, count, classes, width,
                Strided(column.table, padded(classes), 1), spread)


cdef void observe_kernel(const NullModel* model, const Target* target, const TargetKernel* kernel,
                         Column* column) noexcept nogil:
    """Take one of a target's kernels in hand."""
    observe(&column.bins, model, target, kernel, column.sums + column.bins.count * model.width,
            &column.observed)
    # Its rows' variance is that of all rows' residuals, but the column has a freedom of its own.
    cdef double scale = (column.fit.freedom / (column.bins.observed - 1) * (model.n - 1)
                         / (model.n - model.groups.count - target.basis.count))
    column.observed.trace *= scale
    rescale(&column.observed.summary, scale)
    if not kernel.rank:
        find_class_products(target.classes.count, kernel.between, column)


cdef PairSums pair_sums(const NullModel* model, const Target* target, const TargetKernel* kernel,
                        Py_ssize_t rung, Column* column) noexcept nogil:
    """For the kernel in hand. Both parts add up over the slices of a column."""
    cdef const ColumnKernel* own = &column.kernels[rung]
    cdef Py_ssize_t count = column.bins.count, rank = kernel.rank, width = model.width, k
    cdef const double* sums = column.sums + kernel.start
    cdef const double* forms = column.quadratic + rung * width + kernel.start
    cdef double n = column.bins.observed, statistic = 0, diagonals = 0
    for k in range(count):
        diagonals += own.diagonal[k] * sums[k * width + rank]
    for k in range(rank):
        statistic += forms[k]
    if not rank:
        statistic = dot(own.matrix, column.class_products, count * padded(count))
        sums, rank, width = column.table, target.classes.count, padded(target.classes.count)
    if n < model.n:  # about R's mean m on the observed rows, L_ii loses 2 R_i . m
        for k in range(count):
            diagonals -= 2 * own.diagonal[k] * dot(sums + k * width, column.observed.means, rank)
    return PairSums(statistic, own.trace * column.observed.trace / column.fit.freedom
                    + n / (n - 2) * own.share * diagonals)


cdef double unbinned(const NullModel* model, const Target* target, double statistic,
                     Column* column) noexcept nogil:
    """From the `statistic` of the base kernels, which are in hand, to that of the column itself."""
    cdef const TargetKernel* base = target.kernels
    cdef const double* sums = column.residual_sums + base.start
    cdef Py_ssize_t step = model.width, rank = base.rank
    if not column.bins.has_offsets:
        return statistic
    if not rank:
        sums, step, rank = column.table, padded(target.classes.count), target.classes.count
    return statistic + lost_to_bins(&column.bins, model, target, sums, step, rank,
                                    &column.expansion)


cdef Tails find_tails(const NullModel* model, const TargetKernel* kernel, ColumnKernel* own,
                      double excess, Column* column) noexcept nogil:
    """Of a statistic's `excess` over what is expected. The deviation is 0 if there is no null."""
    cdef Summary* other = &column.observed.summary
    cdef bint is_refitted = column.bins.observed < model.n and has_covariates(model)
    cdef double least = LEAST_FREEDOM_WITH_GAPS if is_refitted else LEAST_FREEDOM
    if not (column.fit.freedom >= least and own.summary.sums.squares > 0
            and other.sums.squares > 0):
        return Tails(deviation=0, skewness=0, effective_rows=0, rough=False, score=0,
                     log_pearson3=0, log_pvalue=0)
    cdef Tails tails = pearson3_tails(column.fit.freedom + 1, &own.summary, other, excess)
    if is_far(tails.log_pearson3):
        find_leading(&column.bins, own)
        find_observed_leading(kernel, &column.observed)
        take_far_tail(&tails, &own.summary, other)
    return tails
