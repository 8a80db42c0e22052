from libc.stdint cimport int32_t

from fasthsic._native.cells.column cimport SortedColumn
from fasthsic._native.reading.chunks cimport Entries

cdef enum:
    BYTE_VALUES = 256

cdef Py_ssize_t hash_table_size(Py_ssize_t most) noexcept nogil
cdef bint sort_into_points(const Entries* entries, Py_ssize_t most, int32_t* keys, int32_t* cursors,
                           int32_t* hash_table, SortedColumn* column) noexcept nogil
