from libc.stdint cimport int32_t

from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.column cimport SortedColumn
from fasthsic._native.cells.spectrum cimport Spectrum

cdef struct ClassTarget:
    const int32_t* codes  # (n,): each row's class
    const double* sizes  # (count,): each class's rows
    Py_ssize_t count

cdef struct ClassBuffers:
    double* moments  # (classes, POWERS): the sums of u^p over the group in hand
    Py_ssize_t* met  # (classes,): those in which that group has rows
    int32_t* tallies  # (classes, 2): of a point's even and odd rows
    double* listed  # (classes,): rows in the groups so far
    double* sums  # (classes, rank): of the features
    double* total  # (rank,): of `sums`
    # For `merge_classes`.
    int32_t* merged_code  # (classes,)
    double* merged_sizes  # (classes,)
    int32_t* merged_codes  # (n,), filled only at listed rows

cdef void carve_classes(Arena* arena, Py_ssize_t n, Py_ssize_t classes,
                        ClassBuffers* buffers) noexcept nogil
cdef double class_product(const SortedColumn* column, const Spectrum* spectrum,
                          const ClassTarget* target, const ClassBuffers* buffers) noexcept nogil
