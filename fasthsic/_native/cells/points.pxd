from libc.stdint cimport int32_t, uint8_t

from fasthsic._native.cells.column cimport SortedColumn
from fasthsic._native.reading.chunks cimport Entries

cdef enum:
    BYTE_VALUES = 256
    FEW_KEYS = 12  # within a range of this many, a pass for each key beats a counting sort

cdef Py_ssize_t list_equal(const uint8_t* keys, Py_ssize_t count, uint8_t key,
                           int32_t* order) noexcept nogil
cdef Py_ssize_t hash_table_size(Py_ssize_t most) noexcept nogil
cdef bint sort_into_points(const Entries* entries, Py_ssize_t most, int32_t* keys, int32_t* cursors,
                           int32_t* hash_table, SortedColumn* column) noexcept nogil
