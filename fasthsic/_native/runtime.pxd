cimport cython

from fasthsic._native.arena cimport Scratch

# A task does item `index` of a job. `scratch` is its thread's own: see arena.pxd. A result must not
# depend on which thread ran which task.
ctypedef void (*Task)(void* job, Py_ssize_t index, int thread, void* scratch) noexcept nogil

# Adds the terms of items `first` to `stop - 1` to `total`.
ctypedef void (*Summand)(void* job, Py_ssize_t first, Py_ssize_t stop, double* total,
                         void* scratch) noexcept nogil


@cython.final
cdef class Workspace:
    cdef void* allocation
    cdef char* memory
    cdef size_t stride, size
    cdef void* of(self, int copy) noexcept nogil


cpdef int max_threads() noexcept
cdef Workspace allocate(Scratch scratch, int copies)
cdef int run_tasks(Task task, void* job, Py_ssize_t count, double task_ns,
                   Scratch scratch) except -1
cdef object ordered_sum(Summand add, void* job, Py_ssize_t count, double item_ns, Py_ssize_t size,
                        Scratch scratch)
