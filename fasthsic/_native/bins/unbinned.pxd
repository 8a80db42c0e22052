# What binning takes from tr(KL), so that the statistic is nearly that of the column itself.
#
# A row lies at its bin's place plus an offset e. For the distance d between two places, Taylor's
# series of the Gaussian kernel is K (1 - d (e - e') + (d^2 - 1) (e - e')^2 / 2). The squares are
# taken at their mean, which leaves one more sum by bin: that of e R.

from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.bins.column cimport Bins
from fasthsic._native.bins.matrices cimport Strided, padded, set_product
from fasthsic._native.bins.null_model cimport NullModel, Target
from fasthsic._native.lanes cimport load_widened
from fasthsic._native.simd cimport LANES, STEP, dot, exp_minus, load, splat, store, vec

cdef struct Expansion:
    double* terms  # (2, bins, bins): the coefficients of S S' and of (eR) S'
    double* sums  # (2, bins, rank): S, centred, and the sums of e R
    double* products  # (2, bins, rank)


cdef inline void carve_expansion(Arena* arena, Py_ssize_t bins, Py_ssize_t rank,
                                 Expansion* out) noexcept nogil:
    out.terms = take_doubles(arena, 2 * bins * bins + STEP)
    out.sums = take_doubles(arena, 2 * bins * padded(rank))
    out.products = take_doubles(arena, 2 * bins * padded(rank))


cdef inline void sum_offsets(const Bins* bins, const NullModel* model, const Target* target,
                             Py_ssize_t width, double* out) noexcept nogil:
    """Add to `out` (bins, width) the listed rows of R or of Y, times their `offsets`."""
    cdef const int32_t* rows = bins.rows
    cdef const double* offsets = bins.offsets
    cdef const float* features
    cdef Py_ssize_t step = model.width, b, i, k, stop
    cdef vec even, odd
    for b in range(bins.count):
        stop = bins.starts[b + 1]
        if not target.kernels.rank:
            for i in range(bins.starts[b], stop):
                k = target.classes.codes[rows[i]]
                out[b * width + k] += target.heights[k] * offsets[i]
            continue
        for k from 0 <= k < width by LANES:
            features = model.array + target.kernels.start + k
            even, odd, i = load(out + b * width + k), splat(0), bins.starts[b]
            while i + 1 < stop:
                even += load_widened(features + rows[i] * step) * offsets[i]
                odd += load_widened(features + rows[i + 1] * step) * offsets[i + 1]
                i += 2
            if i < stop:
                even += load_widened(features + rows[i] * step) * offsets[i]
            store(out + b * width + k, even + odd)


cdef inline double lost_to_bins(const Bins* bins, const NullModel* model, const Target* target,
                                const double* sums, Py_ssize_t step, Py_ssize_t rank,
                                const Expansion* scratch) noexcept nogil:
    """For the base kernels, given the target's `sums` by bin, whose rows are `step` apart."""
    cdef Py_ssize_t count = bins.count, width = padded(rank), size = count * width, g, h, k
    cdef double* centred = scratch.sums
    cdef double* weighted = scratch.sums + size
    cdef double* curvatures = scratch.terms
    cdef double* slopes = scratch.terms + count * count
    cdef double distance, mean
    memset(centred, 0, 2 * size * sizeof(double))
    for k in range(rank):
        mean = 0
        for g in range(count):
            mean += sums[g * step + k]
        mean /= bins.observed
        for g in range(count):
            centred[g * width + k] = sums[g * step + k] - bins.sizes[g] * mean
            weighted[g * width + k] = bins.unlisted_offset * sums[g * step + k]
    sum_offsets(bins, model, target, width, weighted)
    for g in range(count):
        for h in range(count):
            curvatures[g * count + h] = (bins.places[g] - bins.places[h]) ** 2
    memset(slopes, 0, STEP * sizeof(double))
    exp_minus(curvatures, curvatures, count * count, -0.5, 0)
    for g in range(count):
        for h in range(count):
            distance = bins.places[g] - bins.places[h]
            slopes[g * count + h] = -2 * distance * curvatures[g * count + h]
            curvatures[g * count + h] *= bins.blur * (distance * distance - 1)
    set_product(scratch.products, 2 * count, count, width, Strided(scratch.terms, count, 1),
                centred)
    return dot(scratch.products, scratch.sums, 2 * size)
