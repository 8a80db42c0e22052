"""The energy of a residual's Haar wavelet coefficients at each scale, along a column or over two.

A bin whose halves have a and b rows, and the means u and v, has the coefficient
(u - v) / sqrt(1 / a + 1 / b). Under noise of variance 1 these are uncorrelated, with variance 1.
"""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.runtime cimport run_tasks

cdef struct Job:
    const double* residual  # (n,)
    const int32_t* bins  # (columns, n)
    const Py_ssize_t* pairs  # (count, 2)
    Py_ssize_t n, depth
    double* scores  # (count, depth)

cdef struct Buffers:
    double* sums  # (2^depth,)
    double* counts  # (2^depth,)


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef Py_ssize_t size = 1 << (<const Job*>data).depth
    (<Buffers*>out)[0] = Buffers(take_doubles(arena, size), take_doubles(arena, size))


cdef inline int32_t spaced(int32_t bits) noexcept nogil:
    """The bits of a number under 2^15, with a 0 between each two."""
    bits = (bits | bits << 8) & 0x00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F
    bits = (bits | bits << 2) & 0x33333333
    return (bits | bits << 1) & 0x55555555


cdef void score_pair(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef double* sums = (<Buffers*>scratch).sums
    cdef double* counts = (<Buffers*>scratch).counts
    cdef const int32_t* first = job.bins + job.pairs[2 * index] * job.n
    cdef const int32_t* second = job.bins + job.pairs[2 * index + 1] * job.n
    cdef Py_ssize_t half = job.depth // 2, scale, i, k
    cdef double squares, splits, a, b, contrast
    memset(sums, 0, 8 << job.depth)
    memset(counts, 0, 8 << job.depth)
    for i in range(job.n):
        k = first[i]
        if first != second:
            k = spaced(first[i] >> half) << 1 | spaced(second[i] >> half)
        sums[k] += job.residual[i]
        counts[k] += 1
    for scale in range(job.depth - 1, -1, -1):
        squares = splits = 0
        for k in range(1 << scale):
            a, b = counts[2 * k], counts[2 * k + 1]
            if a * b > 0:
                contrast = sums[2 * k] * b - sums[2 * k + 1] * a
                squares += contrast * contrast / (a * b * (a + b))
                splits += 1
            sums[k], counts[k] = sums[2 * k] + sums[2 * k + 1], a + b
        job.scores[index * job.depth + scale] = (squares - splits) / sqrt(2 * splits + 16)


def haar_scores(const double[::1] residual, const int32_t[:, ::1] bins,
                const Py_ssize_t[:, ::1] pairs, Py_ssize_t depth):
    """For each pair of columns, how much the residual differs between the halves of 2^scale bins.

    `residual` has variance 1, `bins` are from 0 to 2^depth - 1, and `depth` is even. A column
    paired with itself is halved at every scale; two columns take turns. Under noise the squared
    contrasts of k halvings are a chi-square on k degrees, and the result (pairs, depth) is their
    excess over sqrt(2 k + 16): a z-score, damped where k is small and the tail is long.
    """
    result = np.empty((pairs.shape[0], depth))
    cdef double[:, ::1] scores = result
    cdef Job job = Job(&residual[0], &bins[0, 0], &pairs[0, 0], residual.shape[0], depth,
                       &scores[0, 0])
    run_tasks(score_pair, &job, pairs.shape[0], 3.0 * (job.n + (1 << depth)),
              Scratch(sizeof(Buffers), carve, &job))
    return result
