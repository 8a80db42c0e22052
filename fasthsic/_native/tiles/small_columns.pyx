"""tr(KHLH) for two short Gaussian columns, without the waste of a tile's ragged rows.

The pairs are taken as (i, i + k), cyclically, so each offset k gives a run of n entries.
"""

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport (
    LANES, STEP, dot, exp_minus, lane_sum, load, round_up, splat, store, vec,
)
from fasthsic._native.tiles.points cimport GAUSSIAN, distance_scale, take_zeros

cdef enum:
    RUNS = 8  # that take their exponentials together, and still fit the first cache

cdef struct Column:
    double* values  # (2 length,): the column, and then its start again
    double* entries  # (RUNS, length): of K - shift
    double* row_sums  # (length,): from the pairs in which a row comes first; at the end, from all
    double* later_sums  # (2 length,): from those in which it comes second
    double scale, shift

cdef struct Buffers:
    Column[2] columns
    double* keep  # (length,): 1 for the pairs of a run that count, else 0


cdef void carve(const void* job, Arena* arena, void* out) noexcept nogil:
    cdef Py_ssize_t length = (<const Py_ssize_t*>job)[0], side
    cdef Buffers* buffers = <Buffers*>out
    for side in range(2):
        buffers.columns[side] = Column(
            take_zeros(arena, 2 * length), take_zeros(arena, round_up(RUNS * length, STEP)),
            take_zeros(arena, length), take_zeros(arena, 2 * length), 0, 0)
    buffers.keep = take_doubles(arena, length)


cdef inline void fill_runs(Column column, Py_ssize_t length, Py_ssize_t first,
                           Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t k, i
    cdef vec gap
    for k in range(count):
        for i from 0 <= i < length by LANES:
            gap = load(column.values + i) - load(column.values + i + first + k)
            store(column.entries + k * length + i, gap * gap)
    exp_minus(column.entries, column.entries, count * length, column.scale, column.shift)


cdef inline vec add_entries(Column column, const double* entries, vec keep, Py_ssize_t i,
                            Py_ssize_t offset) noexcept nogil:
    cdef vec entry = load(entries + i) * keep
    store(column.row_sums + i, load(column.row_sums + i) + entry)
    store(column.later_sums + offset + i, load(column.later_sums + offset + i) + entry)
    return entry


cdef void start_column(Column* column, const double[::1] values, double sigma,
                       Py_ssize_t length) noexcept:
    cdef Py_ssize_t n = values.shape[0], i
    for i in range(n):
        column.values[i] = column.values[n + i] = values[i]
    column.scale = distance_scale(GAUSSIAN, sigma)
    fill_runs(column[0], length, n // 3, 1)  # whose mean is a typical entry
    for i in range(n):
        column.shift += column.entries[i]
    column.shift /= n


cdef double centre_row_sums(Column column, Py_ssize_t n) noexcept:
    """Complete them, with the diagonal, and take their mean off. Returns that mean."""
    cdef Py_ssize_t i
    cdef double mean = 0
    for i in range(n):
        column.row_sums[i] += column.later_sums[i] + column.later_sums[n + i] + (1 - column.shift)
        mean += column.row_sums[i] / n
    for i in range(n):
        column.row_sums[i] -= mean
    return mean


def centred_sums(const double[::1] x, const double[::1] y, double sigma_x, double sigma_y):
    """tr(KHLH), tr(KHKH) and tr(LHLH)."""
    cdef Py_ssize_t n = x.shape[0], length = round_up(n, LANES), first, count, k, i
    cdef Workspace workspace = allocate(Scratch(sizeof(Buffers), carve, &length), 1)
    cdef Buffers* buffers = <Buffers*>workspace.of(0)
    start_column(&buffers.columns[0], x, sigma_x, length)
    start_column(&buffers.columns[1], y, sigma_y, length)
    cdef Column left = buffers.columns[0], right = buffers.columns[1]
    cdef double* keep = buffers.keep
    cdef vec a, b, xy = splat(0), xx = splat(0), yy = splat(0)
    for i in range(length):
        keep[i] = i < n
    for first from 1 <= first <= n // 2 by RUNS:
        count = min(<Py_ssize_t>RUNS, n // 2 + 1 - first)
        fill_runs(left, length, first, count)
        fill_runs(right, length, first, count)
        for k in range(count):
            if 2 * (first + k) == n:  # half way round, the later pairs mirror the earlier ones
                for i in range(first + k, n):
                    keep[i] = 0
            for i from 0 <= i < length by LANES:
                a = add_entries(left, left.entries + k * length, load(keep + i), i, first + k)
                b = add_entries(right, right.entries + k * length, load(keep + i), i, first + k)
                xy += a * b
                xx += a * a
                yy += b * b
    # With r the row sums and m their mean, tr(KHLH) = sum(K * L) - 2 (r - m)'(r - m) / n - m m.
    cdef double mean_x = centre_row_sums(left, n), mean_y = centre_row_sums(right, n)
    cdef double own_x = 1 - left.shift, own_y = 1 - right.shift
    return (2 * lane_sum(xy) + n * own_x * own_y - mean_x * mean_y
            - 2 * dot(left.row_sums, right.row_sums, n) / n,
            2 * lane_sum(xx) + n * own_x * own_x - mean_x * mean_x
            - 2 * dot(left.row_sums, left.row_sums, n) / n,
            2 * lane_sum(yy) + n * own_y * own_y - mean_y * mean_y
            - 2 * dot(right.row_sums, right.row_sums, n) / n)
