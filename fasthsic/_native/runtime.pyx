"""The one parallel loop, which owns threads, scratch space and Ctrl-C; and CPU detection."""

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cython.parallel cimport prange, threadid

from fasthsic._native.arena cimport (
    CACHE_LINE, MOST_STRUCT_WORDS, Arena, Scratch, allow_access, forbid_access, scratch_bytes,
    take_scratch,
)

cdef extern from "runtime.h" nogil:
    bint HAS_OPENMP
    unsigned int FLUSH_DENORMALS
    int omp_get_max_threads()
    void omp_set_num_threads(int count)
    void stop_workers()
    bint can_map(size_t size)
    bint has_avx2()
    bint has_avx512()
    unsigned int get_float_mode()
    void set_float_mode(unsigned int mode)

cdef double WORTH_THREADS_NS = 30e3  # waking the workers takes about a third of this
cdef double GRAIN_NS = 10e3  # a worker claims this much at once, so claiming costs about 1%
cdef double BETWEEN_INTERRUPTS_NS = 100e6  # how soon Ctrl-C is seen
cdef double SUMMING_TASK_NS = BETWEEN_INTERRUPTS_NS / 5  # with eight tasks to a core, still soon
cdef double MOST_PARTIALS = 16  # and so the most threads that an ordered sum keeps busy
cdef double PARTIAL_BYTES = 32 << 20  # of all of them, so that they stay in the last cache
cdef double PARTIAL_NS_AN_ENTRY = 16  # eight times the cost of zeroing an entry and adding it up
cdef int thread_cap = 64  # OpenBLAS wheels serve at most 64 callers at once
cdef size_t WORKER_BYTES = 256 << 20  # a stack, a malloc arena and a BLAS buffer

OPENMP = HAS_OPENMP
BLAS_BUFFER = 128 << 20  # the most that a usual build of OpenBLAS maps for one caller


def cpu_levels():
    """The SIMD levels that this CPU runs, slowest first."""
    return ["baseline"] + ["avx2"] * has_avx2() + ["avx512"] * has_avx512()


cpdef int max_threads() noexcept:
    """How many threads a call from this Python thread may use."""
    return min(omp_get_max_threads(), thread_cap)


def cap_threads(int count):
    """Never use more than `count` threads in this process."""
    global thread_cap
    thread_cap = min(thread_cap, count)


def swap_thread_limit(int count):
    """Set the calling thread's OpenMP limit and return the one before."""
    before = omp_get_max_threads()
    omp_set_num_threads(count)
    return before


def has_room(size_t size):
    """Whether the process's own limits let it map `size` more bytes."""
    return can_map(size)


def release_threads():
    """End the idle workers; libgomp hangs in a forked child that believes it still has them."""
    stop_workers()


@cython.final
cdef class Workspace:
    """Copies of some scratch space, which last as long as this object. Make one with `allocate`."""

    def __dealloc__(self):
        allow_access(self.memory, self.size)
        PyMem_RawFree(self.allocation)

    cdef void* of(self, int copy) noexcept nogil:
        """One copy's struct of buffers, or its only buffer."""
        return self.memory + copy * self.stride


cdef Workspace allocate(Scratch scratch, int copies):
    cdef Workspace workspace = Workspace.__new__(Workspace)
    # The spare line keeps the prefetcher of one thread off the next one's memory.
    cdef size_t stride = scratch_bytes(scratch) + CACHE_LINE
    cdef Arena arena
    cdef int copy
    assert scratch.carve == NULL or scratch.size <= MOST_STRUCT_WORDS * sizeof(void*)
    workspace.allocation = PyMem_RawMalloc(stride * copies + CACHE_LINE)
    if workspace.allocation == NULL:
        raise MemoryError(f"cannot allocate {stride * copies:,} bytes of scratch space")
    workspace.memory = <char*>((<size_t>workspace.allocation // CACHE_LINE + 1) * CACHE_LINE)
    workspace.stride, workspace.size = stride, stride * copies
    forbid_access(workspace.memory, workspace.size)
    for copy in range(copies):
        arena = Arena(<char*>workspace.of(copy), 0)
        take_scratch(&arena, scratch)
    return workspace


cdef void run_range(Task task, void* job, Py_ssize_t start, Py_ssize_t stop, int thread,
                    void* scratch) noexcept nogil:
    # Far tails of a Gaussian are denormal, which costs some CPUs a hundred cycles an operation.
    cdef unsigned int mode = get_float_mode()
    cdef Py_ssize_t index
    set_float_mode(mode | FLUSH_DENORMALS)
    for index in range(start, stop):
        task(job, index, thread, scratch)
    set_float_mode(mode)


cdef int run_tasks(Task task, void* job, Py_ssize_t count, double task_ns,
                   Scratch scratch) except -1:
    """Run tasks 0 to count - 1, each of which takes one core about `task_ns`."""
    cdef int threads = 1 if count * task_ns < WORTH_THREADS_NS else min(max_threads(), count)
    # OpenMP exits, and OpenBLAS hangs, if a worker finds no memory. Fewer give the same result.
    while threads > 1 and not can_map(threads * (WORKER_BYTES + scratch_bytes(scratch))):
        threads //= 2
    cdef Py_ssize_t batch = threads * <Py_ssize_t>(1 + BETWEEN_INTERRUPTS_NS / (task_ns + 1))
    cdef Py_ssize_t grain = <Py_ssize_t>(1 + GRAIN_NS / (task_ns + 1))
    cdef Py_ssize_t start = 0, stop, first, piece
    cdef Workspace workspace = allocate(scratch, threads)
    while start < count:
        stop = min(count, start + batch)
        if threads == 1:
            with nogil:
                run_range(task, job, start, stop, 0, workspace.of(0))
        else:
            for piece in prange((stop - start + grain - 1) // grain, nogil=True,
                                schedule="dynamic", num_threads=threads):
                first = start + piece * grain
                run_range(task, job, first, min(stop, first + grain), threadid(),
                          workspace.of(threadid()))
        start = stop
        PyErr_CheckSignals()
    return 0


cdef struct Summation:
    Summand add
    void* job
    double* partials  # (partial sums, size)
    Py_ssize_t size, count, start, items_a_task


cdef void add_to_partial(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef Summation* summation = <Summation*>data
    cdef Py_ssize_t first = summation.start + index * summation.items_a_task
    if first < summation.count:
        summation.add(summation.job, first, min(first + summation.items_a_task, summation.count),
                      summation.partials + index * summation.size, scratch)


cdef object ordered_sum(Summand add, void* job, Py_ssize_t count, double item_ns, Py_ssize_t size,
                        Scratch scratch):
    """The sum over `count` items of `size` numbers each, the same to the bit at any thread count.

    Threads add to a few partial sums, whose number and items follow from the arguments alone.
    """
    # Pairs of partial sums, each with enough work to dwarf its own zeroing and adding up.
    cdef double affordable = count * item_ns / max(WORTH_THREADS_NS, PARTIAL_NS_AN_ENTRY * size)
    cdef Py_ssize_t partials = <Py_ssize_t>min(MOST_PARTIALS, count, affordable,
                                               max(2, PARTIAL_BYTES / (8 * size)))
    partials = max(partials // 2 * 2, 1)
    cdef Py_ssize_t items_a_task = min((count + partials - 1) // partials,
                                       1 + <Py_ssize_t>(SUMMING_TASK_NS / item_ns))
    sums = np.zeros((partials, size))
    cdef double[:, ::1] view = sums
    cdef Summation summation = Summation(add, job, &view[0, 0], size, count, 0, items_a_task)
    while summation.start < count:
        run_tasks(add_to_partial, &summation, partials, items_a_task * item_ns, scratch)
        summation.start += partials * items_a_task
    return sums.sum(axis=0) if partials > 1 else sums[0]
