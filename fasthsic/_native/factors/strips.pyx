"""How the product G'F of two banded factors is cut up, so that little of what is formed is empty.

A strip is some adjacent rows of G'F, which are features of G. It lists the rows of data whose bands
reach into it, in order of F's band and then of G's. Its columns are those features of F that these
rows reach. No strip is lower than a band, so a row is listed at most twice.
"""

import numpy as np

cimport cython

from fasthsic._native.arena cimport Scratch
from fasthsic._native.factors.banded cimport Banded
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.search cimport first_from

cdef enum:
    MOST_HEIGHT = 256  # eight bands of a grid: few rows lie on a cut, and a part can be as wide
    FREE_ENTRIES = 1024  # zeroing and centring this many costs what starting a strip does
    TRIED_CUTS = 8  # enough to miss the one peak of a heavy-tailed column


cdef Halves halve(Range whole, const Py_ssize_t* starts, Py_ssize_t width) noexcept nogil:
    """Cut a range of at least two bands, within its middle half, through as few bands as can be.

    `starts` is sorted from whole.first to whole.stop. A row whose band is cut goes in both halves.
    """
    cdef Py_ssize_t margin = max(width, (whole.high - whole.low) // 4)
    cdef Py_ssize_t least = whole.low + margin, most = whole.high - margin
    cdef Py_ssize_t fewest = whole.stop - whole.first + 1, attempt, cut, below, above
    cdef Halves best = Halves(whole, whole)
    for attempt in range(TRIED_CUTS + 1):
        cut = least + (most - least) * attempt // TRIED_CUTS
        below = first_from(starts, whole.first, whole.stop, cut)
        if below < whole.stop:  # up to the next band's start, a later cut is no worse
            cut = min(starts[below], most)
        above = first_from(starts, whole.first, below, cut - width + 1)
        if below - above < fewest:
            fewest = below - above
            best = Halves(Range(whole.low, cut, whole.first, below),
                          Range(cut, whole.high, above, whole.stop))
        if fewest == 0:
            break
    return best


cdef inline bint is_one_strip(Banded f, Banded g, Range features) noexcept nogil:
    cdef Py_ssize_t height = features.high - features.low, rows = features.stop - features.first
    cdef Py_ssize_t most_entries = height * min(f.rank, rows * f.width)
    # Zeroing and centring this many entries costs about half of what a row's own product does.
    cdef Py_ssize_t entries_a_row = 32 + f.width * g.width // 4
    return height < 2 * g.width or (
        height <= MOST_HEIGHT and most_entries <= FREE_ENTRIES + entries_a_row * rows)


cdef Py_ssize_t cut_strips(Banded f, Banded g, Range features, const Py_ssize_t* g_starts,
                           Strip* out) noexcept nogil:
    """Write the strips of these features to `out`, and return their number."""
    cdef Py_ssize_t count
    cdef Halves halves
    if is_one_strip(f, g, features):
        out.features = features
        return 1
    halves = halve(features, g_starts, g.width)
    count = cut_strips(f, g, halves.lower, g_starts, out)
    return count + cut_strips(f, g, halves.upper, g_starts, out + count)


cdef Py_ssize_t[::1] sort_by_band(const Py_ssize_t[::1] band_starts, Py_ssize_t rank,
                                  const Py_ssize_t* rows):
    """A stable counting sort of all the rows, which come in this order or, for NULL, in turn."""
    cdef Py_ssize_t n = band_starts.shape[0], i, row, index
    cdef Py_ssize_t[::1] next_index = np.zeros(rank + 1, np.intp), result = np.empty(n, np.intp)
    cdef const Py_ssize_t* starts = &band_starts[0]
    with nogil:
        for i in range(n):
            next_index[starts[i] + 1] += 1
        for i in range(rank):
            next_index[i + 1] += next_index[i]
        for i in range(n):
            row = rows[i] if rows else i
            index = next_index[starts[row]]
            next_index[starts[row]], result[index] = index + 1, row
    return result


cdef Py_ssize_t[::1] list_by_strip(Strip* strips, Py_ssize_t count, const Py_ssize_t[::1] by_g,
                                   const Py_ssize_t[::1] by_f):
    """Each strip's rows in turn, in the order of `by_f`.

    The strips come as ranges of `by_g`, which overlap, and are left as ranges of the result.
    """
    cdef Py_ssize_t n = by_g.shape[0], listed = 0, index, i, row
    cdef Py_ssize_t[::1] last_strip = np.empty(n, np.intp)
    cdef unsigned char[::1] times = np.zeros(n, np.uint8)
    cdef Range* features
    for index in range(count):
        features = &strips[index].features
        for i in range(features.first, features.stop):
            last_strip[by_g[i]] = index
            times[by_g[i]] += 1
        i = features.stop - features.first
        features.first = features.stop = listed
        listed += i
    cdef Py_ssize_t[::1] result = np.empty(listed, np.intp)
    with nogil:
        for i in range(n):
            row = by_f[i]
            for index in range(last_strip[row] + 1 - times[row], last_strip[row] + 1):
                result[strips[index].features.stop] = row
                strips[index].features.stop += 1
    return result


cdef void locate_bands(Banded f, Banded g, Strip* strip, const Py_ssize_t* rows,
                       Py_ssize_t* g_starts, Py_ssize_t* columns) noexcept nogil:
    """Fill a strip's part of `g_starts` and `columns`, which close the gaps between F's bands."""
    cdef const Py_ssize_t* f_start = &f.start[0]
    cdef const Py_ssize_t* g_start = &g.start[0]
    cdef Py_ssize_t width = f.width, column = -width, previous = -width, start, i
    for i in range(strip.features.first, strip.features.stop):
        start = f_start[rows[i]]
        column += min(start - previous, width)
        g_starts[i], columns[i], previous = g_start[rows[i]], column, start
    strip.columns = column + width


@cython.final
cdef class Strips:
    """The strips of G'F."""

    def __init__(self, Banded f, Banded g):
        cdef Py_ssize_t[::1] by_g
        cdef Py_ssize_t index
        cdef const Py_ssize_t[::1] sorted_starts
        cdef Range whole = Range(0, g.rank, 0, g.n)
        # No strip is lower than a band.
        cdef Workspace storage = allocate(Scratch(g.rank // g.width * sizeof(Strip), NULL, NULL), 1)
        self.storage, self.strips = storage, <Strip*>storage.of(0)
        by_g = sort_by_band(g.start, g.rank, NULL)
        self.rows = sort_by_band(f.start, f.rank, &by_g[0])
        if is_one_strip(f, g, whole):
            self.count, self.strips.features = 1, whole
            self.g_starts = by_g  # only for its memory: fresh pages cost more than filling them
        else:
            sorted_starts = np.asarray(g.start).take(by_g)
            self.count = cut_strips(f, g, whole, &sorted_starts[0], self.strips)
            sorted_starts = None
            self.rows = list_by_strip(self.strips, self.count, by_g, self.rows)
            by_g = None
            self.g_starts = np.empty(self.rows.shape[0], np.intp)
        self.columns = np.empty(self.rows.shape[0], np.intp)
        with nogil:
            for index in range(self.count):
                locate_bands(f, g, self.strips + index, &self.rows[0], &self.g_starts[0],
                             &self.columns[0])
