"""Sums of the products f_i g_j of chosen pairs of features, within groups or under shifts in time.

No product is formed as an array. Each pair is a task of its own.
"""

import numpy as np

from fasthsic._native.arena cimport no_scratch
from fasthsic._native.runtime cimport run_tasks

cdef struct Pairs:
    const double* left  # (left features, length)
    const double* right  # (right features, length)
    const Py_ssize_t* i  # (pairs,): the left feature of each
    const Py_ssize_t* j  # and the right one
    Py_ssize_t length
    const Py_ssize_t* ends  # (width,): of each group's adjacent rows; only for groups
    double* out  # (pairs, width), 0 on entry
    Py_ssize_t width


cdef void sum_in_groups(void* data, Py_ssize_t k, int thread, void* scratch) noexcept nogil:
    cdef const Pairs* job = <Pairs*>data
    cdef const double* f = job.left + job.i[k] * job.length
    cdef const double* g = job.right + job.j[k] * job.length
    cdef Py_ssize_t group, row, start = 0
    cdef double total
    for group in range(job.width):
        total = 0
        for row in range(start, job.ends[group]):
            total += f[row] * g[row]
        job.out[k * job.width + group], start = total, job.ends[group]


def group_sums(const double[:, ::1] left, const double[:, ::1] right, i, j,
               const Py_ssize_t[::1] ends):
    """(pairs, groups): the sums of left[i] * right[j] over runs of rows that stop at `ends`."""
    cdef const Py_ssize_t[::1] first = np.ascontiguousarray(i), second = np.ascontiguousarray(j)
    result = np.zeros((len(i), ends.shape[0]))
    cdef double[:, ::1] out = result
    cdef Pairs job = Pairs(&left[0, 0], &right[0, 0], &first[0], &second[0], left.shape[1],
                           &ends[0], &out[0, 0], out.shape[1])
    run_tasks(sum_in_groups, &job, len(i), job.length + job.width, no_scratch())
    return result


cdef void sum_over_segments(void* data, Py_ssize_t k, int thread, void* scratch) noexcept nogil:
    # A complex number is its real part and then its imaginary one.
    cdef const Pairs* job = <Pairs*>data
    cdef const double* f
    cdef const double* g
    cdef double* out = job.out + k * job.width
    cdef Py_ssize_t segment, u
    for segment in range(job.length // job.width):
        f = job.left + job.i[k] * job.length + segment * job.width
        g = job.right + job.j[k] * job.length + segment * job.width
        for u in range(0, job.width, 2):
            out[u] += f[u] * g[u] + f[u + 1] * g[u + 1]
            out[u + 1] += f[u + 1] * g[u] - f[u] * g[u + 1]


def cross_spectra(left, right, i, j):
    """(pairs, frequencies): the sums over segments of left[i] * conj(right[j]).

    Both are complex128 in C order, of shape (features, segments, frequencies).
    """
    cdef const Py_ssize_t[::1] first = np.ascontiguousarray(i), second = np.ascontiguousarray(j)
    result = np.zeros((len(i), left.shape[2]), np.complex128)
    cdef const double[:, :, ::1] f = left.view(np.float64), g = right.view(np.float64)
    cdef double[:, ::1] out = result.view(np.float64)
    cdef Pairs job = Pairs(&f[0, 0, 0], &g[0, 0, 0], &first[0], &second[0], f.shape[1] * f.shape[2],
                           NULL, &out[0, 0], out.shape[1])
    run_tasks(sum_over_segments, &job, len(i), 0.7 * job.length, no_scratch())
    return result
