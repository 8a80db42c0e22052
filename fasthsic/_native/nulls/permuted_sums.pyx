"""Permutations, and the sums of products of two Gram matrices under each.

An order is the first m entries of a permutation of n rows: row i of the first variable meets row
order[i] of the second. Each order is a function of the seed and of its own number alone.
"""

import numpy as np

from libc.stdint cimport uint64_t
from libc.string cimport memset

from fasthsic._native.arena cimport Scratch, one_buffer
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport LANES, dot, load, store, vec

cdef extern from *:
    ctypedef unsigned long long uint128 "unsigned __int128"

cdef enum:
    # They share the work of laying out n rows, or each row of the second matrix while it is in the
    # first cache.
    ORDERS_A_TASK = 16
    ROWS_AT_ONCE = 64  # of two factors: they stay in the first cache

# So many rows and columns of F'G fill the registers. Factors are padded to multiples of them.
LEFT_UNIT, RIGHT_UNIT = 4, 3 * LANES


cdef inline uint64_t scramble(uint64_t state) noexcept nogil:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL
    state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL
    return state ^ (state >> 31)


cdef struct Draw:
    int* orders  # out, (count, m)
    Py_ssize_t n, m, first, count
    uint64_t seed
    bint in_turn


cdef void draw_some(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef Draw* job = <Draw*>data
    cdef int* pool = <int*>scratch  # (n,): the rows not yet picked, from i on
    cdef int* order
    cdef Py_ssize_t n = job.n, m = job.m, index, i, pick
    cdef uint64_t number, state, bits = 0
    cdef uint128 product
    for i in range(n):
        pool[i] = i
    for index in range(task * ORDERS_A_TASK, min(job.count, (task + 1) * ORDERS_A_TASK)):
        order, number = job.orders + index * m, job.first + index
        state = scramble(job.seed + number * 0x9E3779B97F4A7C15ULL)
        for i in range(m):  # Fisher and Yates, on the digits of the number or on random ones
            if job.in_turn or job.first + index == 0:
                pick = i + number % (n - i)
                number //= n - i
            else:
                if i % 2 == 0:  # 64 bits serve two picks, with a bias under n^2 / 2^64
                    state += 0x9E3779B97F4A7C15ULL
                    bits = scramble(state)
                product = <uint128>bits * <uint64_t>(n - i)
                pick, bits = i + <Py_ssize_t>(product >> 64), <uint64_t>product
            order[i] = pool[pick]
            pool[pick] = pool[i]
        for i in range(m):  # undo the swaps, in time that does not grow with n
            pool[order[i]] = order[i]
        for i in range(m):
            pool[i] = i


def draw_orders(Py_ssize_t n, Py_ssize_t m, seed, Py_ssize_t first, Py_ssize_t count):
    """Orders `first` to `first + count - 1`, a row each. Order 0 is the identity.

    With None for a seed they are not random: the n! / (n - m)! orders come in turn.
    """
    result = np.empty((count, m), np.intc)
    cdef int[:, ::1] out = result
    cdef Draw job = Draw(&out[0, 0], n, m, first, count, seed or 0, seed is None)
    run_tasks(draw_some, &job, (count + ORDERS_A_TASK - 1) // ORDERS_A_TASK,
              0.2 * n + 2.0 * ORDERS_A_TASK * m, Scratch(n * sizeof(int), NULL, NULL))
    return result


cdef struct Factors:
    const double* left  # (m, left_rank)
    const double* right  # (n, right_rank)
    const double* left_own  # (m,)
    const double* right_own  # (n,)
    const int* orders  # (count, m)
    double* out  # (count,)
    Py_ssize_t m, left_rank, right_rank


cdef inline void add_in_registers(const double* left, Py_ssize_t left_rank, const double* right,
                                  Py_ssize_t right_rank, const int* order, Py_ssize_t rows,
                                  double* out) noexcept nogil:
    """out[:LEFT_UNIT, :RIGHT_UNIT] += left[:rows]' right[order[:rows]]."""
    cdef vec[4][3] sums
    cdef vec[3] features
    cdef Py_ssize_t i, u, v
    for u in range(4):
        for v in range(3):
            sums[u][v] = load(out + u * right_rank + v * LANES)
    for i in range(rows):
        for v in range(3):
            features[v] = load(right + order[i] * right_rank + v * LANES)
        for u in range(4):
            for v in range(3):
                sums[u][v] += features[v] * left[i * left_rank + u]
    for u in range(4):
        for v in range(3):
            store(out + u * right_rank + v * LANES, sums[u][v])


cdef void factor_sum(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef double* cross = <double*>scratch  # (left_rank, right_rank)
    cdef Factors* job = <Factors*>data
    cdef const int* order = job.orders + index * job.m
    cdef Py_ssize_t r = job.left_rank, s = job.right_rank, start, rows, i, a, b
    cdef double own = 0
    memset(cross, 0, r * s * sizeof(double))
    for start from 0 <= start < job.m by ROWS_AT_ONCE:
        rows = min(<Py_ssize_t>ROWS_AT_ONCE, job.m - start)
        for i in range(start, start + rows):
            own += job.left_own[i] * job.right_own[order[i]]
        for b from 0 <= b < s by 3 * LANES:
            for a from 0 <= a < r by 4:
                add_in_registers(job.left + start * r + a, r, job.right + b, s, order + start, rows,
                                 cross + a * s + b)
    job.out[index] = dot(cross, cross, r * s) - own


def factor_sums(const double[:, ::1] left, const double[:, ::1] right, const double[::1] left_own,
                const double[::1] right_own, const int[:, ::1] orders):
    """|left' right[order]|^2 - left_own @ right_own[order], for each order."""
    result = np.empty(orders.shape[0])
    cdef double[::1] out = result
    cdef Py_ssize_t size = left.shape[1] * right.shape[1]
    cdef Factors job = Factors(&left[0, 0], &right[0, 0], &left_own[0], &right_own[0],
                               &orders[0, 0], &out[0], left.shape[0], left.shape[1], right.shape[1])
    run_tasks(factor_sum, &job, orders.shape[0], job.m * (1 + 0.05 * size), one_buffer(size))
    return result


cdef struct Strips:
    const double* left  # rows left_start to left_stop of an (m, m) matrix
    const double* right  # rows right_start to right_stop of an (n, n) matrix
    const int* orders  # (count, m)
    double* out  # (count,), added to
    Py_ssize_t m, n, left_start, left_stop, right_start, right_stop, count


cdef inline double gathered_dot(const double* left, const double* right, const int* order,
                                Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef double[4] sums = [0, 0, 0, 0]
    cdef Py_ssize_t j, u, whole = stop - (stop - start) % 4
    for j from start <= j < whole by 4:
        for u in range(4):
            sums[u] += left[j + u] * right[order[j + u]]
    for j in range(whole, stop):
        sums[0] += left[j] * right[order[j]]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef void strip_sum(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    # The right row is read at random, so it stays in the first cache for all of a task's orders,
    # while the left rows that meet it stream by.
    cdef Strips* job = <Strips*>data
    cdef Py_ssize_t first = task * ORDERS_A_TASK, rows = job.right_stop - job.right_start
    cdef Py_ssize_t count = min(<Py_ssize_t>ORDERS_A_TASK, job.count - first), i, index, row
    cdef const int* orders = job.orders + first * job.m
    cdef int* partners = <int*>scratch  # (rows, ORDERS_A_TASK): the left row that each meets, or -1
    cdef double[ORDERS_A_TASK] totals
    memset(partners, -1, rows * ORDERS_A_TASK * sizeof(int))
    for index in range(count):
        totals[index] = 0
        for i in range(job.left_start, job.left_stop):
            row = orders[index * job.m + i] - job.right_start
            if 0 <= row < rows:
                partners[row * ORDERS_A_TASK + index] = i
    for row in range(rows):
        for index in range(count):
            i = partners[row * ORDERS_A_TASK + index]
            if i >= 0:
                totals[index] += gathered_dot(job.left + (i - job.left_start) * job.m,
                                              job.right + row * job.n, orders + index * job.m,
                                              i + 1, job.m)
    for index in range(count):
        job.out[first + index] += 2 * totals[index]


def add_strip_sums(const double[:, ::1] left, Py_ssize_t left_start, const double[:, ::1] right,
                   Py_ssize_t right_start, const int[:, ::1] orders, double[::1] out):
    """Add the part of sum(A[i, j] B[order[i], order[j]]), i != j, that these strips hold."""
    cdef Strips job = Strips(
        &left[0, 0], &right[0, 0], &orders[0, 0], &out[0], left.shape[1], right.shape[1],
        left_start, left_start + left.shape[0], right_start, right_start + right.shape[0],
        orders.shape[0])
    run_tasks(strip_sum, &job, (job.count + ORDERS_A_TASK - 1) // ORDERS_A_TASK,
              ORDERS_A_TASK * left.shape[0] * (2 + 0.3 * job.m * right.shape[0] / job.n),
              Scratch(right.shape[0] * ORDERS_A_TASK * sizeof(int), NULL, NULL))
