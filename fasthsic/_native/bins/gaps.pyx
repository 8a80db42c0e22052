"""A target's kernel on the rows that a column has, among which alone that column's null shuffles.

The sums of products of its features there are those on all rows less those on the gaps. They give
the trace and the norm exactly. The higher powers are those on all rows, moved as far as the
features' own skewness and kurtosis move, which is all but exact for two classes. Unmoved, they
reject up to 10% of true nulls at 0.1%, and moved 0.3%.
"""

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.matrices cimport (
    Strided, add_product, leading_eigenvalues, padded, set_product,
)
from fasthsic._native.bins.null_model cimport (
    Moments, NullModel, Partition, Span, Symmetric, Target, TargetKernel, row_of, widen_row,
)
from fasthsic._native.nulls.summary cimport LEADING, PowerSums, cubed_norm, u_squares
from fasthsic._native.simd cimport add_scaled, dot

cdef double LEAST_SQUARES = 1e-9  # of a kernel whose norm is 1 on all rows: less is rounding


cdef void carve_observed(Arena* arena, Py_ssize_t rank, Py_ssize_t classes,
                         Observed* observed) noexcept nogil:
    cdef Py_ssize_t width = padded(rank + 1)
    observed.means = take_doubles(arena, max(width, padded(classes)))
    observed.by_class = take_doubles(arena, 2 * classes)
    observed.gram = take_doubles(arena, width * width)
    observed.square = take_doubles(arena, width * width)
    observed.rows = take_doubles(arena, ROWS_AT_ONCE * width)


cdef void subtract_gap_products(const Bins* bins, const NullModel* model, Span span,
                                double* rows, double* gram) noexcept nogil:
    """gram -= V'V over the gaps, for some columns V of the array. `rows` is scratch."""
    cdef Py_ssize_t width = padded(span.count), gaps = bins.n - bins.observed, first, some, i
    memset(rows, 0, min(gaps, <Py_ssize_t>ROWS_AT_ONCE) * width * sizeof(double))
    for first from 0 <= first < gaps by ROWS_AT_ONCE:
        some = min(<Py_ssize_t>ROWS_AT_ONCE, gaps - first)
        for i in range(some):
            widen_row(row_of(model, bins.gaps[first + i]), span, rows + i * width)
        add_product(gram, span.count, some, width, -1, Strided(rows, 1, width), rows)


cdef inline Moments standardised(double rows, double trace, double norm_squared, double scatter,
                                 double skew, double cubes) noexcept nogil:
    """From the sums of d, (d - mean d)^2 and d r, and tr(S^2) and tr(S^3) for S = sum(rr')."""
    cdef double cubed = cubed_norm(norm_squared)
    cdef double fourths = (scatter + trace * trace / rows) / norm_squared
    return Moments(trace, u_squares(rows, rows - 1, trace, norm_squared, scatter),
                   rows * skew / cubed, (rows * fourths) ** 2, cubes / cubed)


cdef Moments of_features(const Bins* bins, const NullModel* model, const TargetKernel* kernel,
                         const double* gap_sums, Observed* observed) noexcept nogil:
    # With e = |R_i|^2 and the mean m of R, d = e - 2 R_i . m + |m|^2.
    cdef Py_ssize_t rank = kernel.rank, width = padded(rank + 1), k
    cdef double rows = bins.observed, scatter, skew = 0, mixed
    cdef double* gram = observed.gram
    cdef double* means = observed.means
    cdef double* with_diagonal = gram + rank * width
    memcpy(gram, kernel.gram, (rank + 1) * width * sizeof(double))
    subtract_gap_products(bins, model, Span(rank + 1, 0, kernel.start), observed.rows, gram)
    for k in range(rank + 1):
        means[k] = -gap_sums[kernel.start + k] / rows if gap_sums else 0
    for k in range(rank + 1):
        add_scaled(gram + k * width, means, -rows * means[k], rank + 1)
    scatter = with_diagonal[rank]
    for k in range(rank):
        gram[k * width + rank] = 0
        mixed = dot(gram + k * width, means, rank)
        scatter += 4 * means[k] * (mixed - with_diagonal[k])
        skew += (with_diagonal[k] - 2 * mixed) ** 2
    memset(with_diagonal, 0, width * sizeof(double))
    set_product(observed.square, rank + 1, rank, width, Strided(gram, width, 1), gram)
    cdef double trace = rows * (kernel.trace / bins.n + means[rank] - dot(means, means, rank))
    return standardised(rows, trace, dot(gram, gram, rank * width), scatter, skew,
                        dot(observed.square, gram, rank * width))


cdef void multiply(Symmetric matrix, Py_ssize_t count, const double* vector,
                   double* out) noexcept nogil:
    cdef Py_ssize_t c, i
    for c in range(count):
        out[c] = matrix.diagonal[c] * vector[c]
    for c in range(count):
        for i in range(matrix.starts[c], matrix.starts[c + 1]):
            out[c] += matrix.entries[i] * vector[matrix.columns[i]]
            out[matrix.columns[i]] += matrix.entries[i] * vector[c]


cdef Moments of_classes(const Bins* bins, const Partition* classes, Symmetric between,
                        Observed* observed) noexcept nogil:
    # With m the mean of each row of L = YMY', the centred entries are L_ij - m_i - m_j + mean(m).
    cdef Py_ssize_t count = classes.count, c, i
    cdef double rows = bins.observed, centre = 0, trace = 0, norm_squared = 0, scatter = 0, mean
    cdef double* sizes = observed.by_class
    cdef double* totals = observed.by_class + count
    memcpy(sizes, classes.sizes, count * sizeof(double))
    multiply(between, count, sizes, observed.means)
    for i in range(bins.n - bins.observed):
        sizes[classes.codes[bins.gaps[i]]] -= 1
    multiply(between, count, sizes, totals)
    for c in range(count):
        mean = totals[c] / rows
        observed.means[c] = mean - observed.means[c] / bins.n
        centre += sizes[c] * mean / rows
        trace += sizes[c] * (between.diagonal[c] - 2 * mean)
        scatter += sizes[c] * (between.diagonal[c] - 2 * mean) ** 2
        norm_squared += sizes[c] * (sizes[c] * between.diagonal[c] ** 2 - 2 * rows * mean * mean)
        for i in range(between.starts[c], between.starts[c + 1]):
            norm_squared += 2 * sizes[c] * sizes[between.columns[i]] * between.entries[i] ** 2
    norm_squared += (rows * centre) ** 2
    return standardised(rows, trace + rows * centre, norm_squared, scatter - trace * trace / rows,
                        0, norm_squared)


cdef Moments moments_without(const Bins* bins, const NullModel* model, const Target* target,
                             const TargetKernel* kernel, const double* gap_sums,
                             Observed* observed) noexcept nogil:
    """On the rows that are not gaps. `gap_sums` are the array's, or NULL if there are none."""
    if kernel.rank:
        return of_features(bins, model, kernel, gap_sums, observed)
    return of_classes(bins, &target.classes, kernel.between, observed)


cdef void observe(const Bins* bins, const NullModel* model, const Target* target,
                  const TargetKernel* kernel, const double* gap_sums,
                  Observed* observed) noexcept nogil:
    """Fill the trace and the summary and, if there are gaps, the means."""
    observed.trace, observed.summary = kernel.trace, kernel.summary
    observed.has_leading = bins.observed == bins.n or not kernel.rank
    if bins.observed == bins.n:
        return
    cdef Moments own = moments_without(bins, model, target, kernel, gap_sums, observed)
    cdef const Moments* whole = &kernel.moments
    cdef const PowerSums* sums = &kernel.summary.sums
    cdef double ratio = own.squares / whole.squares, squares = sums.squares * ratio
    cdef double rows = bins.observed, n = bins.n
    cdef Py_ssize_t k
    if not (squares > LEAST_SQUARES and whole.squares > 0):
        observed.summary.sums.squares = 0
        return
    cdef double skewness = n * sums.cubes / cubed_norm(sums.squares) + own.skewness - whole.skewness
    cdef double kurtosis = n * n * sums.fourths / sums.squares ** 2 * own.kurtosis / whole.kurtosis
    observed.trace *= own.trace / whole.trace
    observed.summary.sums = PowerSums(
        squares, skewness * cubed_norm(squares) / rows,
        max(kurtosis, skewness * skewness) * (squares / rows) ** 2,
        sums.triangles * cubed_norm(ratio) * own.triangles / whole.triangles)
    for k in range(LEADING):
        observed.summary.leading[k] *= sqrt(ratio)


cdef void find_observed_leading(const TargetKernel* kernel, Observed* observed) noexcept nogil:
    cdef Py_ssize_t count = kernel.rank + 1, k
    if observed.has_leading:
        return
    observed.has_leading = True
    cdef double norm_squared = dot(observed.gram, observed.gram, count * padded(count))
    leading_eigenvalues(observed.gram, observed.square, count, observed.rows,
                        observed.summary.leading)
    for k in range(LEADING):
        observed.summary.leading[k] *= sqrt(observed.summary.sums.squares / norm_squared)
