cimport cython
from libc.stdint cimport int64_t

from fasthsic._native.runtime cimport Workspace

cdef struct Tally:  # one thread's, over a whole pass
    int64_t below, held
    bint spilled
    double* found  # (capacity,), of which `held` are in use
    double* weights  # (capacity,): the pairs of rows that each stands for; or NULL for ones
    # (BINS,) each, set once it has spilled: a histogram of the values that `found` had no room for
    double* counts
    double* least
    double* greatest

cdef struct Bracket:
    double low, high
    int bin_shift
    Py_ssize_t capacity  # of each thread
    bint weighted


@cython.final
cdef class Tallies:
    cdef Bracket bracket
    cdef Workspace storage
    cdef int threads
    cdef Tally* with_room(self, int thread, Py_ssize_t count) noexcept nogil
    cdef object gathered(self)
