"""Order statistics of the differences within one sorted column, by counting."""

from libc.math cimport INFINITY, nextafter, sqrt
from libc.string cimport memcpy

from fasthsic._native.arena cimport one_buffer
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport LANES, count_bits, less_bits, load, splat, vec

cdef enum:
    STREAMS = 4  # parts of the column walked together, to hide the latency of each step

cdef struct Cut:
    long long count  # pairs with a difference of at most the threshold
    double below, above  # the nearest differences on each side of it


cdef inline Py_ssize_t advance(const double* x, Py_ssize_t i, Py_ssize_t j,
                               vec beyond) noexcept nogil:
    """The first index from j at which x - x[i] reaches `beyond`."""
    cdef int steps = 2 * LANES
    while steps == 2 * LANES:
        steps = count_bits(less_bits(load(x + j) - x[i], beyond)
                           | less_bits(load(x + j + LANES) - x[i], beyond) << LANES)
        j += steps
    return j


cdef Cut cut_at(const double* x, Py_ssize_t n, double threshold) noexcept nogil:
    cdef Cut cut = Cut(0, 0, INFINITY)
    cdef vec beyond = splat(nextafter(threshold, INFINITY))
    cdef Py_ssize_t length = (n + STREAMS - 1) // STREAMS, step, stream, i, j
    cdef Py_ssize_t[STREAMS] ends
    for stream in range(STREAMS):
        ends[stream] = stream * length
    for step in range(length):
        for stream in range(STREAMS):
            i = stream * length + step
            if i < n:
                j = ends[stream] = advance(x, i, ends[stream], beyond)
                cut.count += j - i - 1
                cut.below = max(cut.below, x[j - 1] - x[i])
                cut.above = min(cut.above, x[j] - x[i])
    return cut


cdef class Differences:
    """The n (n - 1) / 2 differences of a sorted column, never formed."""

    cdef Workspace storage
    cdef double* padded  # the column, then infinities for the two vectors that `advance` reads at n
    cdef Py_ssize_t n
    cdef Cut at_zero

    def __cinit__(self, const double[::1] ordered):
        cdef Py_ssize_t i
        self.n = ordered.shape[0]
        self.storage = allocate(one_buffer(self.n + 2 * LANES), 1)
        self.padded = <double*>self.storage.of(0)
        memcpy(self.padded, &ordered[0], self.n * sizeof(double))
        for i in range(self.n, self.n + 2 * LANES):
            self.padded[i] = INFINITY
        self.at_zero = cut_at(self.padded, self.n, 0)

    @property
    def zeros(self):
        """How many differences are 0."""
        return self.at_zero.count

    def neighbours(self, long long rank):
        """The differences of this rank (from 0) and of the next."""
        cdef Cut cut = self.at_zero
        if rank >= cut.count:
            with nogil:
                cut = search(self.padded, self.n, rank, cut)
        return cut.below, cut.below if cut.count > rank + 1 else cut.above


cdef Cut search(const double* x, Py_ssize_t n, long long rank, Cut low) noexcept nogil:
    """The cut just above the difference of this rank.

    Counts are nearly smooth in the threshold, so the secant method needs about eight passes. Each
    pass moves an end of the bracket to a real difference, which settles ties, and where three
    passes fail to halve the bracket the next one bisects it.
    """
    cdef Cut high = Cut(<long long>n * (n - 1) // 2, x[n - 1] - x[0], x[n - 1] - x[0]), cut
    cdef double last = 0, last_count = low.count, following
    cdef long long width = high.count - low.count
    cdef int slow_passes = 0
    # The first guess is exact for a normal column.
    cdef Py_ssize_t tail = <Py_ssize_t>((n - 1) * 0.5 * (1 - (rank + 0.5) / high.count))
    cdef double threshold = (x[n - 1 - tail] - x[tail]) * sqrt(0.5)
    while low.above < high.below and high.count > rank + 1:
        if slow_passes >= 3:
            threshold = sqrt(low.above) * sqrt(min(high.below, 1e308))
        elif not low.below < threshold < high.above:
            threshold = low.above + (high.below - low.above) * (
                (rank + 0.5 - low.count) / (high.count - low.count))
        threshold = max(low.above, min(threshold, nextafter(high.below, 0)))
        cut = cut_at(x, n, threshold)
        if cut.count > rank:
            high = cut
        else:
            low = cut
        slow_passes += 1
        if slow_passes > 3 or 2 * (high.count - low.count) <= width:
            width, slow_passes = high.count - low.count, 0
        following = threshold + (threshold - last) * (rank + 1 - cut.count) / (
            cut.count - last_count)
        last, last_count, threshold = threshold, cut.count, following
    return high
