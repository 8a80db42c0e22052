"""Squared distances between rows: a sample of them, and those that fall in a bracket."""

import numpy as np

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from fasthsic._native.arena cimport no_scratch, one_buffer
from fasthsic._native.runtime cimport max_threads, run_tasks
from fasthsic._native.simd cimport LANES, count_bits, less_bits, load, lowest_bit, splat, vec
from fasthsic._native.tiles.gram cimport (
    TILE, TILE_SIZE, Gram, Points, tile_rows, distance_tile, entry_ns, squared_distance,
    visit_tiles,
)

cdef enum:
    BINS = 4096
    SAMPLE_CHUNK = 256

cdef struct Sample:
    const Points* points
    double* out
    Py_ssize_t count


cdef void sample_chunk(void* data, Py_ssize_t chunk, int thread, void* scratch) noexcept nogil:
    cdef Sample* job = <Sample*>data
    cdef Py_ssize_t n = job.points.n, d = job.points.d, index, i, j
    cdef uint64_t along = 0xC13FA9A902A6328FULL, across = 0x91E10DA5C79E7B1CULL
    for index in range(chunk * SAMPLE_CHUNK, min(job.count, (chunk + 1) * SAMPLE_CHUNK)):
        i = (index * along >> 32) * n >> 32
        j = (index * across >> 32) * (n - 1) >> 32
        j += j >= i
        job.out[index] = squared_distance(job.points.rows + i * d, job.points.rows + j * d, d)


def sample(Gram gram, Py_ssize_t count):
    """Squared distances of `count` well-spread pairs of different rows."""
    result = np.empty(count)
    cdef double[::1] out = result
    cdef Sample job = Sample(&gram.points, &out[0], count)
    run_tasks(sample_chunk, &job, (count + SAMPLE_CHUNK - 1) // SAMPLE_CHUNK,
              SAMPLE_CHUNK * (8 + 0.3 * gram.points.d), no_scratch())
    return result


cdef struct Bracket:
    const Points* points
    double low, high
    int bin_shift
    Py_ssize_t capacity
    double* found  # (threads, capacity)
    int64_t* tallies  # (threads, 16): how many lie below, how many `found` holds, if it spilled
    double* bins  # (threads, 3, BINS): count, least and greatest of the values that overflowed


cdef inline int64_t bit_pattern(double value) noexcept nogil:
    cdef int64_t bits
    memcpy(&bits, &value, 8)
    return bits


cdef void spill(Bracket* job, int thread) noexcept nogil:
    # Bit patterns of non-negative doubles are ordered as the values are.
    cdef double* bins = job.bins + thread * 3 * BINS
    cdef Py_ssize_t index, slot
    cdef double value
    for index in range(job.tallies[16 * thread + 1]):
        value = job.found[thread * job.capacity + index]
        slot = (bit_pattern(value) - bit_pattern(job.low)) >> job.bin_shift
        bins[BINS + slot] = min(bins[BINS + slot], value) if bins[slot] else value
        bins[slot] += 1
        bins[2 * BINS + slot] = max(bins[2 * BINS + slot], value)
    job.tallies[16 * thread + 1], job.tallies[16 * thread + 2] = 0, 1


cdef void scan_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                    void* scratch) noexcept nogil:
    cdef double* tile = <double*>scratch
    cdef Bracket* job = <Bracket*>data
    cdef int64_t* tally = job.tallies + 16 * thread
    cdef double* found = job.found + thread * job.capacity
    cdef vec low = splat(job.low), beyond = splat(nextafter(job.high, INFINITY)), value
    cdef uint64_t under, within
    cdef Py_ssize_t word, part, held, below = 0
    if tally[1] + TILE_SIZE > job.capacity:
        spill(job, thread)
    held = tally[1]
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
    tally[0] += below
    tally[1] = held


def scan(Gram gram, double low, double high, Py_ssize_t capacity):
    """Count the squared distances below `low`, and gather the finite ones in [low, high].

    Returns the count, the values and None. Where they exceed `capacity` it returns the count, None
    and a (3, bins) histogram of them: each bin's count, least value and greatest value.
    """
    cdef int threads = max_threads() if gram.points.n > TILE else 1, thread, bin_shift = 0
    cdef int64_t below = 0, spilled = 0
    found = np.empty((threads, capacity // threads + 2 * TILE_SIZE))
    tallies = np.zeros((threads, 16), np.int64)
    bins = np.zeros((threads, 3, BINS))
    cdef double[:, ::1] found_view = found
    cdef int64_t[:, ::1] tally_view = tallies
    cdef double[:, :, ::1] bin_view = bins
    while (bit_pattern(high) - bit_pattern(low)) >> bin_shift >= BINS:
        bin_shift += 1
    cdef Bracket job = Bracket(&gram.points, low, high, bin_shift, found_view.shape[1],
                               &found_view[0, 0], &tally_view[0, 0], &bin_view[0, 0, 0])
    visit_tiles(scan_tile, &job, gram.points.n, entry_ns(job.points), one_buffer(TILE_SIZE))
    for thread in range(threads):
        below += tally_view[thread, 0]
        spilled += tally_view[thread, 2]
    if not spilled:
        return below, np.concatenate([found[t, :tally_view[t, 1]] for t in range(threads)]), None
    for thread in range(threads):
        spill(&job, thread)
    least = bins[:, 1].min(0, where=bins[:, 0] > 0, initial=INFINITY)
    return below, None, np.array([bins[:, 0].sum(0), least, bins[:, 2].max(0)])


cdef struct Listing:
    const Points* points
    double* out


cdef void list_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                    void* scratch) noexcept nogil:
    # Two blocks come with `first` <= `second`, so each row's later rows are a run of the output.
    cdef double* tile = <double*>scratch
    cdef Listing* job = <Listing*>data
    cdef Py_ssize_t n = job.points.n, columns = tile_rows(n, second), i, start, row
    distance_tile(job.points, first, second, tile)
    for i in range(tile_rows(n, first)):
        row, start = first * TILE + i, (i + 1) * (first == second)
        memcpy(job.out + row * (2 * n - row - 3) // 2 + second * TILE + start - 1,
               tile + i * TILE + start, 8 * (columns - start))


def listed(Gram gram):
    """All the squared distances between up to two blocks of rows."""
    cdef Py_ssize_t n = gram.points.n
    result = np.empty(n * (n - 1) // 2)
    cdef double[::1] out = result
    cdef Listing job = Listing(&gram.points, &out[0])
    visit_tiles(list_tile, &job, n, entry_ns(job.points), one_buffer(TILE_SIZE))
    return result
