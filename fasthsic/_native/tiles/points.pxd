# The rows of a Gram matrix as native code sees them, and the geometry of its tiles.

from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.lanes cimport load_widened
from fasthsic._native.simd cimport LANES, lane_sum, load, splat, vec
from fasthsic._native.tiles.kinds cimport DELTA, LINEAR, PRECOMPUTED, is_radial, radial_entry

ctypedef fused real:
    float
    double

# Tile (first, second) has the rows from first * TILE and the columns from second * TILE, row-major.
cdef enum:
    TILE = 128  # three tiles take 384 KB, and fit the second cache
    TILE_SIZE = TILE * TILE
    # The doubles of a buffer that a tile is made in: the tile, and room for products.pyx after it.
    TILE_ROOM = 4 * TILE_SIZE

cdef struct Points:
    int kind  # of kinds.pxd
    Py_ssize_t n, d
    const double* rows  # (n, d); class codes for DELTA, row numbers for PRECOMPUTED
    const float* float_rows  # in place of `rows`, which is then NULL; only if they are multiplied
    # On the direct route: the rows again as (tile_count, d, TILE), padded with zeros.
    const double* packed
    # Where tiles come from products instead: of the rows less `centre` (d,).
    const double* centre
    const double* norms  # (tile_count * TILE,): their squares; NULL on the direct route
    bint single  # whether the products are taken in float32
    const void* panels  # the rows as `pack_tile` leaves them, or NULL to pack them for each tile
    # Radial kernels: class codes (tile_count, label_count, TILE) beside the d numbers, each
    # of which adds `mismatch` to the squared distance between rows that differ in it.
    const double* labels
    Py_ssize_t label_count
    double mismatch
    const double* table  # DELTA: the weight of each class; PRECOMPUTED: the matrix
    Py_ssize_t table_stride
    double scale  # of a radial kernel: see `radial_scale`
    double shift  # tiles hold K - shift
    double* cache  # (visits, TILE_SIZE): `distance_tile`s kept from an earlier pass, or NULL
    char* cached  # (visits,): whether each is complete


cdef inline Py_ssize_t tile_count(Py_ssize_t n) noexcept nogil:
    """Tiles along one side of an n x n matrix."""
    return (n + TILE - 1) // TILE


cdef inline Py_ssize_t tile_rows(Py_ssize_t n, Py_ssize_t index) noexcept nogil:
    return min(<Py_ssize_t>TILE, n - index * TILE)


cdef inline Py_ssize_t visit_count(Py_ssize_t n) noexcept nogil:
    """Tiles on and above the diagonal."""
    return tile_count(n) * (tile_count(n) + 1) // 2


cdef inline Py_ssize_t first_column(Py_ssize_t i, bint on_diagonal) noexcept nogil:
    """Where the vectors of a tile's row i start: on the diagonal, the earlier ones are all 0."""
    return i // LANES * LANES if on_diagonal else 0


cdef inline Py_ssize_t packed_index(Py_ssize_t i, Py_ssize_t k, Py_ssize_t d) noexcept nogil:
    """Where entry (i, k) of an (n, d) array lies, packed as (tile_count, d, TILE)."""
    return (i // TILE * d + k) * TILE + i % TILE


cdef inline double* take_zeros(Arena* arena, Py_ssize_t count) noexcept nogil:
    cdef double* buffer = take_doubles(arena, count)
    if buffer:
        memset(buffer, 0, count * sizeof(double))
    return buffer


cdef inline double product_ns(bint single) noexcept nogil:
    """One multiply-add of a matrix product, on one core."""
    return 0.025 if single else 0.05


cdef inline double entry_ns(const Points* points) noexcept nogil:
    """An exponential, and a multiply-add for each column."""
    return 0.8 + 1.2 * product_ns(points.single) * (points.d + points.label_count)


cdef inline double coordinate(const Points* points, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
    return points.rows[i * points.d + k] if points.rows else points.float_rows[i * points.d + k]


cdef inline vec load_wide(const real* address) noexcept nogil:
    """LANES numbers of either precision, as doubles."""
    if real is float:
        return load_widened(address)
    else:
        return load(address)


ctypedef fused other_real:
    float
    double


cdef inline double squared_gap(const real* a, const other_real* b, Py_ssize_t d) noexcept nogil:
    """|a - b|^2, in float64."""
    cdef vec[4] totals
    cdef vec gap
    cdef Py_ssize_t k, u, steps = d - d % (4 * LANES), whole = d - d % LANES
    cdef double rest = 0, last
    for u in range(4):
        totals[u] = splat(0)
    for k from 0 <= k < steps by 4 * LANES:
        for u in range(4):
            gap = load_wide(a + k + u * LANES) - load_wide(b + k + u * LANES)
            totals[u] += gap * gap
    for k from steps <= k < whole by LANES:
        gap = load_wide(a + k) - load_wide(b + k)
        totals[0] += gap * gap
    for k in range(whole, d):
        last = <double>a[k] - b[k]
        rest += last * last
    return lane_sum(totals[0] + totals[1] + (totals[2] + totals[3])) + rest if whole else rest


cdef inline double squared_distance(const Points* a, Py_ssize_t i, const Points* b,
                                    Py_ssize_t j) noexcept nogil:
    """Between row i of a and row j of b, by subtraction. Labels do not count."""
    if a.rows:
        return squared_gap(a.rows + i * a.d, b.rows + j * a.d, a.d)
    return squared_gap(a.float_rows + i * a.d, b.float_rows + j * a.d, a.d)


cdef inline double entry(const Points* points, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t q = points.label_count, k
    cdef double total = 0
    if points.kind == LINEAR:
        for k in range(points.d):
            total += ((coordinate(points, i, k) - points.centre[k])
                      * (coordinate(points, j, k) - points.centre[k]))
        return total
    if points.kind == DELTA:
        return points.table[<Py_ssize_t>points.rows[i]] if points.rows[i] == points.rows[j] else 0
    if points.kind == PRECOMPUTED:
        return points.table[<Py_ssize_t>points.rows[i] * points.table_stride
                            + <Py_ssize_t>points.rows[j]]
    total = squared_distance(points, i, points, j)
    for k in range(q):
        if points.labels[packed_index(i, k, q)] != points.labels[packed_index(j, k, q)]:
            total += points.mismatch
    return radial_entry(points.kind, points.scale, total)


cdef inline double diagonal_entry(const Points* points, Py_ssize_t i) noexcept nogil:
    """K[i, i] - shift."""
    if is_radial(points.kind):
        return 1 - points.shift
    return points.norms[i] if points.kind == LINEAR else entry(points, i, i) - points.shift
