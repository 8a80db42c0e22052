"""A lower bound on NHSIC from a column's *sketch*: four of its features, which need no sorting.

By Mehler's formula the kernel is the sum over k of f_k(z) f_k(z'), for the features

    f_k(z) = (1 - RHO^2)^(1/4) sqrt(RHO^k / k!) He_k(s z) exp(-(1 - RHO) z^2 / 2),

with s^2 = (1 - RHO^2) / RHO. Any orthonormal combinations of them leave a rest that is a kernel,
and so do a target's leading features. The sketch has those that lead in a normal column.
It makes a path of 50 among correlated columns 1.6 times as fast.
"""

import math

import numpy as np

from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.cells.pool cimport Pool
from fasthsic._native.lanes cimport (
    FLOATS, float_vec, keep_in_register, load_floats, squared_lane_sums, store_floats, take_floats,
    zero_floats,
)
from fasthsic._native.reading.chunks cimport Entries, widen_bytes
from fasthsic._native.reading.column_scale cimport Sample, Scale, measure_scale
from fasthsic._native.simd cimport LANES, STEP, exp_minus, round_up

cdef enum:
    RUN = 4096  # rows in one chain of additions, so that its rounding stays within the margin
    TERMS = 3  # of each feature's polynomial in z^2

cdef double RHO = (3 - math.sqrt(5)) / 2  # the f_k are then orthogonal over a normal column
# The bound is lowered by this share and then this much, which cover an error of 1e-4 in its root.
cdef double MARGIN_SHARE = 1e-3, MARGIN = 1e-5


def _leading_polynomials():
    """(LEADING, TERMS): in z^2, for two even features, and for two odd ones over z."""
    from numpy.polynomial import hermite_e, polynomial

    series = np.zeros((2 * TERMS, 2 * TERMS))
    for k in range(2 * TERMS):
        size = math.sqrt(RHO ** k / math.factorial(k) * math.sqrt(1 - RHO ** 2))
        series[k, :k + 1] = size * hermite_e.herme2poly(np.eye(k + 1)[k])
    # The features of the cells multiply out to sqrt(2 pi) times the kernel.
    series *= (2 * math.pi) ** 0.25 * ((1 - RHO ** 2) / RHO) ** (np.arange(2 * TERMS) / 2)
    z = np.linspace(-5, 5, 41)
    values = polynomial.polyval(z, series.T) * np.exp(-(1 - RHO) * z * z / 2)
    parts = []
    for parity in range(2):
        axes = np.linalg.eigh(np.cov(values[parity::2], aweights=np.exp(-z * z / 2)))[1]
        parts.append(axes[:, 1:].T @ series[parity::2, parity::2])
    return np.concatenate(parts)


cdef float[LEADING * TERMS] POLYNOMIALS
for _index, _coefficient in enumerate(_leading_polynomials().flat):
    POLYNOMIALS[_index] = _coefficient


cdef void carve_sketch(Arena* arena, Py_ssize_t n, Sketch* sketch) noexcept nogil:
    sketch.n, sketch.envelope = n, take_doubles(arena, n + STEP)
    sketch.features = take_floats(arena, LEADING * round_up(n, FLOATS))


cdef void fill_sketch(const double* values, double origin, double factor,
                      const Sketch* sketch) noexcept nogil:
    """For z = (value - origin) * factor. The features are not centred, as a target is."""
    cdef Py_ssize_t n = sketch.n, stride = round_up(n, FLOATS), i, k
    cdef double* envelope = sketch.envelope
    cdef float* out = sketch.features
    cdef const float* terms
    cdef float_vec even, odd, square
    cdef double z
    for i in range(n):
        z = (values[i] - origin) * factor
        out[i], envelope[i] = <float>z, z * z
    memset(out + n, 0, (stride - n) * sizeof(float))
    memset(envelope + n, 0, STEP * sizeof(double))
    exp_minus(envelope, envelope, n, -(1 - RHO) / 2, 0)
    for i in range(stride):
        out[stride + i] = <float>envelope[i]
    for i from 0 <= i < stride by FLOATS:
        odd, even = load_floats(out + i), load_floats(out + stride + i)
        square, odd = odd * odd, odd * even
        for k in range(LEADING):
            terms = POLYNOMIALS + k * TERMS
            store_floats(out + k * stride + i, (even if 2 * k < LEADING else odd)
                         * ((square * terms[2] + terms[1]) * square + terms[0]))


cdef void sketch_column(Entries* entries, const Sketch* sketch) noexcept nogil:
    """One that suits Fourier features: so it is finite, of a usual size, with no wild value."""
    cdef Sample sample = Sample(entries.values, NULL, entries.n, 0, 0)
    widen_bytes(entries)
    cdef Scale scale = measure_scale(&sample, False)
    fill_sketch(entries.values, scale.centre, 1 / scale.deviation, sketch)


cdef const float* leading_of_panels(const double[:, :, ::1] panels, Pool pool) except NULL:
    """A target's leading features, laid out like a sketch."""
    cdef Py_ssize_t n = panels.shape[1], stride = round_up(n, FLOATS), i, k
    cdef float* out = <float*>pool.take(LEADING * stride // 2)
    memset(out, 0, LEADING * stride * sizeof(float))
    for k in range(min(<Py_ssize_t>LEADING, panels.shape[0] * LANES)):
        for i in range(n):
            out[k * stride + i] = <float>panels[k // LANES, i, k % LANES]
    return out


cdef const float* leading_on_cells(const double[::1] coordinates, double norm,
                                   Pool pool) except NULL:
    """The same for a target on cells: its own sketch, centred and normalised."""
    cdef Py_ssize_t n = coordinates.shape[0], stride = round_up(n, FLOATS)
    cdef double[::1] envelope = np.empty(n + STEP)
    cdef Sketch sketch = Sketch(n, &envelope[0], <float*>pool.take(LEADING * stride // 2))
    fill_sketch(&coordinates[0], np.mean(coordinates), 1, &sketch)
    features = np.asarray(<float[:LEADING * stride]>sketch.features).reshape(LEADING, stride)
    features -= features[:, :n].mean(axis=1, dtype=np.float64, keepdims=True)
    features[:, n:] = 0
    features /= math.sqrt(norm)
    return sketch.features


cdef inline void add_run(const float* features, const float* two, Py_ssize_t stride,
                         Py_ssize_t rows, float_vec* totals) noexcept nogil:
    """Add the products of the features with two others to `totals` (2, LEADING), lane by lane."""
    cdef float_vec[2 * LEADING] sums
    cdef float_vec[2] pair
    cdef float_vec feature
    cdef Py_ssize_t i, j, k
    for k in range(2 * LEADING):
        sums[k] = zero_floats()
    for i from 0 <= i < rows by FLOATS:
        for j in range(2):
            pair[j] = load_floats(two + j * stride + i)
            keep_in_register(pair[j])
        for k in range(LEADING):
            feature = load_floats(features + k * stride + i)
            keep_in_register(feature)
            for j in range(2):
                sums[j * LEADING + k] += feature * pair[j]
    for k in range(2 * LEADING):
        totals[k] += sums[k]


cdef double sketch_bound(const Sketch* sketch, const float* leading, double norm) noexcept nogil:
    """For a column with this norm, and the `leading` features of a target's factor."""
    cdef Py_ssize_t stride = round_up(sketch.n, FLOATS), half, first, k
    cdef float_vec[2 * LEADING] sums
    cdef double total = 0
    for half in range(2):  # so many sums fit in registers
        for k in range(2 * LEADING):
            sums[k] = zero_floats()
        for first from 0 <= first < stride by RUN:
            add_run(sketch.features + first, leading + 2 * half * stride + first, stride,
                    min(<Py_ssize_t>RUN, stride - first), sums)
        total += squared_lane_sums(sums) + squared_lane_sums(sums + <int>LEADING)
    return max(total / norm * (1 - MARGIN_SHARE) - MARGIN, 0.0)
