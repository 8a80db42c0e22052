"""Tiles of a Gram matrix, made on demand.

With few columns, distances come from direct subtraction, two rows by STEP columns at a time in
registers. With many, they come from |a|^2 + |b|^2 - 2ab on centred rows by BLAS, and the entries
in which that cancels are computed again directly. Tiles hold K minus a typical entry: centring
removes any constant, and sums of small numbers do not cancel at a wide bandwidth.
"""

import numpy as np

from libc.math cimport INFINITY, exp, sqrt
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport one_buffer
from fasthsic._native.blas cimport matmul, upper_products
from fasthsic._native.runtime cimport Workspace, allocate, run_tasks
from fasthsic._native.simd cimport (
    LANES, STEP, dot, exp_minus, keep_if_equal, keep_in_register, lane_sum, less_bits, load,
    round_up, splat, store, vec, vector_sqrt,
)
from fasthsic._native.tiles.centre cimport central_point

cdef extern from * nogil:
    int ACQUIRE "__ATOMIC_ACQUIRE"
    int RELEASE "__ATOMIC_RELEASE"
    char atomic_load "__atomic_load_n"(char* address, int order)
    void atomic_store "__atomic_store_n"(char* address, char value, int order)

cdef enum:
    # Subtraction takes two operations a column and BLAS one, but then the expansion takes a pass of
    # its own. Up to here a tile's packed columns, 1 KB each, also about fit the first cache.
    MOST_DIRECT_COLUMNS = 40
    CACHE_BYTES = 48 << 20  # up to 3,456 rows: a fixed cost, where all the tiles would be quadratic
    SHIFT_PAIRS = 24  # their mean is off by a fifth of the entries' spread, so no digit is lost

# The expansion is trusted where it keeps this share of |a|^2 + |b|^2, so it loses under 8 bits.
cdef double TRUSTED_SHARE = 1.0 / 256


cdef bint counts_up(const double* values, Py_ssize_t n) noexcept:
    cdef Py_ssize_t i
    for i in range(n):
        if values[i] != i:
            return False
    return True


cdef list pack_for_blas(Points* points, const double[::1] centre):
    """Set `packed` and `norms`, and return their owners."""
    cdef Py_ssize_t n = points.n, d = points.d, i, k
    cdef double[:, ::1] packed = np.empty((n, d))
    cdef double[::1] norms = np.zeros(round_up(n, TILE))
    cdef double* row
    for i in range(n):
        row = &packed[i, 0]
        for k in range(d):
            row[k] = points.rows[i * d + k] - centre[k]
        norms[i] = dot(row, row, d)
    points.norms, points.packed = &norms[0], &packed[0, 0]
    return [packed, norms]


cdef Workspace pack_by_column(const double[:, ::1] rows):
    """(n, d) rows as (tile_count, d, TILE), padded with zeros."""
    cdef Py_ssize_t n = rows.shape[0], d = rows.shape[1], i, k
    cdef Workspace workspace = allocate(one_buffer(round_up(n, TILE) * d), 1)
    cdef double* packed = <double*>workspace.of(0)
    memset(packed + n // TILE * TILE * d, 0,
           (tile_count(n) - n // TILE) * TILE * d * sizeof(double))  # the last tile, if not whole
    for i in range(n):
        for k in range(d):
            packed[packed_index(i, k, d)] = rows[i, k]
    return workspace


cdef class Gram:
    """The Gram matrix of `rows`, never formed. Linear kernels take centred rows.

    The last `label_count` columns are class codes, and at least one column is not.
    """

    def __init__(self, Kind kind, rows, table=None, centre=None, Py_ssize_t label_count=0,
                 double mismatch=0):
        numbers = rows[:, :-label_count].copy() if label_count else rows
        cdef const double[:, ::1] row_view = numbers, table_view
        cdef Py_ssize_t n = row_view.shape[0], d = row_view.shape[1]
        cdef Workspace packed
        self.rows, self.table, self.storage = rows, table, [numbers]
        self.points.kind, self.points.n, self.points.d = kind, n, d
        self.points.rows = self.points.packed = &row_view[0, 0]
        if table is not None:
            table_view = table
            self.points.table, self.points.table_stride = &table_view[0, 0], table_view.shape[1]
        self.points.in_order = kind == PRECOMPUTED and counts_up(self.points.rows, n)
        if kind != LINEAR and d > MOST_DIRECT_COLUMNS:
            self.centre = central_point(numbers) if centre is None else centre
            self.storage += pack_for_blas(&self.points, self.centre)
        elif kind != LINEAR:
            packed = pack_by_column(row_view)
            self.points.packed = <double*>packed.of(0)
            self.storage.append(packed)
        if label_count:
            packed = pack_by_column(rows[:, d:].copy())
            self.points.labels = <double*>packed.of(0)
            self.points.label_count, self.points.mismatch = label_count, mismatch
            self.storage.append(packed)

    @property
    def shift(self):
        """The constant subtracted from every entry: the mean of a few off-diagonal ones."""
        return self.points.shift

    @property
    def entry_ns(self):
        """About how long one core takes over an entry."""
        return entry_ns(&self.points)

    def set_bandwidth(self, double sigma):
        """Fix sigma, which only Gaussian and Laplacian kernels read, and choose the shift."""
        cdef Points* points = &self.points
        cdef Py_ssize_t n = points.n, pair, i, gap
        cdef double total = 0
        # Kept finite and not 0, so that a distance of 0 or of infinity gives no NaN.
        points.scale = max(-0.5 / sigma / sigma if points.kind == GAUSSIAN else -1 / sigma, -1e308)
        points.scale = min(points.scale, -1e-307)
        for pair in range(SHIFT_PAIRS):  # 7 is coprime to their number, so each gap comes once
            i = pair * n // SHIFT_PAIRS
            gap = 1 + (pair * 7 % SHIFT_PAIRS) * (n - 1) // SHIFT_PAIRS
            total += entry(points, i, (i + gap) % n)
        points.shift = 0 if points.kind == LINEAR else total / SHIFT_PAIRS

    def keep_distances(self):
        """Keep distance tiles for later passes, where they are dear and fit the budget."""
        cdef Py_ssize_t side = tile_count(self.points.n), visits = side * (side // 2 + 1)
        cdef bint fits = visits * TILE_SIZE * sizeof(double) <= <size_t>CACHE_BYTES
        if self.points.norms == NULL or self.points.cache or not fits:
            return
        cdef double[::1] cache = np.empty(visits * TILE_SIZE)
        cdef unsigned char[::1] cached = np.zeros(visits, np.uint8)
        self.storage += [cache, cached]
        self.points.cached, self.points.cache = <char*>&cached[0], &cache[0]

    def take(self, indices):
        """The same kernel, with the same shift, on the given rows."""
        cdef Gram part = Gram(self.points.kind, self.rows[indices], self.table, self.centre,
                              self.points.label_count, self.points.mismatch)
        part.points.scale, part.points.shift = self.points.scale, self.points.shift
        return part

    def with_bandwidth(self, double sigma):
        """The same rows, which are not copied, under another sigma."""
        cdef Gram other = Gram.__new__(Gram)
        other.points, other.storage = self.points, self.storage
        other.rows, other.table, other.centre = self.rows, self.table, self.centre
        other.set_bandwidth(sigma)
        return other

    def diagonal(self):
        """K[i, i] - shift."""
        result = np.empty(self.points.n)
        cdef double[::1] out = result
        cdef Py_ssize_t i
        for i in range(self.points.n):
            out[i] = diagonal_entry(&self.points, i)
        return result

    def against(self, Gram other):
        """K - shift between these rows and those of `other`, both taken from one Gram."""
        result = np.empty((self.points.n, other.points.n))
        cdef double[:, ::1] out = result
        cdef Rectangle job = Rectangle(&self.points, &other.points, &out[0, 0])
        run_tasks(copy_tile, &job, tile_count(self.points.n) * tile_count(other.points.n),
                  tile_rows(self.points.n, 0) * TILE * entry_ns(&self.points),
                  one_buffer(TILE_SIZE))
        return result


cdef struct Rectangle:
    const Points* a
    const Points* b
    double* out


cdef void copy_tile(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef double* tile = <double*>scratch
    cdef Rectangle* job = <Rectangle*>data
    cdef Py_ssize_t first = index // tile_count(job.b.n), second = index % tile_count(job.b.n), i
    kernel_tile(job.a, first, job.b, second, tile)
    for i in range(tile_rows(job.a.n, first)):
        memcpy(job.out + (first * TILE + i) * job.b.n + second * TILE, tile + i * TILE,
               tile_rows(job.b.n, second) * sizeof(double))


cdef double entry_ns(const Points* points) noexcept nogil:
    """An exponential, and a multiply-add for each column."""
    return 0.8 + 0.06 * (points.d + points.label_count)


cdef double squared_distance(const double* a, const double* b, Py_ssize_t d) noexcept nogil:
    cdef vec total = splat(0), gap
    cdef Py_ssize_t k, whole = d - d % LANES
    cdef double rest = 0
    for k from 0 <= k < whole by LANES:
        gap = load(a + k) - load(b + k)
        total += gap * gap
    for k in range(whole, d):
        rest += (a[k] - b[k]) * (a[k] - b[k])
    return lane_sum(total) + rest


cdef double entry(const Points* points, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef const double* a = points.rows + i * points.d
    cdef const double* b = points.rows + j * points.d
    if points.kind == LINEAR:
        return dot(a, b, points.d)
    if points.kind == DELTA:
        return points.table[<Py_ssize_t>a[0]] if a[0] == b[0] else 0
    if points.kind == PRECOMPUTED:
        return points.table[<Py_ssize_t>a[0] * points.table_stride + <Py_ssize_t>b[0]]
    cdef double squared = squared_distance(a, b, points.d)
    cdef Py_ssize_t q = points.label_count, k
    for k in range(q):
        if points.labels[packed_index(i, k, q)] != points.labels[packed_index(j, k, q)]:
            squared += points.mismatch
    return exp(points.scale * (squared if points.kind == GAUSSIAN else sqrt(squared)))


cdef double diagonal_entry(const Points* points, Py_ssize_t i) noexcept nogil:
    cdef bint unit = points.kind == GAUSSIAN or points.kind == LAPLACIAN
    return (1 if unit else entry(points, i, i)) - points.shift


cdef inline void direct_distances(const double* upper, const double* lower, const double* packed,
                                  Py_ssize_t d, double* out) noexcept nogil:
    """Squared distances from two rows to STEP packed columns."""
    cdef vec[4] above, below
    cdef vec column, gap
    cdef Py_ssize_t k, u
    for u in range(4):
        above[u] = splat(0)
        below[u] = splat(0)
    for k in range(d):
        for u in range(4):
            column = load(packed + k * TILE + u * LANES)
            keep_in_register(column)
            gap = column - upper[k]
            above[u] += gap * gap
            gap = column - lower[k]
            below[u] += gap * gap
    for u in range(4):
        store(out + u * LANES, above[u])
        store(out + TILE + u * LANES, below[u])


cdef void expand_distances(const Points* a, Py_ssize_t i, const Points* b, Py_ssize_t second,
                           Py_ssize_t start, double* out) noexcept nogil:
    """Turn one row of -2ab into squared distances, from column `start` on."""
    cdef Py_ssize_t j, k, columns = tile_rows(b.n, second)
    cdef vec norms, squared
    cdef int trusted
    for j from start - start % LANES <= j < columns by LANES:
        norms = load(b.norms + second * TILE + j) + a.norms[i]
        squared = norms + load(out + j)
        store(out + j, squared)
        trusted = less_bits(norms * TRUSTED_SHARE, squared)
        if trusted != (1 << LANES) - 1:
            for k in range(max(j, start), min(j + LANES, columns)):
                if not trusted >> (k - j) & 1:
                    out[k] = squared_distance(a.rows + i * a.d, b.rows + (second * TILE + k) * a.d,
                                              a.d)


cdef inline void add_mismatches(const Points* a, Py_ssize_t i, const Points* b, Py_ssize_t second,
                                Py_ssize_t start, Py_ssize_t stop, double* out) noexcept nogil:
    """Add the labels' part to columns start to stop of one row of squared distances."""
    cdef Py_ssize_t q = a.label_count, j, k, u
    cdef const double* own = a.labels + packed_index(i, 0, q)
    cdef const double* others = b.labels + second * TILE * q
    cdef vec[4] differing
    for j from start <= j < stop by STEP:
        for u in range(4):
            differing[u] = splat(q)
        for k in range(q):
            for u in range(4):
                differing[u] -= keep_if_equal(load(others + k * TILE + j + u * LANES),
                                              splat(own[k * TILE]), splat(1))
        for u in range(4):
            store(out + j + u * LANES, load(out + j + u * LANES) + differing[u] * a.mismatch)


cdef inline void finish_row(const Points* a, Py_ssize_t i, const Points* b, Py_ssize_t second,
                            Py_ssize_t start, Py_ssize_t stop, const double* distances,
                            double* out) noexcept nogil:
    """Columns start to stop of one row of K - shift."""
    cdef const double* labels = b.packed + second * TILE
    cdef const double* source
    cdef Py_ssize_t j
    if a.kind == LAPLACIAN:
        for j from start <= j < stop by LANES:
            store(out + j, vector_sqrt(load(distances + j)))
        distances = out
    if a.kind == GAUSSIAN or a.kind == LAPLACIAN:
        exp_minus(distances + start, out + start, stop - start, a.scale, a.shift)
    elif a.kind == DELTA:
        for j from start <= j < stop by LANES:
            store(out + j, keep_if_equal(load(labels + j), splat(a.rows[i]),
                                         splat(a.table[<Py_ssize_t>a.rows[i]])) - a.shift)
    elif a.kind == PRECOMPUTED:
        source = a.table + <Py_ssize_t>a.rows[i] * a.table_stride
        if b.in_order:
            for j in range(start, tile_rows(b.n, second)):
                out[j] = source[second * TILE + j] - a.shift
        else:
            for j in range(start, stop):
                out[j] = source[<Py_ssize_t>labels[j]] - a.shift


cdef inline void blank_out(double* row, Py_ssize_t start, Py_ssize_t stop,
                           double blank) noexcept nogil:
    cdef Py_ssize_t j
    if stop - start < LANES:
        for j in range(start, stop):
            row[j] = blank
        return
    for j from start <= j < stop - LANES by LANES:
        store(row + j, splat(blank))
    store(row + stop - LANES, splat(blank))


cdef inline Py_ssize_t cache_index(const Points* points, Py_ssize_t first,
                                   Py_ssize_t second) noexcept nogil:
    """A tile's number in the order of `visit_tiles`, or -1 if it is not to be kept."""
    if points.cache == NULL:
        return -1
    cdef Py_ssize_t side = tile_count(points.n), offset = (second - first + side) % side
    return offset * side + first if offset <= side // 2 else -1


cdef void fill_tile(const Points* a, Py_ssize_t first, const Points* b, Py_ssize_t second,
                    bint each_pair_once, bint distances_only, double* out) noexcept nogil:
    """Each row goes through every step while it is in the first cache."""
    cdef Py_ssize_t rows = tile_rows(a.n, first), columns = tile_rows(b.n, second), d = a.d
    cdef Py_ssize_t stop = round_up(columns, STEP), start = 0, i, j
    cdef Py_ssize_t index = cache_index(a, first, second) if each_pair_once else -1
    cdef double* kept = a.cache + index * TILE_SIZE if index >= 0 else NULL
    cdef bint known = kept != NULL and atomic_load(a.cached + index, ACQUIRE)
    cdef bint triangle = each_pair_once and first == second
    cdef bint direct = a.norms == NULL and (a.kind == GAUSSIAN or a.kind == LAPLACIAN)
    cdef bint multiplied = (a.kind == LINEAR or a.norms != NULL) and not known
    cdef double blank = INFINITY if distances_only else 0, factor = 1 if a.kind == LINEAR else -2
    cdef const double* distances = kept if known else out
    cdef const double* row
    if multiplied and triangle:
        upper_products(rows, d, factor, a.packed + first * TILE * d, out, TILE)
    elif multiplied:
        matmul(False, True, rows, columns, d, factor, a.packed + first * TILE * d, d,
               b.packed + second * TILE * d, d, 0, out, TILE)
    for i in range(rows):
        if triangle and i % 2 == 0:  # as few whole steps as cover the columns past the diagonal
            stop = round_up(round_up(columns, LANES) - i - 1, STEP)
            start = max(round_up(columns, LANES) - stop, 0)
            stop += start
        if direct and i % 2 == 0:
            row = a.rows + (first * TILE + i) * d
            for j from start <= j < stop by STEP:
                direct_distances(row, row + d * (i + 1 < rows), b.packed + second * TILE * d + j,
                                 d, out + i * TILE + j)
        elif a.norms and not known:
            expand_distances(a, first * TILE + i, b, second, (i + 1) * triangle, out + i * TILE)
        if a.label_count and not known:
            add_mismatches(a, first * TILE + i, b, second, start, stop, out + i * TILE)
        if kept and not known:
            memcpy(kept + i * TILE, out + i * TILE, columns * sizeof(double))
        if not distances_only:
            finish_row(a, first * TILE + i, b, second, start, stop, distances + i * TILE,
                       out + i * TILE)
        elif known:
            memcpy(out + i * TILE, kept + i * TILE, columns * sizeof(double))
        blank_out(out + i * TILE, columns, TILE, blank)
        blank_out(out + i * TILE, 0, (i + 1) * triangle, blank)
    # The cache gets only finished distances, and the mark comes last. So two Python threads that
    # share a Gram can at worst both write the same numbers.
    if kept and not known:
        atomic_store(a.cached + index, True, RELEASE)


cdef void kernel_tile(const Points* a, Py_ssize_t first, const Points* b, Py_ssize_t second,
                      double* out) noexcept nogil:
    """K - shift between rows of a and rows of b: tile_rows rows, padded to TILE with zeros."""
    fill_tile(a, first, b, second, False, False, out)


cdef void pair_tile(const Points* points, Py_ssize_t first, Py_ssize_t second,
                    double* out) noexcept nogil:
    """As kernel_tile, but with first == second there are zeros on and below the diagonal."""
    fill_tile(points, first, points, second, True, False, out)


cdef void distance_tile(const Points* points, Py_ssize_t first, Py_ssize_t second,
                        double* out) noexcept nogil:
    """As pair_tile, for squared distances, with infinity in place of the zeros."""
    fill_tile(points, first, points, second, True, True, out)
