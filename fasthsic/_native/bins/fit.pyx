"""Least squares of a column's bin indicators E on the covariates' model W, on its observed rows.

W is the groups' indicators and then Q. With B = (W'W)^-1 W'E, the residuals E - WB have the sums
of products C = diag(sizes) - E'W B. Every function of the bins is thereby regressed too.
"""

from libc.math cimport NAN
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.bins.column cimport NO_BIN, Bins
from fasthsic._native.bins.gaps cimport ROWS_AT_ONCE, subtract_gap_products
from fasthsic._native.bins.matrices cimport (
    Strided, add_product, cholesky, padded, solve, transpose,
)
from fasthsic._native.bins.null_model cimport NullModel, Span, Target, column_of, row_of, widen_row
from fasthsic._native.bins.sums cimport count_by_bin
from fasthsic._native.simd cimport add_scaled, dot

# Q is in float32, so a smaller share of a square is lost in its rounding.
cdef double DEPENDENT = 1e-5, LEAST_VARIANCE = 1e-6


cdef void carve_fit(Arena* arena, const NullModel* model, Py_ssize_t bins, Fit* fit) noexcept nogil:
    cdef Py_ssize_t size = model.groups.count + model.most_rank, width = padded(bins)
    cdef Py_ssize_t rank = padded(model.most_rank)
    fit.coefficients = take_doubles(arena, size * width)
    fit.covariance = take_doubles(arena, bins * width)
    fit.root = take_doubles(arena, bins * width)
    fit.root_transposed = take_doubles(arena, bins * width)
    fit.moments = take_doubles(arena, size * width)
    fit.gram = take_doubles(arena, rank * rank)
    fit.gap_sums = take_doubles(arena, model.groups.count * rank)
    fit.gap_means = take_doubles(arena, model.groups.count * rank)
    fit.rows, fit.row = take_doubles(arena, ROWS_AT_ONCE * rank), take_doubles(arena, rank)
    fit.fitted, fit.slopes = take_doubles(arena, width), take_doubles(arena, size)


cdef inline double total(const double* row, Py_ssize_t count) noexcept nogil:
    cdef double result = 0
    cdef Py_ssize_t i
    for i in range(count):
        result += row[i]
    return result


cdef Py_ssize_t refit_without_gaps(const Bins* bins, const NullModel* model,
                                   Fit* fit) noexcept nogil:
    """Correct B, as Q is neither centred nor orthonormal on the observed rows; return its rank.

    By the Frisch-Waugh theorem, Q is centred there within groups, in which its mean is -gap_means.
    """
    cdef Py_ssize_t groups = model.groups.count, rank = fit.basis.count, step = padded(rank)
    cdef Py_ssize_t width = padded(bins.count), i, k, g
    cdef double* slopes = fit.coefficients + groups * width
    cdef double rows
    memset(fit.gram, 0, rank * step * sizeof(double))
    for k in range(rank):
        fit.gram[k * step + k] = 1
    subtract_gap_products(bins, model, fit.basis, fit.rows, fit.gram)
    memset(fit.gap_sums, 0, groups * step * sizeof(double))
    for i in range(bins.n - bins.observed):
        widen_row(row_of(model, bins.gaps[i]), fit.basis, fit.row)
        add_scaled(fit.gap_sums + model.groups.codes[bins.gaps[i]] * step, fit.row, 1, rank)
    for g in range(groups):
        rows = total(fit.moments + g * width, bins.count)
        for k in range(step):
            fit.gap_means[g * step + k] = fit.gap_sums[g * step + k] / rows if rows else 0
    add_product(fit.gram, rank, groups, step, -1, Strided(fit.gap_means, 1, step), fit.gap_sums)
    add_product(slopes, rank, groups, width, 1, Strided(fit.gap_means, 1, step), fit.moments)
    cdef Py_ssize_t kept = cholesky(fit.gram, rank, DEPENDENT)
    solve(fit.gram, rank, slopes, width)
    add_product(fit.coefficients, groups, rank, width, 1, Strided(fit.gap_means, step, 1), slopes)
    return kept


cdef void fit_bins(const Bins* bins, const NullModel* model, Span basis, const double* sums,
                   Fit* fit) noexcept nogil:
    """From the `sums` by bin of the model's array."""
    cdef Py_ssize_t groups = model.groups.count, size = groups + basis.count, count = bins.count
    cdef Py_ssize_t width = padded(count), k, b
    cdef double rows
    fit.basis = basis
    memset(fit.moments, 0, size * width * sizeof(double))
    count_by_bin(bins, &model.groups, 1, width, bins.tallies_of_parts, fit.moments)
    for k in range(basis.count):
        for b in range(count):
            fit.moments[(groups + k) * width + b] = sums[b * model.width + column_of(basis, k)]
    memcpy(fit.coefficients, fit.moments, size * width * sizeof(double))
    fit.freedom = bins.observed
    for k in range(groups):
        rows = total(fit.moments + k * width, count)
        if rows:
            fit.freedom -= 1
            for b in range(count):
                fit.coefficients[k * width + b] /= rows
    fit.freedom -= refit_without_gaps(bins, model, fit) if bins.observed < bins.n else basis.count
    memset(fit.covariance, 0, count * width * sizeof(double))
    for b in range(count):
        fit.covariance[b * width + b] = bins.sizes[b]
    add_product(fit.covariance, count, size, width, -1, Strided(fit.moments, 1, width),
                fit.coefficients)
    memcpy(fit.root, fit.covariance, count * width * sizeof(double))
    cholesky(fit.root, count, LEAST_VARIANCE * (1 + bins.observed / 100.0))
    transpose(fit.root, count, fit.root_transposed)


cdef const double* fitted_at(Py_ssize_t row, const Bins* bins, const NullModel* model,
                             const Fit* fit) noexcept nogil:
    """(bins,): that row of WB, until the next call."""
    cdef Py_ssize_t width = padded(bins.count)
    widen_row(row_of(model, row), fit.basis, fit.row)
    memcpy(fit.fitted, fit.coefficients + model.groups.codes[row] * width, width * sizeof(double))
    add_product(fit.fitted, 1, fit.basis.count, width, 1, Strided(fit.row, 0, 1),
                fit.coefficients + model.groups.count * width)
    return fit.fitted


cdef void fill_gaps(const Bins* bins, const NullModel* model, const Target* target, const Fit* fit,
                    const double* sums, double* out) noexcept nogil:
    """Copy a target's `sums`, with each gap's row shared among the bins by its fitted values.

    A column R that is orthogonal to W then has the sums (E - WB)'R over the observed rows.
    """
    cdef const double* fitted
    cdef const float* row
    cdef Py_ssize_t i, b, k
    for b in range(bins.count):
        for k in range(b * model.width + target.start, b * model.width + target.stop):
            out[k] = sums[k]
    for i in range(bins.n - bins.observed):
        fitted, row = fitted_at(bins.gaps[i], bins, model, fit), row_of(model, bins.gaps[i])
        for b in range(bins.count):
            for k in range(target.start, target.stop):
                out[b * model.width + k] += fitted[b] * row[k]


cdef inline double* tame_places(const Bins* bins, const Fit* fit) noexcept nogil:
    cdef Py_ssize_t b
    for b in range(bins.count):
        fit.fitted[b] = bins.places[b] if bins.is_tame[b] else 0
    return fit.fitted


cdef double explained_squares(const Bins* bins, const Fit* fit) noexcept nogil:
    """The sum of squares that the model takes from the places of the tame rows."""
    cdef const double* places = tame_places(bins, fit)
    cdef double explained = 0
    cdef Py_ssize_t b
    for b in range(bins.count):
        explained += places[b] * (bins.sizes[b] * places[b] - dot(
            fit.covariance + b * padded(bins.count), places, bins.count))
    return explained


cdef void residual_values(const Bins* bins, const NullModel* model, const Fit* fit,
                          double* out) noexcept nogil:
    """Fill `out` (n,) with z less the fit of its places. Wild values and gaps stay as they are."""
    cdef Py_ssize_t groups = model.groups.count, i, k, row
    cdef const double* places = tame_places(bins, fit)
    cdef double least = 0, greatest = 0, fitted, place
    for k in range(groups + fit.basis.count):
        fit.slopes[k] = dot(fit.coefficients + k * padded(bins.count), places, bins.count)
    for k in range(bins.count):
        least, greatest = min(least, places[k] - 1), max(greatest, places[k] + 1)
    if bins.unlisted != NO_BIN:
        for row in range(bins.n):
            out[row] = bins.places[bins.unlisted] + bins.unlisted_offset
    for k in range(bins.count + 1):
        place = NAN if k == bins.count or k == bins.kept_gaps else bins.places[k]
        for i in range(bins.starts[k], bins.starts[k + 1]):
            out[bins.rows[i]] = place + (bins.unlisted_offset + bins.offsets[i]
                                         if bins.has_offsets else 0)
    for row in range(bins.n):
        if least < out[row] < greatest:
            widen_row(row_of(model, row), fit.basis, fit.row)
            fitted = fit.slopes[model.groups.codes[row]]
            out[row] -= fitted + dot(fit.slopes + groups, fit.row, fit.basis.count)
