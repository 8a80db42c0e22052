"""The one parallel loop, which owns threads, scratch space and Ctrl-C; and CPU detection."""

import threading

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cython.parallel cimport parallel, threadid

from fasthsic._native.arena cimport (
    CACHE_LINE, MOST_STRUCT_WORDS, Arena, Scratch, allow_access, forbid_access, scratch_bytes,
    take_scratch,
)

cdef extern from "runtime.h" nogil:
    bint HAS_OPENMP
    unsigned int FLUSH_DENORMALS
    int omp_get_max_threads()
    int own_limit
    bint MUST_END_WORKERS
    void drop_thread_destructor()
    void end_workers()
    bint ready_openmp_for_fork()
    size_t physical_bytes()
    size_t address_space_bytes()
    bint can_map(size_t size)
    bint has_avx2()
    bint has_avx512()
    unsigned int get_float_mode()
    void set_float_mode(unsigned int mode)
    int RELAXED "__ATOMIC_RELAXED"
    Py_ssize_t fetch_add "__atomic_fetch_add"(Py_ssize_t* address, Py_ssize_t step, int order)

ctypedef void (*SetLimit)(int count) noexcept nogil

cdef double WORTH_THREADS_NS = 30e3  # waking the workers takes about a third of this
cdef double GRAIN_NS = 10e3  # a worker claims this much at once, so claiming costs about 1%
cdef double BETWEEN_INTERRUPTS_NS = 100e6  # how soon Ctrl-C is seen
cdef double SUMMING_TASK_NS = BETWEEN_INTERRUPTS_NS / 5  # with eight tasks to a core, still soon
cdef double MOST_PARTIALS = 16  # and so the most threads that an ordered sum keeps busy
cdef double PARTIAL_BYTES = 32 << 20  # of all of them, so that they stay in the last cache
cdef double PARTIAL_NS_AN_ENTRY = 16  # eight times the cost of zeroing an entry and adding it up
cdef int thread_cap = 64  # OpenBLAS wheels serve at most 64 callers at once
cdef size_t WORKER_BYTES = 256 << 20  # a stack, a malloc arena and a BLAS buffer
cdef SetLimit set_blas_limit = NULL
cdef object this_thread = threading.local()

drop_thread_destructor()

OPENMP = HAS_OPENMP
BLAS_BUFFER = 128 << 20  # the most that a usual build of OpenBLAS maps for one caller


def cpu_levels():
    """The SIMD levels that this CPU runs, slowest first."""
    runs = {"baseline": True, "avx2": has_avx2(), "avx512": has_avx512()}
    return [level for level in runs if runs[level]]


cpdef int max_threads() noexcept:
    """How many threads a call from this Python thread may use."""
    return min(own_limit or omp_get_max_threads(), thread_cap)


def cap_threads(int count):
    """Never use more than `count` threads in this process."""
    global thread_cap
    thread_cap = min(thread_cap, count)


def swap_thread_limit(int count):
    """Set the calling thread's limit, or with 0 leave it to OpenMP, and return the one before."""
    global own_limit
    before = own_limit
    own_limit = count
    return before


def limit_blas_in_workers(size_t address):
    """Have each worker call this C function with 1: it sets BLAS's limit for the calling thread."""
    global set_blas_limit
    set_blas_limit = <SetLimit>address


def physical_memory():
    return physical_bytes()


def address_space():
    """The bytes that the process's own limit lets it map."""
    return address_space_bytes()


def has_room(size_t size):
    """Whether the process's own limits let it map `size` more bytes."""
    return can_map(size)


def prepare_for_fork():
    """Whether a child that is forked now can start threads."""
    return ready_openmp_for_fork()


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


@cython.final
cdef class Workers:
    """Held by a Python thread, it ends that thread's workers just before the thread does."""

    def __dealloc__(self):
        end_workers()


cdef struct Batch:
    Task task
    void* job
    Py_ssize_t unclaimed, stop, grain


cdef void work(Batch* batch, int thread, void* scratch) noexcept nogil:
    # Threads claim tasks themselves: OpenMP's dynamic schedule calls what an old libgomp lacks.
    cdef Py_ssize_t first = fetch_add(&batch.unclaimed, batch.grain, RELAXED), index
    if thread and set_blas_limit:
        set_blas_limit(1)
    # Far tails of a Gaussian are denormal, which costs some CPUs a hundred cycles an operation.
    cdef unsigned int mode = get_float_mode()
    set_float_mode(mode | FLUSH_DENORMALS)
    while first < batch.stop:
        for index in range(first, min(batch.stop, first + batch.grain)):
            batch.task(batch.job, index, thread, scratch)
        first = fetch_add(&batch.unclaimed, batch.grain, RELAXED)
    set_float_mode(mode)


cdef int run_tasks(Task task, void* job, Py_ssize_t count, double task_ns,
                   Scratch scratch) except -1:
    """Run tasks 0 to count - 1, each of which takes one core about `task_ns`."""
    cdef int threads = 1 if count * task_ns < WORTH_THREADS_NS else min(max_threads(), count)
    # OpenMP exits, and OpenBLAS hangs, if a worker finds no memory. Fewer give the same result.
    while threads > 1 and not can_map(threads * (WORKER_BYTES + scratch_bytes(scratch))):
        threads //= 2
    cdef Py_ssize_t at_once = threads * <Py_ssize_t>(1 + BETWEEN_INTERRUPTS_NS / (task_ns + 1))
    cdef Py_ssize_t grain = <Py_ssize_t>(1 + GRAIN_NS / (task_ns + 1))
    cdef Batch batch = Batch(task, job, 0, 0, grain)
    cdef Workspace workspace = allocate(scratch, threads)
    if MUST_END_WORKERS and threads > 1 and not hasattr(this_thread, "workers"):
        this_thread.workers = Workers()
    while batch.stop < count:
        batch.unclaimed, batch.stop = batch.stop, min(count, batch.stop + at_once)
        if threads == 1:
            with nogil:
                work(&batch, 0, workspace.of(0))
        else:
            with nogil, parallel(num_threads=threads):
                work(&batch, threadid(), workspace.of(threadid()))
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
