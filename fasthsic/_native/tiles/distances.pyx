"""Squared distances between rows: all of them, a sample, the zeros, or those in a bracket."""

import numpy as np

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from fasthsic._native.arena cimport no_scratch, one_buffer
from fasthsic._native.runtime cimport max_threads, run_tasks
from fasthsic._native.simd cimport LANES, count_bits64, less_bits, load, lowest_bit, splat, vec
from fasthsic._native.tiles.filling cimport distance_tile
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport (
    TILE, TILE_ROOM, TILE_SIZE, Points, coordinate, entry_ns, squared_distance, tile_rows,
)
from fasthsic._native.tiles.tally cimport Tallies, Tally
from fasthsic._native.tiles.visits cimport visit_tiles

cdef enum:
    PAIRS_A_TASK = 256

cdef struct Listing:
    const Points* points
    double* out  # (n (n - 1) / 2,): the upper triangle, row by row


cdef void list_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                    void* scratch) noexcept nogil:
    first, second = min(first, second), max(first, second)  # the mirror image, if need be
    cdef double* tile = <double*>scratch
    cdef Listing* job = <Listing*>data
    cdef Py_ssize_t n = job.points.n, columns = tile_rows(n, second), i, start, row
    distance_tile(job.points, first, second, tile)
    for i in range(tile_rows(n, first)):
        row, start = first * TILE + i, i + 1 if first == second else 0
        memcpy(job.out + row * (2 * n - row - 3) // 2 + second * TILE + start - 1,
               tile + i * TILE + start, (columns - start) * sizeof(double))


def listed(Gram gram):
    """All the squared distances between different rows."""
    cdef Py_ssize_t n = gram.points.n
    result = np.empty(n * (n - 1) // 2)
    cdef double[::1] out = result
    cdef Listing job = Listing(&gram.points, &out[0])
    visit_tiles(list_tile, &job, n, entry_ns(job.points), one_buffer(TILE_ROOM))
    return result


cdef struct Sample:
    const Points* points
    double* out  # (count,)
    Py_ssize_t count


cdef void sample_pairs(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef Sample* job = <Sample*>data
    cdef Py_ssize_t n = job.points.n, index, i, j
    # 2^64 / p and 2^64 / p^2 for the root of p^3 = p + 1, whose multiples cover a square evenly.
    cdef uint64_t along = 0xC13FA9A902A6328FULL, across = 0x91E10DA5C79E7B1CULL
    for index in range(task * PAIRS_A_TASK, min(job.count, (task + 1) * PAIRS_A_TASK)):
        i = (index * along >> 32) * n >> 32
        j = (index * across >> 32) * (n - 1) >> 32
        j = j + 1 if j >= i else j
        job.out[index] = squared_distance(job.points, i, job.points, j)


def sample(Gram gram, Py_ssize_t count):
    """Squared distances of `count` well-spread pairs of different rows."""
    result = np.empty(count)
    cdef double[::1] out = result
    cdef Sample job = Sample(&gram.points, &out[0], count)
    run_tasks(sample_pairs, &job, (count + PAIRS_A_TASK - 1) // PAIRS_A_TASK,
              PAIRS_A_TASK * (8 + 0.3 * gram.points.d), no_scratch())
    return result


cdef inline uint64_t row_hash(const Points* points, Py_ssize_t i) noexcept nogil:
    """A sum of one scrambled word for each column, so that no step waits for the last."""
    cdef uint64_t total = 0, word, golden = 0x9E3779B97F4A7C15ULL  # 2^64 over the golden ratio
    cdef double value
    cdef Py_ssize_t k
    for k in range(points.d):
        value = coordinate(points, i, k) + 0.0  # which turns -0 into 0
        memcpy(&word, &value, 8)
        word = ((word ^ word >> 32) + k * golden) * golden
        total += (word ^ word >> 29) * golden
    return total


cdef inline bint same_rows(const Points* points, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(points.d):
        if coordinate(points, i, k) != coordinate(points, j, k):
            return False
    return True


def count_repeats(Gram gram):
    """At the first of each set of equal rows, its size; else 0."""
    cdef const Points* points = &gram.points
    cdef Py_ssize_t i, slot
    cdef int bits = (2 * (<object>points.n)).bit_length()  # an open hash table, at most half full
    result = np.zeros(points.n, np.intp)
    cdef Py_ssize_t[::1] counts = result, firsts = np.full(<Py_ssize_t>1 << bits, -1, np.intp)
    cdef uint64_t[::1] hashes = np.empty(points.n, np.uint64)
    with nogil:
        for i in range(points.n):
            hashes[i] = row_hash(points, i)
        for i in range(points.n):
            slot = hashes[i] >> (64 - bits)
            while firsts[slot] >= 0 and not (hashes[firsts[slot]] == hashes[i]
                                             and same_rows(points, firsts[slot], i)):
                slot = (slot + 1) & (firsts.shape[0] - 1)
            if firsts[slot] < 0:
                firsts[slot] = i
            counts[firsts[slot]] += 1
    return result


cdef struct Scan:
    const Points* points
    double low, high
    void* tallies  # out


cdef void scan_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                    void* scratch) noexcept nogil:
    # Comparisons of 64 entries make one word of bits, so the few in the bracket cost few branches.
    cdef double* tile = <double*>scratch
    cdef Scan* job = <Scan*>data
    cdef Tally* tally = (<Tallies>job.tallies).with_room(thread, TILE_SIZE)
    cdef double* found = tally.found
    cdef vec low = splat(job.low), beyond = splat(nextafter(job.high, INFINITY)), value
    cdef uint64_t under, within
    cdef Py_ssize_t word, part, held = tally.held, below = 0
    distance_tile(job.points, first, second, tile)
    for word in range(0, tile_rows(job.points.n, first) * TILE, 64):
        under = within = 0
        for part from 0 <= part < 64 by LANES:
            value = load(tile + word + part)
            under |= <uint64_t>less_bits(value, low) << part
            within |= <uint64_t>less_bits(value, beyond) << part
        below += count_bits64(under)
        within ^= under
        while within:
            found[held] = tile[word + lowest_bit(within)]
            held += 1
            within &= within - 1
    tally.below += below
    tally.held = held


def scan(Gram gram, double low, double high, Py_ssize_t capacity):
    """Count the squared distances below `low`, and gather the finite ones in [low, high].

    Returns what `Tallies.gathered` does: past `capacity`, a histogram in place of the values.
    """
    cdef int threads = max_threads() if gram.points.n > TILE else 1
    cdef Tallies tallies = Tallies(low, high, capacity, TILE_SIZE, threads, False)
    cdef Scan job = Scan(&gram.points, low, high, <void*>tallies)
    visit_tiles(scan_tile, &job, gram.points.n, entry_ns(job.points), one_buffer(TILE_ROOM))
    return tallies.gathered()
