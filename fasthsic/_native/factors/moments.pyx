"""Sums of a grid's features, or of the products of two grids', over many rows that share a band.

Within a band, a row's features are polynomials f = C' p in the powers p of its place t, from -1 to
1. So the sum of g f' is C' (sum of q p') C, which takes 400 multiply-adds a row in place of 1,024,
and no exponential. That makes `hsic` of one column each 1.5 to 1.8 times as fast, from 5,000 rows.
"""

from libc.math cimport exp

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.blas cimport matmul
from fasthsic._native.factors.grid cimport BAND_SPACING, GRID_WIDTH, LEFT, grid_peak, grid_step
from fasthsic._native.simd cimport LANES, add_scaled, lane_sum, load, splat, store, vec
from fasthsic._native.tiles.products cimport DEPTH, PANEL_PADDING, in_panels, multiply

cdef enum:
    TERMS = 20  # leave 1e-14: sums must agree with those of the features themselves
    PANELS = (TERMS + LANES - 1) // LANES
    TAYLOR_TERMS = 40  # leave 1e-22

cdef double[TERMS][GRID_WIDTH] COEFFICIENTS


cdef void expand_feature(int j) noexcept:
    """Taylor's series of exp(-(a + b t)^2), shortened by Chebyshev's economisation."""
    cdef double a = grid_step() * (BAND_SPACING / 2.0 + LEFT - j)
    cdef double b = grid_step() * BAND_SPACING / 2
    cdef double[TAYLOR_TERMS] series
    cdef double term
    cdef int k, m
    series[0] = grid_peak() * exp(-a * a)
    series[1] = -2 * a * b * series[0]
    for k in range(2, TAYLOR_TERMS):  # from f' = -2 b (a + b t) f
        series[k] = -2 * b * (a * series[k - 1] + b * series[k - 2]) / k
    for k in range(TAYLOR_TERMS - 1, TERMS - 1, -1):  # less series[k] T_k / 2^(k - 1)
        term = series[k]
        for m in range(1, k // 2 + 1):
            term *= -(k - 2.0 * m + 2) * (k - 2 * m + 1) / (4 * m * (k - m))
            series[k - 2 * m] -= term
    for k in range(TERMS):
        COEFFICIENTS[k][j] = series[k]


for _j in range(GRID_WIDTH):
    expand_feature(_j)


cdef void sum_features(const double* positions, Py_ssize_t count, double* out) noexcept nogil:
    """Write the sum of the bands at these positions to `out` (GRID_WIDTH,)."""
    cdef vec[TERMS] sums
    cdef double[TERMS] moments
    cdef Py_ssize_t whole = count - count % LANES, i, k
    cdef vec t, power
    cdef double last
    for k in range(TERMS):
        sums[k] = splat(0)
    for i from 0 <= i < whole by LANES:
        t, power = load(positions + i) * (2.0 / BAND_SPACING) - 1, splat(1)
        for k in range(0, TERMS, 2):  # two terms a step halve the chain of dependent operations
            sums[k] += power
            sums[k + 1] += power * t
            power *= t * t
    for k in range(TERMS):
        moments[k] = lane_sum(sums[k])
    for i in range(whole, count):
        last = 1
        for k in range(TERMS):
            moments[k] += last
            last *= positions[i] * (2.0 / BAND_SPACING) - 1
    for k in range(GRID_WIDTH):
        out[k] = 0
    for k in range(TERMS):
        add_scaled(out, COEFFICIENTS[k], moments[k], GRID_WIDTH)


cdef MomentBuffers take_moments(Arena* arena) noexcept nogil:
    cdef MomentBuffers buffers
    cdef int side
    for side in range(2):
        buffers.powers[side] = take_doubles(arena, PANELS * LANES * (DEPTH + PANEL_PADDING))
    buffers.moments = take_doubles(arena, TERMS * PANELS * LANES)
    buffers.images = take_doubles(arena, TERMS * GRID_WIDTH)
    return buffers


cdef inline void pack_powers(const double* position, const Py_ssize_t* rows, Py_ssize_t depth,
                             double* out) noexcept nogil:
    cdef double[DEPTH] steps  # t^LANES
    cdef double t, power
    cdef Py_ssize_t i, k
    cdef vec powers
    for i in range(depth):
        t, power = position[rows[i]] * (2.0 / BAND_SPACING) - 1, 1
        for k in range(LANES):
            out[i * LANES + k], power = power, power * t
        steps[i] = power
    for i in range(depth):
        powers = load(out + i * LANES)
        for k in range(1, PANELS):
            powers *= splat(steps[i])
            store(out + (k * (depth + PANEL_PADDING) + i) * LANES, powers)


cdef void add_by_moments(Features g, Features f, const Py_ssize_t* rows, Py_ssize_t count,
                         double* cross, Py_ssize_t stride, MomentBuffers buffers) noexcept nogil:
    """cross (g.count, f.count) += the sum of g f' over these rows."""
    cdef Py_ssize_t first, depth
    for first from 0 <= first < count by DEPTH:
        depth = min(<Py_ssize_t>DEPTH, count - first)
        pack_powers(g.position, rows + first, depth, buffers.powers[0])
        pack_powers(f.position, rows + first, depth, buffers.powers[1])
        multiply(False, in_panels(buffers.powers[0]), TERMS, buffers.powers[1], TERMS, depth, False,
                 first > 0, buffers.moments, PANELS * LANES)
    matmul(False, False, TERMS, f.count, TERMS, 1, buffers.moments, PANELS * LANES,
           &COEFFICIENTS[0][f.skipped], GRID_WIDTH, 0, buffers.images, GRID_WIDTH)
    matmul(True, False, g.count, f.count, TERMS, 1, &COEFFICIENTS[0][g.skipped], GRID_WIDTH,
           buffers.images, GRID_WIDTH, 1, cross, stride)
