"""Memory for a growing list of targets, each from the start of a cache line.

Once the list is long it comes in large blocks, for which NumPy asks for huge pages. Touching fresh
small pages would take as long as making the targets.
"""

import numpy as np

from fasthsic._native.simd cimport LANES, aligned

cdef enum:  # in doubles
    LINE = 8
    LONG_LIST = 1 << 17
    BLOCK = 1 << 20


cdef class Pool:
    """What it hands out is not cleared, and lasts as long as it does."""

    def __init__(self):
        self.block, self.blocks = np.empty(0), []

    cdef double* take(self, Py_ssize_t count) except NULL:
        self.taken += count
        if self.used + count + LINE > self.block.shape[0]:
            least = BLOCK if self.taken > LONG_LIST else 0
            self.block, self.used = np.empty(max(count + LINE, least)), 0
            self.blocks.append(self.block.base)
        cdef double* start = aligned(&self.block[self.used])
        self.used = start + count - &self.block[0]
        return start

    def panels(self, Py_ssize_t count, Py_ssize_t n):
        """An array (count, n, LANES), which outlasts the pool."""
        self.take(count * n * LANES)
        return self.block.base[self.used - count * n * LANES:self.used].reshape(count, n, LANES)
