"""The rates at which weights must grow for all active scores to fall together: Q rates = 1."""

import numpy as np

from fasthsic._native.simd cimport add_scaled, dot

cdef enum:
    FIRST_ROOM = 32  # entries; it doubles when full


cdef class ActiveGram:
    """Q among the features that have entered, and L D L' for the active ones, in their order.

    An entry adds one row to L. After a drop, `factored` must be cut to the rows before it.
    """

    def __init__(self):
        self.gram, self.lower = np.zeros((2, FIRST_ROOM, FIRST_ROOM))
        self.pivots, self.solution = np.zeros((2, FIRST_ROOM))

    cdef int add(self, const double* row, double own) except -1:
        """Add an entry, given Q with the earlier ones and with itself."""
        cdef Py_ssize_t entry = self.count, k
        if entry == self.gram.shape[0]:
            self.gram, self.lower = np.pad(self.gram, (0, entry)), np.pad(self.lower, (0, entry))
            self.pivots, self.solution = np.pad(self.pivots, (0, entry)), np.zeros(2 * entry)
        for k in range(entry):
            self.gram[entry, k] = self.gram[k, entry] = row[k]
        self.gram[entry, entry], self.count = own, entry + 1
        return 0

    cdef int solve(self, list active, double[::1] rates) except -1:
        """Fill the `rates` of the `active` entries."""
        cdef Py_ssize_t size = len(active), entry, i, k
        cdef double* x = &self.solution[0]
        for i in range(self.factored, size):
            entry = active[i]
            for k in range(i):  # x = D times the new row of L
                x[k] = self.gram[entry, <Py_ssize_t>active[k]] - dot(&self.lower[k, 0], x, k)
                self.lower[i, k] = x[k] / self.pivots[k]
            self.pivots[i] = self.gram[entry, entry] - dot(&self.lower[i, 0], x, i)
            if self.pivots[i] == 0:
                raise np.linalg.LinAlgError(
                    f"the kernels of {size} selected features are linearly dependent; ask for "
                    "fewer features or a larger penalty")
        self.factored = size
        for i in range(size):
            x[i] = 1 - dot(&self.lower[i, 0], x, i)
        for i in range(size):
            x[i] /= self.pivots[i]
        for i in range(size - 1, -1, -1):
            add_scaled(x, &self.lower[i, 0], -x[i], i)
            rates[<Py_ssize_t>active[i]] = x[i]
        return 0
