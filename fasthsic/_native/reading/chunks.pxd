from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint8_t

from fasthsic._native.arena cimport Scratch
from fasthsic._native.simd cimport LANES

cdef enum:
    PADDING = 2 * LANES  # doubles after a column's values, for loops that take two vectors a step

cdef struct Conventions:
    bint allows_missing  # else a missing cell makes its column invalid
    bint robust  # whether wild values are left out of a column's scale
    double[2] codes  # that stand for NaN: the user's, and the same in float32. NaN for none
    int missing_byte  # the byte that holds the code in a type of one byte, or -1

cdef struct Matrix:
    Py_ssize_t n, itemsize
    int dtype  # an index into DTYPES
    const char* data
    Py_ssize_t row_stride, column_stride  # dense, in bytes
    const int64_t* starts  # sparse: where each column's entries start; NULL if dense
    const int32_t* rows
    const uint8_t* categorical  # a flag for each column, or NULL if none is set
    Conventions conventions

cdef struct ColumnLimits:
    # What the size of a column's scratch depends on.
    Py_ssize_t n
    bint categorical  # whether any column of the chunk is

cdef struct Entries:
    # One column: `count` stored entries, and zeros in the other rows. A missing value is NaN.
    Py_ssize_t n, count
    double* values  # (n + PADDING,), which the receiver may overwrite; unfilled if `bytes` is set
    const uint8_t* bytes  # (count,) for a type of one byte, else NULL: see `byte_value`
    uint8_t flip  # 128 for signed bytes, else 0, so that b ^ flip rises with the value
    const int32_t* rows  # (count,), distinct and below n; NULL if every row is stored, in order
    bint categorical
    const Conventions* conventions

# Does the job for the column `selection[index]`. `scratch` is its thread's own: see arena.pxd.
ctypedef void (*ColumnVisit)(void* job, Py_ssize_t index, Entries* entries,
                             void* scratch) noexcept nogil

cdef class Chunk:
    cdef Matrix matrix
    cdef ColumnLimits limits
    cdef readonly Py_ssize_t n, d
    cdef readonly object data, categorical
    cdef readonly bint robust
    cdef object owners  # of the memory that `matrix` points to
    cdef int check_selection(self, const Py_ssize_t[::1] selection) except -1

cdef int visit_columns(ColumnVisit visit, void* job, Chunk chunk, const Py_ssize_t[::1] selection,
                       double entry_ns, double column_ns, Scratch scratch) except -1
cdef size_t most_reading_bytes(Py_ssize_t n) noexcept nogil
cdef void expand(const Entries* entries, double* out) noexcept nogil


cdef inline double byte_value(const Entries* entries, Py_ssize_t i) noexcept nogil:
    if entries.bytes[i] == entries.conventions.missing_byte:
        return NAN
    return (entries.bytes[i] ^ entries.flip) - <double>entries.flip


cdef inline void widen_bytes(Entries* entries) noexcept nogil:
    """Fill `values`, if the entries are bytes."""
    cdef Py_ssize_t i
    if entries.bytes:
        for i in range(entries.count):
            entries.values[i] = byte_value(entries, i)
