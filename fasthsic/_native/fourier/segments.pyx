"""Finding a target's directions on each segment: see segments.pxd.

An error D in G moves NHSIC by about 2 |DG'|_F at most, so each column of G counts by its length.
"""

import numpy as np

from libc.math cimport INFINITY, log, sqrt
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport add_scaled, dot, round_up

cdef double TOLERANCE = 3e-6  # of |DG'|_F, over all segments; NHSIC seldom moves by a tenth of it
# The harmonics past frequency f have about this times exp(-f^2 / 2) of a normalised kernel's norm.
cdef double HARMONICS_SHARE = 2

cdef struct Job:
    const double* factor  # (n, width)
    const Py_ssize_t* order  # (n,)
    const double* weights  # (width,)
    Py_ssize_t n, length, width, most  # the last is of directions on one segment
    # Out, with room for `most` directions on each segment.
    Py_ssize_t* counts
    float* profiles
    float* coefficients
    float* cutoffs

cdef struct Buffers:
    double* left  # (width, length): what the directions so far leave of the segment
    double* profile  # (length,)


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    (<Buffers*>out)[0] = Buffers(take_doubles(arena, job.width * job.length),
                                 take_doubles(arena, job.length))


cdef double take_direction(const Job* job, Py_ssize_t direction, Py_ssize_t rows,
                           const Buffers* buffers, Py_ssize_t* largest) noexcept nogil:
    """Record the `profile`, and subtract its part. Return the weighted norm of what is left."""
    cdef double size = dot(buffers.profile, buffers.profile, rows), total = 0, most = 0
    cdef double coefficient, squares
    cdef double* column
    cdef Py_ssize_t i, j
    for i in range(rows):
        job.profiles[direction * job.length + i] = <float>buffers.profile[i]
    for j in range(job.width):
        column = buffers.left + j * job.length
        coefficient = dot(column, buffers.profile, rows) / size
        job.coefficients[direction * job.width + j] = <float>coefficient
        add_scaled(column, buffers.profile, -coefficient, rows)
        squares = dot(column, column, rows) * job.weights[j]
        total += squares
        if squares > most:
            most, largest[0] = squares, j
    return sqrt(total)


cdef void next_profile(const Job* job, Py_ssize_t largest, Py_ssize_t rows,
                       const Buffers* buffers) noexcept nogil:
    """One step of the power method, from the largest column that is left."""
    cdef const double* column
    cdef Py_ssize_t i, j
    memset(buffers.profile, 0, rows * sizeof(double))
    for j in range(job.width):
        column = buffers.left + j * job.length
        add_scaled(buffers.profile, column,
                   job.weights[j] * dot(column, buffers.left + largest * job.length, rows), rows)
    cdef double scale = 1 / sqrt(dot(buffers.profile, buffers.profile, rows))
    for i in range(rows):
        buffers.profile[i] *= scale


cdef void split_segment(void* data, Py_ssize_t segment, int thread, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const Buffers* buffers = <const Buffers*>scratch
    cdef Py_ssize_t first = segment * job.length, rows = min(job.length, job.n - first)
    cdef Py_ssize_t largest = 0, count = 0, i, j
    cdef double allowed = TOLERANCE * sqrt(<double>rows / job.n), left = INFINITY
    for i in range(rows):
        for j in range(job.width):
            buffers.left[j * job.length + i] = job.factor[job.order[first + i] * job.width + j]
        buffers.profile[i] = 1
    while left > allowed and count < job.most:
        if count:
            next_profile(job, largest, rows, buffers)
        job.cutoffs[segment * job.most + count] = <float>sqrt(
            2 * log(HARMONICS_SHARE * left / allowed))
        left = take_direction(job, segment * job.most + count, rows, buffers, &largest)
        count += 1
    job.counts[segment] = count


def split_factor(const double[:, ::1] factor, const Py_ssize_t[::1] order):
    """The arguments of a `FourierTarget`, by name, for a factor with its rows in an order."""
    cdef Py_ssize_t n = factor.shape[0], width = factor.shape[1]
    # Halving a segment saves a row about one direction, and doubles the coefficients' work.
    cdef Py_ssize_t length = min(<Py_ssize_t>(2 * sqrt(n)), <Py_ssize_t>MOST_SEGMENT_ROWS)
    cdef Py_ssize_t count = round_up(n, length) // length, most = min(length, width + 1)
    length = round_up(n, count) // count
    count = round_up(n, length) // length
    cdef const double[::1] weights = np.einsum("ij,ij->j", factor, factor)
    counts = np.empty(count, np.intp)
    arrays = [np.zeros((count, most, *shape), np.float32) for shape in [(length,), (width,), ()]]
    cdef Job job = Job(&factor[0, 0], &order[0], &weights[0], n, length, width, most,
                       <Py_ssize_t*><size_t>counts.ctypes.data,
                       <float*><size_t>arrays[0].ctypes.data, <float*><size_t>arrays[1].ctypes.data,
                       <float*><size_t>arrays[2].ctypes.data)
    run_tasks(split_segment, &job, count, 6.0 * length * width,
              Scratch(sizeof(Buffers), carve, &job))
    used = np.arange(most) < counts[:, None]
    profiles, coefficients, cutoffs = [array[used] for array in arrays]
    return dict(order=np.asarray(order), starts=np.append(0, counts.cumsum()), profiles=profiles,
                coefficients=coefficients, cutoffs=cutoffs)
