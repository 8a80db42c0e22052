"""The one parallel loop, which owns threads, scratch space and Ctrl-C; and CPU detection."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cython.parallel cimport prange, threadid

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

cdef double WORTH_THREADS_NS = 30e3
cdef double BETWEEN_INTERRUPTS_NS = 100e6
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


cdef void run_range(Task task, void* job, Py_ssize_t start, Py_ssize_t stop, int thread,
                    double* scratch) noexcept nogil:
    # Far tails of a Gaussian are denormal, which costs some CPUs a hundred cycles an operation.
    cdef unsigned int mode = get_float_mode()
    cdef Py_ssize_t index
    set_float_mode(mode | FLUSH_DENORMALS)
    for index in range(start, stop):
        task(job, index, thread, scratch)
    set_float_mode(mode)


cdef int run_tasks(Task task, void* job, Py_ssize_t count, double task_ns,
                   Py_ssize_t scratch_size) except -1:
    """Run tasks 0 to count - 1, each of about `task_ns` and with `scratch_size` doubles."""
    cdef int threads = 1 if count * task_ns < WORTH_THREADS_NS else min(max_threads(), count)
    # OpenMP exits, and OpenBLAS hangs, if a worker finds no memory. Fewer give the same result.
    while threads > 1 and not can_map(threads * (WORKER_BYTES + 8 * scratch_size)):
        threads //= 2
    cdef Py_ssize_t batch = threads * <Py_ssize_t>(1 + BETWEEN_INTERRUPTS_NS / (task_ns + 1))
    cdef Py_ssize_t grain = <Py_ssize_t>(1 + 10e3 / (task_ns + 1))
    cdef Py_ssize_t stride = (scratch_size + 23) // 8 * 8
    cdef Py_ssize_t start = 0, stop, first, piece
    cdef void* memory = PyMem_RawMalloc(8 * stride * threads + 64)
    if memory == NULL:
        raise MemoryError(f"cannot allocate {8 * stride * threads:,} bytes of scratch space")
    cdef double* scratch = <double*>((<size_t>memory + 63) & ~<size_t>63)
    try:
        while start < count:
            stop = min(count, start + batch)
            if threads == 1:
                with nogil:
                    run_range(task, job, start, stop, 0, scratch)
            else:
                for piece in prange((stop - start + grain - 1) // grain, nogil=True,
                                    schedule="dynamic", num_threads=threads):
                    first = start + piece * grain
                    run_range(task, job, first, min(stop, first + grain), threadid(),
                              scratch + stride * threadid())
            start = stop
            PyErr_CheckSignals()
    finally:
        PyMem_RawFree(memory)
    return 0
