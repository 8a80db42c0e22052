"""A column's kernel on its bins, and the summary of it that a null depends on.

Without covariates those are exact, of the U-centred kernel A. With them, what is left of K has the
eigenvalues of KC, which give the norm and the triangles; the entries keep the shape of A's.
"""

from libc.math cimport sqrt
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.fit cimport Fit
from fasthsic._native.bins.matrices cimport Strided, leading_eigenvalues, padded, set_product
from fasthsic._native.cells.column cimport CATEGORICAL, Group
from fasthsic._native.nulls.summary cimport (
    LEADING, PowerSums, Summary, cubed_norm, rescale, to_python, u_squares,
)
from fasthsic._native.simd cimport (
    LANES, STEP, dot, exp_minus, lane_sum, load, splat, store, vec, vector_sqrt,
)

cdef double LEAST_SQUARES = 1e-9  # of |A|^2, for entries up to 1: less is a lone row's rounding
cdef double LEAST_SHARE = 1e-4  # of a kernel: less is the rounding of one that the model determines


cdef void carve_kernel(Arena* arena, Py_ssize_t bins, ColumnKernel* kernel) noexcept nogil:
    cdef Py_ssize_t width = padded(bins)
    kernel.matrix = take_doubles(arena, bins * width + STEP)  # to which `exp_minus` rounds up
    kernel.diagonal, kernel.vectors = take_doubles(arena, width), take_doubles(arena, 2 * width)
    kernel.operator = take_doubles(arena, bins * width)
    kernel.square = take_doubles(arena, bins * width)


cdef inline double* padded_copy(const double* vector, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t b
    for b in range(padded(count)):
        out[b] = vector[b] if b < count else 0
    return out


cdef inline void subtract_offsets(const double* matrix, Py_ssize_t count, const double* offsets,
                                  double* out) noexcept nogil:
    """out[g, h] = matrix[g, h] - offsets[g] - offsets[h], and 0 in the padding."""
    cdef Py_ssize_t width = padded(count), g, h
    cdef double[LANES] is_entry  # in a row's last vector
    cdef vec kept, shift
    for h in range(LANES):
        is_entry[h] = width - LANES + h < count
    for h from 0 <= h < width by LANES:
        kept, shift = load(is_entry) if h + LANES == width else splat(1), load(offsets + h)
        for g in range(count):
            store(out + g * width + h, (load(matrix + g * width + h) - shift - offsets[g]) * kept)


cdef void fill_kernel(const Bins* bins, double bandwidth, ColumnKernel* kernel) noexcept nogil:
    """Fill the matrix, the diagonal and the whole trace."""
    cdef Py_ssize_t count = bins.count, width = padded(count), g, h
    cdef double* matrix = kernel.matrix
    cdef double* means = padded_copy(bins.places, count, kernel.vectors)
    cdef double n = bins.observed
    cdef vec distances
    if bins.form == CATEGORICAL:  # the bin of the other slices has no part in this one's kernel
        memset(matrix, 0, count * width * sizeof(double))
        for g in range(count - 1 if bins.slices > 1 else count):
            matrix[g * width + g] = 1 / bins.sizes[g]
    else:
        for g in range(count):
            for h from 0 <= h < width by LANES:
                distances = load(means + h) - bins.places[g]
                store(matrix + g * width + h, distances * distances)
        memset(matrix + count * width, 0, STEP * sizeof(double))
        exp_minus(matrix, matrix, count * width, -0.5 / bandwidth ** 2, 1)
    set_product(means, 1, count, width, Strided(bins.sizes, 0, 1), matrix)
    cdef double mean = dot(means, bins.sizes, count) / (n * n)
    for g in range(width):
        means[g] = means[g] / n - mean / 2
    subtract_offsets(matrix, count, means, matrix)
    for g in range(count):
        kernel.diagonal[g] = matrix[g * width + g]
    kernel.whole_trace = dot(kernel.diagonal, bins.sizes, count)
    for g in range(count):
        kernel.diagonal[g] -= kernel.whole_trace / n


cdef void u_centre(const Bins* bins, ColumnKernel* kernel) noexcept nogil:
    """Make the operator A: the U-centred entry between two different rows of each two bins."""
    cdef double n = bins.observed
    cdef double* offsets = padded_copy(kernel.diagonal, bins.count, kernel.vectors)
    cdef Py_ssize_t g
    for g in range(bins.count):
        offsets[g] = -offsets[g] / (n - 2) - kernel.whole_trace / (2 * n * (n - 1))
    subtract_offsets(kernel.matrix, bins.count, offsets, kernel.operator)


cdef PowerSums entry_powers(const Bins* bins, ColumnKernel* kernel) noexcept nogil:
    """Of A, which then becomes the operator on functions of the bins, in an orthonormal basis.

    On contrasts within a bin A acts as minus its entry there. The triangles are only those.
    """
    cdef Py_ssize_t count = bins.count, width = padded(count), g, h
    cdef double* sizes = padded_copy(bins.sizes, count, kernel.vectors)
    cdef double* roots = kernel.vectors + width
    cdef double* acting = kernel.operator
    cdef double* within = kernel.square  # A's entry in each bin, until the square is needed
    cdef vec squares = splat(0), cubes = splat(0), fourths = splat(0), entries, terms
    cdef PowerSums own = PowerSums(0, 0, 0, 0)  # of each row with itself
    cdef double entry, square
    for g in range(count):
        # A lone row has no other in its bin, and that entry would swamp the rest.
        entry = acting[g * width + g] if sizes[g] > 1 else 0
        acting[g * width + g], within[g], square = entry, entry, entry * entry
        own = PowerSums(own.squares + sizes[g] * square, own.cubes + sizes[g] * square * entry,
                        own.fourths + sizes[g] * square * square,
                        own.triangles + (sizes[g] - 1) * square * entry)
    for g from 0 <= g < width by LANES:
        store(roots + g, vector_sqrt(load(sizes + g)))
    for h from 0 <= h < width by LANES:
        for g in range(count):
            entries = load(acting + g * width + h)
            terms = entries * entries * load(sizes + h) * sizes[g]
            squares, cubes, fourths = (squares + terms, cubes + terms * entries,
                                       fourths + terms * entries * entries)
            store(acting + g * width + h, entries * load(roots + h) * roots[g])
    for g in range(count):
        acting[g * width + g] -= within[g]
    return PowerSums(lane_sum(squares) - own.squares, lane_sum(cubes) - own.cubes,
                     lane_sum(fourths) - own.fourths, -own.triangles)


cdef double cubed_trace(Py_ssize_t count, ColumnKernel* kernel) noexcept nogil:
    """Of the operator, whose square it fills."""
    cdef Py_ssize_t width = padded(count)
    set_product(kernel.square, count, count, width, Strided(kernel.operator, width, 1),
                kernel.operator)
    return dot(kernel.square, kernel.operator, count * width)


cdef void describe_kernel(const Bins* bins, const Fit* fit, ColumnKernel* kernel) noexcept nogil:
    """After `fill_kernel`, fill the rest. `fit` is NULL without covariates."""
    cdef Py_ssize_t count = bins.count, width = padded(count), g
    cdef double n = bins.observed, scatter = 0, whole = kernel.whole_trace
    cdef PowerSums* sums = &kernel.summary.sums
    u_centre(bins, kernel)
    sums[0], kernel.summary.values, kernel.has_leading = entry_powers(bins, kernel), count, False
    for g in range(count):
        scatter += bins.sizes[g] * kernel.diagonal[g] ** 2
    cdef bint varies = n > 3 and sums.squares > LEAST_SQUARES
    if fit == NULL:
        kernel.trace, kernel.share = whole, 1
        kernel.norm = sqrt((sums.squares + n / (n - 2) * scatter if n > 2 else 0)
                           + whole * whole / (n - 1))
        sums.triangles += cubed_trace(count, kernel)
        if not varies:
            sums.squares = 0
        return
    set_product(kernel.square, count, count, width, Strided(kernel.matrix, width, 1),
                fit.root_transposed)
    set_product(kernel.operator, count, count, width, Strided(fit.root, width, 1), kernel.square)
    cdef double trace = 0, norm_squared = dot(kernel.operator, kernel.operator, count * width)
    for g in range(count):
        trace += kernel.operator[g * width + g]
    kernel.trace, kernel.share = trace, trace / whole
    kernel.norm = sqrt(norm_squared) if kernel.share > LEAST_SHARE else 0
    # The eigenvalues less their mean, over all the directions that the model leaves.
    cdef double mean = trace / fit.freedom, spread = norm_squared - trace * mean
    cdef double cubes = cubed_trace(count, kernel) - mean * (3 * norm_squared - 2 * trace * mean)
    scatter *= kernel.share ** 2
    cdef double squares = u_squares(n, fit.freedom, trace, norm_squared, scatter)
    if not (varies and kernel.norm and spread > 0):
        sums.squares = 0
        return
    # Where a few rows hold the kernel, that difference may cancel. They then keep their own share.
    squares = max(squares, sums.squares * kernel.share ** 2 * (fit.freedom / n))
    rescale(&kernel.summary, sqrt(squares / sums.squares))
    sums.triangles = cubes * cubed_norm(squares / spread)


cdef void summarise_delta(const Group* classes, Py_ssize_t count, double n,
                          Summary* summary) noexcept nogil:
    """Of the delta kernel over its norm, in closed form, for any number of classes.

    Off the diagonal, A is [same class] / size + a_i + a_j. It is also P - HDH, for the projection P
    on centred class indicators and a diagonal D.
    """
    cdef double[5] a  # the sums of a^p over rows
    cdef double[5] within  # what pairs in one class add to the sums of (a_i + a_j)^p over all
    cdef double[4] d  # the sums of D^p
    cdef double size, offset, own, diagonal, projected = 0, norm = sqrt(count - 1), value
    cdef double power, inside, outside
    cdef Py_ssize_t g, p
    memset(summary, 0, sizeof(Summary))
    summary.values = count
    memset(a, 0, sizeof(a))
    memset(within, 0, sizeof(within))
    memset(d, 0, sizeof(d))
    for g in range(count):
        size = classes[g].count
        own = 1 / size - 1 / n
        offset = (own - (count - 1) / (2 * (n - 1))) / (n - 2) - 1 / (2 * n)
        diagonal = 1 / size + 2 * offset
        power, inside, outside = size, size * (size - 1), size * size
        for p in range(1, 5):
            power, inside, outside = power * offset, inside * diagonal, outside * 2 * offset
            a[p] += power
            within[p] += inside - outside
        power = size
        for p in range(1, 4):
            power *= diagonal
            d[p] += power
        projected += size * own * diagonal * (diagonal - 1)
        value = (1 - diagonal) / norm
        for p in range(LEADING):
            if value > summary.leading[p]:
                value, summary.leading[p] = summary.leading[p], value
    for p in range(count - 1, LEADING):
        summary.leading[p] = 0
    summary.sums = PowerSums(
        (2 * n * a[2] + 2 * a[1] * a[1] + within[2]) / (count - 1),
        (2 * n * a[3] + 6 * a[2] * a[1] + within[3]) / norm ** 3,
        (2 * n * a[4] + 8 * a[3] * a[1] + 6 * a[2] * a[2] + within[4]) / norm ** 4,
        (count - 1 + 3 * projected - 3 * (d[2] - d[1] * d[1] / n) / n - d[3] * (1 - 3 / n)
         - (3 * d[2] - d[1] * d[1] / n) * d[1] / (n * n)) / norm ** 3)


cdef void describe_categories(const Bins* bins, double trace, double freedom,
                              ColumnKernel* kernel) noexcept nogil:
    """For a column in several slices, whose traces add up to `trace`.

    The kernel's eigenvalues lie between 0 and 1, so that sum is a bound on their squares.
    """
    cdef Py_ssize_t count = bins.values.group_count
    cdef double n = bins.observed
    kernel.trace, kernel.share, kernel.has_leading = trace, trace / (count - 1), True
    kernel.norm = sqrt(trace) if kernel.share > LEAST_SHARE else 0
    summarise_delta(bins.values.groups, count, n, &kernel.summary)
    cdef double spread = max(1 - trace / freedom, 0.0) / (1 - (count - 1) / (n - 1))
    rescale(&kernel.summary, kernel.norm * sqrt(spread))


cdef void find_leading(const Bins* bins, ColumnKernel* kernel) noexcept nogil:
    """Complete the summary. Only a far tail needs its eigenvalues, whose squares it must exceed."""
    cdef double* leading = kernel.summary.leading
    cdef Py_ssize_t k
    if kernel.has_leading:
        return
    leading_eigenvalues(kernel.operator, kernel.square, bins.count, kernel.vectors, leading)
    cdef double share = dot(leading, leading, LEADING) / kernel.summary.sums.squares
    cdef double excess = sqrt(max(share, 1.0))
    for k in range(LEADING):
        leading[k] = leading[k] / excess if k < bins.count - 1 else 0  # centring takes one
    kernel.has_leading = True


def summary_of_classes(const Py_ssize_t[::1] sizes):
    """That of the delta kernel, over its norm, of classes of these sizes."""
    cdef bytearray memory = bytearray(sizes.shape[0] * sizeof(Group))
    cdef Group* classes = <Group*><char*>memory
    cdef Summary summary
    cdef Py_ssize_t g
    for g in range(sizes.shape[0]):
        classes[g].count = sizes[g]
    summarise_delta(classes, sizes.shape[0], sum(sizes), &summary)
    return to_python(&summary)
