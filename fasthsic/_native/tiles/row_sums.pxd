# The off-diagonal row sums of Gram matrices, gathered over the visits of a pass.

from fasthsic._native.arena cimport Arena
from fasthsic._native.simd cimport LANES, lane_sum, load, splat, store, vec
from fasthsic._native.tiles.points cimport TILE, first_column, take_zeros, tile_count, tile_rows

# A tile stands for its mirror image too, so its column sums are row sums.
cdef struct RowSums:
    double* by_row  # (tile_count * TILE,): from visits in which a row is among the `first`
    double* by_column  # and among the `second`

cdef struct Products:
    double xy, xx, yy


cdef inline RowSums take_row_sums(Arena* arena, Py_ssize_t n) noexcept nogil:
    return RowSums(take_zeros(arena, tile_count(n) * TILE), take_zeros(arena, tile_count(n) * TILE))


cdef inline double row_sum(const RowSums* sums, Py_ssize_t i) noexcept nogil:
    return sums.by_row[i] + sums.by_column[i]


cdef inline Products add_row_sums(Py_ssize_t n, Py_ssize_t first, Py_ssize_t second,
                                  const double* x, const RowSums* x_sums, const double* y,
                                  const RowSums* y_sums) noexcept nogil:
    """Add the row and column sums of tiles x and y, from `pair_tile`, and return their products.

    Reading a tile takes longer than adding it up, so all is done in one loop. For a single tile, y
    is NULL. The function is inlined, and what a caller does not use is not computed.
    """
    cdef Py_ssize_t columns = tile_rows(n, second), i, j
    cdef vec kx, ky, row_x, row_y, row_xy, row_xx, row_yy
    cdef vec xy = splat(0), xx = splat(0), yy = splat(0)
    # A tile's own column sums come first: a running sum over all rows would lose digits.
    cdef double[TILE] columns_x, columns_y
    for j in range(TILE):
        columns_x[j] = columns_y[j] = 0
    for i in range(tile_rows(n, first)):
        row_x = row_y = row_xy = row_xx = row_yy = splat(0)
        for j from first_column(i, first == second) <= j < columns by LANES:
            kx = load(x + i * TILE + j)
            row_x += kx
            row_xx += kx * kx
            store(columns_x + j, load(columns_x + j) + kx)
            if y:
                ky = load(y + i * TILE + j)
                row_y += ky
                row_xy += kx * ky
                row_yy += ky * ky
                store(columns_y + j, load(columns_y + j) + ky)
        x_sums.by_row[first * TILE + i] += lane_sum(row_x)
        if y:
            y_sums.by_row[first * TILE + i] += lane_sum(row_y)
        xy += row_xy
        xx += row_xx
        yy += row_yy
    for j in range(columns):
        x_sums.by_column[second * TILE + j] += columns_x[j]
        if y:
            y_sums.by_column[second * TILE + j] += columns_y[j]
    return Products(lane_sum(xy), lane_sum(xx), lane_sum(yy))
