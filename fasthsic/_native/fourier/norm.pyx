"""From the means of a column's harmonics to the norm of its kernel.

For K = FF', |HKH| / n is the norm of the covariance of F's columns. Those are cosines and sines, so
the mean of a product of two needs only the means of the harmonics j + k and j - k.
"""

from libc.math cimport M_PI, sqrt
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.lanes cimport FLOATS
from fasthsic._native.simd cimport LANES, STEP, exp_minus, load, splat, store, vec, vector_sqrt
from fasthsic._native.fourier.bundle cimport MOST_MOMENTS, MOST_HARMONICS, Bundle
from fasthsic._native.fourier.sums cimport FourierSums


cdef void carve_half(Arena* arena, Half* half) noexcept nogil:
    half.weights = <vec*>take_doubles(arena, MOST_HARMONICS * LANES + STEP)
    half.means = <vec*>take_doubles(arena, 2 * (MOST_MOMENTS + 1) * LANES)


cdef inline vec up_to(const int* counts, Py_ssize_t k) noexcept nogil:
    """1 in the lanes whose count reaches k, and 0 in the others."""
    cdef double[LANES] flags
    cdef Py_ssize_t i
    for i in range(LANES):
        flags[i] = 1 if counts[i] >= k else 0
    return load(flags)


cdef void measure_half(const Bundle* bundle, const FourierSums* sums, Py_ssize_t first,
                       Half* half) noexcept nogil:
    """Fill `half` for the lanes from `first` on, by 2 cos(j a) cos(k a) = cos((j + k) a) + ...."""
    cdef Py_ssize_t harmonics = bundle.most_harmonics, size = 2 * harmonics, j, k, a, b
    cdef vec frequency = load(bundle.frequency + first), entry, squares = splat(0)
    cdef vec[MOST_HARMONICS] roots
    cdef vec[2 * MOST_HARMONICS + 1] beyond
    cdef vec[4] block
    cdef vec cosine, sine
    cdef vec* means = half.means
    half.harmonics = harmonics
    memset(half.weights, 0, (harmonics * LANES + STEP) * sizeof(double))
    for k in range(harmonics):
        half.weights[k] = frequency * frequency * <double>((k + 1) * (k + 1))
    exp_minus(<double*>half.weights, <double*>half.weights, harmonics * LANES, -0.5, 0)
    for k in range(harmonics):
        half.weights[k] *= frequency * sqrt(2 / M_PI) * up_to(bundle.harmonics + first, k + 1)
        roots[k] = vector_sqrt(half.weights[k])
    memset(means, 0, 2 * (size + 1) * sizeof(vec))
    means[0] = splat(1)
    for k in range(size + 1):
        beyond[k] = 1 - up_to(bundle.moments + first, k)
    for k in range(bundle.most_moments):
        entry = (1 - beyond[k + 1]) * (1.0 / bundle.n)
        for a in range(2):
            means[2 * k + 2 + a] = load(sums.totals + (2 * k + a) * FLOATS + first) * entry
    for j in range(1, harmonics + 1):
        for k in range(1, j + 1):
            # Past a lane's moments, the mean of a product is taken as the product of the means.
            entry = beyond[j + k]
            cosine = means[2 * (j + k)] + entry * (means[2 * j] * means[2 * k]
                                                   - means[2 * j + 1] * means[2 * k + 1])
            sine = means[2 * (j + k) + 1] + entry * (means[2 * j] * means[2 * k + 1]
                                                     + means[2 * j + 1] * means[2 * k])
            block[0], block[3] = means[2 * (j - k)] + cosine, means[2 * (j - k)] - cosine
            block[1], block[2] = sine - means[2 * (j - k) + 1], sine + means[2 * (j - k) + 1]
            for a in range(2):
                for b in range(2):
                    entry = ((block[2 * a + b] * 0.5 - means[2 * j + a] * means[2 * k + b])
                             * (roots[j - 1] * roots[k - 1]))
                    squares += entry * entry * (1.0 if j == k else 2.0)
    store(half.norm, vector_sqrt(squares))
