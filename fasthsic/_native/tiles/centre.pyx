"""The point that products subtract from each row, so that less cancels, and the rows' norms."""

import numpy as np

from fasthsic._native.arena cimport no_scratch
from fasthsic._native.runtime cimport ordered_sum, run_tasks
from fasthsic._native.simd cimport LANES, load, round_up, store
from fasthsic._native.tiles.points cimport TILE, Points, load_wide, real, squared_gap

cdef enum:
    ROWS_A_TASK = 16

cdef double READ_NS = 0.2  # for a number that comes from memory


cdef inline real middle(real a, real b, real c) noexcept nogil:
    return max(min(a, b), min(max(a, b), c))


cdef inline void find_middles(const real* rows, Py_ssize_t n, Py_ssize_t d,
                              double* out) noexcept nogil:
    cdef const real* nine[9]
    cdef Py_ssize_t k, g
    cdef real[3] medians
    for g in range(9):
        nine[g] = rows + g * n // 9 * d
    for k in range(d):
        for g in range(3):
            medians[g] = middle(nine[g][k], nine[g + 3][k], nine[g + 6][k])
        out[k] = middle(medians[0], medians[1], medians[2])


cdef central_point(const Points* points):
    """For each column, a median of medians of nine rows, which no single outlier moves."""
    result = np.empty(points.d)
    cdef double[::1] out = result
    if points.rows:
        find_middles(points.rows, points.n, points.d, &out[0])
    else:
        find_middles(points.float_rows, points.n, points.d, &out[0])
    return result


cdef struct Norms:
    const Points* points
    double* out  # (n,)


cdef void find_norms(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef Norms* job = <Norms*>data
    cdef const Points* points = job.points
    cdef Py_ssize_t d = points.d, i
    for i in range(task * ROWS_A_TASK, min((task + 1) * ROWS_A_TASK, points.n)):
        job.out[i] = (squared_gap(points.rows + i * d, points.centre, d) if points.rows else
                      squared_gap(points.float_rows + i * d, points.centre, d))


cdef centred_norms(const Points* points):
    """|row - centre|^2 in float64, and then zeros up to a whole tile."""
    result = np.zeros(round_up(points.n, TILE))
    cdef double[::1] out = result
    cdef Norms job = Norms(points, &out[0])
    run_tasks(find_norms, &job, (points.n + ROWS_A_TASK - 1) // ROWS_A_TASK,
              ROWS_A_TASK * (2 + READ_NS * points.d), no_scratch())
    return result


cdef inline void add_gaps(const real* rows, Py_ssize_t d, Py_ssize_t first, Py_ssize_t stop,
                          double* total) noexcept nogil:
    cdef Py_ssize_t whole = d - d % LANES, i, k
    for i in range(first, stop):
        for k from 0 <= k < whole by LANES:
            store(total + k, load(total + k) + (load_wide(rows + i * d + k) - load_wide(rows + k)))
        for k in range(whole, d):
            total[k] += <double>rows[i * d + k] - rows[k]


cdef void add_rows(void* data, Py_ssize_t first, Py_ssize_t stop, double* total,
                   void* scratch) noexcept nogil:
    cdef const Points* points = <const Points*>data
    if points.rows:
        add_gaps(points.rows, points.d, first, stop, total)
    else:
        add_gaps(points.float_rows, points.d, first, stop, total)


def column_means(rows):
    """Of float32 or float64 rows, in float64. By way of the first row, a constant's is exact."""
    cdef const double[:, ::1] doubles
    cdef const float[:, ::1] floats
    cdef Points points
    points.n, points.d = rows.shape
    if rows.itemsize == sizeof(float):
        floats = rows
        points.rows, points.float_rows = NULL, &floats[0, 0]
    else:
        doubles = rows
        points.rows = &doubles[0, 0]
    gaps = ordered_sum(add_rows, &points, points.n, 2 + READ_NS * points.d, points.d, no_scratch())
    with np.errstate(all="ignore"):  # the caller looks at what is not finite
        return rows[0] + gaps / points.n
