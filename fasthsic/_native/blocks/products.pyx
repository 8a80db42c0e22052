"""The block estimator: NHSIC within small blocks of rows, averaged, with no design matrix.

A kernel is all its batches (see kernels.pxd) end to end, with each block normalised and weighted.
A target is also centred, with its off-diagonal entries doubled, so NHSIC is one dot product.
"""

import numpy as np

from libc.math cimport NAN, sqrt
from libc.stdint cimport int32_t

from fasthsic._native.arena cimport Arena, Scratch, scratch_bytes, take_doubles
from fasthsic._native.blocks.kernels cimport (
    DELTA, GAUSSIAN, LINEAR, Batch, KernelKind, carve_batch, centre_kernel, fill_kernel,
    pair_count, write_centred,
)
from fasthsic._native.reading.chunks cimport (
    PADDING, Chunk, Entries, expand, most_reading_bytes, visit_columns,
)
from fasthsic._native.reading.column_scale cimport Sample, Scale, is_finite, measure_scale, scaled
from fasthsic._native.reading.facts cimport KernelFacts
from fasthsic._native.reading.stopping cimport StopRule, Stopping, first_target, may_stop, rule_of
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport LANES, dot, lane, lane_sum, load, round_up, splat, store, vec

cdef enum:
    TOGETHER = 4  # targets in one pass over a column's kernel: enough to hide a multiply-add

cdef struct Layout:
    Py_ssize_t n, batches
    Py_ssize_t length, largest  # of a kernel, and of a block
    const int32_t* rows  # for each batch, (size, LANES)
    const Py_ssize_t* sizes  # (batches,)
    const double* weights  # (batches, LANES): 1 / sqrt(blocks), or 0 for a lane that pads

cdef struct Job:
    Layout layout
    const double** targets  # (count,), each of (length,)
    Py_ssize_t count
    StopRule rule
    double* out  # (selected columns, count), 0 on entry
    KernelFacts* facts  # (selected columns,), 0 on entry; or NULL

cdef struct Buffers:
    double* values  # (n + PADDING,): the column, standardised
    double* kernel  # (length,)
    Batch batch


cdef void carve_for_target(const void* layout, Arena* arena, void* out) noexcept nogil:
    carve_batch(arena, (<const Layout*>layout).largest, <Batch*>out)


cdef void carve_for_column(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Layout* layout = <const Layout*>data
    cdef Buffers* buffers = <Buffers*>out
    buffers.values = take_doubles(arena, layout.n + PADDING)
    buffers.kernel = take_doubles(arena, layout.length)
    carve_batch(arena, layout.largest, &buffers.batch)


cdef Layout sized_layout(shapes, Py_ssize_t n) except *:
    """A layout with its sizes alone, from (blocks, size) for each size."""
    cdef Layout layout = Layout(n, 0, 0, 0, NULL, NULL, NULL)
    cdef Py_ssize_t count, size
    for count, size in shapes:
        layout.batches += round_up(count, LANES) // LANES
        layout.length += round_up(count, LANES) * pair_count(size)
        layout.largest = max(layout.largest, size)
    return layout


cdef class Blocks:
    """Blocks of rows, given as one (blocks, size) array for each size."""

    cdef Layout layout  # its n is one past the last row in a block
    cdef object owners

    def __init__(self, list groups):
        rows, sizes, in_use = [], [], []
        for group in groups:
            count, size = group.shape
            lanes = np.arange(round_up(count, LANES))  # those past the last block repeat the first
            rows.append(group[lanes % count].reshape(-1, LANES, size).transpose(0, 2, 1).ravel())
            sizes += [size] * (len(lanes) // LANES)
            in_use.append(lanes < count)
        cdef int32_t[::1] row_view = np.concatenate(rows).astype(np.int32)
        cdef Py_ssize_t[::1] size_view = np.array(sizes, np.intp)
        cdef double[::1] weights = np.concatenate(in_use) / sqrt(sum(map(len, groups)))
        self.owners = row_view, size_view, weights
        self.layout = sized_layout([group.shape for group in groups], np.max(row_view) + 1)
        self.layout.rows, self.layout.sizes = &row_view[0], &size_view[0]
        self.layout.weights = &weights[0]

    @property
    def length(self):
        """Of a target, in doubles."""
        return self.layout.length

    @staticmethod
    def thread_bytes(shapes, Py_ssize_t n):
        """A bound on each thread's scratch in `compare`, for columns of n rows.

        `shapes` has (blocks, size) for each size, so nothing need be allocated to ask.
        """
        cdef Layout layout = sized_layout(shapes, n)
        return (scratch_bytes(Scratch(sizeof(Buffers), carve_for_column, &layout))
                + most_reading_bytes(n))

    cdef int check_rows(self, Py_ssize_t n) except -1:
        if n < self.layout.n:
            raise ValueError(f"the blocks are of {self.layout.n:,} rows, not {n:,}")
        return 0

    def target(self, const double[:, ::1] rows, bint classes, bint linear):
        """The target of a Gaussian kernel (sigma 1) on `rows`, of classes, or of a linear one.

        In a single column of the first two kinds, NaN is missing.
        """
        self.check_rows(rows.shape[0])
        result = np.empty(self.layout.length)
        cdef double[::1] out = result
        cdef Workspace space = allocate(Scratch(sizeof(Batch), carve_for_target, &self.layout), 1)
        cdef KernelKind kind = DELTA if classes else LINEAR if linear else GAUSSIAN
        write_target(&self.layout, &rows[0, 0], rows.shape[1], kind, np.isnan(rows).any(),
                     <Batch*>space.of(0), &out[0])
        return result

    def chance(self, const double[::1] target):
        """The mean NHSIC with a target, when rows are shuffled, of a kernel whose trace is 1."""
        cdef const double* batch = &target[0]
        cdef vec total = splat(0), weights
        cdef Py_ssize_t b, size, i
        for b in range(self.layout.batches):
            size, weights = self.layout.sizes[b], load(self.layout.weights + b * LANES)
            for i in range(size):
                total += load(batch + (pair_count(i) + i) * LANES) * weights * (1.0 / (size - 1))
            batch += pair_count(size) * LANES
        return lane_sum(total)

    def compare(self, Chunk chunk, const Py_ssize_t[::1] selection, list targets,
                Stopping stopping=None, KernelFacts[::1] facts=None):
        """(selected columns, targets) of block NHSIC, as for `Targets.compare`."""
        cdef Py_ssize_t count = len(targets)
        result = np.zeros((selection.shape[0], count))
        if not result.size:
            return result
        self.check_rows(chunk.n)
        cdef double[:, ::1] out = result
        cdef size_t[::1] addresses = np.array([t.ctypes.data for t in targets], np.uintp)
        cdef Job job = Job(self.layout, <const double**>&addresses[0], count,
                           rule_of(stopping, selection.shape[0]), &out[0, 0], NULL)
        if facts is not None:
            job.facts = &facts[0]
        job.layout.n = chunk.n
        visit_columns(compare_column, &job, chunk, selection, 0,
                      job.layout.length * (1.2 + 0.2 * count),
                      Scratch(sizeof(Buffers), carve_for_column, &job.layout))
        return result


cdef void write_target(const Layout* layout, const double* data, Py_ssize_t d, KernelKind kind,
                       bint gaps, const Batch* batch, double* out) noexcept nogil:
    """Fill `out` (length,) from `data` (n, d)."""
    cdef const int32_t* rows = layout.rows
    cdef Py_ssize_t b, size
    cdef vec scale
    for b in range(layout.batches):
        size = layout.sizes[b]
        fill_kernel(data, d, rows, size, kind, gaps, batch)
        scale = centre_kernel(size, gaps, batch) * load(layout.weights + b * LANES)
        write_centred(batch, size, scale, 2, gaps, out)
        rows += size * LANES
        out += pair_count(size) * LANES


cdef double write_kernel(const Layout* layout, const double* values, KernelKind kind, bint gaps,
                         Batch batch, double* out) noexcept nogil:
    """Fill `out` (length,) from a column; for categories, return the mean trace of a block.

    Targets are centred, so the kernel need not be, unless it has gaps.
    """
    cdef const int32_t* rows = layout.rows
    cdef Py_ssize_t b, size, length, i
    cdef vec scale
    cdef double trace = 0
    for b in range(layout.batches):
        size = layout.sizes[b]
        length = pair_count(size) * LANES
        fill_kernel(values, 1, rows, size, kind, gaps, &batch)
        scale = centre_kernel(size, gaps, &batch)
        if kind == DELTA:  # a projection, whose trace over its norm is that norm
            for i in range(LANES):
                if lane(scale, i):
                    trace += layout.weights[b * LANES + i] ** 2 / lane(scale, i)
        scale *= load(layout.weights + b * LANES)
        if gaps:
            write_centred(&batch, size, scale, 1, True, out)
        else:
            for i from 0 <= i < length by LANES:
                store(out + i, load(batch.kernel + i) * scale)
        rows += size * LANES
        out += length
    return trace


cdef void several_dots(const double* kernel, const double** targets, Py_ssize_t length,
                       double* out) noexcept nogil:
    """out[t] = kernel'targets[t], for t below TOGETHER."""
    cdef vec[TOGETHER] sums
    cdef Py_ssize_t i, t
    for t in range(TOGETHER):
        sums[t] = splat(0)
    for i from 0 <= i < length by LANES:
        for t in range(TOGETHER):
            sums[t] += load(kernel + i) * load(targets[t] + i)
    for t in range(TOGETHER):
        out[t] = lane_sum(sums[t])


cdef void compare_kernel(const Job* job, Py_ssize_t index, const double* kernel) noexcept nogil:
    """Fill a column's row of `job.out`, until it may stop."""
    cdef double* out = job.out + index * job.count
    cdef Py_ssize_t first = first_target(&job.rule, index), together, t
    cdef double gained = 0
    cdef bint met = False
    while first < job.count and not met:
        together = TOGETHER if first + TOGETHER <= job.count else 1
        if together == 1:
            out[first] = dot(kernel, job.targets[first], job.layout.length)
        else:
            several_dots(kernel, job.targets + first, job.layout.length, out + first)
        for t in range(first, first + together):
            out[t] = max(out[t], 0.0)
            met = may_stop(&job.rule, index, t, out[t], &gained)
        first += together


cdef void compare_column(void* data, Py_ssize_t index, Entries* entries,
                         void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const Buffers* buffers = <const Buffers*>scratch
    cdef double* values = buffers.values
    cdef Py_ssize_t n = entries.n, i
    cdef Sample sample = Sample(values, NULL, n, 0, 0)
    cdef Scale scale
    cdef double sigma = NAN, trace
    cdef bint gaps = False
    expand(entries, values)
    if entries.categorical:
        for i in range(n):
            gaps |= values[i] != values[i]
    else:
        scale = measure_scale(&sample, entries.conventions.robust)
        sigma, gaps = scale.deviation, scale.missing > 0
        if not is_finite(&scale) or (gaps and not entries.conventions.allows_missing):
            job.out[index * job.count] = NAN
            return
        for i in range(n):  # centred, as a column is when it becomes a target
            values[i] = scaled(&scale, values[i]) - scale.mean
    trace = write_kernel(&job.layout, values, DELTA if entries.categorical else GAUSSIAN, gaps,
                         buffers.batch, buffers.kernel)
    if job.facts:
        job.facts[index] = KernelFacts(sigma=sigma, trace=trace, norm=0, approximate_norm=0)
    compare_kernel(job, index, buffers.kernel)
