"""A block of columns as the user stores them, dense or sparse, handed out one column at a time.

Columns of a row-major array are copied out several at once, so that each cache line is read once.
"""

import numpy as np

from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport no_scratch, one_buffer
from fasthsic._native.runtime cimport max_threads, run_tasks
from fasthsic._native.simd cimport prefetch, round_up

DTYPES = [np.dtype(code) for code in ("f8", "f4", "i8", "u8", "i4", "u4", "i2", "u2", "i1", "u1")]

cdef enum:
    INT8 = 8
    PADDING = 64  # doubles after a column's values
    MOST_TOGETHER = 128
    GATHER_BYTES = 4 << 20
    LOOK_AHEAD = 16  # rows

ctypedef fused number:
    double
    float
    int64_t
    uint64_t
    int32_t
    uint32_t
    int16_t
    uint16_t
    int8_t
    uint8_t

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef class Chunk:
    """An aligned (n, d) array of one of DTYPES, or compressed sparse columns of that type.

    Sparse entries may be unsorted, repeated (they add up) or zero.
    """

    def __init__(self, data, categorical, n=None, starts=None, rows=None):
        cdef const uint8_t[::1] flags = categorical.view(np.uint8)
        cdef const int64_t[::1] start_view = starts
        cdef const int32_t[::1] row_view = rows
        self.data, self.categorical, self.buffers = data, categorical, (starts, rows)
        self.n, self.d = len(data) if n is None else n, len(categorical)
        self.matrix.n, self.matrix.itemsize = self.n, data.itemsize
        self.matrix.dtype = DTYPES.index(data.dtype)
        self.matrix.data = <const char*><size_t>data.ctypes.data
        self.matrix.categorical = &flags[0]
        if starts is None:
            self.matrix.row_stride, self.matrix.column_stride = data.strides
        else:
            self.matrix.starts = &start_view[0]
            self.matrix.rows = &row_view[0] if len(rows) else NULL

    def column(self, Py_ssize_t index):
        """One column in float64."""
        result = np.empty(self.n)
        cdef double[::1] out = result
        visit_columns(copy_column, &out[0], self, np.array([index], np.intp), 1, 0, 0)
        return result

    def take(self, const Py_ssize_t[::1] selection):
        """Some columns of a dense chunk, as an array in Fortran order."""
        result = np.empty((self.n, selection.shape[0]), self.data.dtype, "F")
        cdef Walk walk = Walk(NULL, <void*><size_t>result.ctypes.data, &self.matrix, &selection[0],
                              selection.shape[0], 32, 0)
        run_tasks(take_some, &walk, (walk.count + 31) // 32, 100.0 * self.n, no_scratch())
        return result


cdef class Quotas:
    """How many targets each selected column has been compared with; `depth` is updated.

    Given `weights`, a column stops once they times its new scores exceed its entry of `needs`.
    """

    def __init__(self, Py_ssize_t[::1] depth, const double[::1] weights=None,
                 const double[::1] needs=None):
        cdef Py_ssize_t place
        self.buffers, self.quota.depth = (depth, weights, needs), &depth[0]
        if weights is not None:
            self.quota.weights, self.quota.needs = &weights[0], &needs[0]
        for place in range(depth.shape[0]):
            self.mean_depth += depth[place]
        self.mean_depth //= depth.shape[0]


cdef void copy_column(void* out, Py_ssize_t place, Entries* entries,
                      double* scratch) noexcept nogil:
    expand(entries, <double*>out)


cdef void expand(const Entries* entries, double* out) noexcept nogil:
    """Write all n values of a column."""
    cdef Py_ssize_t i
    if entries.count < entries.n:
        memset(out, 0, 8 * entries.n)
    for i in range(entries.count):
        out[entries.rows[i] if entries.rows else i] = (
            (entries.bytes[i] ^ entries.flip) - <double>entries.flip if entries.bytes
            else entries.values[i])


cdef inline void widen(const number* source, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = <double>source[i]


cdef void to_double(const char* source, int dtype, Py_ssize_t count, double* out) noexcept nogil:
    if dtype == 0:
        if source != <char*>out:
            memcpy(out, source, 8 * count)
    elif dtype == 1:
        widen(<float*>source, count, out)
    elif dtype == 2:
        widen(<int64_t*>source, count, out)
    elif dtype == 3:
        widen(<uint64_t*>source, count, out)
    elif dtype == 4:
        widen(<int32_t*>source, count, out)
    elif dtype == 5:
        widen(<uint32_t*>source, count, out)
    elif dtype == 6:
        widen(<int16_t*>source, count, out)
    elif dtype == 7:
        widen(<uint16_t*>source, count, out)
    elif dtype == INT8:
        widen(<int8_t*>source, count, out)
    else:
        widen(<uint8_t*>source, count, out)


cdef inline void gather(const Matrix* matrix, const Py_ssize_t* columns, Py_ssize_t count,
                        word* out, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t[MOST_TOGETHER] offsets
    cdef Py_ssize_t n = matrix.n, step = matrix.row_stride, first, i, k
    cdef bint adjacent = 0 <= columns[count - 1] - columns[0] < 2 * count
    cdef Py_ssize_t per_line = 64 // sizeof(word) if adjacent else 1
    cdef const char* source
    cdef word[8] run
    for k in range(count):
        offsets[k] = columns[k] * matrix.column_stride
    for first in range(0, n - n % 8, 8):
        source = matrix.data + first * step
        for i in range(LOOK_AHEAD, min(<Py_ssize_t>LOOK_AHEAD + 8, n - first)):
            for k from 0 <= k < count by per_line:
                prefetch(source + i * step + offsets[k])
            prefetch(source + i * step + offsets[count - 1])
        for k in range(count):
            for i in range(8):
                run[i] = (<word*>(source + i * step + offsets[k]))[0]
            memcpy(out + k * stride + first, run, sizeof(run))
    for i in range(n - n % 8, n):
        for k in range(count):
            out[k * stride + i] = (<word*>(matrix.data + i * step + offsets[k]))[0]


cdef void gather_any(const Matrix* matrix, const Py_ssize_t* columns, Py_ssize_t count, char* out,
                     Py_ssize_t stride_bytes) noexcept nogil:
    if matrix.itemsize == 8:
        gather(matrix, columns, count, <uint64_t*>out, stride_bytes // 8)
    elif matrix.itemsize == 4:
        gather(matrix, columns, count, <uint32_t*>out, stride_bytes // 4)
    elif matrix.itemsize == 2:
        gather(matrix, columns, count, <uint16_t*>out, stride_bytes // 2)
    else:
        gather(matrix, columns, count, <uint8_t*>out, stride_bytes)


cdef void read_sparse(const Matrix* matrix, Py_ssize_t column, Entries* entries,
                      int32_t* work) noexcept nogil:
    cdef Py_ssize_t start = matrix.starts[column], count = matrix.starts[column + 1] - start, i
    cdef const int32_t* rows = matrix.rows + start if count else work
    cdef const char* source = matrix.data + start * matrix.itemsize
    cdef int32_t* places = work + matrix.n
    cdef int disordered = 0
    cdef double value
    for i in range(1, count):
        disordered |= rows[i] <= rows[i - 1]
    if not disordered:
        entries.rows, entries.count = rows, count
        if matrix.dtype >= INT8:
            entries.bytes = <const uint8_t*>source
        else:
            to_double(source, matrix.dtype, count, entries.values)
        return
    entries.rows, entries.count = work, 0
    for i in range(count):
        places[rows[i]] = -1
    for i in range(count):
        to_double(source + i * matrix.itemsize, matrix.dtype, 1, &value)
        if places[rows[i]] < 0:
            places[rows[i]], work[entries.count] = entries.count, rows[i]
            entries.values[entries.count] = 0
            entries.count += 1
        entries.values[places[rows[i]]] += value


cdef struct Walk:
    ColumnVisit visit
    void* job
    const Matrix* matrix
    const Py_ssize_t* selection
    Py_ssize_t count, together
    Py_ssize_t stride  # doubles for each gathered column; 0 if columns are read where they lie


cdef void take_some(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef Walk* walk = <Walk*>data
    cdef Py_ssize_t first = task * walk.together, size = walk.matrix.n * walk.matrix.itemsize
    gather_any(walk.matrix, walk.selection + first, min(walk.together, walk.count - first),
               <char*>walk.job + first * size, size)


cdef void visit_some(void* data, Py_ssize_t task, int thread, void* buffer) noexcept nogil:
    cdef double* scratch = <double*>buffer
    cdef Walk* walk = <Walk*>data
    cdef const Matrix* matrix = walk.matrix
    cdef Py_ssize_t first = task * walk.together, count = min(walk.together, walk.count - first), k
    cdef Py_ssize_t length = round_up(matrix.n, 8) + PADDING, stride = walk.stride
    cdef const Py_ssize_t* columns = walk.selection + first
    cdef double* gathered = scratch + 2 * length
    cdef const char* source
    cdef Entries entries
    if stride:
        gather_any(matrix, columns, count, <char*>gathered, 8 * stride)
    for k in range(count):
        entries = Entries(matrix.n, matrix.n, scratch, NULL, 128 * (matrix.dtype == INT8), NULL,
                          matrix.categorical[columns[k]])
        if matrix.starts:
            read_sparse(matrix, columns[k], &entries, <int32_t*>(scratch + length))
        else:
            source = (<const char*>(gathered + k * stride) if stride
                      else matrix.data + columns[k] * matrix.column_stride)
            if matrix.dtype >= INT8:
                entries.bytes = <const uint8_t*>source
            else:
                if stride and matrix.dtype == 0:
                    entries.values = <double*>source
                to_double(source, matrix.dtype, matrix.n, entries.values)
        walk.visit(walk.job, first + k, &entries, gathered + walk.together * stride)


cdef int visit_columns(ColumnVisit visit, void* job, Chunk chunk, const Py_ssize_t[::1] selection,
                       double entry_ns, double column_ns, Py_ssize_t scratch_size) except -1:
    """Visit the selected columns in parallel; one takes `column_ns`, and `entry_ns` an entry."""
    cdef const Matrix* matrix = &chunk.matrix
    cdef Py_ssize_t n = matrix.n, count = selection.shape[0], together = 1, stride = 0
    if count == 0:
        return 0
    column_ns += entry_ns * (
        (matrix.starts[chunk.d] - matrix.starts[0]) / <double>chunk.d if matrix.starts else n)
    if matrix.starts == NULL and matrix.row_stride != matrix.itemsize:
        # An odd number of cache lines keeps the columns out of one another's cache sets.
        stride = round_up(n * matrix.itemsize // 8 + PADDING, 16) + 8
        together = max(1, min((MOST_TOGETHER if matrix.itemsize < 4 else 256 // matrix.itemsize),
                              max(GATHER_BYTES // (8 * stride), min(64 // matrix.itemsize, 8)),
                              count // (8 * max_threads()),
                              <Py_ssize_t>(50e6 / (1 + column_ns))))
    cdef Walk walk = Walk(visit, job, matrix, &selection[0], count, together, stride)
    return run_tasks(visit_some, &walk, (count + together - 1) // together, together * column_ns,
                     one_buffer(2 * (round_up(n, 8) + PADDING) + together * stride + scratch_size))


def add_to_rows(double[:, ::1] totals, const Py_ssize_t[::1] rows, const double[:, ::1] scores):
    """totals[rows, :scores.shape[1]] += scores, without NumPy's two copies."""
    cdef Py_ssize_t i, j
    for i in range(rows.shape[0]):
        for j in range(scores.shape[1]):
            totals[rows[i], j] += scores[i, j]
