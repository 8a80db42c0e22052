"""Factors in which a row's non-zeros are `width` adjacent features, made on demand.

One Gaussian column has features exp(-(x / sigma - j h)^2) on a grid of step h = 0.4, whose products
sum to the kernel within 1e-13. A row keeps the 32 nearest, and wide gaps between values get no
features, so the rank is at most about 32 n at any bandwidth. Classes have one feature a row, and a
dense factor is the case of a single band.
"""

import numpy as np

cimport cython
from libc.math cimport exp
from libc.string cimport memcpy

from fasthsic._native.arena cimport one_buffer
from fasthsic._native.factors.grid cimport BAND_SPACING, GRID_WIDTH, LEFT, grid_peak, grid_step
from fasthsic._native.factors.moments cimport sum_features
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport (
    LANES, STEP, add_scaled, dot, exp_minus, load, round_up, store, vec,
)

cdef enum:
    ROWS_A_BAND_FOR_MOMENTS = 16  # on average; with fewer, means are quicker from the features

cdef double GRID_STEP = grid_step()

# With u a row's position, f[j + LANES] = f[j] exp(2 h^2 LANES u) DECAY[j + LANES]. The first LANES
# entries are the constant that makes |f| = 1.
cdef double[GRID_WIDTH] DECAY
for _j in range(GRID_WIDTH):
    DECAY[_j] = (grid_peak() if _j < LANES else
                 exp(-GRID_STEP * GRID_STEP * LANES * (2 * (_j - LEFT) - LANES)))


cdef inline void add_compensated(const double* terms, Py_ssize_t count, double* totals,
                                 double* lost) noexcept nogil:
    # Kahan's summation: centring multiplies the rounding error of a mean by n.
    cdef Py_ssize_t j
    cdef double term, total
    for j in range(count):
        term = terms[j] - lost[j]
        total = totals[j] + term
        lost[j] = (total - totals[j]) - term
        totals[j] = total


cdef void fill_from_grid(const double* position, const Py_ssize_t* rows, Py_ssize_t count,
                         double* out) noexcept nogil:
    """A row's first LANES features take an exponential each, and the others a multiplication."""
    cdef double[ROWS_AT_ONCE * LANES] leading
    cdef double[ROWS_AT_ONCE] ratios
    cdef vec features
    cdef Py_ssize_t i, j
    for i in range(round_up(count, STEP)):  # as far as exp_minus reads
        ratios[i] = position[rows[i]] if i < count else 0
        for j in range(LANES):
            leading[i * LANES + j] = (ratios[i] + (LEFT - j)) * (ratios[i] + (LEFT - j))
    exp_minus(leading, leading, count * LANES, -GRID_STEP * GRID_STEP, 0)
    exp_minus(ratios, ratios, count, 2 * GRID_STEP * GRID_STEP * LANES, 0)
    for i in range(count):
        features = load(leading + i * LANES) * load(DECAY)
        store(out + i * GRID_WIDTH, features)
        for j from LANES <= j < GRID_WIDTH by LANES:
            features *= load(DECAY + j) * ratios[i]
            store(out + i * GRID_WIDTH + j, features)


@cython.final
cdef class Banded:
    """An (n, rank) factor of an uncentred kernel. Build one with a function of this module."""

    def __init__(self, start, Py_ssize_t rank, position, values, means=None):
        self.start, self.rank, self.position, self.values = start, rank, position, values
        self.n = len(start)
        self.width = GRID_WIDTH if values is None else len(values)
        self.means = np.zeros(rank) if means is None else means
        if means is not None:
            return
        cdef Workspace workspace = allocate(one_buffer(ROWS_AT_ONCE * self.width), 1)
        cdef double* bands = <double*>workspace.of(0)
        cdef double[::1] lost = np.zeros(rank)
        cdef Py_ssize_t first, count, i, j
        with nogil:
            for first from 0 <= first < self.n by ROWS_AT_ONCE:
                count = min(<Py_ssize_t>ROWS_AT_ONCE, self.n - first)
                fill_in_turn(self, first, count, bands)
                for i in range(count):
                    j = self.start[first + i]
                    add_compensated(bands + i * self.width, self.width, &self.means[j], &lost[j])
            for j in range(rank):
                self.means[j] /= self.n

    cdef void fill(self, const Py_ssize_t* rows, Py_ssize_t count, double* out) noexcept nogil:
        """Write to `out` (count, width) the bands of these rows, at most ROWS_AT_ONCE."""
        cdef Py_ssize_t i, j
        if self.position is not None:
            fill_from_grid(&self.position[0], rows, count, out)
        elif self.values.strides[0] == sizeof(double) and self.width > 1:
            for i in range(count):
                memcpy(out + i * self.width, &self.values[0, rows[i]], sizeof(double) * self.width)
        else:
            for j in range(self.width):
                for i in range(count):
                    out[i * self.width + j] = self.values[j, rows[i]]

    cdef void differentiate(self, Py_ssize_t row, double* features) noexcept nogil:
        """Turn a row's band on a grid into its derivative in x / sigma."""
        cdef double peak = self.position[row] + LEFT
        cdef int j
        for j in range(GRID_WIDTH):
            features[j] *= 2 * GRID_STEP * (j - peak)

    def centred_diagonal(self):
        """The diagonal of HKH: |f - mean|^2 for each row."""
        result = np.empty(self.n)
        cdef double[::1] out = result
        cdef Workspace workspace = allocate(one_buffer(ROWS_AT_ONCE * self.width), 1)
        cdef double* bands = <double*>workspace.of(0)
        cdef const double* band
        cdef Py_ssize_t first, count, i
        cdef double mean_square = dot(&self.means[0], &self.means[0], self.rank)
        with nogil:
            for first from 0 <= first < self.n by ROWS_AT_ONCE:
                count = min(<Py_ssize_t>ROWS_AT_ONCE, self.n - first)
                fill_in_turn(self, first, count, bands)
                for i in range(count):
                    band = bands + i * self.width
                    out[first + i] = mean_square + dot(band, band, self.width) - (
                        2 * dot(band, &self.means[self.start[first + i]], self.width))
        return result

    def centred_image(self, const double[:, ::1] columns):
        """HKH times (n, count) centred columns."""
        cdef Py_ssize_t count = columns.shape[1], first, rows, i, j, sweep
        result, totals = np.zeros((self.n, count)), np.zeros((self.rank, count))
        cdef double[:, ::1] out = result, cross = totals
        cdef Workspace workspace = allocate(one_buffer(ROWS_AT_ONCE * self.width), 1)
        cdef double* bands = <double*>workspace.of(0)
        cdef double feature
        with nogil:
            for sweep in range(2):
                for first from 0 <= first < self.n by ROWS_AT_ONCE:
                    rows = min(<Py_ssize_t>ROWS_AT_ONCE, self.n - first)
                    fill_in_turn(self, first, rows, bands)
                    for i in range(first, first + rows):
                        for j in range(self.width):
                            feature = bands[(i - first) * self.width + j]
                            if sweep == 0:
                                add_scaled(&cross[self.start[i] + j, 0], &columns[i, 0], feature,
                                           count)
                            else:
                                add_scaled(&out[i, 0], &cross[self.start[i] + j, 0], feature, count)
        result -= np.asarray(self.means) @ totals
        return result

    def offset_slopes(self, const double[::1] offsets):
        """On a grid: the derivative in x[i] / sigma of sum_j (offsets[i] + offsets[j]) K[i, j]."""
        result = np.empty(self.n)
        cdef double[::1] out = result, weighted = np.zeros(self.rank)
        cdef Workspace workspace = allocate(one_buffer(ROWS_AT_ONCE * GRID_WIDTH), 1)
        cdef double* bands = <double*>workspace.of(0)
        cdef double* band
        cdef Py_ssize_t first, count, i, start, sweep
        with nogil:
            for sweep in range(2):
                for first from 0 <= first < self.n by ROWS_AT_ONCE:
                    count = min(<Py_ssize_t>ROWS_AT_ONCE, self.n - first)
                    fill_in_turn(self, first, count, bands)
                    for i in range(first, first + count):
                        band, start = bands + (i - first) * GRID_WIDTH, self.start[i]
                        if sweep == 0:
                            add_scaled(&weighted[start], band, offsets[i], GRID_WIDTH)
                            continue
                        self.differentiate(i, band)
                        out[i] = dot(band, &weighted[start], GRID_WIDTH) + (
                            offsets[i] * self.n * dot(band, &self.means[start], GRID_WIDTH))
        return result


cdef void fill_in_turn(Banded factor, Py_ssize_t first, Py_ssize_t count,
                       double* out) noexcept nogil:
    """As `fill`, for the rows from `first` on."""
    cdef Py_ssize_t[ROWS_AT_ONCE] rows
    cdef Py_ssize_t i
    for i in range(ROWS_AT_ONCE):
        rows[i] = first + i
    factor.fill(rows, count, out)


cdef grid_means(const double[::1] ordered, double step, const double* origins,
                const Py_ssize_t* first_features, Py_ssize_t clusters):
    """From the sorted column, in which the rows of a band are adjacent. It saves `hsic` a fifth."""
    cdef Py_ssize_t n = ordered.shape[0], cluster = 0, first = 0, count, band, feature
    result = np.zeros(first_features[clusters])
    cdef double[::1] totals = result, lost = np.zeros_like(result)
    cdef double[ROWS_AT_ONCE] positions
    cdef double[GRID_WIDTH] sums
    with nogil:
        while first < n:
            if cluster + 1 < clusters and ordered[first] >= origins[cluster + 1]:
                cluster += 1
            for count in range(min(<Py_ssize_t>ROWS_AT_ONCE, n - first)):
                positions[count] = (ordered[first + count] - origins[cluster]) / step
            band, count = <Py_ssize_t>positions[0] // BAND_SPACING * BAND_SPACING, 0
            while count < min(<Py_ssize_t>ROWS_AT_ONCE, n - first) and (
                    positions[count] < band + BAND_SPACING):
                positions[count] -= band
                count += 1
            sum_features(positions, count, sums)
            feature, first = first_features[cluster] + band, first + count
            add_compensated(sums, GRID_WIDTH, &totals[feature], &lost[feature])
    result /= n
    return result


def gaussian_column(const double[::1] x, const double[::1] ordered, double sigma):
    """The factor of one column, given with its sorted copy."""
    cdef Py_ssize_t n = x.shape[0], clusters = 1, i, low, count, band
    cdef double step = GRID_STEP * sigma, steps
    # A gap wider than a band starts a new cluster. Each has a grid of its own, measured from its
    # least value, so far-apart clusters lose no digits.
    cdef double[::1] origins = np.empty(n)
    cdef Py_ssize_t[::1] first_features = np.empty(n + 1, np.intp)
    start, position = np.empty(n, np.intp), np.empty(n)
    cdef Py_ssize_t[::1] start_view = start
    cdef double[::1] position_view = position
    with nogil:
        origins[0], first_features[0] = ordered[0], 0
        for i in range(1, n + 1):
            if i == n or ordered[i] - ordered[i - 1] > GRID_WIDTH * step:
                steps = (ordered[i - 1] - origins[clusters - 1]) / step
                band = <Py_ssize_t>steps // BAND_SPACING * BAND_SPACING
                first_features[clusters] = first_features[clusters - 1] + band + GRID_WIDTH
                if i < n:
                    origins[clusters] = ordered[i]
                    clusters += 1
        for i in range(n):
            low, count = 0, clusters
            while count > 1:  # bisection, with no branch to mispredict
                low += count // 2 * (origins[low + count // 2] <= x[i])
                count -= count // 2
            steps = (x[i] - origins[low]) / step
            band = <Py_ssize_t>steps // BAND_SPACING * BAND_SPACING
            start_view[i], position_view[i] = first_features[low] + band, steps - band
    cdef Py_ssize_t rank = first_features[clusters]
    if rank // BAND_SPACING * ROWS_A_BAND_FOR_MOMENTS > n:
        return Banded(start, rank, position, None)
    return Banded(start, rank, position, None,
                  grid_means(ordered, step, &origins[0], &first_features[0], clusters))


def classes(codes, weights):
    """The factor of a kernel that is weights[c] within class c and 0 between classes."""
    return Banded(codes, len(weights), None, np.sqrt(weights)[codes][None])


def dense(factor):
    """An (n, rank) factor as a single band. In C order it is quicker to read out of order."""
    return Banded(np.zeros(len(factor), np.intp), factor.shape[1], None, factor.T)
