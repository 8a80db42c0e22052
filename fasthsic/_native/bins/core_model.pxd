from fasthsic._native.bins.null_model cimport NullModel, Partition, Symmetric, Target
from fasthsic._native.reading.chunks cimport Chunk


cdef class CoreModel:
    cdef NullModel view
    cdef bint for_gaps
    cdef list owners  # of the memory that the view points to
    cdef void* keep(self, array, dtype) except? NULL
    cdef const double* doubles(self, array) except? NULL
    cdef Partition partition(self, groups) except *
    cdef Symmetric symmetric(self, matrix) except *
    cdef int fill_target(self, target, array, Py_ssize_t start, Target* out) except -1
    cdef int check(self, Chunk chunk) except -1
