"""Some columns as the user stores them, dense or sparse, handed out one column at a time.

Columns of a row-major array are gathered several at once, so that each cache line is read once.
"""

import numpy as np

from libc.stdint cimport (
    INT32_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport (
    CACHE_LINE, Arena, Scratch, no_scratch, take_bytes, take_doubles, take_int32, take_scratch,
)
from fasthsic._native.runtime cimport max_threads, run_tasks
from fasthsic._native.simd cimport prefetch, round_up

cdef extern from "runtime.h" nogil:
    unsigned int FLUSH_DENORMALS
    unsigned int get_float_mode()
    void set_float_mode(unsigned int mode)

DTYPES = [np.dtype(code) for code in ("f8", "f4", "i8", "u8", "i4", "u4", "i2", "u2", "i1", "u1")]

cdef enum:
    FLOAT64 = 0  # indices into DTYPES; from INT8 on, a value is one byte
    INT8 = 8
    GATHER_ROW_BYTES = 256  # four cache lines of a row repay the jump to it
    MOST_TOGETHER = 128  # columns, each of which is a stream of writes with a line in the cache
    LEAST_TOGETHER = 8  # a cache line of float64, which even long columns read whole
    GATHER_BYTES = 4 << 20  # so that gathered columns are still in the cache when visited
    TASKS_A_THREAD = 8  # so that threads finish together
    GATHER_TASK_NS = 50_000_000  # Ctrl-C is seen only between tasks
    TAKEN_TOGETHER = 32  # GATHER_ROW_BYTES of float64
    LOOK_AHEAD = 16  # rows: two steps of the gather, about the latency of memory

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

    Sparse entries may be unsorted, repeated (they add up) or zero. Shapes and `starts` are checked
    here, and a column's `rows` in the pass that reads them.
    """

    def __init__(self, data, categorical, n=None, starts=None, rows=None):
        cdef const uint8_t[::1] flags = categorical.view(np.uint8)
        cdef const int64_t[::1] start_view = starts
        cdef const int32_t[::1] row_view = rows
        cdef uint8_t any_flag = 0
        cdef Py_ssize_t k
        self.data, self.categorical, self.owners = data, categorical, (starts, rows)
        self.n, self.d = len(data) if n is None else n, flags.shape[0]
        if not 0 <= self.n <= INT32_MAX:
            raise ValueError(f"a column can have at most {INT32_MAX:,} rows; got {self.n:,}")
        for k in range(self.d):
            any_flag |= flags[k]
        self.limits = ColumnLimits(self.n, any_flag != 0)
        self.matrix.n, self.matrix.itemsize = self.n, data.itemsize
        self.matrix.dtype = DTYPES.index(data.dtype)
        self.matrix.data = <const char*><size_t>data.ctypes.data
        self.matrix.categorical = &flags[0] if any_flag else NULL
        if starts is None:
            if data.shape != (self.n, self.d):
                raise ValueError(f"expected an array of shape {self.n, self.d}; got {data.shape}")
            self.matrix.row_stride, self.matrix.column_stride = data.strides
        else:
            if data.ndim != 1 or not data.flags.c_contiguous:
                raise ValueError("a sparse matrix's values must be one contiguous vector")
            check_starts(start_view, self.d, min(len(data), len(rows)))
            self.matrix.starts = &start_view[0]
            self.matrix.rows = &row_view[0] if len(rows) else NULL

    cdef int check_selection(self, const Py_ssize_t[::1] selection) except -1:
        cdef Py_ssize_t index
        for index in range(selection.shape[0]):
            if not 0 <= selection[index] < self.d:
                raise IndexError(f"no column {selection[index]} in a chunk of {self.d}")
        return 0

    def column(self, Py_ssize_t index):
        """One column in float64."""
        result = np.empty(self.n)
        cdef double[::1] out = result
        visit_columns(copy_column, &out[0], self, np.array([index], np.intp), 1, 0, no_scratch())
        return result

    def take(self, const Py_ssize_t[::1] selection):
        """Some columns of a dense chunk, as an array in Fortran order."""
        if self.matrix.starts:
            raise TypeError("only a dense chunk's columns can be taken")
        self.check_selection(selection)
        result = np.empty((self.n, selection.shape[0]), self.data.dtype, "F")
        if not result.size:
            return result
        cdef Taking job = Taking(&self.matrix, &selection[0], selection.shape[0],
                                 <char*><size_t>result.ctypes.data)
        run_tasks(take_some, &job, round_up(job.count, TAKEN_TOGETHER) // TAKEN_TOGETHER,
                  100.0 * self.n, no_scratch())
        return result


cdef int check_starts(const int64_t[::1] starts, Py_ssize_t d, Py_ssize_t stored) except -1:
    cdef bint sound = starts.shape[0] == d + 1 and starts[0] >= 0 and starts[d] <= stored
    cdef Py_ssize_t k
    for k in range(starts.shape[0] - 1):
        sound &= starts[k] <= starts[k + 1]
    if not sound:
        raise ValueError(f"a sparse matrix's index pointer must have {d + 1:,} entries that rise "
                         f"from 0 to at most its {stored:,} stored values")
    return 0


cdef class Quotas:
    """The quotas (see chunks.pxd) of the selected columns.

    depth : (columns,), in and out. How many targets each has been compared with.
    weights : (targets,), and needs : (columns,). Both, or neither.
    """

    def __init__(self, Py_ssize_t[::1] depth, const double[::1] weights=None,
                 const double[::1] needs=None):
        cdef Py_ssize_t index
        self.owners, self.count = (depth, weights, needs), depth.shape[0]
        if not self.count:
            return
        self.quota.depth = &depth[0]
        if weights is not None:
            self.quota.weights, self.quota.needs = &weights[0], &needs[0]
        for index in range(self.count):
            self.mean_depth += depth[index]
        self.mean_depth //= self.count


cdef Quota quota_of(Quotas quotas, Py_ssize_t columns) except *:
    """What tasks read of `quotas`, which may be None."""
    if quotas is None:
        return Quota(NULL, NULL, NULL)
    if quotas.count != columns:
        raise ValueError(f"{quotas.count} quotas for {columns} columns")
    return quotas.quota


cdef void copy_column(void* out, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    expand(entries, <double*>out)


cdef void expand(const Entries* entries, double* out) noexcept nogil:
    """Write all n values of a column."""
    cdef Py_ssize_t i
    if entries.count < entries.n:
        memset(out, 0, entries.n * sizeof(double))
    for i in range(entries.count):
        out[entries.rows[i] if entries.rows else i] = (
            byte_value(entries, i) if entries.bytes else entries.values[i])


cdef inline void widen(const number* source, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = <double>source[i]


cdef void to_double(const char* source, int dtype, Py_ssize_t count, double* out) noexcept nogil:
    if dtype == FLOAT64:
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
    """out[k * stride + i] = matrix[i, columns[k]], eight rows at a time."""
    cdef Py_ssize_t[MOST_TOGETHER] offsets
    cdef Py_ssize_t n = matrix.n, step = matrix.row_stride, first, i, k
    cdef bint adjacent = 0 <= columns[count - 1] - columns[0] < 2 * count
    cdef Py_ssize_t per_line = CACHE_LINE // sizeof(word) if adjacent else 1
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


cdef struct Taking:
    const Matrix* matrix
    const Py_ssize_t* selection
    Py_ssize_t count
    char* out  # (count, n) of the matrix's type


cdef void take_some(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef Taking* job = <Taking*>data
    cdef Py_ssize_t first = task * TAKEN_TOGETHER, size = job.matrix.n * job.matrix.itemsize
    gather_any(job.matrix, job.selection + first,
               min(<Py_ssize_t>TAKEN_TOGETHER, job.count - first), job.out + first * size, size)


cdef struct Walk:
    ColumnVisit visit
    void* job
    Scratch scratch  # the visit's
    const Matrix* matrix
    const Py_ssize_t* selection
    Py_ssize_t count, together  # columns in all, and in one task
    Py_ssize_t stride  # bytes for each gathered column; 0 if columns are read where they lie
    bint rows_outside  # out: whether a sparse column named a row that does not exist

cdef struct ReadingBuffers:
    double* values  # (n + PADDING,)
    char* gathered  # (together, stride)
    int32_t* distinct_rows  # (n,), and the next: only for sparse columns
    int32_t* entry_of_row
    void* for_visit


cdef void carve_reading(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Walk* walk = <const Walk*>data
    cdef ReadingBuffers* buffers = <ReadingBuffers*>out
    cdef Py_ssize_t n = walk.matrix.n
    buffers.values = take_doubles(arena, n + PADDING)
    buffers.gathered = <char*>take_bytes(arena, walk.together * walk.stride)
    if walk.matrix.starts:
        buffers.distinct_rows = take_int32(arena, n)
        buffers.entry_of_row = take_int32(arena, n)
    buffers.for_visit = take_scratch(arena, walk.scratch)


cdef inline Py_ssize_t gathered_stride(Py_ssize_t n, Py_ssize_t itemsize) noexcept nogil:
    """An odd number of cache lines, which keeps the columns out of one another's cache sets."""
    return round_up(n * itemsize + PADDING * sizeof(double), 2 * CACHE_LINE) + CACHE_LINE


cdef size_t most_reading_bytes(Py_ssize_t n) noexcept nogil:
    """A bound on what `visit_columns` adds to a thread's scratch: the values, and those gathered.

    The two buffers of a sparse column are smaller than one gathered column.
    """
    cdef Py_ssize_t column = gathered_stride(n, sizeof(double))
    return column + max(LEAST_TOGETHER * column,
                        min(MOST_TOGETHER * column, <Py_ssize_t>GATHER_BYTES))


cdef bint merge_entries(const Matrix* matrix, Py_ssize_t start, Py_ssize_t stop,
                        const ReadingBuffers* buffers, Entries* entries) noexcept nogil:
    """Add up the stored entries that share a row. Return whether all their rows exist."""
    cdef int32_t* entry_of_row = buffers.entry_of_row
    cdef Py_ssize_t count = 0, i, row
    cdef double value
    for i in range(start, stop):
        if not 0 <= matrix.rows[i] < matrix.n:
            return False
        entry_of_row[matrix.rows[i]] = -1
    cdef unsigned int mode = get_float_mode()
    set_float_mode(mode & ~FLUSH_DENORMALS)  # these sums are the user's values, however small
    for i in range(start, stop):
        row = matrix.rows[i]
        to_double(matrix.data + i * matrix.itemsize, matrix.dtype, 1, &value)
        if entry_of_row[row] < 0:
            entry_of_row[row], buffers.distinct_rows[count], entries.values[count] = count, row, 0
            count += 1
        entries.values[entry_of_row[row]] += value
    set_float_mode(mode)
    entries.rows, entries.count = buffers.distinct_rows, count
    return True


cdef bint read_sparse(const Matrix* matrix, Py_ssize_t column, const ReadingBuffers* buffers,
                      Entries* entries) noexcept nogil:
    """Fill `entries`. Return whether all the column's rows exist."""
    cdef Py_ssize_t start = matrix.starts[column], count = matrix.starts[column + 1] - start, i
    cdef const int32_t* rows = matrix.rows + start if count else buffers.distinct_rows
    cdef const char* source = matrix.data + start * matrix.itemsize
    cdef int disordered = 0
    for i in range(1, count):
        disordered |= rows[i] <= rows[i - 1]
    if disordered:
        return merge_entries(matrix, start, start + count, buffers, entries)
    entries.rows, entries.count = rows, count
    if matrix.dtype >= INT8:
        entries.bytes = <const uint8_t*>source
    else:
        to_double(source, matrix.dtype, count, entries.values)
    return count == 0 or (rows[0] >= 0 and rows[count - 1] < matrix.n)


cdef void read_dense(const Matrix* matrix, const char* source, bint gathered,
                     Entries* entries) noexcept nogil:
    """Fill `entries` from a contiguous column: the user's, or a gathered copy."""
    if matrix.dtype >= INT8:
        entries.bytes = <const uint8_t*>source
    elif gathered and matrix.dtype == FLOAT64:
        entries.values = <double*>source
    else:
        to_double(source, matrix.dtype, matrix.n, entries.values)


cdef void visit_some(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef Walk* walk = <Walk*>data
    cdef const ReadingBuffers* buffers = <const ReadingBuffers*>scratch
    cdef const Matrix* matrix = walk.matrix
    cdef Py_ssize_t first = task * walk.together, count = min(walk.together, walk.count - first), k
    cdef const Py_ssize_t* columns = walk.selection + first
    cdef Entries entries
    if walk.stride:
        gather_any(matrix, columns, count, buffers.gathered, walk.stride)
    for k in range(count):
        entries = Entries(matrix.n, matrix.n, buffers.values, NULL, 128 * (matrix.dtype == INT8),
                          NULL, matrix.categorical != NULL and matrix.categorical[columns[k]])
        if walk.stride:
            read_dense(matrix, buffers.gathered + k * walk.stride, True, &entries)
        elif matrix.starts == NULL:
            read_dense(matrix, matrix.data + columns[k] * matrix.column_stride, False, &entries)
        elif not read_sparse(matrix, columns[k], buffers, &entries):
            walk.rows_outside = True
            return
        walk.visit(walk.job, first + k, &entries, buffers.for_visit)


cdef Py_ssize_t columns_together(const Walk* walk, double column_ns) noexcept:
    """How many columns one task gathers."""
    cdef Py_ssize_t by_row = min(<Py_ssize_t>MOST_TOGETHER,
                                 GATHER_ROW_BYTES // walk.matrix.itemsize)
    cdef Py_ssize_t by_cache = max(<Py_ssize_t>LEAST_TOGETHER, GATHER_BYTES // walk.stride)
    cdef Py_ssize_t by_threads = walk.count // (TASKS_A_THREAD * max_threads())
    cdef Py_ssize_t by_time = <Py_ssize_t>(<double>GATHER_TASK_NS / (1 + column_ns))
    return max(1, min(by_row, by_cache, by_threads, by_time))


cdef int visit_columns(ColumnVisit visit, void* job, Chunk chunk, const Py_ssize_t[::1] selection,
                       double entry_ns, double column_ns, Scratch scratch) except -1:
    """Visit the selected columns in parallel; one takes `column_ns`, and `entry_ns` an entry."""
    cdef const Matrix* matrix = &chunk.matrix
    if selection.shape[0] == 0:
        return 0
    chunk.check_selection(selection)
    cdef Walk walk = Walk(visit, job, scratch, matrix, &selection[0], selection.shape[0], 1, 0,
                          False)
    if matrix.starts:
        column_ns += entry_ns * (matrix.starts[chunk.d] - matrix.starts[0]) / chunk.d
    else:
        column_ns += entry_ns * matrix.n
        if matrix.row_stride != matrix.itemsize:
            walk.stride = gathered_stride(matrix.n, matrix.itemsize)
            walk.together = columns_together(&walk, column_ns)
    run_tasks(visit_some, &walk, round_up(walk.count, walk.together) // walk.together,
              walk.together * column_ns, Scratch(sizeof(ReadingBuffers), carve_reading, &walk))
    if walk.rows_outside:
        raise ValueError(f"a sparse matrix has indices outside its {matrix.n:,} rows")
    return 0


def add_to_rows(double[:, ::1] totals, const Py_ssize_t[::1] rows, const double[:, ::1] scores):
    """totals[rows, :scores.shape[1]] += scores, without NumPy's two copies."""
    cdef Py_ssize_t i, j
    for i in range(rows.shape[0]):
        for j in range(scores.shape[1]):
            totals[rows[i], j] += scores[i, j]
