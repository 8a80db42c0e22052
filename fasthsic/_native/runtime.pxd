# A task does item `index` of a job. `scratch` is its thread's own, aligned to 64 bytes, and holds
# garbage. A result must not depend on which thread ran which task.
ctypedef void (*Task)(void* job, Py_ssize_t index, int thread, double* scratch) noexcept nogil

cpdef int max_threads() noexcept
cdef int run_tasks(Task task, void* job, Py_ssize_t count, double task_ns,
                   Py_ssize_t scratch_size) except -1
