from fasthsic._native.arena cimport Arena
from fasthsic._native.simd cimport LANES, vec
from fasthsic._native.waves.bundle cimport Bundle
from fasthsic._native.waves.sums cimport WaveSums

cdef enum:
    SHAPE_FIELDS = 6  # of a LaneShape

cdef struct Half:
    # LANES lanes of a bundle, in float64. K is their centred kernel over its norm.
    Py_ssize_t first, waves  # the first lane, and the most waves that any has
    vec* weights  # (MOST_WAVES,): w_k, or 0 past a lane's last
    vec* means  # (MOST_MOMENTS + 1, 2): of the cosine and sine of each wave, from 0; likewise
    vec* covariance  # (2 waves, 2 waves): of the features, over the rows
    double[LANES] norm  # of that, which is |HKH|_F / n
    vec* grid  # scratch for the shape

cdef struct LaneShape:
    # Of K's diagonal d, and of its U-centred form A.
    vec trace, diagonal_squares
    vec squares, cubes, fourths, triangles

cdef void carve_half(Arena* arena, Half* half) noexcept nogil
cdef void measure_half(const Bundle* bundle, const WaveSums* sums, Py_ssize_t first,
                       Half* half) noexcept nogil
cdef void find_shape(const Bundle* bundle, const Half* half, LaneShape* shape) noexcept nogil
