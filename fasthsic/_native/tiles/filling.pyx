"""Tiles of a Gram matrix, made on demand.

With few columns, distances come from direct subtraction, two rows by STEP columns at a time in
registers. With many, they come from |a|^2 + |b|^2 - 2ab on centred rows, and the entries in which
that cancels are computed again directly. Tiles hold K minus a typical entry: centring removes any
constant, and sums of small numbers do not cancel at a wide bandwidth.
"""

from libc.math cimport INFINITY
from libc.string cimport memcpy

from fasthsic._native.arena cimport no_scratch, one_buffer
from fasthsic._native.runtime cimport Workspace, allocate, run_tasks
from fasthsic._native.simd cimport (
    LANES, STEP, add_scaled, keep_if_equal, keep_in_register, less_bits, load, round_up, splat,
    store, vec,
)
from fasthsic._native.tiles.kinds cimport DELTA, LINEAR, PRECOMPUTED, is_radial, radial_entries
from fasthsic._native.tiles.points cimport (
    TILE, TILE_ROOM, TILE_SIZE, Points, entry_ns, first_column, packed_index, squared_distance,
    tile_count, tile_rows, visit_count,
)
from fasthsic._native.tiles.products cimport DEPTH, product_tile

cdef extern from * nogil:
    int ACQUIRE "__ATOMIC_ACQUIRE"
    int RELEASE "__ATOMIC_RELEASE"
    char atomic_load "__atomic_load_n"(char* address, int order)
    void atomic_store "__atomic_store_n"(char* address, char value, int order)

cdef enum:
    MOST_SHARES = 16  # of the tiles of a few rows: tasks for eight threads, in 2 MB

cdef double SHARE_NS = 80e3  # over ten times what it takes to copy a share and add it up

# The expansion is trusted where it keeps this share of |a|^2 + |b|^2: it then loses under 8 bits of
# a float64, or under 5 of a float32.
cdef double TRUSTED_SHARE = 1.0 / 256, TRUSTED_SINGLE_SHARE = 1.0 / 32
cdef double LEAST_SINGLE = 1e-25  # a smaller sum may have had terms that vanish in float32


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
    """Turn one row of products into squared distances, from column `start` on."""
    cdef Py_ssize_t j, k, columns = tile_rows(b.n, second)
    cdef double share = TRUSTED_SINGLE_SHARE if a.single else TRUSTED_SHARE
    cdef double least = LEAST_SINGLE if a.single else 0, own = a.norms[i]
    cdef const double* others = b.norms + second * TILE
    cdef vec norms, squared
    cdef int trusted
    for j from start - start % LANES <= j < columns by LANES:
        norms = load(others + j) + own
        squared = norms - load(out + j) * 2
        store(out + j, squared)
        trusted = less_bits(norms * share + least, squared)
        if trusted != (1 << LANES) - 1:
            for k in range(max(j, start), min(j + LANES, columns)):
                if not trusted >> (k - j) & 1:
                    out[k] = squared_distance(a, i, b, second * TILE + k)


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
    cdef const double* source
    cdef Py_ssize_t j
    if is_radial(a.kind):
        radial_entries(a.kind, a.scale, a.shift, distances + start, stop - start, out + start)
    elif a.kind == DELTA:
        for j from start <= j < stop by LANES:
            store(out + j, keep_if_equal(load(b.packed + second * TILE + j), splat(a.rows[i]),
                                         splat(a.table[<Py_ssize_t>a.rows[i]])) - a.shift)
    elif a.kind == PRECOMPUTED:
        source = a.table + <Py_ssize_t>a.rows[i] * a.table_stride
        for j in range(start, stop):
            out[j] = source[<Py_ssize_t>b.packed[second * TILE + j]] - a.shift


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
    cdef Py_ssize_t side = tile_count(points.n)
    cdef Py_ssize_t index = (second - first + side) % side * side + first
    return index if index < visit_count(points.n) else -1


cdef void fill_tile(const Points* a, Py_ssize_t first, const Points* b, Py_ssize_t second,
                    bint each_pair_once, bint distances_only, bint multiplied,
                    double* out) noexcept nogil:
    """Each row goes through every step while it is in the first cache.

    If the tile is `multiplied`, `out` holds its products already.
    """
    cdef Py_ssize_t rows = tile_rows(a.n, first), columns = tile_rows(b.n, second), d = a.d
    cdef Py_ssize_t stop = round_up(columns, STEP), start = 0, first_pair, i, j
    cdef Py_ssize_t index = cache_index(a, first, second) if each_pair_once else -1
    cdef double* kept = a.cache + index * TILE_SIZE if index >= 0 else NULL
    cdef bint known = kept != NULL and atomic_load(a.cached + index, ACQUIRE)
    cdef bint triangle = each_pair_once and first == second
    cdef bint direct = a.norms == NULL and is_radial(a.kind)
    cdef double blank = INFINITY if distances_only else 0
    cdef const double* distances = kept if known else out
    cdef const double* row
    if a.norms and not (known or multiplied):
        product_tile(a, first, b, second, 0, d, triangle, out)
    for i in range(rows):
        first_pair = i + 1 if triangle else 0
        if triangle and i % 2 == 0:  # as few whole steps as cover the columns past the diagonal
            stop = round_up(round_up(columns, LANES) - i - 1, STEP)
            start = max(round_up(columns, LANES) - stop, 0)
            stop += start
        if direct and i % 2 == 0:
            row = a.rows + (first * TILE + i) * d
            for j from start <= j < stop by STEP:
                direct_distances(row, row + d if i + 1 < rows else row,
                                 b.packed + second * TILE * d + j, d, out + i * TILE + j)
        elif a.norms and a.kind != LINEAR and not known:
            expand_distances(a, first * TILE + i, b, second, first_pair, out + i * TILE)
        if a.label_count and not known:
            add_mismatches(a, first * TILE + i, b, second, start, stop, out + i * TILE)
        if kept and not known:
            memcpy(kept + i * TILE, out + i * TILE, columns * sizeof(double))
        if not distances_only and a.kind != LINEAR:
            finish_row(a, first * TILE + i, b, second, start, stop, distances + i * TILE,
                       out + i * TILE)
        elif known:
            memcpy(out + i * TILE, kept + i * TILE, columns * sizeof(double))
        blank_out(out + i * TILE, columns, TILE, blank)
        blank_out(out + i * TILE, 0, first_pair, blank)
    # The cache gets only finished distances, and the mark comes last. So two Python threads that
    # share a Gram can at worst both write the same numbers.
    if kept and not known:
        atomic_store(a.cached + index, True, RELEASE)


cdef void kernel_tile(const Points* a, Py_ssize_t first, const Points* b, Py_ssize_t second,
                      double* out) noexcept nogil:
    """K - shift between rows of a and rows of b: tile_rows rows, padded to TILE with zeros.

    Here and below, `out` has TILE_ROOM doubles and starts on a cache line.
    """
    fill_tile(a, first, b, second, False, False, False, out)


cdef void pair_tile(const Points* points, Py_ssize_t first, Py_ssize_t second,
                    double* out) noexcept nogil:
    """As kernel_tile, but with first == second there are zeros on and below the diagonal."""
    fill_tile(points, first, points, second, True, False, False, out)


cdef void distance_tile(const Points* points, Py_ssize_t first, Py_ssize_t second,
                        double* out) noexcept nogil:
    """As pair_tile, for squared distances or a linear kernel, with infinity for the zeros."""
    fill_tile(points, first, points, second, True, True, False, out)


cdef struct Shared:
    const Points* points
    Py_ssize_t shares, columns  # of each tile, and of each share
    double* products  # (visits, shares, TILE_SIZE)


cdef inline (Py_ssize_t, Py_ssize_t) tile_of_visit(Py_ssize_t n, Py_ssize_t visit) noexcept nogil:
    return visit % tile_count(n), (visit + visit // tile_count(n)) % tile_count(n)


cdef void multiply_share(void* data, Py_ssize_t task, int thread, void* tile) noexcept nogil:
    cdef Shared* job = <Shared*>data
    cdef const Points* points = job.points
    cdef Py_ssize_t start = task % job.shares * job.columns, first, second
    first, second = tile_of_visit(points.n, task // job.shares)
    product_tile(points, first, points, second, start, min(start + job.columns, points.d),
                 first == second, <double*>tile)
    memcpy(job.products + task * TILE_SIZE, tile,
           tile_rows(points.n, first) * TILE * sizeof(double))


cdef void add_shares(void* data, Py_ssize_t visit, int thread, void* scratch) noexcept nogil:
    cdef Shared* job = <Shared*>data
    cdef double* tile = job.products + visit * job.shares * TILE_SIZE
    cdef Py_ssize_t n = job.points.n, first, second, share, i, start
    first, second = tile_of_visit(n, visit)
    for share in range(1, job.shares):
        for i in range(tile_rows(n, first)):
            start = i * TILE + first_column(i, first == second)
            add_scaled(tile + start, tile + share * TILE_SIZE + start, 1,
                       i * TILE + tile_rows(n, second) - start)
    fill_tile(job.points, first, job.points, second, True, True, True, tile)


cdef int fill_cache(const Points* points) except -1:
    """Make the tiles of a few rows, too few to keep threads busy, a share of the columns a task.

    On two cores, `cka` of 128 x 100,000 is 2.1 times as fast for it.
    """
    cdef Py_ssize_t visits = visit_count(points.n), rows = tile_rows(points.n, 0)
    cdef double tile_ns = rows * rows * entry_ns(points) / 2 + 0.4 * rows * points.d
    cdef Py_ssize_t shares = <Py_ssize_t>min(1 + tile_ns / SHARE_NS, MOST_SHARES // visits)
    cdef Py_ssize_t columns = round_up((points.d + shares - 1) // shares, DEPTH)
    shares = (points.d + columns - 1) // columns
    cdef Workspace products = allocate(one_buffer(visits * shares * TILE_SIZE), 1)
    cdef Shared job = Shared(points, shares, columns, <double*>products.of(0))
    run_tasks(multiply_share, &job, visits * shares, tile_ns / shares, one_buffer(TILE_ROOM))
    return run_tasks(add_shares, &job, visits, rows * rows * 0.3 * (1 + shares), no_scratch())
