"""Standardised columns in one call, where NumPy's dozen would cost more than a small test."""

import numpy as np

from libc.math cimport fabs, sqrt
from libc.string cimport memcpy

from fasthsic._native.arena cimport Arena, Scratch, one_buffer, take_doubles
from fasthsic._native.reading.chunks cimport PADDING
from fasthsic._native.reading.column_scale cimport Sample, Scale, has_wild, measure_scale, scaled
from fasthsic._native.runtime cimport Workspace, allocate, run_tasks

cdef double FEW_DIGITS = 1e-6  # in deviations: a gap that has lost a third of its digits
# A lead of this many votes ends the count, so that an ordinary column is not read to its end.
cdef int DECISIVE_LEAD = 9

cdef enum:
    TOGETHER = 8  # columns that are copied at once: a cache line of each row

cdef struct Moments:  # (d,) each
    double* largest
    double* mean
    double* spread


cdef void carve_moments(const void* columns, Arena* arena, void* out) noexcept nogil:
    cdef Py_ssize_t d = (<const Py_ssize_t*>columns)[0]
    (<Moments*>out)[0] = Moments(take_doubles(arena, d), take_doubles(arena, d),
                                 take_doubles(arena, d))


cdef inline void scale_columns(const double* source, double* out, Py_ssize_t n, Py_ssize_t d,
                               Moments scratch) noexcept nogil:
    """Standardise the columns of `source` into `out`, both (n, d)."""
    cdef double* largest = scratch.largest
    cdef double* mean = scratch.mean
    cdef double* spread = scratch.spread
    cdef Py_ssize_t i, k
    for k in range(d):
        largest[k] = mean[k] = spread[k] = 0
    # Halves less the first row's are exact for offset data and for a constant, and cannot overflow.
    for i in range(n):
        for k in range(d):
            largest[k] = max(largest[k], fabs(source[i * d + k] / 2 - source[k] / 2))
    for k in range(d):
        largest[k] = 1 / max(largest[k], 1e-308)  # so that no square overflows
    for i in range(n):
        for k in range(d):
            mean[k] += (source[i * d + k] / 2 - source[k] / 2) * largest[k]
    for k in range(d):
        mean[k] /= n
    for i in range(n):
        for k in range(d):
            out[i * d + k] = (source[i * d + k] / 2 - source[k] / 2) * largest[k] - mean[k]
            spread[k] += out[i * d + k] * out[i * d + k]
    for k in range(d):
        spread[k] = sqrt(n / spread[k]) if spread[k] > 0 else 0
    for i in range(n):
        for k in range(d):
            out[i * d + k] *= spread[k]


def standardised(const double[:, ::1] numbers):
    """Columns with mean 0 and standard deviation 1 (ddof 0); a constant column becomes 0."""
    cdef Py_ssize_t n = numbers.shape[0], d = numbers.shape[1]
    result = np.empty((n, d))
    cdef double[:, ::1] out = result
    cdef double largest = 0, mean = 0, spread = 0
    cdef Workspace workspace
    if d == 1:  # compiled apart, with its sums in registers
        scale_columns(&numbers[0, 0], &out[0, 0], n, 1, Moments(&largest, &mean, &spread))
    elif d:
        workspace = allocate(Scratch(sizeof(Moments), carve_moments, &d), 1)
        with nogil:
            scale_columns(&numbers[0, 0], &out[0, 0], n, d, (<Moments*>workspace.of(0))[0])
    return result


cdef struct Job:
    const double* numbers  # (n, d)
    Py_ssize_t n, d
    double* scores  # out: (n, d)
    double* facts  # out: (4, d)
    bint has_wild  # out


cdef void score_some(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef Py_ssize_t n = job.n, d = job.d, first = task * TOGETHER, stride = n + PADDING, i, k
    cdef Py_ssize_t count = min(<Py_ssize_t>TOGETHER, d - first)
    cdef double* columns = <double*>scratch  # (count, stride)
    cdef double* values
    cdef Sample sample
    cdef Scale scale
    copy_rows(job.numbers + first, d, 1, columns, 1, stride, n, count)
    for k in range(first, first + count):
        values = columns + (k - first) * stride
        sample = Sample(values, NULL, n, 0, 0)
        scale = measure_scale(&sample, True)
        for i in range(n):
            values[i] = scaled(&scale, values[i]) - scale.mean
        job.facts[k], job.facts[d + k] = scale.centre, scale.deviation
        job.facts[2 * d + k], job.facts[3 * d + k] = scale.low, scale.high
        if has_wild(&scale):
            job.has_wild = True
    copy_rows(columns, 1, stride, job.scores + first, d, 1, n, count)


cdef inline void copy_rows(const double* source, Py_ssize_t source_row, Py_ssize_t source_column,
                           double* out, Py_ssize_t out_row, Py_ssize_t out_column, Py_ssize_t n,
                           Py_ssize_t count) noexcept nogil:
    """Copy n rows of `count` columns between two matrices with these strides."""
    cdef Py_ssize_t i, k
    if count == source_row == out_row == 1:
        memcpy(out, source, n * sizeof(double))
        return
    for i in range(n):
        for k in range(count):
            out[i * out_row + k * out_column] = source[i * source_row + k * source_column]


def robustly_standardised(const double[:, ::1] numbers):
    """The scores; each column's centre, deviation, low and high; and whether any value is wild."""
    cdef Py_ssize_t n = numbers.shape[0], d = numbers.shape[1], most = min(d, <Py_ssize_t>TOGETHER)
    scores, facts = np.empty((n, d)), np.empty((4, d))
    if not d:
        return scores, facts, False
    cdef double[:, ::1] score_view = scores, fact_view = facts
    cdef Job job = Job(&numbers[0, 0], n, d, &score_view[0, 0], &fact_view[0, 0], False)
    run_tasks(score_some, &job, (d + TOGETHER - 1) // TOGETHER, 2.0 * n * most,
              one_buffer(most * (n + PADDING)))
    return scores, facts, job.has_wild


def squeezed_columns(const double[:, ::1] numbers, const double[:, ::1] scores):
    """The columns in which a wild value has pressed most different neighbours almost together."""
    cdef Py_ssize_t n = numbers.shape[0], d = numbers.shape[1], i, k, votes
    squeezed = []
    for k in range(d):
        votes = 0
        for i in range(1, n):
            if numbers[i, k] != numbers[i - 1, k]:
                votes += 1 if fabs(scores[i, k] - scores[i - 1, k]) < FEW_DIGITS else -1
                if abs(votes) == DECISIVE_LEAD:
                    break
        if votes > 0:
            squeezed.append(k)
    return squeezed


def centred(const double[:, ::1] numbers):
    """Columns with mean 0. Going by way of the first row is exact for offsets and constants."""
    cdef Py_ssize_t n = numbers.shape[0], d = numbers.shape[1], i, k
    result = np.empty((n, d))
    cdef double[:, ::1] out = result
    cdef double[::1] total = np.zeros(d)
    with nogil:
        for i in range(n):
            for k in range(d):
                total[k] += numbers[i, k] - numbers[0, k]
        for k in range(d):
            total[k] /= n
        for i in range(n):
            for k in range(d):
                out[i, k] = (numbers[i, k] - numbers[0, k]) - total[k]
    return result
