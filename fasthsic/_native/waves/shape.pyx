"""From the means of a column's waves: the norm of its kernel, and the shape of its null.

Those means fix weights, some negative, on a few evenly spaced angles. A sum over rows of a function
without faster waves is then a sum over that *grid*. Powers of the kernel are nearly such functions,
so the skewness of a null is good to about 1e-4. Its far tail needs more, and is left to cells.
"""

from libc.math cimport M_PI, cos, sin, sqrt
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.lanes cimport FLOATS
from fasthsic._native.simd cimport (
    LANES, STEP, exp_minus, keep_if_equal, lane, load, round_up, splat, store, vec, vector_sqrt,
)
from fasthsic._native.waves.bundle cimport MOST_MOMENTS, MOST_WAVES, Bundle
from fasthsic._native.waves.sums cimport WaveSums

cdef enum:
    GRID_STEP = 8  # grids have a multiple of this many angles, so that most lanes share one
    GRIDS = 9
    LARGEST_GRID = GRIDS * GRID_STEP  # over twice the most moments of any lane

# If the means of the last two waves have squares that sum to more, as in a clumpy or a short
# column, those of faster ones matter to the kernel's cube, and the grid is made to hold them.
cdef double MOST_LAST_SQUARES = 0.01

cdef double[GRIDS * LARGEST_GRID * 2] CIRCLES  # the cosine and sine of each grid's angles
for _index in range(GRIDS * LARGEST_GRID):
    _angle = 2 * M_PI * (_index % LARGEST_GRID) / (GRID_STEP * (1 + _index // LARGEST_GRID))
    CIRCLES[2 * _index], CIRCLES[2 * _index + 1] = cos(_angle), sin(_angle)


cdef void carve_half(Arena* arena, Half* half) noexcept nogil:
    half.weights = <vec*>take_doubles(arena, MOST_WAVES * LANES + STEP)
    half.means = <vec*>take_doubles(arena, 2 * (MOST_MOMENTS + 1) * LANES)
    half.covariance = <vec*>take_doubles(arena, 4 * MOST_WAVES * MOST_WAVES * LANES)
    half.grid = <vec*>take_doubles(arena, 6 * LARGEST_GRID * LANES)


cdef inline vec up_to(const int* counts, Py_ssize_t k) noexcept nogil:
    """1 in the lanes whose count reaches k, and 0 in the others."""
    cdef double[LANES] flags
    cdef Py_ssize_t i
    for i in range(LANES):
        flags[i] = counts[i] >= k
    return load(flags)


cdef void measure_half(const Bundle* bundle, const WaveSums* sums, Py_ssize_t first,
                       Half* half) noexcept nogil:
    """Fill `half` for the lanes from `first` on, by 2 cos(j a) cos(k a) = cos((j + k) a) + ...."""
    cdef Py_ssize_t waves = bundle.most_waves, size = 2 * waves, j, k, a, b
    cdef vec frequency = load(bundle.frequency + first), entry, squares = splat(0)
    cdef vec[MOST_WAVES] roots
    cdef vec[2 * MOST_WAVES + 1] beyond
    cdef vec[4] block
    cdef vec cosine, sine
    cdef vec* means = half.means
    half.first, half.waves = first, waves
    memset(half.weights, 0, (waves * LANES + STEP) * sizeof(double))
    for k in range(waves):
        half.weights[k] = frequency * frequency * <double>((k + 1) * (k + 1))
    exp_minus(<double*>half.weights, <double*>half.weights, waves * LANES, -0.5, 0)
    for k in range(waves):
        half.weights[k] *= frequency * sqrt(2 / M_PI) * up_to(bundle.waves + first, k + 1)
        roots[k] = vector_sqrt(half.weights[k])
    memset(means, 0, 2 * (size + 1) * sizeof(vec))
    means[0] = splat(1)
    for k in range(size + 1):
        beyond[k] = 1 - up_to(bundle.moments + first, k)
    for k in range(bundle.most_moments):
        entry = (1 - beyond[k + 1]) * (1.0 / bundle.n)
        for a in range(2):
            means[2 * k + 2 + a] = load(sums.totals + (2 * k + a) * FLOATS + first) * entry
    for j in range(1, waves + 1):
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
                    half.covariance[(2 * j - 2 + a) * size + 2 * k - 2 + b] = entry
                    half.covariance[(2 * k - 2 + b) * size + 2 * j - 2 + a] = entry
                    squares += entry * entry * (1.0 if j == k else 2.0)
    store(half.norm, vector_sqrt(squares))


cdef vec trace_of_cube(const vec* matrix, Py_ssize_t size) noexcept nogil:
    """Of a symmetric matrix of even size, as the sum over its 2 x 2 blocks (a, b) with b <= a."""
    cdef vec[4] sums
    cdef vec total = splat(0)
    cdef Py_ssize_t a, b, c, k
    for a in range(0, size, 2):
        for b in range(0, a + 1, 2):
            for k in range(4):
                sums[k] = splat(0)
            for c in range(size):
                for k in range(4):
                    sums[k] += matrix[(a + k // 2) * size + c] * matrix[(b + k % 2) * size + c]
            for k in range(4):
                total += sums[k] * matrix[(a + k // 2) * size + b + k % 2] * (1.0 + (a != b))
    return total


cdef void shape_on_grid(const Bundle* bundle, const Half* half, Py_ssize_t count, vec chosen,
                        LaneShape* shape) noexcept nogil:
    """Add to the shape of the lanes where `chosen` is 1 what a grid of `count` angles gives.

    A = K - HDH, where D_i = (n d_i - tr(K) / (n - 1)) / (n - 2). So but for terms in 1 / n^3,
    tr(AAA) = tr(KKK) - 3 tr(AAD) + 3 1'DAD1 / n - tr(DDD).
    """
    cdef const double* circle = CIRCLES + (count // GRID_STEP - 1) * 2 * LARGEST_GRID
    cdef double n = bundle.n
    cdef vec* rows = half.grid  # the weight of each angle
    cdef vec* sums = rows + <int>LARGEST_GRID  # of the kernel over the rows, at each angle
    cdef vec* offsets = sums + <int>LARGEST_GRID  # what U-centring takes from its row and column
    cdef vec* excesses = offsets + <int>LARGEST_GRID  # D times the weight
    cdef vec* kernel = excesses + <int>LARGEST_GRID  # by steps around the circle, and twice around
    cdef vec unit = 1 / (load(half.norm) * n), total = splat(0), mean = splat(0), wave, entry, term
    cdef vec diagonal, excess, weighted
    cdef vec[3] powers
    cdef Py_ssize_t g, h, k, at
    cdef LaneShape found
    memset(&found, 0, sizeof(found))
    for g in range(count):
        rows[g], sums[g], kernel[g] = splat(n / count), splat(0), splat(0)
    for k in range(1, min(count // 2, bundle.most_moments + 1)):
        entry, at = half.weights[k - 1] * unit if k <= half.waves else splat(0), 0
        for g in range(count):
            wave = half.means[2 * k] * circle[2 * at] + half.means[2 * k + 1] * circle[2 * at + 1]
            rows[g] += wave * (2 * n / count)
            sums[g] += wave * (entry * n)
            kernel[g] += entry * circle[2 * at]
            at += k - count * (at + k >= count)
    for g in range(count):
        kernel[count + g], offsets[g] = kernel[g], (sums[g] - kernel[0]) * (1 / (n - 2))
        total += rows[g] * offsets[g] * (1 / (n - 1))
        mean += rows[g] * sums[g] * (1 / (n * n))
    for g in range(count):
        diagonal = kernel[0] - sums[g] * (2 / n) + mean
        excess = (diagonal * n - shape.trace * (1 / (n - 1))) * (1 / (n - 2))
        excesses[g], sums[g] = rows[g] * excess, excess
        found.diagonal_squares += rows[g] * diagonal * diagonal
    for g in range(count):
        entry = kernel[0] - offsets[g] * 2.0 + total  # a row does not pair with itself
        powers[0] = -entry * entry
        powers[1], powers[2] = powers[0] * entry, powers[0] * entry * entry
        wave, excess = total - offsets[g], splat(0)
        for h in range(count):
            entry = kernel[count + g - h] - offsets[h] + wave
            term = entry * entry
            weighted = rows[h] * term
            powers[0] += weighted
            powers[1] += weighted * entry
            powers[2] += weighted * term
            excess += excesses[h] * entry
        found.squares += rows[g] * powers[0]
        found.cubes += rows[g] * powers[1]
        found.fourths += rows[g] * powers[2]
        found.triangles += excesses[g] * ((excess * (1 / n) - powers[0]) * 3.0 - sums[g] * sums[g])
    for k in range(SHAPE_FIELDS):
        (<vec*>shape)[k] += keep_if_equal(chosen, splat(1), (<vec*>&found)[k])


cdef Py_ssize_t grid_size(const Bundle* bundle, const Half* half, Py_ssize_t k) noexcept nogil:
    """For a lane of the half; 0 if it does not suit."""
    if not bundle.suits[half.first + k]:
        return 0
    cdef Py_ssize_t waves = bundle.waves[half.first + k], j
    cdef double squares = 0
    for j in range(2 * waves - 2, 2 * waves + 2):
        squares += lane(half.means[j], k) ** 2
    if squares > MOST_LAST_SQUARES:
        waves = bundle.moments[half.first + k]
    return round_up(2 * waves + 2, GRID_STEP)


cdef void find_shape(const Bundle* bundle, const Half* half, LaneShape* shape) noexcept nogil:
    cdef Py_ssize_t size = 2 * half.waves, count, k
    cdef double[LANES] chosen
    cdef Py_ssize_t[LANES] grids
    cdef vec norm = load(half.norm)
    cdef bint is_wanted
    memset(shape, 0, sizeof(LaneShape))
    for k in range(size):
        shape.trace += half.covariance[k * size + k]
    shape.trace /= norm
    shape.triangles = trace_of_cube(half.covariance, size) / (norm * norm * norm)
    for k in range(LANES):
        grids[k] = grid_size(bundle, half, k)
    for count from GRID_STEP <= count <= LARGEST_GRID by GRID_STEP:
        is_wanted = False
        for k in range(LANES):
            chosen[k] = grids[k] == count
            is_wanted |= chosen[k] == 1
        if is_wanted:
            shape_on_grid(bundle, half, count, load(chosen), shape)
