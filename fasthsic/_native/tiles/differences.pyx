"""Order statistics of the differences within one sorted column, by counting.

The pairs with x[j] - x[i] <= t are counted in one walk of two indices, and t is searched for. That
takes O(n) a pass and about three passes, where listing the differences would take O(n^2).
"""

from libc.math cimport INFINITY, fabs, nextafter, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fasthsic._native.arena cimport Arena, Scratch, take_doubles, take_indices
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport LANES, count_bits, less_bits, load, splat, vec
from fasthsic._native.tiles.order cimport select

cdef enum:
    STREAMS = 4  # parts of the column walked together, to hide the latency of each step
    LEAST_ROOM = 64  # for the differences that are gathered at the end

cdef struct Cut:
    int64_t count  # pairs with a difference of at most the threshold
    double below, above  # the nearest differences on each side of it

cdef struct Column:
    Py_ssize_t n, room
    double* values  # sorted, and then infinities for the two vectors that `advance` reads at n
    Py_ssize_t* ends  # (n,): for each value, the first that the last cut left beyond it
    double* gathered  # (room,)


cdef void carve_column(const void* rows, Arena* arena, void* out) noexcept nogil:
    cdef Py_ssize_t n = (<const Py_ssize_t*>rows)[0], room = LEAST_ROOM + n // 4
    (<Column*>out)[0] = Column(n, room, take_doubles(arena, n + 2 * LANES), take_indices(arena, n),
                               take_doubles(arena, room))


cdef inline Py_ssize_t advance(const double* x, Py_ssize_t i, Py_ssize_t j,
                               vec beyond) noexcept nogil:
    """The first index from j at which x - x[i] reaches `beyond`."""
    cdef int steps = 2 * LANES
    while steps == 2 * LANES:
        steps = count_bits(less_bits(load(x + j) - x[i], beyond)
                           | less_bits(load(x + j + LANES) - x[i], beyond) << LANES)
        j += steps
    return j


cdef Cut cut_at(Column column, double threshold) noexcept nogil:
    cdef const double* x = column.values
    cdef Py_ssize_t n = column.n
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
                j = column.ends[i] = ends[stream] = advance(x, i, ends[stream], beyond)
                cut.count += j - i - 1
                cut.below = max(cut.below, x[j - 1] - x[i])
                cut.above = min(cut.above, x[j] - x[i])
    return cut


cdef Cut cut_at_zero(const double* x, Py_ssize_t n) noexcept nogil:
    cdef Cut cut = Cut(0, 0, INFINITY)
    cdef Py_ssize_t equal = 0, i
    for i in range(1, n):
        equal = equal + 1 if x[i] == x[i - 1] else 0  # the earlier values that equal this one
        cut.count += equal
        cut.above = min(cut.above, INFINITY if equal else x[i] - x[i - 1])
    return cut


cdef bint finish(Column column, Cut* cut, double limit, int64_t rank) noexcept nogil:
    """Gather the differences between the last cut and `limit`, and from them make the final cut.

    Returns False if they are too many, or lack the rank or the next.
    """
    cdef const double* x = column.values
    cdef double* gathered = column.gathered
    cdef bint upwards = cut.count <= rank
    cdef Py_ssize_t count = 0, i, j
    for i in range(column.n):
        j = column.ends[i] if upwards else column.ends[i] - 1
        while (x[j] - x[i] < limit) if upwards else (x[j] - x[i] > limit):
            if count == column.room:
                return False
            gathered[count], count, j = x[j] - x[i], count + 1, j + (1 if upwards else -1)
    cdef int64_t place = rank - cut.count + (0 if upwards else count)
    if not 0 <= place < (count - 1 if upwards else count):
        return False
    select(gathered, NULL, 0, count - 1, place)
    cut.count, cut.below = rank + 1, gathered[place]
    cut.above = INFINITY if upwards else cut.above
    for i in range(place + 1, count):
        cut.above = min(cut.above, gathered[i])
    return True


cdef class Differences:
    """The n (n - 1) / 2 differences of a sorted column, never formed."""

    cdef Workspace storage
    cdef Column column
    cdef Cut at_zero

    def __cinit__(self, const double[::1] ordered):
        cdef Py_ssize_t n = ordered.shape[0], i
        self.storage = allocate(Scratch(sizeof(Column), carve_column, &n), 1)
        self.column = (<Column*>self.storage.of(0))[0]
        memcpy(self.column.values, &ordered[0], n * sizeof(double))
        for i in range(n, n + 2 * LANES):
            self.column.values[i] = INFINITY
        self.at_zero = cut_at_zero(self.column.values, n)

    @property
    def zeros(self):
        """How many differences are 0."""
        return self.at_zero.count

    def order_statistics(self, int64_t rank):
        """The differences of this rank (from 0) and of the next."""
        cdef Cut cut = self.at_zero
        if rank >= cut.count:
            with nogil:
                cut = search(self.column, rank, cut)
        return cut.below, cut.below if cut.count > rank + 1 else cut.above


cdef Cut search(Column column, int64_t rank, Cut low) noexcept nogil:
    """The cut just above the difference of this rank.

    Counts are nearly smooth in the threshold, so in about three passes the secant method comes near
    enough to `finish`. Each pass moves an end of the bracket to a real difference, which settles
    ties, and where three passes fail to halve the bracket the next one bisects it.
    """
    cdef const double* x = column.values
    cdef Py_ssize_t n = column.n
    cdef Cut high = Cut(<int64_t>n * (n - 1) // 2, x[n - 1] - x[0], x[n - 1] - x[0]), cut
    cdef double last = 0, last_count = low.count, following, missed, limit
    cdef int64_t width = high.count - low.count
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
        cut = cut_at(column, threshold)
        if cut.count > rank:
            high = cut
        else:
            low = cut
        slow_passes += 1
        if slow_passes > 3 or 2 * (high.count - low.count) <= width:
            width, slow_passes = high.count - low.count, 0
        missed = rank + 1 - cut.count
        following = threshold + (threshold - last) * missed / (cut.count - last_count)
        if 0 < fabs(missed) < column.room / 4:  # aim twice as far, and a little more
            limit = threshold + (following - threshold) * (2 + LEAST_ROOM / 8 / fabs(missed))
            if limit > 0 and finish(column, &cut, limit, rank):
                return cut
        last, last_count, threshold = threshold, cut.count, following
    return high
