"""Squared distances between rows: a sample of them, and those that fall in a bracket."""

import numpy as np

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Scratch, no_scratch, one_buffer, take_doubles
from fasthsic._native.runtime cimport Workspace, allocate, max_threads, run_tasks
from fasthsic._native.simd cimport LANES, count_bits, less_bits, load, lowest_bit, splat, vec
from fasthsic._native.tiles.gram cimport (
    TILE, TILE_SIZE, Gram, Points, tile_rows, distance_tile, entry_ns, squared_distance,
)
from fasthsic._native.tiles.visits cimport visit_tiles

cdef enum:
    BINS = 4096  # a pass that overflows narrows the bracket by 12 bits, so six passes find any rank
    PAIRS_A_TASK = 256

cdef struct Sample:
    const Points* points
    double* out  # (count,)
    Py_ssize_t count


cdef void sample_pairs(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef Sample* job = <Sample*>data
    cdef Py_ssize_t n = job.points.n, d = job.points.d, index, i, j
    # 2^64 / p and 2^64 / p^2 for the root of p^3 = p + 1, whose multiples cover a square evenly.
    cdef uint64_t along = 0xC13FA9A902A6328FULL, across = 0x91E10DA5C79E7B1CULL
    for index in range(task * PAIRS_A_TASK, min(job.count, (task + 1) * PAIRS_A_TASK)):
        i = (index * along >> 32) * n >> 32
        j = (index * across >> 32) * (n - 1) >> 32
        j += j >= i
        job.out[index] = squared_distance(job.points.rows + i * d, job.points.rows + j * d, d)


def sample(Gram gram, Py_ssize_t count):
    """Squared distances of `count` well-spread pairs of different rows."""
    result = np.empty(count)
    cdef double[::1] out = result
    cdef Sample job = Sample(&gram.points, &out[0], count)
    run_tasks(sample_pairs, &job, (count + PAIRS_A_TASK - 1) // PAIRS_A_TASK,
              PAIRS_A_TASK * (8 + 0.3 * gram.points.d), no_scratch())
    return result


cdef struct Tally:  # one thread's, over a whole pass
    int64_t below, held
    bint spilled
    double* found  # (capacity,), of which `held` are in use
    # (BINS,) each, set once it has spilled: a histogram of the values that `found` had no room for
    double* counts
    double* least
    double* greatest

cdef struct Bracket:
    const Points* points
    double low, high
    int bin_shift
    Py_ssize_t capacity  # of each thread
    void* tallies  # out, a Workspace with a Tally for each thread


cdef void carve_tally(const void* job, Arena* arena, void* out) noexcept nogil:
    cdef Tally* tally = <Tally*>out
    tally.below, tally.held, tally.spilled = 0, 0, False
    tally.found = take_doubles(arena, (<const Bracket*>job).capacity)
    tally.counts = take_doubles(arena, BINS)
    tally.least = take_doubles(arena, BINS)
    tally.greatest = take_doubles(arena, BINS)


cdef inline int64_t bit_pattern(double value) noexcept nogil:
    cdef int64_t bits
    memcpy(&bits, &value, 8)
    return bits


cdef void spill(const Bracket* job, Tally* tally) noexcept nogil:
    """Move the values found to the histogram."""
    cdef Py_ssize_t i, k
    cdef double value
    if not tally.spilled:
        memset(tally.counts, 0, BINS * sizeof(double))
        for k in range(BINS):
            tally.least[k], tally.greatest[k] = INFINITY, 0
    for i in range(tally.held):
        value = tally.found[i]
        # Bit patterns of non-negative doubles are ordered as the values are.
        k = (bit_pattern(value) - bit_pattern(job.low)) >> job.bin_shift
        tally.counts[k] += 1
        tally.least[k] = min(tally.least[k], value)
        tally.greatest[k] = max(tally.greatest[k], value)
    tally.held, tally.spilled = 0, True


cdef void scan_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                    void* scratch) noexcept nogil:
    # Comparisons of 64 entries make one word of bits, so the few in the bracket cost few branches.
    cdef double* tile = <double*>scratch
    cdef Bracket* job = <Bracket*>data
    cdef Tally* tally = <Tally*>(<Workspace>job.tallies).of(thread)
    cdef double* found = tally.found
    cdef vec low = splat(job.low), beyond = splat(nextafter(job.high, INFINITY)), value
    cdef uint64_t under, within
    cdef Py_ssize_t word, part, held, below = 0
    if tally.held + TILE_SIZE > job.capacity:
        spill(job, tally)
    held = tally.held
    distance_tile(job.points, first, second, tile)
    for word in range(0, tile_rows(job.points.n, first) * TILE, 64):
        under = within = 0
        for part from 0 <= part < 64 by LANES:
            value = load(tile + word + part)
            under |= <uint64_t>less_bits(value, low) << part
            within |= <uint64_t>less_bits(value, beyond) << part
        below += count_bits(<unsigned int>under) + count_bits(under >> 32)
        within ^= under
        while within:
            found[held] = tile[word + lowest_bit(within)]
            held += 1
            within &= within - 1
    tally.below += below
    tally.held = held


def scan(Gram gram, double low, double high, Py_ssize_t capacity):
    """Count the squared distances below `low`, and gather the finite ones in [low, high].

    Returns the count, the values and None. Where they exceed `capacity` it returns the count, None
    and a (3, bins) histogram of them: each bin's count, least value and greatest value.
    """
    cdef int threads = max_threads() if gram.points.n > TILE else 1, thread, bin_shift = 0
    cdef int64_t below = 0, held = 0
    cdef bint spilled = False
    cdef Tally* tally
    cdef Py_ssize_t k
    while (bit_pattern(high) - bit_pattern(low)) >> bin_shift >= BINS:
        bin_shift += 1
    # A thread spills unless a whole tile more would fit. One more tile allows for uneven shares.
    cdef Bracket job = Bracket(&gram.points, low, high, bin_shift,
                               capacity // threads + 2 * TILE_SIZE, NULL)
    cdef Workspace tallies = allocate(Scratch(sizeof(Tally), carve_tally, &job), threads)
    job.tallies = <void*>tallies
    visit_tiles(scan_tile, &job, gram.points.n, entry_ns(job.points), one_buffer(TILE_SIZE))
    for thread in range(threads):
        tally = <Tally*>tallies.of(thread)
        below, held, spilled = below + tally.below, held + tally.held, spilled or tally.spilled
    if not spilled:
        return below, all_found(tallies, threads, held), None
    histogram = np.repeat([[0], [INFINITY], [0]], BINS, axis=1)
    cdef double[:, ::1] bins = histogram
    for thread in range(threads):
        tally = <Tally*>tallies.of(thread)
        spill(&job, tally)
        for k in range(BINS):
            bins[0, k] += tally.counts[k]
            bins[1, k] = min(bins[1, k], tally.least[k])
            bins[2, k] = max(bins[2, k], tally.greatest[k])
    return below, None, histogram


cdef all_found(Workspace tallies, int threads, Py_ssize_t count):
    result = np.empty(count)
    cdef double[::1] out = result
    cdef Py_ssize_t done = 0
    cdef Tally* tally
    cdef int thread
    for thread in range(threads):
        tally = <Tally*>tallies.of(thread)
        if tally.held:
            memcpy(&out[done], tally.found, tally.held * sizeof(double))
        done += tally.held
    return result
