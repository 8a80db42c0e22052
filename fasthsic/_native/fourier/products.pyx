"""NHSIC between a target and the columns of a chunk that suit Fourier features.

With F a column's features (see bundle.pxd) and G the target's centred, normalised factor, it is
|F'G|^2 / |F'HF|.
"""

import numpy as np

from libc.math cimport M_PI, sqrt
from libc.stdint cimport int32_t

from fasthsic._native.arena cimport CACHE_LINE, Arena, Scratch
from fasthsic._native.lanes cimport FLOATS
from fasthsic._native.reading.chunks cimport Chunk, Matrix
from fasthsic._native.runtime cimport max_threads, run_tasks
from fasthsic._native.simd cimport LANES, lane, load, round_up, splat, vec
from fasthsic._native.fourier.bundle cimport Bundle, carve_bundle, read_bundle
from fasthsic._native.fourier.norm cimport Half, carve_half, measure_half
from fasthsic._native.fourier.segments cimport MOST_SEGMENT_ROWS, Segments
from fasthsic._native.fourier.sums cimport Upcoming, FourierSums, carve_sums, sum_harmonics

cdef enum:
    MOST_BUNDLES = 32  # of a task, all but the first of which are fetched ahead
    TASKS_A_THREAD = 8  # so that threads finish together
    TASK_ROWS = 1 << 20  # of all its bundles: Ctrl-C is seen only between tasks

# Rounding is a share of the harmonics themselves, so it grows in NHSIC as |HKH| / n falls. That is
# 0.28 for a normal column, and under this where most rows lie in one clump.
cdef double LEAST_NORM = 0.08
# The norm's error is a share of NHSIC, which is therefore at most this many times that ratio.
cdef double MOST_NHSIC_A_NORM = 2

cdef struct Found:  # all 0 for a column that does not suit
    double norm  # on the scale of the cells' features
    double relevance, sigma

cdef struct Job:
    const Matrix* matrix
    const Py_ssize_t* selection
    Py_ssize_t count, together  # columns in all, and in a task
    Segments target
    const int32_t* places  # (n,): of each row, in the target's order
    Found* out  # (count,), 0 on entry

cdef struct Buffers:
    Bundle bundle
    FourierSums sums
    Half half


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>out
    carve_bundle(arena, job.target.n, &buffers.bundle)
    carve_sums(arena, job.target.width, &buffers.sums)
    carve_half(arena, &buffers.half)


cdef Upcoming memory_of(const Matrix* matrix, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    """Where a bundle of adjacent columns lies, apart from what it shares with the one before."""
    cdef Py_ssize_t size = FLOATS * matrix.itemsize
    if matrix.row_stride == matrix.itemsize:
        return Upcoming(matrix.data + first * matrix.column_stride + size - 1, size,
                        size > CACHE_LINE)
    return Upcoming(matrix.data + last * matrix.column_stride, matrix.row_stride, size > CACHE_LINE)


cdef void finish_half(const Job* job, Buffers* buffers, Py_ssize_t first,
                      Found* out) noexcept nogil:
    """Fill `out` (FLOATS,) for the lanes from `first` on that suit."""
    cdef const Bundle* bundle = &buffers.bundle
    cdef const Half* half = &buffers.half
    cdef Py_ssize_t width = job.target.width, k, _
    cdef const double* cross
    cdef vec product = splat(0), squares, others
    measure_half(bundle, &buffers.sums, first, &buffers.half)
    for k in range(half.harmonics):
        cross = buffers.sums.cross + 2 * k * width * FLOATS + first
        squares = others = splat(0)
        for _ in range(width):
            squares += load(cross) * load(cross)
            others += load(cross + FLOATS) * load(cross + FLOATS)
            cross += 2 * FLOATS
        product += (squares + others) * half.weights[k]
    cdef double norm
    for k in range(LANES):
        norm = half.norm[k] * bundle.n
        if not (bundle.suits[first + k] and half.norm[k] >= LEAST_NORM
                and lane(product, k) / norm <= MOST_NHSIC_A_NORM * half.norm[k]):
            continue
        out[first + k].norm = sqrt(2 * M_PI) * norm
        out[first + k].relevance = lane(product, k) / norm
        out[first + k].sigma = bundle.sigma[first + k]


cdef void compare_some(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Py_ssize_t start = task * job.together, stop = min(start + job.together, job.count)
    cdef Py_ssize_t last = job.count - 1, first
    cdef Upcoming upcoming
    for first from start <= first < stop by FLOATS:
        read_bundle(job.matrix, job.selection + first, min(<Py_ssize_t>FLOATS, stop - first),
                    job.places, &buffers.bundle)
        if buffers.bundle.most_harmonics:
            upcoming = memory_of(job.matrix, job.selection[min(first + FLOATS, last)],
                                 job.selection[min(first + 2 * FLOATS - 1, last)])
            sum_harmonics(&buffers.bundle, &job.target, upcoming, &buffers.sums)
            finish_half(job, buffers, 0, job.out + first)
            finish_half(job, buffers, LANES, job.out + first)


cdef Found _found
FOUND = np.asarray(<Found[:1]>&_found).dtype


cdef class FourierTarget:
    """A target, from the arrays that `split_factor` gives."""

    cdef Segments segments
    cdef const int32_t[::1] places
    cdef object owners

    def __init__(self, order, const Py_ssize_t[::1] starts, const float[:, ::1] profiles,
                 const float[:, ::1] coefficients, const float[::1] cutoffs):
        cdef Py_ssize_t n = len(order), length = profiles.shape[1]
        if length > MOST_SEGMENT_ROWS or starts.shape[0] != round_up(n, length) // length + 1:
            raise ValueError(f"{starts.shape[0] - 1} segments of {length} rows cannot hold {n:,}")
        places = np.empty(n, np.int32)
        places[order] = np.arange(n)
        self.places = places
        self.owners = starts, profiles, coefficients, cutoffs
        self.segments = Segments(n, length, coefficients.shape[1], &starts[0], &profiles[0, 0],
                                 &coefficients[0, 0], &cutoffs[0])

    def compare(self, Chunk chunk, const Py_ssize_t[::1] selection):
        """Records with the fields of Found, for some columns, all of which `are_varied`."""
        if chunk.n != self.segments.n or chunk.matrix.starts:
            raise ValueError(f"expected dense columns of {self.segments.n:,} rows")
        chunk.check_selection(selection)
        cdef Py_ssize_t count = selection.shape[0]
        result = np.zeros(count, FOUND)
        cdef Py_ssize_t bundles = max(1, min(<Py_ssize_t>MOST_BUNDLES, TASK_ROWS // chunk.n,
                                             count // (FLOATS * TASKS_A_THREAD * max_threads())))
        cdef Job job = Job(&chunk.matrix, &selection[0], count, bundles * FLOATS, self.segments,
                           &self.places[0], <Found*><size_t>result.ctypes.data)
        run_tasks(compare_some, &job, round_up(count, job.together) // job.together,
                  bundles * (2000 + 35.0 * chunk.n), Scratch(sizeof(Buffers), carve, &job))
        return result
