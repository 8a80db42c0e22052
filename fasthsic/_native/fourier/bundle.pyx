"""From the user's columns to a bundle: scales, angles, and whether they suit Fourier features."""

import numpy as np

from libc.math cimport M_PI, isnan, sqrt
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, no_scratch, take_doubles
from fasthsic._native.lanes cimport FLOATS, load_widened, store_narrowed, take_floats
from fasthsic._native.reading.chunks cimport Chunk, Matrix
from fasthsic._native.reading.column_scale cimport mark_bins, may_be_wild
from fasthsic._native.reading.copying cimport FLOAT32, FLOAT64, LOOK_AHEAD, to_double
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport (
    LANES, keep_if_equal, load, prefetch, round_up, splat, store, vec, vector_max, vector_min,
)

cdef enum:
    SAMPLE = 16  # rows, of which over half must differ; fewer values are quicker as points

cdef double GAP = 5  # between the ends, around the circle; their kernel gains exp(-12.5) = 4e-6
cdef double LAST_HARMONIC = 5.1  # the frequency past which a harmonic has under 1e-6 of the kernel
cdef double LAST_MOMENT = 7.3  # the same for the kernel's square, which gives the norm
# One row that has this share of the variance leaves the others in a clump, which would be found not
# to suit only after all the work. Its distance is the range, beyond that of a few normal rows.
cdef double LONE_SHARE = 0.5, USUAL_SQUARED_RANGE = 25
cdef double LEAST_RANGE = 1e-100, MOST_RANGE = 1e100  # whose squares are far from either limit

cdef struct Spread:
    double[FLOATS] least, greatest
    # Of the values less the first, which no column that suits has many deviations out.
    double[FLOATS] total, squares


cdef void carve_bundle(Arena* arena, Py_ssize_t n, Bundle* bundle) noexcept nogil:
    bundle.n, bundle.values = n, take_doubles(arena, n * FLOATS)
    bundle.half_angles = take_floats(arena, (n + 4) * FLOATS)


cdef inline void copy_row(const char* row, int dtype, const Py_ssize_t* offsets, bint adjacent,
                          double* out) noexcept nogil:
    cdef Py_ssize_t k
    if not adjacent:
        for k in range(FLOATS):
            to_double(row + offsets[k], dtype, 1, out + k)
    elif dtype == FLOAT64:
        for k from 0 <= k < FLOATS by LANES:
            store(out + k, load(<const double*>(row + offsets[0]) + k))
    elif dtype == FLOAT32:
        for k from 0 <= k < FLOATS by LANES:
            store(out + k, load_widened(<const float*>(row + offsets[0]) + k))
    else:
        to_double(row + offsets[0], dtype, FLOATS, out)


cdef inline void copy_rows(const Matrix* matrix, int dtype, const Py_ssize_t* offsets,
                           bint adjacent, const int32_t* places, double* out) noexcept nogil:
    cdef const char* row = matrix.data
    cdef Py_ssize_t step = matrix.row_stride, i
    for i in range(matrix.n):
        prefetch(row + LOOK_AHEAD * step + offsets[0])
        prefetch(row + LOOK_AHEAD * step + offsets[FLOATS - 1])
        copy_row(row, dtype, offsets, adjacent, out + (places[i] if places else i) * FLOATS)
        row += step


cdef void copy_lanes(const Matrix* matrix, const Py_ssize_t* columns, Py_ssize_t count,
                     const int32_t* places, double* out) noexcept nogil:
    """out[places[i], k] = matrix[i, columns[k]]. Lanes past `count` repeat the last column."""
    cdef Py_ssize_t[FLOATS] offsets
    cdef Py_ssize_t k
    cdef bint adjacent = True
    for k in range(FLOATS):
        offsets[k] = columns[min(k, count - 1)] * matrix.column_stride
        adjacent &= offsets[k] == offsets[0] + k * matrix.itemsize
    if matrix.dtype == FLOAT64:  # the usual types are compiled apart
        copy_rows(matrix, FLOAT64, offsets, adjacent, places, out)
    elif matrix.dtype == FLOAT32:
        copy_rows(matrix, FLOAT32, offsets, adjacent, places, out)
    else:
        copy_rows(matrix, matrix.dtype, offsets, adjacent, places, out)


cdef void find_spread(const double* values, Py_ssize_t n, Spread* spread) noexcept nogil:
    cdef vec[2] first, least, greatest, total, squares
    cdef vec value
    cdef Py_ssize_t i, half
    for half in range(2):
        first[half] = least[half] = greatest[half] = load(values + half * LANES)
        total[half] = squares[half] = splat(0)
    for i in range(n):
        for half in range(2):
            value = load(values + i * FLOATS + half * LANES)
            least[half] = vector_min(value, least[half])
            greatest[half] = vector_max(value, greatest[half])
            value -= first[half]
            total[half] += value
            squares[half] += value * value
    for half in range(2):
        store(spread.least + half * LANES, least[half])
        store(spread.greatest + half * LANES, greatest[half])
        store(spread.total + half * LANES, total[half])
        store(spread.squares + half * LANES, squares[half])


cdef inline void fill_angles(const double* least, const double* unit, const double* arc,
                             Bundle* bundle, double* bins) noexcept nogil:
    """A lane's values, less `least` and times `unit`, span 0 to 1; its half angles span `arc`."""
    cdef vec[2] origins, units, arcs, marks
    cdef vec share
    cdef const double* values = bundle.values
    cdef float* angles = bundle.half_angles
    cdef Py_ssize_t n = bundle.n, i, half
    memset(angles + n * FLOATS, 0, 4 * FLOATS * sizeof(float))
    for half in range(2):
        origins[half], units[half] = load(least + half * LANES), load(unit + half * LANES)
        arcs[half] = load(arc + half * LANES)
        marks[half] = splat(0)
    for i in range(n):
        for half in range(2):
            share = (load(values + i * FLOATS + half * LANES) - origins[half]) * units[half]
            marks[half] = mark_bins(marks[half], share)
            share = (share - 0.5) * arcs[half]
            store_narrowed(angles + i * FLOATS + half * LANES, share)
    for half in range(2):
        store(bins + half * LANES, marks[half])


cdef void read_bundle(const Matrix* matrix, const Py_ssize_t* columns, Py_ssize_t count,
                      const int32_t* places, Bundle* bundle) noexcept nogil:
    """Fill the bundle with `count` <= FLOATS columns, whose row i goes to places[i]."""
    cdef Spread spread
    cdef double[FLOATS] unit, arc, marks
    cdef uint64_t[FLOATS] bins
    cdef double n = bundle.n, span, deviations
    cdef Py_ssize_t k
    copy_lanes(matrix, columns, count, places, bundle.values)
    find_spread(bundle.values, bundle.n, &spread)
    for k in range(FLOATS):
        span = spread.greatest[k] - spread.least[k]
        bundle.sigma[k] = sqrt(spread.squares[k] / n - (spread.total[k] / n) ** 2)
        deviations = span / bundle.sigma[k]
        bundle.frequency[k] = 2 * M_PI / (deviations + GAP)
        # NaN and infinity fail these tests too.
        bundle.suits[k] = (k < count and LEAST_RANGE < span < MOST_RANGE
                           and LAST_HARMONIC < bundle.frequency[k] * (MOST_HARMONICS + 1)
                           and deviations * deviations < LONE_SHARE * n + USUAL_SQUARED_RANGE)
        if not bundle.suits[k]:
            bundle.frequency[k] = 1
        unit[k], arc[k] = 1 / span, deviations * bundle.frequency[k] / 2
    fill_angles(spread.least, unit, arc, bundle, marks)
    memcpy(bins, marks, sizeof(bins))
    bundle.most_harmonics = bundle.most_moments = 0
    for k in range(FLOATS):
        bundle.suits[k] &= not (matrix.conventions.robust and may_be_wild(bins[k]))
        bundle.harmonics[k] = bundle.suits[k] * <int>(LAST_HARMONIC / bundle.frequency[k])
        bundle.moments[k] = bundle.suits[k] * <int>(LAST_MOMENT / bundle.frequency[k])
        bundle.most_harmonics = max(bundle.most_harmonics, bundle.harmonics[k])
        bundle.most_moments = max(bundle.most_moments, bundle.moments[k])


cdef struct Sampling:
    Matrix sample  # of evenly spaced rows
    const Py_ssize_t* selection
    Py_ssize_t count
    uint8_t* out  # (count,)


cdef void look_at_bundle(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef const Sampling* job = <const Sampling*>data
    cdef double[SAMPLE * FLOATS] values
    cdef double[FLOATS] distinct
    cdef Py_ssize_t first = task * FLOATS, count = min(<Py_ssize_t>FLOATS, job.count - first)
    cdef Py_ssize_t k, i, j
    cdef vec value, repeats, total
    copy_lanes(&job.sample, job.selection + first, count, NULL, values)
    for k from 0 <= k < FLOATS by LANES:
        total = splat(0)
        for i in range(SAMPLE):
            value, repeats = load(values + i * FLOATS + k), splat(0)
            for j in range(i):
                repeats += keep_if_equal(value, load(values + j * FLOATS + k), splat(1))
            total += keep_if_equal(repeats, splat(0), splat(1)) + (value - value)  # NaN stays
        store(distinct + k, total)
    for k in range(count):
        job.out[first + k] = distinct[k] > SAMPLE // 2


def are_varied(Chunk chunk, const Py_ssize_t[::1] selection):
    """A mask of the selected columns that, by a glance at a few rows, may suit Fourier features."""
    result = np.zeros(selection.shape[0], bool)
    chunk.check_selection(selection)
    if (chunk.matrix.starts or not isnan(chunk.matrix.conventions.codes[0]) or chunk.n < SAMPLE
            or not result.size):
        return result
    cdef Sampling job = Sampling(chunk.matrix, &selection[0], selection.shape[0],
                                 <uint8_t*><size_t>result.ctypes.data)
    job.sample.n, job.sample.row_stride = SAMPLE, chunk.n // SAMPLE * chunk.matrix.row_stride
    run_tasks(look_at_bundle, &job, round_up(job.count, FLOATS) // FLOATS, 300, no_scratch())
    return result & ~chunk.categorical[selection]
