"""Factors in which a row's non-zeros are `width` adjacent features, made on demand.

One Gaussian column has features exp(-(x / sigma - j h)^2) on a grid of step h = 0.4, whose products
sum to the kernel within 1e-13. A row keeps the 32 nearest, and empty stretches of the line get no
features, so heavy tails and narrow bandwidths cost no more a row. Classes have one feature a row,
and a dense factor is the case of a single band.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport M_PI, exp, sqrt
from libc.string cimport memcpy, memmove, memset

from fasthsic._native.blas cimport matmul
from fasthsic._native.simd cimport LANES, dot, exp_minus, load, store, vec

cdef enum:
    WINDOW = 32
    CELL = 4  # the band moves this many features at a time, so that many rows share a band
    LEFT = (WINDOW - CELL) // 2

cdef double GRID_STEP = 0.4

# With u the position in the window, f[j + LANES] = f[j] exp(2 h^2 LANES u) DECAY[j + LANES].
cdef double[WINDOW] DECAY
for _j in range(WINDOW):
    DECAY[_j] = (sqrt(GRID_STEP * sqrt(2 / M_PI)) if _j < LANES else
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


cdef class Banded:
    """An (n, rank) factor of an uncentred kernel. Build one with a function of this module."""

    def __init__(self, start, Py_ssize_t rank, position, values):
        self.start, self.rank, self.position, self.values = start, rank, position, values
        self.n = len(start)
        self.width = WINDOW if values is None else len(values)
        self.means = np.zeros(rank)
        cdef double[:, ::1] rows = np.empty((CHUNK, self.width))
        cdef Py_ssize_t[::1] order = np.arange(self.n)
        cdef Py_ssize_t first, i, j
        cdef double[::1] lost = np.zeros(rank)
        with nogil:
            for first from 0 <= first < self.n by CHUNK:
                for i in range(self.fill(order, first, &rows[0, 0])):
                    j = self.start[first + i]
                    add_compensated(&rows[i, 0], self.width, &self.means[j], &lost[j])
            for j in range(rank):
                self.means[j] /= self.n

    cdef Py_ssize_t fill(self, const Py_ssize_t[::1] order, Py_ssize_t first,
                         double* out) noexcept nogil:
        """Write the bands of the next CHUNK rows of `order`, and return how many there were."""
        cdef Py_ssize_t count = min(<Py_ssize_t>CHUNK, order.shape[0] - first), i, j
        cdef double[CHUNK * LANES] edges
        cdef double[CHUNK] ratios
        cdef vec features
        if self.position is None and self.values.strides[0] == 8 and self.width > 1:
            for i in range(count):
                memcpy(out + i * self.width, &self.values[0, order[first + i]], 8 * self.width)
            return count
        if self.position is None:
            for j in range(self.width):
                for i in range(count):
                    out[i * self.width + j] = self.values[j, order[first + i]]
            return count
        for i in range(CHUNK):
            ratios[i] = self.position[order[first + i]] if i < count else 0
            for j in range(LANES):
                edges[i * LANES + j] = (ratios[i] + (LEFT - j)) * (ratios[i] + (LEFT - j))
        exp_minus(edges, edges, count * LANES, -GRID_STEP * GRID_STEP, 0)
        exp_minus(ratios, ratios, count, 2 * GRID_STEP * GRID_STEP * LANES, 0)
        for i in range(count):
            features = load(edges + i * LANES) * load(DECAY)
            store(out + i * WINDOW, features)
            for j from LANES <= j < WINDOW by LANES:
                features *= load(DECAY + j) * ratios[i]
                store(out + i * WINDOW + j, features)
        return count

    cdef void differentiate(self, Py_ssize_t row, double* features) noexcept nogil:
        """Turn a row's band on a grid into its derivative in x / sigma."""
        cdef double peak = self.position[row] + LEFT
        cdef int j
        for j in range(WINDOW):
            features[j] *= 2 * GRID_STEP * (j - peak)

    def centred_diagonal(self):
        """The diagonal of HKH: |f - mean|^2 for each row."""
        result = np.empty(self.n)
        cdef double[::1] out = result
        cdef double[:, ::1] rows = np.empty((CHUNK, self.width))
        cdef Py_ssize_t[::1] order = np.arange(self.n)
        cdef Py_ssize_t first, i
        cdef double mean_square = dot(&self.means[0], &self.means[0], self.rank)
        with nogil:
            for first from 0 <= first < self.n by CHUNK:
                for i in range(self.fill(order, first, &rows[0, 0])):
                    out[first + i] = mean_square + dot(&rows[i, 0], &rows[i, 0], self.width) - (
                        2 * dot(&rows[i, 0], &self.means[self.start[first + i]], self.width))
        return result


def gaussian_column(const double[::1] x, const double[::1] ordered, double sigma):
    """The factor of one column, given with its sorted copy."""
    cdef Py_ssize_t n = x.shape[0], stretches = 1, i, low, count, cell
    cdef double step = GRID_STEP * sigma, steps
    # Each stretch is measured from its own first value, so far-apart clusters lose no digits.
    cdef double[::1] origins = np.empty(n)
    cdef Py_ssize_t[::1] bases = np.empty(n + 1, np.intp)
    start, position = np.empty(n, np.intp), np.empty(n)
    cdef Py_ssize_t[::1] start_view = start
    cdef double[::1] position_view = position
    with nogil:
        origins[0], bases[0] = ordered[0], 0
        for i in range(1, n + 1):
            if i == n or ordered[i] - ordered[i - 1] > WINDOW * step:
                cell = <Py_ssize_t>((ordered[i - 1] - origins[stretches - 1]) / step) // CELL
                bases[stretches] = bases[stretches - 1] + cell * CELL + WINDOW
                if i < n:
                    origins[stretches] = ordered[i]
                    stretches += 1
        for i in range(n):
            low, count = 0, stretches
            while count > 1:
                low += count // 2 * (origins[low + count // 2] <= x[i])
                count -= count // 2
            steps = (x[i] - origins[low]) / step
            cell = <Py_ssize_t>steps // CELL
            start_view[i], position_view[i] = bases[low] + cell * CELL, steps - cell * CELL
    return Banded(start, bases[stretches], position, None)


def classes(codes, weights):
    """The factor of a kernel that is weights[c] within class c and 0 between classes."""
    return Banded(codes, len(weights), None, np.sqrt(weights)[codes][None])


def dense(factor):
    """An (n, rank) factor as a single band. In C order it is quicker to read out of order."""
    return Banded(np.zeros(len(factor), np.intp), factor.shape[1], None, factor.T)


cdef Py_ssize_t[::1] sort_by_band(Banded factor, const Py_ssize_t[::1] order):
    """A stable counting sort."""
    cdef Py_ssize_t[::1] places = np.zeros(factor.rank + 1, np.intp)
    cdef Py_ssize_t[::1] result = np.empty(factor.n, np.intp)
    cdef Py_ssize_t i, band
    with nogil:
        for i in range(factor.n):
            places[factor.start[i] + 1] += 1
        for i in range(factor.rank):
            places[i + 1] += places[i]
        for i in range(factor.n):
            band = factor.start[order[i]]
            result[places[band]] = order[i]
            places[band] += 1
    return result


def band_order(Banded left, Banded right):
    """The rows in order of left's band, and within that of right's."""
    return np.asarray(sort_by_band(left, sort_by_band(right, np.arange(left.n))))


cdef class Sweep:
    """|F'G - n mean(F)' mean(G)|^2, holding only the rows of F'G under F's current band.

    Entries are centred one by one as the band leaves them. Those that no data row touches are
    products of two means, and are summed in runs.
    """

    cdef Banded left, right
    cdef Py_ssize_t band, open_count
    cdef double total
    cdef double[:, ::1] window  # (right.rank, left.width)
    cdef Py_ssize_t[::1] open_columns, reach  # a column's touched entries end at its reach
    cdef double[::1] before, after  # sums of F's squared means before, and from, each feature

    def __init__(self, Banded left, Banded right):
        self.left, self.right = left, right
        self.window = np.zeros((right.rank, left.width))
        self.open_columns, self.reach = np.empty(right.rank, np.intp), np.zeros(right.rank, np.intp)
        squares = np.square(left.means)
        self.before = np.append(0, np.cumsum(squares))
        self.after = np.append(np.cumsum(squares[::-1])[::-1], 0)

    cdef void add_untouched(self, Py_ssize_t column, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t start = self.reach[column]
        cdef double weight = self.left.n * self.right.means[column]
        # Subtracting the smaller pair of partial sums keeps the digits of a tail.
        self.total += weight * weight * (
            self.before[stop] - self.before[start] if self.before[stop] < self.after[start]
            else self.after[start] - self.after[stop])

    cdef void touch(self, Py_ssize_t first_column) noexcept nogil:
        cdef Py_ssize_t column
        for column in range(first_column, first_column + self.right.width):
            if self.reach[column] <= self.band:
                self.add_untouched(column, self.band)
                self.open_columns[self.open_count] = column
                self.open_count += 1
            self.reach[column] = self.band + self.left.width

    cdef void move_to(self, Py_ssize_t band) noexcept nogil:
        cdef Py_ssize_t kept = 0, width = self.left.width, index, column, done, j
        cdef double weight, leaving = 0
        cdef double* entries
        for index in range(self.open_count):
            column = self.open_columns[index]
            entries, weight = &self.window[column, 0], self.left.n * self.right.means[column]
            done = min(band, self.reach[column]) - self.band
            for j in range(done):
                entries[j] -= weight * self.left.means[self.band + j]
            leaving += dot(entries, entries, done)
            memmove(entries, entries + done, 8 * (width - done))
            memset(entries + width - done, 0, 8 * done)
            self.open_columns[kept] = column
            kept += self.reach[column] > band
        self.total += leaving
        self.band, self.open_count = band, kept


def centred_cross_norm(Banded left, Banded right):
    """tr(KHLH) for the kernels of two factors, in time linear in n."""
    cdef Py_ssize_t[::1] order = band_order(left, right)
    cdef double[:, ::1] f = np.empty((CHUNK, left.width)), g = np.empty((CHUNK, right.width))
    cdef Sweep sweep = Sweep(left, right)
    cdef Py_ssize_t stretch, first, count, run, end, band, column
    for stretch from 0 <= stretch < left.n by 512 * CHUNK:
        PyErr_CheckSignals()
        with nogil:
            for first from stretch <= first < min(left.n, stretch + 512 * CHUNK) by CHUNK:
                count = left.fill(order, first, &f[0, 0])
                right.fill(order, first, &g[0, 0])
                end = 0
                while end < count:
                    run = end
                    band, column = left.start[order[first + run]], right.start[order[first + run]]
                    while (end < count and left.start[order[first + end]] == band
                           and right.start[order[first + end]] == column):
                        end += 1
                    if band != sweep.band:
                        sweep.move_to(band)
                    sweep.touch(column)
                    matmul(True, False, right.width, left.width, end - run, 1, &g[run, 0],
                           right.width, &f[run, 0], left.width, 1, &sweep.window[column, 0],
                           left.width)
    sweep.move_to(left.rank)
    for column in range(right.rank):
        sweep.add_untouched(column, left.rank)
    return sweep.total
