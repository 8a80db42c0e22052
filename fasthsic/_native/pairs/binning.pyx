"""A column as one byte a row: the bin of its rank, or one of its commonest categories."""

import numpy as np

from libc.math cimport isnan
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.reading.chunks cimport Chunk, Entries, expand, visit_columns

MOST_BINS = BINS
cdef double ROW_NS = 10  # about nine splits, of a nanosecond a row


cdef struct Job:
    Py_ssize_t n
    int bins
    uint8_t* codes  # out: (columns, n)
    int32_t* counts  # out: (columns, CODES)

cdef struct Buffers:
    double* values  # (n,), in the order of the rows
    double* observed  # (n,), which get reordered


cdef void carve(const void* job, Arena* arena, void* out) noexcept nogil:
    cdef Py_ssize_t n = (<const Job*>job).n
    (<Buffers*>out)[0] = Buffers(take_doubles(arena, n), take_doubles(arena, n))


cdef inline Py_ssize_t split(double* values, Py_ssize_t first, Py_ssize_t stop, double pivot,
                             bint with_equals) noexcept nogil:
    """Move the values under the pivot to the front, with no branch; return where they end."""
    cdef Py_ssize_t end = first, i
    cdef double value
    for i in range(first, stop):
        value = values[i]
        values[i] = values[end]
        values[end] = value
        end += (value <= pivot) if with_equals else (value < pivot)
    return end


cdef inline double draw(const double* values, Py_ssize_t first, Py_ssize_t stop,
                        uint64_t* state) noexcept nogil:
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL  # Knuth's generator
    return values[first + ((state[0] >> 32) * <uint64_t>(stop - first) >> 32)]


cdef void order(double* values, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t count,
                Py_ssize_t parts, uint64_t* state) noexcept nogil:
    """Quicksort of [first, stop), but only until the places k * count // parts are right."""
    cdef double a, b, pivot
    cdef Py_ssize_t below
    while stop - first > 1 and (first * parts + count - 1) // count * count < stop * parts:
        a, b = draw(values, first, stop, state), draw(values, first, stop, state)
        pivot = max(min(a, b), min(max(a, b), draw(values, first, stop, state)))
        below = split(values, first, stop, pivot, False)
        if below == first:  # the pivot is the least value, so it and its ties are in place
            first = split(values, first, stop, pivot, True)
        else:
            order(values, first, below, count, parts, state)
            first = below


cdef void code_ranks(const double* values, Py_ssize_t n, const double* ordered, Py_ssize_t count,
                     int bins, uint8_t* codes) noexcept nogil:
    """A bin starts at each quantile. A value that is two quantiles has a bin to itself."""
    cdef double cut
    cdef Py_ssize_t k, i, repeats = 0
    memset(codes, 0, n)
    for k in range(1, bins):
        cut = ordered[k * count // bins]
        repeats = repeats + 1 if cut == ordered[(k - 1) * count // bins] else 0
        if repeats == 0:
            for i in range(n):
                codes[i] += values[i] >= cut
        elif repeats == 1:
            for i in range(n):
                codes[i] += values[i] > cut


cdef void code_categories(const double* values, Py_ssize_t n, const double* ordered,
                          Py_ssize_t count, uint8_t* codes) noexcept nogil:
    """The commonest category is 0, and the last bin holds all that have none of their own."""
    cdef double[BINS] commonest
    cdef Py_ssize_t[BINS] sizes
    cdef Py_ssize_t found = 0, start = 0, stop, k, i
    for stop in range(1, count + 1):
        if stop == count or ordered[stop] != ordered[start]:
            k = found
            while k and sizes[k - 1] < stop - start:
                commonest[k], sizes[k] = commonest[k - 1], sizes[k - 1]
                k -= 1
            commonest[k], sizes[k] = ordered[start], stop - start
            found, start = min(found + 1, BINS - 1), stop
    memset(codes, <int>found, n)
    for k in range(found):
        for i in range(n):
            codes[i] = <uint8_t>k if values[i] == commonest[k] else codes[i]


cdef void visit(void* data, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef double* values = (<Buffers*>scratch).values
    cdef double* observed = (<Buffers*>scratch).observed
    cdef Py_ssize_t n = job.n, count = 0, i
    cdef uint8_t* codes = job.codes + index * n
    cdef int32_t* counts = job.counts + index * CODES
    cdef uint64_t state = 0
    expand(entries, values)
    for i in range(n):
        observed[count] = values[i]
        count += not isnan(values[i])
    order(observed, 0, count, count, count if entries.categorical else job.bins, &state)
    if entries.categorical:
        code_categories(values, n, observed, count, codes)
    elif count:
        code_ranks(values, n, observed, count, job.bins, codes)
    if count < n:
        for i in range(n):
            codes[i] = BINS if isnan(values[i]) else codes[i]
    for i in range(n):
        counts[codes[i]] += 1


def find_bins(Chunk chunk, const Py_ssize_t[::1] columns, int bins):
    """Each row's code, as (columns, n), and the rows of each code, as (columns, MOST_BINS + 1).

    A numeric column has up to so many `bins`, which rise with its values. Some may be empty.
    """
    if not 2 <= bins <= BINS:
        raise ValueError(f"a column can have from 2 to {BINS} bins; got {bins}")
    codes = np.empty((columns.shape[0], chunk.n), np.uint8)
    counts = np.zeros((columns.shape[0], CODES), np.int32)
    cdef Job job = Job(chunk.n, bins, <uint8_t*><size_t>codes.ctypes.data,
                       <int32_t*><size_t>counts.ctypes.data)
    visit_columns(visit, &job, chunk, columns, 0, ROW_NS * chunk.n,
                  Scratch(sizeof(Buffers), carve, &job))
    return codes, counts
