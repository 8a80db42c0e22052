# Sums by bin: S = E'V, for the indicators E of a column's bins and any V with a row to a sample.
# They cost only the column's listed rows. The gaps that are left out have the last row of S.

from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from fasthsic._native.bins.column cimport NO_BIN, Bins
from fasthsic._native.bins.null_model cimport NullModel, Partition
from fasthsic._native.lanes cimport (
    FLOATS, float_vec, load_floats, load_widened, store_floats, zero_floats,
)
from fasthsic._native.simd cimport LANES, add_scaled, load, store

cdef enum:
    RUN = 256  # rows that are added in float32, before their sum goes on in float64


cdef inline void add_rows(const float* array, Py_ssize_t width, const int32_t* rows,
                          Py_ssize_t count, Py_ssize_t vectors, double* out) noexcept nogil:
    """Add to `out` up to four vectors of some rows, in two chains so that no addition waits."""
    cdef float_vec[4] even, odd
    cdef float[FLOATS] total
    cdef Py_ssize_t i, v, k
    for v in range(vectors):
        even[v] = odd[v] = zero_floats()
    for i in range(0, count - 1, 2):
        for v in range(vectors):
            even[v] += load_floats(array + rows[i] * width + v * FLOATS)
            odd[v] += load_floats(array + rows[i + 1] * width + v * FLOATS)
    for v in range(vectors):
        if count % 2:
            even[v] += load_floats(array + rows[count - 1] * width + v * FLOATS)
        store_floats(total, even[v] + odd[v])
        for k from 0 <= k < FLOATS by LANES:
            store(out + v * FLOATS + k, load(out + v * FLOATS + k) + load_widened(total + k))


cdef inline void add_run(const NullModel* model, const int32_t* rows, Py_ssize_t count,
                         double* out) noexcept nogil:
    cdef Py_ssize_t width = model.width, k = 0
    while width - k >= 4 * FLOATS:  # each call is compiled apart, for its constant
        add_rows(model.array + k, width, rows, count, 4, out + k)
        k += 4 * FLOATS
    if width - k >= 2 * FLOATS:
        add_rows(model.array + k, width, rows, count, 2, out + k)
        k += 2 * FLOATS
    if width > k:
        add_rows(model.array + k, width, rows, count, 1, out + k)


cdef inline void sum_by_bin(const Bins* bins, const NullModel* model, double* sums) noexcept nogil:
    """Fill `sums` (count + 1, width) for the model's array."""
    cdef Py_ssize_t width = model.width, first, b
    memset(sums, 0, (bins.count + 1) * width * sizeof(double))
    for b in range(bins.count + 1):
        if b != bins.unlisted:
            for first from bins.starts[b] <= first < bins.starts[b + 1] by RUN:
                add_run(model, bins.rows + first, min(<Py_ssize_t>RUN, bins.starts[b + 1] - first),
                        sums + b * width)
    if bins.unlisted != NO_BIN:
        memcpy(sums + bins.unlisted * width, model.totals, width * sizeof(double))
        for b in range(bins.count + 1):
            if b != bins.unlisted:
                add_scaled(sums + bins.unlisted * width, sums + b * width, -1, width)


cdef inline void count_by_bin(const Bins* bins, const Partition* parts, Py_ssize_t bin_step,
                              Py_ssize_t part_step, int32_t* tallies,
                              double* counts) noexcept nogil:
    """Fill `counts` with the rows that each bin has in each part. `tallies` (parts,) is scratch."""
    cdef const int32_t* codes = parts.codes
    cdef const int32_t* rows = bins.rows
    cdef double* unlisted = counts + max(bins.unlisted, 0) * bin_step
    cdef Py_ssize_t part, b, i
    if parts.count == 1:
        for b in range(bins.count):
            counts[b * bin_step] = bins.sizes[b]
        return
    for part in range(parts.count):
        unlisted[part * part_step] = parts.sizes[part]
    for b in range(bins.count + 1):
        if b == bins.unlisted:
            continue
        memset(tallies, 0, parts.count * sizeof(int32_t))
        for i in range(bins.starts[b], bins.starts[b + 1]):
            tallies[codes[rows[i]]] += 1
        if b < bins.count:
            for part in range(parts.count):
                counts[b * bin_step + part * part_step] = tallies[part]
        if bins.unlisted != NO_BIN:
            for part in range(parts.count):
                unlisted[part * part_step] -= tallies[part]
