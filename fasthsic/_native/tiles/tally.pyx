"""The squared distances that fall in a bracket, gathered by threads in bounded memory."""

from collections import namedtuple

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.runtime cimport allocate

cdef enum:
    BINS = 4096  # a pass that overflows narrows the bracket by 12 bits, so six passes find any rank

Histogram = namedtuple("Histogram", "counts least greatest")  # of each bin
Gathered = namedtuple("Gathered", "below values weights histogram")


cdef void carve_tally(const void* job, Arena* arena, void* out) noexcept nogil:
    cdef const Bracket* bracket = <const Bracket*>job
    cdef Tally* tally = <Tally*>out
    tally.below, tally.held, tally.spilled = 0, 0, False
    tally.found = take_doubles(arena, bracket.capacity)
    tally.weights = take_doubles(arena, bracket.capacity) if bracket.weighted else NULL
    tally.counts = take_doubles(arena, BINS)
    tally.least = take_doubles(arena, BINS)
    tally.greatest = take_doubles(arena, BINS)


cdef inline int64_t bit_pattern(double value) noexcept nogil:
    cdef int64_t bits
    memcpy(&bits, &value, 8)
    return bits


cdef void spill(const Bracket* bracket, Tally* tally) noexcept nogil:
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
        k = (bit_pattern(value) - bit_pattern(bracket.low)) >> bracket.bin_shift
        tally.counts[k] += tally.weights[i] if tally.weights else 1
        tally.least[k] = min(tally.least[k], value)
        tally.greatest[k] = max(tally.greatest[k], value)
    tally.held, tally.spilled = 0, True


@cython.final
cdef class Tallies:
    """A Tally for each thread. In all they hold `capacity` values, and get `step` at a time."""

    def __cinit__(self, double low, double high, Py_ssize_t capacity, Py_ssize_t step, int threads,
                  bint weighted):
        cdef int bin_shift = 0
        while (bit_pattern(high) - bit_pattern(low)) >> bin_shift >= BINS:
            bin_shift += 1
        # A thread spills unless a whole step more would fit. One more allows for uneven shares.
        self.bracket = Bracket(low, high, bin_shift, capacity // threads + 2 * step, weighted)
        self.storage = allocate(Scratch(sizeof(Tally), carve_tally, &self.bracket), threads)
        self.threads = threads

    cdef Tally* with_room(self, int thread, Py_ssize_t count) noexcept nogil:
        """A thread's Tally, with room for `count` more values."""
        cdef Tally* tally = <Tally*>self.storage.of(thread)
        if tally.held + count > self.bracket.capacity:
            spill(&self.bracket, tally)
        return tally

    cdef object gathered(self):
        """The count below the bracket; and the values in it, or a histogram if they overflowed.

        The weights of the values are None for ones.
        """
        cdef int64_t below = 0, held = 0
        cdef bint spilled = False
        cdef Tally* tally
        cdef int thread
        for thread in range(self.threads):
            tally = <Tally*>self.storage.of(thread)
            below, held, spilled = below + tally.below, held + tally.held, spilled or tally.spilled
        if spilled:
            return Gathered(below, None, None, histogram_of(self))
        cdef double[::1] values = np.empty(held)
        cdef double[::1] weights = np.empty(held) if self.bracket.weighted else None
        held = 0
        for thread in range(self.threads):
            tally = <Tally*>self.storage.of(thread)
            if tally.held:
                memcpy(&values[held], tally.found, tally.held * sizeof(double))
            if tally.held and tally.weights:
                memcpy(&weights[held], tally.weights, tally.held * sizeof(double))
            held += tally.held
        return Gathered(below, values.base, weights.base if self.bracket.weighted else None, None)


cdef object histogram_of(Tallies tallies):
    result = Histogram(np.zeros(BINS), np.full(BINS, INFINITY), np.zeros(BINS))
    cdef double[::1] counts = result.counts, least = result.least, greatest = result.greatest
    cdef Tally* tally
    cdef Py_ssize_t k
    cdef int thread
    for thread in range(tallies.threads):
        tally = <Tally*>tallies.storage.of(thread)
        spill(&tallies.bracket, tally)
        for k in range(BINS):
            counts[k] += tally.counts[k]
            least[k] = min(least[k], tally.least[k])
            greatest[k] = max(greatest[k], tally.greatest[k])
    return result
