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
from fasthsic._native.lanes cimport FLOATS, float_vec, load_floats, store_floats, zero_floats
from fasthsic._native.simd cimport (
    LANES, STEP, add_scaled, dot, exp_minus, load, round_up, store, vec,
)

cdef struct Expansion:
    double* places  # (bins,), padded
    double* terms  # (2, bins, bins): the coefficients of S S' and of (eR) S'
    double* sums  # (2, bins, rank): S, centred, and the sums of e R
    double* products  # (2, bins, rank)


cdef inline void carve_expansion(Arena* arena, Py_ssize_t bins, Py_ssize_t rank,
                                 Expansion* out) noexcept nogil:
    out.places = take_doubles(arena, padded(bins))
    out.terms = take_doubles(arena, 2 * bins * padded(bins) + STEP)
    out.sums = take_doubles(arena, 2 * bins * round_up(rank, FLOATS))
    out.products = take_doubles(arena, 2 * bins * round_up(rank, FLOATS))


cdef inline void sum_offsets(const Bins* bins, const NullModel* model, const Target* target,
                             Py_ssize_t width, double* out) noexcept nogil:
    """Add to `out` (bins, width) the listed rows of R or of Y, times their `offsets`."""
    cdef const int32_t* rows = bins.rows
    cdef const float* offsets = bins.offsets
    cdef const float* features
    cdef Py_ssize_t step = model.width, b, i, k, v, stop
    cdef float_vec even, odd
    cdef float[FLOATS] total
    for b in range(bins.count):
        stop = bins.starts[b + 1]
        if not target.kernels.rank:
            for i in range(bins.starts[b], stop):
                out[b * width + target.classes.codes[rows[i]]] += offsets[i]
            continue
        for k from 0 <= k < width by FLOATS:
            features = model.array + target.kernels.start + k
            even = odd = zero_floats()
            for i in range(bins.starts[b], stop - 1, 2):
                even += load_floats(features + rows[i] * step) * offsets[i]
                odd += load_floats(features + rows[i + 1] * step) * offsets[i + 1]
            if (stop - bins.starts[b]) % 2:
                even += load_floats(features + rows[stop - 1] * step) * offsets[stop - 1]
            store_floats(total, even + odd)
            for v in range(FLOATS):
                out[b * width + k + v] += total[v]


cdef inline void expand_kernel(const Bins* bins, const Expansion* scratch) noexcept nogil:
    """Fill the terms."""
    cdef Py_ssize_t count = bins.count, width = padded(count), g, h
    cdef double* curvatures = scratch.terms
    cdef double* slopes = scratch.terms + count * width
    cdef vec distances, entries
    for h in range(width):
        scratch.places[h] = bins.places[min(h, count - 1)]
    for g in range(count):
        for h from 0 <= h < width by LANES:
            distances = load(scratch.places + h) - bins.places[g]
            store(curvatures + g * width + h, distances * distances)
    memset(slopes, 0, STEP * sizeof(double))
    exp_minus(curvatures, curvatures, count * width, -0.5, 0)
    for g in range(count):
        for h from 0 <= h < width by LANES:
            distances = load(scratch.places + h) - bins.places[g]
            entries = load(curvatures + g * width + h)
            store(slopes + g * width + h, distances * entries * 2.0)
            store(curvatures + g * width + h, entries * (distances * distances - 1.0) * bins.blur)


cdef inline double lost_to_bins(const Bins* bins, const NullModel* model, const Target* target,
                                const double* sums, Py_ssize_t step, Py_ssize_t rank,
                                const Expansion* scratch) noexcept nogil:
    """For the base kernels, given the target's `sums` by bin, whose rows are `step` apart."""
    cdef Py_ssize_t count = bins.count, width = round_up(rank, FLOATS), size = count * width, g, c
    cdef double* centred = scratch.sums
    cdef double* weighted = scratch.sums + size
    cdef double* totals = scratch.products
    memset(centred, 0, 2 * size * sizeof(double))
    memset(totals, 0, width * sizeof(double))
    for g in range(count):
        add_scaled(centred + g * width, sums + g * step, 1, rank)
    for g in range(count):
        add_scaled(totals, centred + g * width, 1, width)
        add_scaled(weighted + g * width, centred + g * width, bins.unlisted_offset, width)
    for g in range(count):
        add_scaled(centred + g * width, totals, -bins.sizes[g] / bins.observed, width)
    sum_offsets(bins, model, target, width, weighted)
    expand_kernel(bins, scratch)
    set_product(scratch.products, 2 * count, count, width, Strided(scratch.terms, padded(count), 1),
                centred)
    if not target.kernels.rank:  # the base kernel of classes has a diagonal M
        for g in range(2 * count):
            for c in range(rank):
                scratch.products[g * width + c] *= target.kernels.between.diagonal[c]
    return dot(scratch.products, scratch.sums, 2 * size)
