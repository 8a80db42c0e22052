"""Each column against some targets, where only groups of rows are independent.

A column has three features f, which are functions of its bins. Their slopes b on the covariates'
basis Q come from within the groups. A group then gives its mean of f - Qb, and its own slope of
that on each feature of a target. `group_regression.pyx` compares those across the groups.
"""

import numpy as np

from libc.math cimport copysign, sqrt
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.bins.column cimport NO_BIN, Bins, bin_column, carve_bins, most_bins
from fasthsic._native.bins.core_model cimport CoreModel
from fasthsic._native.bins.fit cimport Fit, carve_fit, fit_bins
from fasthsic._native.bins.group_regression cimport (
    FEATURES, Nuisance, Regression, Slope, Work, carve_work, regress,
)
from fasthsic._native.bins.matrices cimport Strided, add_product, padded, set_product
from fasthsic._native.bins.null_model cimport NullModel, Span, row_of, widen_row
from fasthsic._native.bins.sums cimport sum_by_bin
from fasthsic._native.cells.column cimport CATEGORICAL, CONSTANT, INVALID
from fasthsic._native.reading.chunks cimport Chunk, ColumnLimits, Entries, visit_columns
from fasthsic._native.simd cimport LANES, load, store

cdef enum:
    ONE = FEATURES  # the features are followed by a constant, whose sums count the observed rows

cdef double LEAST_VARIANCE = 1e-6  # of a feature within groups: Q is in float32
cdef double UNIT = 1

cdef struct Facts:
    double sigma
    double ties  # the chance that two rows share a bin
    Py_ssize_t observed, is_invalid, is_categorical
    float[FEATURES] noise  # each feature's variance within groups, as a share of its whole one
    float[FEATURES] within_squares

cdef struct Job:
    NullModel model  # its groups are the independent ones
    ColumnLimits limits
    bint keep_gaps
    Nuisance nuisance
    Py_ssize_t targets, count, varying  # the features of all; and again, if any varies in a group
    const Py_ssize_t* starts  # (targets + 1,): of each target's features
    const Py_ssize_t* between_counts  # (targets,): how many of them are compared between groups
    const double* means  # (groups, count)
    const double* within  # (n, varying): t, which sums to 0 in each group
    const double* within_squares  # (varying, groups)
    const double* within_basis  # (varying * groups, rank): each group's sums of t Q
    Facts* facts  # out: (selected,)
    Slope* slopes  # out: (selected, 2, count, FEATURES), between and within groups; 0 on entry

cdef struct Buffers:
    # Rows are FEATURES + 1 wide, and padded.
    Bins bins
    Fit fit
    Work work
    double* features  # (bins + 1,); the last is for gaps, and 0
    double* basis_sums  # (bins + 1, the model's width)
    double* moments  # (rank,): Q'f
    double* slopes  # (rank,): b
    double* sums  # (groups,): of f
    double* means  # (groups,)
    double* contrasts  # (varying, groups): the sums of t f, and then each group's slope
    double* row
    # Plain vectors.
    double* noise  # (FEATURES,)
    double* sizes  # (groups,)
    double* squares  # (varying, groups): of t over the observed rows


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* own = <Buffers*>out
    cdef Py_ssize_t bins = most_bins(job.limits.n), groups = job.model.groups.count
    cdef Py_ssize_t width = padded(FEATURES + 1), most = 1, t
    for t in range(job.targets):
        most = max(most, job.between_counts[t])
    carve_bins(arena, job.limits, &own.bins)
    if job.model.rank:
        carve_fit(arena, &job.model, bins, &own.fit)
    carve_work(arena, groups, most, &job.nuisance, &own.work)
    own.features, own.row = take_doubles(arena, bins * width), take_doubles(arena, width)
    own.basis_sums = take_doubles(arena, bins * job.model.width)
    own.moments = take_doubles(arena, job.model.rank * width)
    own.slopes = take_doubles(arena, job.model.rank * width)
    own.sums, own.means = take_doubles(arena, groups * width), take_doubles(arena, groups * width)
    own.contrasts = take_doubles(arena, job.varying * groups * width)
    own.noise = take_doubles(arena, FEATURES)
    own.sizes, own.squares = take_doubles(arena, groups), take_doubles(arena, job.varying * groups)


cdef inline void add_row(double* target, const double* source, double scale) noexcept nogil:
    cdef Py_ssize_t k
    for k from 0 <= k <= FEATURES by LANES:
        store(target + k, load(target + k) + load(source + k) * scale)


cdef void choose_features(const Bins* bins, double* features) noexcept nogil:
    """Numbers have their line, and the square and the cube of their centred rank; wild values and
    gaps take the cube's place. Categories have the indicators of the commonest ones.
    """
    cdef Py_ssize_t width = padded(FEATURES + 1), place, b, c
    cdef bint all_tame = True
    cdef double rank
    cdef double* row
    memset(features, 0, (bins.count + 1) * width * sizeof(double))
    for b in range(bins.count):
        all_tame = all_tame and bins.is_tame[b]
    for b in range(bins.count):
        row, place, rank = features + b * width, 0, 0
        row[ONE] = 1
        if bins.form == CATEGORICAL:
            for c in range(bins.count):
                if bins.sizes[c] > bins.sizes[b] or (bins.sizes[c] == bins.sizes[b] and c < b):
                    place += 1
            if place < FEATURES:
                row[place] = 1
        elif bins.is_tame[b]:
            for c in range(bins.count):
                if bins.is_tame[c] and c != b:
                    rank += copysign(bins.sizes[c], bins.places[b] - bins.places[c])
            rank /= bins.observed
            row[0], row[1], row[2] = bins.places[b], rank * rank, rank ** 3 if all_tame else 0
        else:
            row[2] = 1


cdef inline double mean_product(const Bins* bins, const double* a, const double* b) noexcept nogil:
    cdef Py_ssize_t width = padded(FEATURES + 1), k
    cdef double total = 0
    for k in range(bins.count):
        total += bins.sizes[k] * a[k * width] * b[k * width]
    return total / bins.observed


cdef void orthonormalise(const Bins* bins, double* features) noexcept nogil:
    """Gram and Schmidt's process, from the constant on. A feature that adds nothing becomes 0."""
    cdef Py_ssize_t width = padded(FEATURES + 1), earlier, j, i, b
    cdef double whole, left, product
    for j in range(FEATURES):
        whole = mean_product(bins, features + j, features + j)
        for i in range(j + 1):
            earlier = i - 1 if i else ONE
            product = mean_product(bins, features + j, features + earlier)
            for b in range(bins.count):
                features[b * width + j] -= product * features[b * width + earlier]
        left = mean_product(bins, features + j, features + j)
        for b in range(bins.count):
            features[b * width + j] *= 1 / sqrt(left) if left > 1e-12 * whole else 0


cdef void sum_by_group(const Job* job, Buffers* own) noexcept nogil:
    """Fill the sums and the contrasts, at a cost that follows the listed rows."""
    cdef const Bins* bins = &own.bins
    cdef Py_ssize_t width = padded(FEATURES + 1), groups = job.model.groups.count, b, i, k, row, g
    cdef const double* base = own.features + width * (
        bins.count if bins.unlisted == NO_BIN else bins.unlisted)
    memset(own.sums, 0, groups * width * sizeof(double))
    memset(own.contrasts, 0, job.varying * groups * width * sizeof(double))
    for g in range(groups):
        add_row(own.sums + g * width, base, job.model.groups.sizes[g])
    for b in range(bins.count + 1):
        if b == bins.unlisted:
            continue
        memcpy(own.row, own.features + b * width, width * sizeof(double))
        add_row(own.row, base, -1)
        for i in range(bins.starts[b], bins.starts[b + 1]):
            row = bins.rows[i]
            g = job.model.groups.codes[row]
            add_row(own.sums + g * width, own.row, 1)
            for k in range(job.varying):
                add_row(own.contrasts + (k * groups + g) * width, own.row,
                        job.within[row * job.varying + k])


cdef void fit_covariates(const NullModel* model, Buffers* own) noexcept nogil:
    """Fill the moments and the slopes, which are the same unless there are gaps."""
    cdef const Bins* bins = &own.bins
    cdef Py_ssize_t width = padded(FEATURES + 1), step = padded(bins.count), k
    sum_by_bin(bins, model, own.basis_sums)
    set_product(own.moments, model.rank, bins.count, width,
                Strided(own.basis_sums, 1, model.width), own.features)
    memcpy(own.slopes, own.moments, model.rank * width * sizeof(double))
    if bins.observed < bins.n:
        fit_bins(bins, model, Span(model.rank, model.rank, 0), own.basis_sums, &own.fit)
        set_product(own.slopes, model.rank, bins.count, width,
                    Strided(own.fit.coefficients + model.groups.count * step, step, 1),
                    own.features)
    for k in range(model.rank):
        own.slopes[k * width + ONE] = 0


cdef void allow_for_gaps(const Job* job, Buffers* own) noexcept nogil:
    """Sums of Q are known over all of a group's rows, so a gap is given its fitted value."""
    cdef const NullModel* model = &job.model
    cdef Py_ssize_t width = padded(FEATURES + 1), groups = model.groups.count, i, k, row, g
    cdef double t
    memset(own.row, 0, width * sizeof(double))
    for i in range(own.bins.n - own.bins.observed):
        row = own.bins.gaps[i]
        g = model.groups.codes[row]
        if model.rank:
            widen_row(row_of(model, row), Span(model.rank, model.rank, 0), own.fit.row)
            set_product(own.row, 1, model.rank, width, Strided(own.fit.row, 0, 1), own.slopes)
        add_row(own.means + g * width, own.row, 1)
        for k in range(job.varying):
            t = job.within[row * job.varying + k]
            add_row(own.contrasts + (k * groups + g) * width, own.row, t)
            own.squares[k * groups + g] -= t * t


cdef void find_means(const Job* job, Buffers* own, Facts* facts) noexcept nogil:
    """Fill the sizes, each group's mean of f - Qb for Q centred in it, and the noise."""
    cdef Py_ssize_t width = padded(FEATURES + 1), rank = job.model.rank, g, j
    cdef double freedom = own.bins.observed - rank, whole, squares
    for g in range(job.model.groups.count):
        own.sizes[g] = own.sums[g * width + ONE]
        if own.sizes[g] > 0:
            freedom -= 1
        for j in range(FEATURES):
            own.means[g * width + j] /= max(own.sizes[g], 1.0)
    for j in range(FEATURES):
        whole = mean_product(&own.bins, own.features + j, own.features + j)
        squares = whole * own.bins.observed
        for g in range(job.model.groups.count):
            squares -= own.means[g * width + j] * own.sums[g * width + j]
        for g in range(rank):
            squares -= own.slopes[g * width + j] * own.moments[g * width + j]
        facts.within_squares[j] = squares = max(squares, 0.0) if freedom > 0 else 0
        facts.noise[j] = own.noise[j] = whole * max(squares / max(freedom, 1.0), LEAST_VARIANCE)


cdef void find_contrasts(const Job* job, Buffers* own) noexcept nogil:
    """Turn each group's sums of t f into its slope of f - Qb on t, over its observed rows."""
    cdef Py_ssize_t width = padded(FEATURES + 1), groups = job.model.groups.count, k, g, j
    cdef double total, squares
    cdef double* contrast
    if job.model.rank:
        add_product(own.contrasts, job.varying * groups, job.model.rank, width, -1,
                    Strided(job.within_basis, job.model.rank, 1), own.slopes)
    for k in range(job.varying):
        for g in range(groups):
            contrast = own.contrasts + (k * groups + g) * width
            total = contrast[ONE]  # of t, which only gaps keep from being 0
            squares = own.squares[k * groups + g] - total * total / max(own.sizes[g], 1.0)
            if not squares > 1e-9 * job.within_squares[k * groups + g] + 1e-12:
                squares = 0
            own.squares[k * groups + g], squares = squares, 1 / squares if squares else 0
            for j in range(FEATURES):
                contrast[j] = (contrast[j] - total * own.means[g * width + j]) * squares


cdef void visit(void* data, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* own = <Buffers*>scratch
    cdef Facts* facts = job.facts + index
    cdef Slope* out = job.slopes + index * 2 * job.count * FEATURES
    cdef Py_ssize_t width = padded(FEATURES + 1), groups = job.model.groups.count, k
    cdef Regression regression
    bin_column(entries, job.keep_gaps, &own.bins)
    facts.sigma, facts.observed = own.bins.sigma, own.bins.observed
    facts.is_invalid, facts.is_categorical = own.bins.form == INVALID, entries.categorical
    if own.bins.form == INVALID or own.bins.form == CONSTANT:
        return
    for k in range(own.bins.count):
        facts.ties += (own.bins.sizes[k] / own.bins.observed) ** 2
    choose_features(&own.bins, own.features)
    orthonormalise(&own.bins, own.features)
    sum_by_group(job, own)
    if job.model.rank:
        fit_covariates(&job.model, own)
    memcpy(own.means, own.sums, groups * width * sizeof(double))
    memcpy(own.squares, job.within_squares, job.varying * groups * sizeof(double))
    allow_for_gaps(job, own)
    find_means(job, own, facts)
    find_contrasts(job, own)
    if job.model.rank:
        add_product(own.means, groups, job.model.rank, width, -1,
                    Strided(job.nuisance.shifts, job.model.rank, 1), own.slopes)
    for k in range(job.targets):
        regression = Regression(groups, own.means, own.sizes, own.noise, job.between_counts[k],
                                job.count, job.means + job.starts[k], &job.nuisance)
        if regression.count:
            regress(&regression, &own.work, out + job.starts[k] * FEATURES)
    for k in range(job.varying):
        regression = Regression(groups, own.contrasts + k * groups * width,
                                own.squares + k * groups, own.noise, 1, 0, &UNIT, NULL)
        regress(&regression, &own.work, out + (job.count + k) * FEATURES)


cdef Facts _facts
cdef Slope _slope
FACTS = np.asarray(<Facts[:1]>&_facts).dtype
SLOPE = np.asarray(<Slope[:1]>&_slope).dtype


cdef class GroupModel(CoreModel):
    """Of a `_columns.by_group.GroupDesign`."""

    cdef Job job

    def __init__(self, design):
        policy, between = design.within_groups.nan_policy, design.between_groups
        super().__init__(design.within_groups, policy in ("omit", "keep"))
        basis = np.zeros((self.view.groups.count, padded(len(between.basis))))
        basis[:, : len(between.basis)] = between.basis.T * sqrt(len(basis))
        self.job.model, self.job.keep_gaps = self.view, policy == "keep"
        self.job.nuisance = Nuisance(self.partition(between.groups), len(between.basis),
                                     self.doubles(basis), self.view.rank,
                                     self.doubles(design.shifts.T))
        self.job.targets, self.job.count = len(design.between_counts), len(design.means)
        self.job.starts = <const Py_ssize_t*>self.keep(design.starts, np.intp)
        self.job.between_counts = <const Py_ssize_t*>self.keep(design.between_counts, np.intp)
        self.job.means = self.doubles(design.means.T)
        self.job.varying, self.job.within = len(design.within), self.doubles(design.within.T)
        self.job.within_squares = self.doubles(design.within_squares)
        self.job.within_basis = self.doubles(design.within_basis)

    def regress_columns(self, Chunk chunk, const Py_ssize_t[::1] selection):
        """Records of Facts, (columns,); and of Slope, (columns, 2, targets' features, FEATURES)."""
        self.check(chunk)
        facts = np.zeros(selection.shape[0], FACTS)
        slopes = np.zeros((selection.shape[0], 2, self.job.count, FEATURES), SLOPE)
        cdef Job job = self.job
        job.limits = chunk.limits
        job.facts = <Facts*><size_t>facts.ctypes.data
        job.slopes = <Slope*><size_t>slopes.ctypes.data
        visit_columns(visit, &job, chunk, selection, 4 + job.varying + self.view.width / 30.0,
                      (job.targets + job.varying) * (2000.0 + 50.0 * self.view.groups.count),
                      Scratch(sizeof(Buffers), carve, &job))
        return facts, slopes
