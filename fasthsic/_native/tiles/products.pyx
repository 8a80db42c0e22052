"""Products of centred rows or columns, in float32 or float64, with their long sums in float64.

BLAS would need a centred copy, and would pack that again for every tile, which takes a third of the
time in float32. Here one step centres, converts and packs, and rows are packed once for all tiles.

Packed, a vector holds one term of as many lines as it has lanes, and a panel holds DEPTH such
vectors. Four lines by three panels are multiplied at once: twelve sums, which with their operands
fill sixteen registers. An entry does not depend on where it lies, so equal rows get equal entries.
"""

from fasthsic._native.lanes cimport clear_vector, float_vec, lane_count, scalar_at
from fasthsic._native.simd cimport LANES, load, prefetch, round_up, store, vec
from fasthsic._native.tiles.points cimport (
    TILE, TILE_SIZE, Points, first_column, load_wide, other_real, real, tile_rows,
)

ctypedef fused lanes:
    float_vec
    vec

cdef enum:
    # A sum in float32 has at most DEPTH terms, and at most this many of those are added up before
    # they go into float64. So it is off by about as much as its terms are.
    STRETCH = 16 * DEPTH
    LINE = 64  # bytes of a cache line
    AHEAD_LINES = 3 * LANES // 2  # fetched for each four lines; for a tile, the next three panels


cdef inline void pack_rows(const Operand* lines, const real* values, Py_ssize_t start,
                           Py_ssize_t depth, other_real* out) noexcept nogil:
    cdef Py_ssize_t width = panel_lines(other_real is float), i, k
    cdef const double* centre = lines.centre + start
    cdef const real* row
    cdef other_real* lane
    for i in range(round_up(lines.count, max(width, 4))):
        lane = out + i // width * (depth + PANEL_PADDING) * width + i % width
        if i >= lines.count:
            for k in range(depth):
                lane[k * width] = 0
            continue
        row = values + (lines.first + i) * lines.stride + start
        for k from 0 <= k < depth by LINE // sizeof(real):
            prefetch(row + 4 * lines.stride + k)
        for k in range(depth):
            lane[k * width] = <other_real>(row[k] - centre[k])


cdef inline void pack_columns(const Operand* lines, const real* values, Py_ssize_t start,
                              Py_ssize_t depth, other_real* out) noexcept nogil:
    cdef Py_ssize_t width = panel_lines(other_real is float), count = lines.count, j, k, u
    cdef Py_ssize_t whole = count - count % width, gap = depth + PANEL_PADDING
    cdef const double* centre = lines.centre + lines.first
    cdef const real* row
    cdef double[2 * LANES] centred
    for k in range(depth):
        row = values + (start + k) * lines.stride + lines.first
        for j from 0 <= j < whole by width:
            prefetch(row + 4 * lines.stride + j)
            for u from 0 <= u < width by LANES:
                store(centred + u, load_wide(row + j + u) - load(centre + j + u))
            for u in range(width):
                out[j * gap + k * width + u] = <other_real>centred[u]
        for j in range(whole, round_up(count, max(width, 4))):
            out[(j - j % width) * gap + k * width + j % width] = (
                <other_real>(row[j] - centre[j]) if j < count else 0)


cdef inline void pack_from(const Operand* lines, const real* values, Py_ssize_t start,
                           Py_ssize_t depth, other_real* out) noexcept nogil:
    if lines.by_column:
        pack_columns(lines, values, start, depth, out)
    else:
        pack_rows(lines, values, start, depth, out)


cdef void pack(const Operand* lines, Py_ssize_t start, Py_ssize_t depth, bint single,
               void* out) noexcept nogil:
    """Write `depth` terms of each line, from `start` on, as panels. Further lines are 0."""
    if lines.are_floats and single:
        pack_from(lines, <const float*>lines.values, start, depth, <float*>out)
    elif lines.are_floats:
        pack_from(lines, <const float*>lines.values, start, depth, <double*>out)
    elif single:
        pack_from(lines, <const double*>lines.values, start, depth, <float*>out)
    else:
        pack_from(lines, <const double*>lines.values, start, depth, <double*>out)


cdef inline void multiply_corner(const lanes* left, const Py_ssize_t* starts, Py_ssize_t step,
                                 const lanes* right, Py_ssize_t panels, Py_ssize_t depth, bint add,
                                 lanes* out, Py_ssize_t stride) noexcept nogil:
    """Four lines times `panels` (a constant) of `right`. Their terms are at starts + k step."""
    cdef Py_ssize_t gap = depth + PANEL_PADDING, k, u, v
    cdef lanes[4][3] sums
    cdef lanes[3] terms
    for u in range(4):
        for v in range(panels):
            clear_vector(sums[u][v])
    for k in range(depth):
        for v in range(panels):
            terms[v] = right[v * gap + k]
        for u in range(4):
            for v in range(panels):
                sums[u][v] += terms[v] * scalar_at(left, starts[u] + k * step)
    for u in range(4):
        for v in range(panels):
            out[u * stride + v] = out[u * stride + v] + sums[u][v] if add else sums[u][v]


cdef inline void multiply_panels(Lines left, Py_ssize_t rows, const lanes* right,
                                 Py_ssize_t columns, Py_ssize_t depth, bint upper_only, bint add,
                                 lanes* sums, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t width = lane_count(right), gap = depth + PANEL_PADDING, start = 0, stop, first
    cdef Py_ssize_t panels = (columns + width - 1) // width, step = left.term_step or width, i, k
    cdef const lanes* own = <const lanes*>left.values
    cdef Py_ssize_t[4] starts
    cdef const char* ahead
    cdef lanes* out
    stride //= width
    while start < panels:
        # One panel alone leaves the multipliers idle, so the last four go as two and two.
        stop = start + 2 if panels - start == 4 else min(start + 3, panels)
        ahead = <const char*>(right + stop * gap)
        for i from 0 <= i < min(rows, stop * width if upper_only else rows) by 4:
            for k in range(AHEAD_LINES):
                prefetch(ahead + (i // 4 * AHEAD_LINES + k) * LINE)
            first = max(start, i // width) if upper_only else start
            for k in range(4):
                starts[k] = (min(i + k, rows - 1) * left.line_step if left.line_step else
                             (i + k) // width * gap * width + (i + k) % width)
            out = sums + i * stride + first
            if stop - first == 3:
                multiply_corner(own, starts, step, right + first * gap, 3, depth, add, out, stride)
            elif stop - first == 2:
                multiply_corner(own, starts, step, right + first * gap, 2, depth, add, out, stride)
            else:
                multiply_corner(own, starts, step, right + first * gap, 1, depth, add, out, stride)
        start = stop


cdef void multiply(bint single, Lines left, Py_ssize_t rows, const void* right,
                   Py_ssize_t columns, Py_ssize_t depth, bint upper_only, bint add, void* sums,
                   Py_ssize_t stride) noexcept nogil:
    """Set `sums`, or add to them, the products of `rows` lines with `columns` packed ones.

    All have the panels' type, and start on a vector in each row. Rows are written in fours and
    columns in whole vectors; with `upper_only`, from the vector that holds the diagonal.
    """
    if single:
        multiply_panels(left, rows, <const float_vec*>right, columns, depth,
                        upper_only, add, <float_vec*>sums, stride)
    else:
        multiply_panels(left, rows, <const vec*>right, columns, depth, upper_only, add,
                        <vec*>sums, stride)


cdef inline size_t panel_offset(Py_ssize_t start, bint single) noexcept nogil:
    """The bytes of a tile's panels that hold the terms before `start`."""
    cdef Py_ssize_t padding = (start + DEPTH - 1) // DEPTH * PANEL_PADDING
    return (start + padding) * TILE * (sizeof(float) if single else sizeof(double))


cdef inline const void* panels_of(const Operand* lines, Py_ssize_t start, Py_ssize_t depth,
                                  bint single, void* scratch) noexcept nogil:
    if lines.panels:
        return <const char*>lines.panels + panel_offset(start, single)
    pack(lines, start, depth, single, scratch)
    return scratch


cdef inline void move_sums(const real* sums, Py_ssize_t rows, Py_ssize_t columns, bint upper_only,
                           bint add, double* total, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef vec value
    for i in range(rows):
        for j from i * stride + first_column(i, upper_only) <= j < i * stride + columns by LANES:
            value = load_wide(sums + j)
            store(total + j, value + load(total + j) if add else value)


cdef void sum_products(const Operand* left, const Operand* right, Py_ssize_t start, Py_ssize_t stop,
                       bint single, bint upper_only, bint add, double* total, Py_ssize_t stride,
                       Packing packing) noexcept nogil:
    """Set `total`, or add to it, the products of two sets of lines over terms start to stop - 1.

    With `upper_only` the two are the same. `total` is laid out as the sums of `multiply` are.
    """
    cdef bint in_place = not (single or add)
    cdef Py_ssize_t stretch = stop - start if in_place else STRETCH, first, k, depth
    cdef const void* a
    cdef const void* b
    for first from start <= first < stop by stretch:
        for k from first <= k < min(first + stretch, stop) by DEPTH:
            depth = min(<Py_ssize_t>DEPTH, stop - k)
            a = panels_of(left, k, depth, single, packing.left)
            b = a if upper_only else panels_of(right, k, depth, single, packing.right)
            multiply(single, in_panels(a), left.count, b, right.count, depth, upper_only, k > first,
                     <void*>total if in_place else packing.sums, stride)
        if single:
            move_sums(<const float*>packing.sums, left.count, right.count, upper_only,
                      add or first > start, total, stride)
        elif add:
            move_sums(<const double*>packing.sums, left.count, right.count, upper_only, True, total,
                      stride)


cdef size_t tile_panel_bytes(const Points* points) noexcept nogil:
    """What `pack_tile` takes for each tile of rows."""
    return panel_offset(points.d, points.single)


cdef inline Operand tile_of(const Points* points, Py_ssize_t index, bint single) noexcept nogil:
    cdef Operand lines = lines_of(points, False, index * TILE, tile_rows(points.n, index))
    if points.panels and points.single == single:
        lines.panels = <const char*>points.panels + index * tile_panel_bytes(points)
    return lines


cdef void pack_tile(const Points* points, Py_ssize_t index, void* out) noexcept nogil:
    """Pack one tile of rows whole, a DEPTH of their columns at a time."""
    cdef Operand lines = tile_of(points, index, points.single)
    cdef Py_ssize_t k
    for k from 0 <= k < points.d by DEPTH:
        pack(&lines, k, min(<Py_ssize_t>DEPTH, points.d - k), points.single,
             <char*>out + panel_offset(k, points.single))


cdef void product_tile(const Points* a, Py_ssize_t first, const Points* b, Py_ssize_t second,
                       Py_ssize_t start, Py_ssize_t stop, bint upper_only,
                       double* out) noexcept nogil:
    """The products of a tile's centred rows over some columns, in a buffer of TILE_ROOM.

    `start` is a multiple of DEPTH, and so is `stop` unless it is the end.
    """
    cdef bint single = a.single and b.single
    cdef Operand left = tile_of(a, first, single), right = tile_of(b, second, single)
    cdef Py_ssize_t packed = TILE * (DEPTH + PANEL_PADDING)
    cdef double* room = out + TILE_SIZE  # for 2.03 tiles of panels, and half of one for the sums
    sum_products(&left, &right, start, stop, single, upper_only, False, out, TILE,
                 Packing(room, room + packed, room + 2 * packed))
