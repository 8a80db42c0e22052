# A binned column against a *line*: WIDTH columns of targets in float32, a cache line to a row.

from libc.stdint cimport int32_t

from fasthsic._native.cells.bins cimport Binned
from fasthsic._native.cells.column cimport NO_GROUP, SortedColumn, gaps_of
from fasthsic._native.lanes cimport float_vec, load_floats, store_floats, zero_floats
from fasthsic._native.simd cimport LANES, load, splat, store, vec

cdef enum:
    WIDTH = 16  # floats in a cache line
    VECTORS = WIDTH // LANES
    RUN = 256  # rows that are added in float32, before their sum goes on in float64
    LEAST_PART = 24  # rows: with fewer, starting on a part costs more than the cache saves


cdef inline void add_rows(const float* line, const int32_t* rows, Py_ssize_t count,
                          double* out) noexcept nogil:
    """out (WIDTH,) += the sum of some rows of a line, in four chains so that no addition waits."""
    cdef float_vec[2 * VECTORS] sums  # (4, VECTORS / 2)
    cdef float[WIDTH] total
    cdef Py_ssize_t parts = VECTORS // 2, first, stop, i, u, k
    for first from 0 <= first < count by RUN:
        stop = min(first + RUN, count)
        for k in range(4 * parts):
            sums[k] = zero_floats()
        for i in range(first, stop - stop % 4, 4):
            for u in range(4):
                for k in range(parts):
                    sums[u * parts + k] += load_floats(line + <Py_ssize_t>rows[i + u] * WIDTH
                                                       + 2 * LANES * k)
        for i in range(stop - stop % 4, stop):
            for k in range(parts):
                sums[k] += load_floats(line + <Py_ssize_t>rows[i] * WIDTH + 2 * LANES * k)
        for k in range(parts):
            store_floats(total + 2 * LANES * k, (sums[k] + sums[parts + k])
                         + (sums[2 * parts + k] + sums[3 * parts + k]))
        for k in range(WIDTH):
            out[k] += total[k]


cdef inline void add_stretch(const Binned* binned, const float* line, Py_ssize_t stretch,
                             Py_ssize_t stretches, double* sums) noexcept nogil:
    """Add to `sums` (count, WIDTH) one of so many equal parts of each listed group's rows.

    Those rise, so the same part of any group of any column lies in about the same rows.
    """
    cdef const SortedColumn* column = &binned.column
    cdef Py_ssize_t g, size, first, stop
    for g in range(column.group_count):
        if g == column.unlisted:
            continue
        size = column.groups[g].count
        if size >= LEAST_PART * stretches:
            size = size // stretches // 4 * 4
            first = stretch * size
            stop = first + size if stretch + 1 < stretches else column.groups[g].count
        else:
            first, stop = 0, size * (stretch + 1 == stretches)
        if first < stop:
            add_rows(line, column.order + column.groups[g].first + first, stop - first,
                     sums + binned.node_of_group[g] * WIDTH)


cdef inline void add_unlisted(const Binned* binned, const float* line, const double* totals,
                              double* sums, double* gap_sums) noexcept nogil:
    """Fill `gap_sums` (WIDTH,), and add to `sums` what is then left of the line's `totals`."""
    cdef const SortedColumn* column = &binned.column
    cdef double* unlisted
    cdef vec rest
    cdef Py_ssize_t g, k
    for k in range(VECTORS):
        store(gap_sums + k * LANES, splat(0))
    add_rows(line, column.order + gaps_of(column).first, gaps_of(column).count, gap_sums)
    if column.unlisted == NO_GROUP:
        return
    for k in range(VECTORS):
        rest = load(totals + k * LANES) - load(gap_sums + k * LANES)
        for g in range(binned.count):
            rest -= load(sums + g * WIDTH + k * LANES)
        unlisted = sums + binned.node_of_group[column.unlisted] * WIDTH + k * LANES
        store(unlisted, load(unlisted) + rest)


cdef inline void apply_form(const double* matrix, const double* vector, const double* sums,
                            Py_ssize_t count, double* quadratic, double* linear) noexcept nogil:
    """Fill S'MS and m'S, (WIDTH,) each, for a symmetric M."""
    cdef vec[VECTORS] inner, squares, plain
    cdef Py_ssize_t g, h, k
    for k in range(VECTORS):
        squares[k] = plain[k] = splat(0)
    for g in range(count):
        for k in range(VECTORS):
            inner[k] = load(sums + g * WIDTH + k * LANES) * (matrix[g * count + g] / 2)
        for h in range(g):
            for k in range(VECTORS):
                inner[k] += load(sums + h * WIDTH + k * LANES) * matrix[g * count + h]
        for k in range(VECTORS):
            squares[k] += load(sums + g * WIDTH + k * LANES) * inner[k]
            plain[k] += load(sums + g * WIDTH + k * LANES) * vector[g]
    for k in range(VECTORS):
        store(quadratic + k * LANES, squares[k] * 2.0)
        store(linear + k * LANES, plain[k])
