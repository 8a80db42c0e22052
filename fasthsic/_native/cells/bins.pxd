# A column as a few nodes, on each of which its kernel is constant at any bandwidth.
#
# A node is one value of a column of points, or one category, or the rows in a narrow *bin* of the
# line. Bins change the kernel a little. A test is as valid with that kernel, and about as powerful.

from libc.stdint cimport int32_t

from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.column cimport SortedColumn
from fasthsic._native.cells.sorting cimport SortingBuffers
from fasthsic._native.reading.chunks cimport ColumnLimits, Entries

cdef enum:
    MOST_BINNED_CATEGORIES = 128  # a kernel on nodes costs the cube of their number

cdef struct Binned:
    SortedColumn column  # all its groups are points, with no bands, features or powers
    Py_ssize_t count  # of nodes
    int32_t* node_of_group
    double* sizes  # (count,)
    double* places  # (count,): z less its mean, or a bin's middle on that scale
    # Scratch.
    SortingBuffers sorting
    int32_t* node_of_bin

cdef void carve_binned(Arena* arena, ColumnLimits limits, Binned* binned) noexcept nogil
cdef bint bin_column(Entries* entries, bint exact, Binned* binned) noexcept nogil
