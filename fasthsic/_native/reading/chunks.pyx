"""Some columns as the user stores them, dense or sparse, handed out one column at a time.

Columns of a row-major array are gathered several at once, so that each cache line is read once.
"""

import numpy as np

from libc.math cimport NAN, isnan
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memset

from fasthsic._native.arena cimport (
    CACHE_LINE, Arena, Scratch, no_scratch, take_bytes, take_doubles, take_int32, take_scratch,
)
from fasthsic._native.reading.copying cimport FLOAT64, INT8, MOST_TOGETHER, gather_any, to_double
from fasthsic._native.reading.facts cimport KernelFacts
from fasthsic._native.runtime cimport max_threads, run_tasks
from fasthsic._native.simd cimport round_up

cdef extern from "runtime.h" nogil:
    unsigned int FLUSH_DENORMALS
    unsigned int get_float_mode()
    void set_float_mode(unsigned int mode)

DTYPES = [np.dtype(code) for code in ("f8", "f4", "i8", "u8", "i4", "u4", "i2", "u2", "i1", "u1")]

cdef enum:
    GATHER_ROW_BYTES = 256  # four cache lines of a row repay the jump to it
    LEAST_TOGETHER = 8  # a cache line of float64, which even long columns read whole
    GATHER_BYTES = 4 << 20  # so that gathered columns are still in the cache when visited
    TASKS_A_THREAD = 8  # so that threads finish together
    GATHER_TASK_NS = 50_000_000  # Ctrl-C is seen only between tasks
    GLANCE = 16  # rows of a dense column, which tell whether most are 0
    LEAST_ZEROS = 10  # of those; it then pays to leave the zeros out
    TAKEN_TOGETHER = 32  # GATHER_ROW_BYTES of float64


cdef class Chunk:
    """An aligned (n, d) array of one of DTYPES, or compressed sparse columns of that type.

    Sparse entries may be unsorted, repeated (they add up) or zero. Shapes and `starts` are checked
    here, and a column's `rows` in the pass that reads them. For the options, see `Conventions`.
    """

    def __init__(self, data, categorical, n=None, starts=None, rows=None, *,
                 bint allows_missing=False, missing_value=None, bint robust=True):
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
        self.matrix.conventions.allows_missing = allows_missing
        self.matrix.conventions.robust = self.robust = robust
        set_codes(missing_value, data.dtype, &self.matrix.conventions)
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

    def count_missing(self, const Py_ssize_t[::1] selection):
        """How many cells of each selected column are missing."""
        result = np.zeros(selection.shape[0], np.intp)
        visit_columns(count_nan, <void*><size_t>result.ctypes.data, self, selection, 1, 0,
                      no_scratch())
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


cdef int set_codes(code, dtype, Conventions* conventions) except -1:
    conventions.codes[0] = conventions.codes[1] = NAN if code is None else code
    conventions.missing_byte = -1
    if code is None:
        return 0
    cdef double value = code
    # A frame's float32 columns may have been widened. But a whole number must not take the place
    # of its neighbour, to which float32 would round it.
    if dtype == np.float32 or value % 1 or abs(value) > 2.0 ** 53:
        conventions.codes[1] = <float>value if 1e-38 < abs(value) < 3.4e38 else value
    least = -128 if dtype.kind == "i" else 0
    if dtype.itemsize == 1 and value % 1 == 0 and least <= value < least + 256:
        conventions.missing_byte = <int>value & 255
    return 0


cdef int check_starts(const int64_t[::1] starts, Py_ssize_t d, Py_ssize_t stored) except -1:
    cdef bint sound = starts.shape[0] == d + 1 and starts[0] >= 0 and starts[d] <= stored
    cdef Py_ssize_t k
    for k in range(starts.shape[0] - 1):
        sound &= starts[k] <= starts[k + 1]
    if not sound:
        raise ValueError(f"a sparse matrix's index pointer must have {d + 1:,} entries that rise "
                         f"from 0 to at most its {stored:,} stored values")
    return 0


cdef void copy_column(void* out, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    expand(entries, <double*>out)


cdef void count_nan(void* out, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    cdef Py_ssize_t count = 0, i
    cdef double value
    for i in range(entries.count):
        value = byte_value(entries, i) if entries.bytes else entries.values[i]
        count += value != value
    (<Py_ssize_t*>out)[index] = count


cdef void expand(const Entries* entries, double* out) noexcept nogil:
    """Write all n values of a column."""
    cdef Py_ssize_t i
    if entries.count < entries.n:
        memset(out, 0, entries.n * sizeof(double))
    for i in range(entries.count):
        out[entries.rows[i] if entries.rows else i] = (
            byte_value(entries, i) if entries.bytes else entries.values[i])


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
    int32_t* distinct_rows  # (n,)
    int32_t* entry_of_row  # (n,): only for sparse columns
    double* expanded  # (n + PADDING,): only for sparse columns whose zeros are missing
    void* for_visit


cdef void carve_reading(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Walk* walk = <const Walk*>data
    cdef ReadingBuffers* buffers = <ReadingBuffers*>out
    cdef Py_ssize_t n = walk.matrix.n
    buffers.values = take_doubles(arena, n + PADDING)
    buffers.gathered = <char*>take_bytes(arena, walk.together * walk.stride)
    buffers.distinct_rows = take_int32(arena, n)
    if walk.matrix.starts:
        buffers.entry_of_row = take_int32(arena, n)
        if walk.matrix.conventions.codes[0] == 0:
            buffers.expanded = take_doubles(arena, n + PADDING)
    buffers.for_visit = take_scratch(arena, walk.scratch)


cdef inline Py_ssize_t gathered_stride(Py_ssize_t n, Py_ssize_t itemsize) noexcept nogil:
    """An odd number of cache lines, which keeps the columns out of one another's cache sets."""
    return round_up(n * itemsize + PADDING * sizeof(double), 2 * CACHE_LINE) + CACHE_LINE


cdef size_t most_reading_bytes(Py_ssize_t n) noexcept nogil:
    """A bound on what `visit_columns` adds to a thread's scratch: values, rows, and those gathered.

    The buffers of a sparse column are smaller than two gathered columns.
    """
    cdef Py_ssize_t column = gathered_stride(n, sizeof(double))
    return 2 * column + max(LEAST_TOGETHER * column,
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


cdef void leave_out_zeros(int32_t* rows, Entries* entries) noexcept nogil:
    """Make a long column of wide numbers sparse, if a glance finds it mostly 0."""
    cdef double* values = entries.values
    cdef Py_ssize_t n = entries.n, count = 0, i
    if entries.bytes or n < 4 * GLANCE or entries.conventions.codes[0] == 0:
        return
    for i in range(GLANCE):
        count += values[i * (n // GLANCE)] == 0
    if count < LEAST_ZEROS:
        return
    count = 0
    for i in range(n):
        rows[count] = i
        count += values[i] != 0
    for i in range(count):
        values[i] = values[rows[i]]
    entries.rows, entries.count = rows, count


cdef void mark_missing(const ReadingBuffers* buffers, Entries* entries) noexcept nogil:
    """Turn the codes into NaN. A byte is left for its reader to recognise."""
    cdef double code = entries.conventions.codes[0], twin = entries.conventions.codes[1]
    cdef Py_ssize_t i
    if code == 0 and entries.count < entries.n:
        expand(entries, buffers.expanded)
        entries.values, entries.count = buffers.expanded, entries.n
        entries.bytes, entries.rows = NULL, NULL
    cdef double* values = entries.values
    if entries.bytes == NULL:
        for i in range(entries.count):
            values[i] = NAN if (values[i] == code) | (values[i] == twin) else values[i]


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
        entries = Entries(matrix.n, matrix.n, buffers.values, NULL,
                          128 if matrix.dtype == INT8 else 0, NULL,
                          matrix.categorical != NULL and matrix.categorical[columns[k]],
                          &matrix.conventions)
        if walk.stride:
            read_dense(matrix, buffers.gathered + k * walk.stride, True, &entries)
        elif matrix.starts == NULL:
            read_dense(matrix, matrix.data + columns[k] * matrix.column_stride, False, &entries)
        elif not read_sparse(matrix, columns[k], buffers, &entries):
            walk.rows_outside = True
            return
        if matrix.starts == NULL:
            leave_out_zeros(buffers.distinct_rows, &entries)
        if not isnan(matrix.conventions.codes[0]):
            mark_missing(buffers, &entries)
        walk.visit(walk.job, first + k, &entries, buffers.for_visit)


cdef Py_ssize_t columns_together(const Walk* walk, double column_ns) noexcept:
    """How many columns one task takes."""
    cdef Py_ssize_t by_threads = walk.count // (TASKS_A_THREAD * max_threads())
    if not walk.stride:
        return 1
    cdef Py_ssize_t by_row = min(<Py_ssize_t>MOST_TOGETHER,
                                 GATHER_ROW_BYTES // walk.matrix.itemsize)
    cdef Py_ssize_t by_cache = max(<Py_ssize_t>LEAST_TOGETHER, GATHER_BYTES // walk.stride)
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


cdef KernelFacts _facts
FACTS = np.asarray(<KernelFacts[:1]>&_facts).dtype
