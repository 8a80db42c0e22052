from libc.stdint cimport int32_t, uint8_t

from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.column cimport SortedColumn
from fasthsic._native.reading.chunks cimport ColumnLimits, Entries
from fasthsic._native.reading.column_scale cimport Scale

cdef struct SortingBuffers:
    int32_t* keys  # each entry's cell or point
    uint8_t* byte_keys  # the same, if they are few
    int32_t* cursors  # of the counting sort
    int32_t* hash_table  # from a value to its point
    int32_t* band_of_cell

cdef Py_ssize_t most_points(ColumnLimits limits) noexcept nogil
cdef Py_ssize_t most_values(const Entries* entries) noexcept nogil
cdef Scale scale_of_points(bint robust, SortedColumn* column) noexcept nogil
cdef void carve_sorting(Arena* arena, ColumnLimits limits, SortingBuffers* buffers,
                        SortedColumn* column) noexcept nogil
cdef void sort_column(Entries* entries, const SortingBuffers* buffers,
                      SortedColumn* column) noexcept nogil
