# Scratch space, as named buffers within one allocation.
#
# A `Carve` function lists a task's buffers once: it fills a struct of pointers by calling `take_*`.
# It runs first on an arena without memory, which only adds up the sizes, and then on the real one,
# so the size and the layout cannot disagree. Buffers start on a cache line and hold garbage. In the
# sanitised build, a red zone after each turns an overrun into an error.
#
#     cdef struct Tiles:
#         double* x
#         double* y
#
#     cdef void carve(const void* job, Arena* arena, void* out) noexcept nogil:
#         (<Tiles*>out)[0] = Tiles(take_doubles(arena, TILE_SIZE), take_doubles(arena, TILE_SIZE))
#
#     run_tasks(task, &job, count, task_ns, Scratch(sizeof(Tiles), carve, &job))

from libc.stdint cimport int32_t

cdef extern from "arena.h" nogil:
    size_t RED_ZONE
    void forbid_access(const void* address, size_t size)
    void allow_access(const void* address, size_t size)

cdef enum:
    CACHE_LINE = 64
    MOST_STRUCT_WORDS = 256  # the size of a struct of buffers, in pointers

cdef struct Arena:
    char* memory  # NULL while it only measures
    size_t used

ctypedef void (*Carve)(const void* job, Arena* arena, void* out) noexcept nogil

cdef struct Scratch:
    size_t size  # of the struct that `carve` fills or, if that is NULL, of the only buffer
    Carve carve
    const void* job  # for `carve` to read sizes from


cdef inline Scratch no_scratch() noexcept nogil:
    return Scratch(0, NULL, NULL)


cdef inline Scratch one_buffer(Py_ssize_t doubles) noexcept nogil:
    return Scratch(doubles * sizeof(double), NULL, NULL)


cdef inline void* take_bytes(Arena* arena, size_t size) noexcept nogil:
    cdef size_t start = arena.used
    arena.used += (size + RED_ZONE + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE
    if arena.memory == NULL:
        return NULL
    allow_access(arena.memory + start, size)
    return arena.memory + start


cdef inline double* take_doubles(Arena* arena, Py_ssize_t count) noexcept nogil:
    return <double*>take_bytes(arena, count * sizeof(double))


cdef inline int32_t* take_int32(Arena* arena, Py_ssize_t count) noexcept nogil:
    return <int32_t*>take_bytes(arena, count * sizeof(int32_t))


cdef inline Py_ssize_t* take_indices(Arena* arena, Py_ssize_t count) noexcept nogil:
    return <Py_ssize_t*>take_bytes(arena, count * sizeof(Py_ssize_t))


cdef inline void* take_scratch(Arena* arena, Scratch scratch) noexcept nogil:
    """Its filled struct, or its only buffer. A `Carve` calls this to hold another's scratch."""
    cdef void* discarded[MOST_STRUCT_WORDS]
    cdef void* out = take_bytes(arena, scratch.size)
    if scratch.carve:
        scratch.carve(scratch.job, arena, out if out else <void*>discarded)
    return out


cdef inline size_t scratch_bytes(Scratch scratch) noexcept nogil:
    cdef Arena measuring = Arena(NULL, 0)
    take_scratch(&measuring, scratch)
    return measuring.used
