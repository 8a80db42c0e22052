from fasthsic._native.arena cimport Arena
from fasthsic._native.simd cimport LANES, vec
from fasthsic._native.fourier.bundle cimport Bundle
from fasthsic._native.fourier.sums cimport FourierSums

cdef struct Half:
    # LANES lanes of a bundle, in float64.
    Py_ssize_t harmonics  # the most that any has
    vec* weights  # (MOST_HARMONICS,): w_k, or 0 past a lane's last
    vec* means  # (MOST_MOMENTS + 1, 2): of the cosine and sine of each harmonic, from 0; likewise
    double[LANES] norm  # of the features' covariance over the rows, which is |HKH|_F / n

cdef void carve_half(Arena* arena, Half* half) noexcept nogil
cdef void measure_half(const Bundle* bundle, const FourierSums* sums, Py_ssize_t first,
                       Half* half) noexcept nogil
