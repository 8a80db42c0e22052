"""Random-effects regression, with a row for each group, of a column's features on a target's.

A group of size m weighs w = 1 / (tau^2 + noise / m), for DerSimonian and Laird's estimate of the
variance tau^2 between groups. A slope's variance is Knapp and Hartung's, from the weighted
residuals, or White's sandwich if that is larger; and never less than it would be for tau = 0.
"""

from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.bins.matrices cimport (
    Strided, add_product, cholesky, padded, set_product, solve,
)
from fasthsic._native.bins.null_model cimport Partition
from fasthsic._native.simd cimport LANES, load, store

cdef double LEAST_FREEDOM = 2
cdef double LEAST_VARIANCE = 1e-8  # of what started as 1: less is rounding


cdef void carve_work(Arena* arena, Py_ssize_t groups, Py_ssize_t regressors,
                     const Nuisance* nuisance, Work* work) noexcept nogil:
    cdef Py_ssize_t width = padded(max(regressors + FEATURES, nuisance.rank))
    work.weights, work.residuals = take_doubles(arena, groups), take_doubles(arena, groups)
    work.table = take_doubles(arena, groups * padded(regressors + FEATURES))
    work.basis = take_doubles(arena, groups * padded(nuisance.rank))
    work.weighted = take_doubles(arena, groups * width)
    work.block_sums = take_doubles(arena, nuisance.blocks.count * width)
    work.block_weights = take_doubles(arena, nuisance.blocks.count)
    work.gram, work.factor = take_doubles(arena, width * width), take_doubles(arena, width * width)
    work.coefficients = take_doubles(arena, width * width)
    work.shift_sums = take_doubles(arena, nuisance.slopes * width)


cdef inline void weigh(const double* matrix, Py_ssize_t rows, Py_ssize_t width,
                       Work* work) noexcept nogil:
    cdef Py_ssize_t g, k
    for g in range(rows):
        for k from g * width <= k < (g + 1) * width by LANES:
            store(work.weighted + k, load(matrix + k) * work.weights[g])


cdef Py_ssize_t centre(double* matrix, Py_ssize_t rows, Py_ssize_t width, const Partition* blocks,
                       Work* work) noexcept nogil:
    """Take out each block's weighted mean, and return how many blocks have one."""
    cdef Py_ssize_t found = 0, g, k
    cdef double* sums
    memset(work.block_sums, 0, blocks.count * width * sizeof(double))
    memset(work.block_weights, 0, blocks.count * sizeof(double))
    for g in range(rows):
        sums = work.block_sums + blocks.codes[g] * width
        work.block_weights[blocks.codes[g]] += work.weights[g]
        for k from 0 <= k < width by LANES:
            store(sums + k, load(sums + k) + load(matrix + g * width + k) * work.weights[g])
    for g in range(blocks.count):
        if work.block_weights[g] > 0:
            found += 1
            for k in range(width):
                work.block_sums[g * width + k] /= work.block_weights[g]
    for g in range(rows):
        sums = work.block_sums + blocks.codes[g] * width
        for k from 0 <= k < width by LANES:
            store(matrix + g * width + k, load(matrix + g * width + k) - load(sums + k))
    return found


cdef Py_ssize_t take_out(const Nuisance* nuisance, Py_ssize_t rows, Py_ssize_t width,
                         Work* work) noexcept nogil:
    """Replace the table by its weighted residuals, and return the rank of the nuisance."""
    cdef Py_ssize_t count = nuisance.rank, step = padded(count)
    cdef Py_ssize_t rank = centre(work.table, rows, width, &nuisance.blocks, work)
    if count:
        memcpy(work.basis, nuisance.basis, rows * step * sizeof(double))
        centre(work.basis, rows, step, &nuisance.blocks, work)
        weigh(work.basis, rows, step, work)
        set_product(work.factor, count, rows, step, Strided(work.weighted, 1, step), work.basis)
        set_product(work.coefficients, count, rows, width, Strided(work.weighted, 1, step),
                    work.table)
        rank += cholesky(work.factor, count, LEAST_VARIANCE * rows)
        solve(work.factor, count, work.coefficients, width)
        add_product(work.table, rows, count, width, -1, Strided(work.basis, step, 1),
                    work.coefficients)
    return rank


cdef Py_ssize_t fit(const Regression* regression, Work* work) noexcept nogil:
    """Fill the table, its weighted form, its Gram matrix and its coefficients; return the rank."""
    cdef Py_ssize_t rows = regression.groups, count = regression.count, rank = 0, g, k
    cdef Py_ssize_t width = padded(count + FEATURES), step = padded(FEATURES + 1)
    memset(work.table, 0, rows * width * sizeof(double))
    for g in range(rows):
        for k in range(count):
            work.table[g * width + k] = regression.regressors[g * regression.step + k]
        for k in range(FEATURES):
            work.table[g * width + count + k] = regression.responses[g * step + k]
    if regression.nuisance:
        rank = take_out(regression.nuisance, rows, width, work)
    weigh(work.table, rows, width, work)
    set_product(work.gram, count + FEATURES, rows, width, Strided(work.weighted, 1, width),
                work.table)
    memset(work.factor, 0, count * padded(count) * sizeof(double))
    for k in range(count):
        memcpy(work.factor + k * padded(count), work.gram + k * width, count * sizeof(double))
    memcpy(work.coefficients, work.gram, count * width * sizeof(double))
    rank += cholesky(work.factor, count, LEAST_VARIANCE * rows)
    solve(work.factor, count, work.coefficients, width)
    return rank


cdef double residual_squares(Py_ssize_t count, Py_ssize_t j, const Work* work) noexcept nogil:
    cdef Py_ssize_t width = padded(count + FEATURES), own = count + j, k
    cdef double squares = work.gram[own * width + own]
    for k in range(count):
        squares -= work.coefficients[k * width + own] * work.gram[k * width + own]
    return max(squares, 0.0)


cdef double set_weights(const Regression* regression, double between, double noise,
                        Py_ssize_t present, Work* work) noexcept nogil:
    """Return the variance of a response whose weight is 1."""
    cdef double total = 0
    cdef Py_ssize_t g
    for g in range(regression.groups):
        work.weights[g] = regression.sizes[g] / (between * regression.sizes[g] + noise)
    for g in range(regression.groups):
        total += work.weights[g]
    cdef double typical = present / total
    for g in range(regression.groups):
        work.weights[g] *= typical
    return typical


cdef void describe(const Regression* regression, Py_ssize_t j, Py_ssize_t present, double freedom,
                   double between_share, double typical, Work* work, Slope* out) noexcept nogil:
    """The slopes of response j, after its fit. tau^2 is `between_share` of the `typical` variance.

    With a the regressor, a slope is c'x for c = wa / sum(wa^2). Its variance changes with tau^2 as
    |c|^2, and the estimate of tau^2 has the variance 2 / sum(w^2): that gives Satterthwaite's
    degrees of freedom.
    """
    cdef Py_ssize_t rows = regression.groups, count = regression.count, own = count + j, g, k
    cdef Py_ssize_t width = padded(count + FEATURES)
    cdef Py_ssize_t slopes = regression.nuisance.slopes if regression.nuisance else 0
    cdef double squares = residual_squares(count, j, work), total = work.gram[own * width + own]
    cdef double weight_squares = 0, information, contrast, length, sandwich, shared
    cdef Slope* slope
    for g in range(rows):
        work.residuals[g] = work.table[g * width + own]
        for k in range(count):
            work.residuals[g] -= work.table[g * width + k] * work.coefficients[k * width + own]
        weight_squares += work.weights[g] * work.weights[g]
    if slopes:
        set_product(work.shift_sums, slopes, rows, width,
                    Strided(regression.nuisance.shifts, 1, slopes), work.weighted)
    for k in range(count):
        slope, information = out + k * FEATURES + j, work.gram[k * width + k]
        if not (information > LEAST_VARIANCE * rows and total > LEAST_VARIANCE * rows):
            continue
        length = sandwich = shared = 0
        for g in range(rows):
            contrast = work.weighted[g * width + k] * work.weighted[g * width + k]
            length += contrast
            sandwich += contrast * work.residuals[g] * work.residuals[g]
        for g in range(slopes):
            shared += work.shift_sums[g * width + k] * work.shift_sums[g * width + k]
        slope.estimate, slope.information = work.gram[k * width + own] / information, information
        slope.variance, slope.null_variance = squares / freedom, total / (freedom + 1)
        slope.inflation = max(sandwich * present / (information * squares + 1e-100), 1.0)
        slope.least = typical * max(1 - between_share * length / information, 0.0)
        slope.shared = regression.noise[j] * shared / (information * information)
        slope.freedom = max(1.0, freedom * min(
            weight_squares / present * (information / length) ** 2, 1.0))


cdef void regress(const Regression* regression, Work* work, Slope* out) noexcept nogil:
    """Fill `out` (count, FEATURES), which is 0 on entry. A response without noise is passed by."""
    cdef Py_ssize_t count = regression.count, width = padded(count + FEATURES), present = 0, g, j, k
    cdef double rows = 0, squares = 0, noise, typical
    cdef double[FEATURES] between
    cdef Slope* slope
    for g in range(regression.groups):
        present += 1 if regression.sizes[g] > 0 else 0
        rows, squares = rows + regression.sizes[g], squares + regression.sizes[g] ** 2
    if present <= LEAST_FREEDOM:
        return
    cdef double mean_size = 1 / set_weights(regression, 0, 1, present, work)
    cdef double freedom = present - fit(regression, work)
    if freedom < LEAST_FREEDOM:
        return
    for j in range(FEATURES):
        noise = regression.noise[j]
        between[j] = max(mean_size * residual_squares(count, j, work) / freedom - noise, 0.0) * (
            (present - 1) / (rows - squares / rows))
        for k in range(count):
            slope = out + k * FEATURES + j
            slope.product = mean_size * work.gram[k * width + count + j]
            slope.response_squares = mean_size * work.gram[(count + j) * (width + 1)]
            slope.regressor_squares = mean_size * work.gram[k * (width + 1)]
    for j in range(FEATURES):
        if regression.noise[j] > 0:
            typical = set_weights(regression, between[j], regression.noise[j], present, work)
            if squares * present > rows * rows * (1 + 1e-12):  # equal sizes have equal weights
                freedom = max(<double>(present - fit(regression, work)), 1.0)
            describe(regression, j, present, freedom, between[j] / typical, typical, work, out)
