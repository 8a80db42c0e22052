"""The tails of a base pair of kernels that are found by counting: tables, or permutations.

The null model has one target and no covariates.
"""

import numpy as np

from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Scratch, take_bytes, take_doubles, take_int32
from fasthsic._native.bins.column cimport Bins, bin_column, most_bins, take_slice
from fasthsic._native.bins.core_model cimport CoreModel
from fasthsic._native.bins.kernels cimport ColumnKernel, describe_categories, fill_kernel, u_centre
from fasthsic._native.bins.null_model cimport NullModel, Target
from fasthsic._native.bins.statistic cimport (
    Column, PairSums, carve_column, find_sums, observe_kernel, pair_sums, take_target,
)
from fasthsic._native.bins.sums cimport count_by_bin
from fasthsic._native.bins.tables cimport log_table_tail
from fasthsic._native.nulls.moments cimport null_deviation
from fasthsic._native.reading.chunks cimport Chunk, ColumnLimits, Entries, visit_columns

cdef struct Job:
    NullModel model
    ColumnLimits limits
    bint keep_gaps
    double* out
    const double* log_factorials  # (n + 1,)
    const int32_t* orders  # (order_pairs, 3, n)
    Py_ssize_t order_pairs, first_draw, draws

cdef struct Buffers:
    Column column
    double* increments  # (bins, bins)
    int32_t* unshuffled  # (n,)
    uint8_t* is_gap  # (n,)


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>out
    carve_column(arena, &job.model, job.limits, &buffers.column)
    buffers.increments = take_doubles(arena, most_bins(job.limits.n) ** 2)
    buffers.unshuffled = take_int32(arena, job.limits.n)
    buffers.is_gap = <uint8_t*>take_bytes(arena, job.limits.n)


cdef void list_tables(void* data, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Column* column = &(<Buffers*>scratch).column
    cdef Bins* bins = &column.bins
    cdef double* counts = column.table  # (2, bins)
    cdef double first = 0
    cdef Py_ssize_t b
    bin_column(entries, job.keep_gaps, bins)
    fill_kernel(bins, 1, column.kernels)
    u_centre(bins, column.kernels)
    count_by_bin(bins, &job.model.targets.classes, 1, bins.count, bins.tallies_of_parts, counts)
    for b in range(bins.count):
        first += counts[b]
    if 2 * first > bins.observed:  # either class gives the same sum, and the smaller is quicker
        counts += bins.count
    job.out[index] = log_table_tail(bins, column.kernels.operator, counts, job.log_factorials,
                                    (<Buffers*>scratch).increments)


cdef void shuffle(const Job* job, Py_ssize_t draw, Buffers* buffers) noexcept nogil:
    """Row i goes to second[first[i] + shift], which costs only the listed rows.

    One that lands in a gap goes on from there, which makes a permutation of the observed rows.
    """
    cdef Bins* bins = &buffers.column.bins
    cdef const int32_t* first = job.orders + 3 * bins.n * (draw % job.order_pairs)
    cdef const int32_t* second = first + bins.n + draw // job.order_pairs
    cdef Py_ssize_t i, row
    for i in range(bins.starts[bins.count]):
        row = second[first[buffers.unshuffled[i]]]
        while bins.observed < bins.n and buffers.is_gap[row]:
            row = second[first[row]]
        bins.rows[i] = row


cdef void permute(void* data, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const NullModel* model = &job.model
    cdef const Target* target = model.targets
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Column* column = &buffers.column
    cdef Bins* bins = &column.bins
    cdef ColumnKernel* kernel = column.kernels
    cdef double* scores = job.out + index * job.draws
    cdef PairSums sums
    cdef Py_ssize_t number, k
    bin_column(entries, job.keep_gaps, bins)
    if bins.observed < bins.n:
        memset(buffers.is_gap, 0, bins.n)
        for k in range(bins.n - bins.observed):
            buffers.is_gap[bins.gaps[k]] = True
    for number in range(bins.slices):
        if number:
            take_slice(number, bins)
        column.rungs, column.is_described = 1, False
        memcpy(buffers.unshuffled, bins.rows, bins.starts[bins.count] * sizeof(int32_t))
        fill_kernel(bins, 1, kernel)
        for k in range(job.draws):
            shuffle(job, job.first_draw + k, buffers)
            find_sums(model, column)
            take_target(model, target, column)
            if k == 0 or not target.kernels.rank:  # the gaps stay, but a table of classes moves
                observe_kernel(model, target, target.kernels, column)
            sums = pair_sums(model, target, target.kernels, 0, column)
            scores[k] += sums.statistic - sums.expected
    if bins.slices > 1:
        describe_categories(bins, bins.values.group_count - 1, column.fit.freedom, kernel)
    cdef double deviation = null_deviation(bins.observed, kernel.summary.sums.squares,
                                           column.observed.summary.sums.squares)
    for k in range(job.draws):
        scores[k] = scores[k] / deviation if deviation else 0


def log_exact_tails(CoreModel model, Chunk chunk, const Py_ssize_t[::1] selection, bint keep_gaps,
                    const double[::1] log_factorials):
    """For columns that have a finite number of `tables` against two classes."""
    model.check(chunk)
    result = np.empty(selection.shape[0])
    cdef Job job = Job(model.view, chunk.limits, keep_gaps, <double*><size_t>result.ctypes.data,
                       &log_factorials[0], NULL, 0, 0, 0)
    visit_columns(list_tables, &job, chunk, selection, 3, 100_000,
                  Scratch(sizeof(Buffers), carve, &job))
    return result


def shuffled_scores(CoreModel model, Chunk chunk, const Py_ssize_t[::1] selection, bint keep_gaps,
                    const int32_t[:, :, ::1] orders, draws):
    """(columns, draws): the `score` of some columns that vary, under a range of permutations.

    Each of `orders` is (3, n): a permutation, and another one twice.
    """
    model.check(chunk)
    result = np.zeros((selection.shape[0], len(draws)))
    cdef Job job = Job(model.view, chunk.limits, keep_gaps, <double*><size_t>result.ctypes.data,
                       NULL, &orders[0, 0, 0], len(orders), draws.start, len(draws))
    visit_columns(permute, &job, chunk, selection, len(draws) * (1 + model.view.width / 30.0),
                  300.0 * len(draws), Scratch(sizeof(Buffers), carve, &job))
    return result
