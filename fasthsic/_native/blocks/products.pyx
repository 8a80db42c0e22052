"""The block estimator: NHSIC within small blocks of rows, averaged, with no design matrix.

SIMD lanes run across blocks. LANES blocks of one size form a bundle, whose kernel is stored as
(pairs, LANES): the lower triangle by rows, diagonal included. A target is all its bundles end to
end, each block centred, normalised and weighted, with the off-diagonal entries doubled.
"""

import numpy as np

from libc.math cimport NAN, isfinite, sqrt
from libc.stdint cimport int32_t

from fasthsic._native.reading.chunks cimport (
    Chunk, Entries, Quotas, Quota, expand, quota_met, visit_columns,
)
from fasthsic._native.simd cimport (
    LANES, STEP, dot, exp_minus, keep_if_equal, lane, lane_sum, load, round_up, splat, store, vec,
)

cdef enum:
    TOGETHER = 4  # targets read in one pass over a column's kernel


cdef class Blocks:
    """Blocks of rows, given as one (blocks, size) array for each size."""

    cdef readonly Py_ssize_t length  # of a target
    cdef int32_t[::1] rows  # for each bundle, (size, LANES)
    cdef Py_ssize_t[::1] sizes
    cdef double[::1] weights  # (bundles, LANES): 1 / sqrt(blocks), or 0 for padding
    cdef Py_ssize_t largest

    def __init__(self, list groups):
        rows, sizes, weights = [], [], []
        for group in groups:
            count, size = group.shape
            places = np.arange(round_up(count, LANES))
            rows.append(group[places % count].reshape(-1, LANES, size).transpose(0, 2, 1).ravel())
            sizes += [size] * (len(places) // LANES)
            weights.append(places < count)
            self.length += len(places) * size * (size + 1) // 2
        self.largest = max(sizes)
        self.rows, self.sizes = np.concatenate(rows).astype(np.int32), np.array(sizes, np.intp)
        self.weights = np.concatenate(weights) / sqrt(sum(map(len, groups)))

    cdef Py_ssize_t bundle_scratch(self) noexcept nogil:
        return round_up(LANES * self.largest * (self.largest + 5) // 2, 8) + 2 * STEP

    def target(self, const double[:, ::1] rows, bint classes, bint linear):
        """The target of a Gaussian kernel (sigma 1) on `rows`, of classes, or of a linear one."""
        result = np.empty(self.length)
        cdef double[::1] out = result, scratch = np.empty(self.bundle_scratch())
        cdef Py_ssize_t bundle, first = 0, offset = 0, size, i, j
        cdef vec scale
        for bundle in range(self.sizes.shape[0]):
            size = self.sizes[bundle]
            scale = bundle_kernel(&rows[0, 0], rows.shape[1], &self.rows[first], size, classes,
                                  linear, &scratch[0]) * load(&self.weights[bundle * LANES])
            for i in range(size):
                for j in range(i + 1):
                    store(&out[offset], centred(&scratch[0], size, i, j) * scale * (2.0 - (i == j)))
                    offset += LANES
            first += size * LANES
        return result

    def compare(self, Chunk chunk, const Py_ssize_t[::1] selection, list targets,
                Quotas quotas=None):
        """(selected columns, targets) of block NHSIC, as for `Targets.compare`."""
        cdef Py_ssize_t count = len(targets)
        result = np.zeros((selection.shape[0], count))
        if not result.size:
            return result
        cdef double[:, ::1] out = result
        cdef size_t[::1] addresses = np.array([t.ctypes.data for t in targets], np.uintp)
        cdef Job job = Job(&self.rows[0], &self.sizes[0], &self.weights[0], self.sizes.shape[0],
                           <const double**>&addresses[0], count, self.length,
                           Quota(NULL, NULL, NULL), &out[0, 0])
        if quotas is not None:
            job.quota = quotas.quota
        visit_columns(compare_column, &job, chunk, selection, 0, self.length * (1.2 + 0.2 * count),
                      round_up(chunk.n, 8) + self.length + self.bundle_scratch())
        return result


cdef inline vec centred(const double* scratch, Py_ssize_t size, Py_ssize_t i,
                        Py_ssize_t j) noexcept nogil:
    return (load(scratch + (2 * size + i * (i + 1) // 2 + j) * LANES)
            - load(scratch + (size + i) * LANES) - load(scratch + (size + j) * LANES))


cdef vec bundle_kernel(const double* data, Py_ssize_t d, const int32_t* rows, Py_ssize_t size,
                       bint classes, bint linear, double* scratch) noexcept nogil:
    """Return 1 / |HKH|_F for each block, leaving in `scratch` what `centred` reads.

    That is one column's values, then m with HKH[i, j] = K[i, j] - m[i] - m[j], then the kernel.
    """
    cdef double* x = scratch
    cdef double* offsets = scratch + size * LANES
    cdef double* kernel = offsets + size * LANES
    cdef double* entry
    cdef double[LANES] scales
    cdef Py_ssize_t i, j, k
    cdef vec own, term, total = splat(0), squares = splat(0), norms
    for k in range(d):
        for i in range(size * LANES):
            x[i] = data[rows[i] * d + k]
        entry = kernel
        for i in range(size):
            own = load(x + i * LANES)
            if classes:  # 1 / (rows of the class in this block)
                term = splat(0)
                for j in range(size):
                    term += keep_if_equal(own, load(x + j * LANES), splat(1))
                term = splat(1) / term
                for j in range(i + 1):
                    store(entry + j * LANES, keep_if_equal(own, load(x + j * LANES), term))
            elif k == 0 and not linear:
                for j in range(i + 1):
                    term = load(x + j * LANES) - own
                    store(entry + j * LANES, term * term)
            else:
                for j in range(i + 1):
                    term = load(x + j * LANES)
                    term = term * own if linear else (term - own) * (term - own)
                    store(entry + j * LANES, load(entry + j * LANES) + term if k else term)
            entry += (i + 1) * LANES
    if not classes and not linear:
        entry = kernel + size * (size + 1) // 2 * LANES
        for i from 0 <= i < STEP by LANES:
            store(entry + i, splat(0))
        exp_minus(kernel, kernel, entry - kernel, -0.5, 1)
    entry = kernel
    for i in range(size):
        own = total = splat(0)
        for j in range(i):
            term = load(entry)
            own += term
            total += term * term
            store(offsets + j * LANES, load(offsets + j * LANES) + term)
            entry += LANES
        term = load(entry)
        store(offsets + i * LANES, own + term)
        squares += total * 2.0 + term * term
        entry += LANES
    total = splat(0)
    for i in range(size):
        total += load(offsets + i * LANES)
    # |HKH|^2 = |K|^2 - 2 |row sums|^2 / size + (total / size)^2
    norms = squares + total * total * (1.0 / size / size)
    for i in range(size):
        own = load(offsets + i * LANES)
        norms -= own * own * (2.0 / size)
        store(offsets + i * LANES, (own - total * (0.5 / size)) * (1.0 / size))
    for i in range(LANES):  # under the threshold a block is constant, but for rounding
        scales[i] = 1 / sqrt(lane(norms, i)) if lane(norms, i) > 1e-12 * lane(squares, i) else 0
    return load(scales)


cdef struct Job:
    const int32_t* rows
    const Py_ssize_t* sizes
    const double* weights
    Py_ssize_t bundles
    const double** targets
    Py_ssize_t count, length
    Quota quota
    double* out


cdef bint standardise(double* x, Py_ssize_t n) noexcept nogil:
    """Scale to unit standard deviation, unless constant; return whether the values are finite."""
    cdef double origin = x[0], largest = 0, total = 0, scale
    cdef Py_ssize_t i
    for i in range(n):
        x[i] -= origin
        total += x[i]
        largest = max(largest, abs(x[i]))
    if largest:
        total, scale = total / n, 1 / largest
        for i in range(n):
            x[i] = (x[i] - total) * scale
        scale = sqrt(n / dot(x, x, n))
        for i in range(n):
            x[i] *= scale
    return isfinite(total + x[0])


cdef void several_dots(const double* kernel, const double** targets, Py_ssize_t length,
                       double* out) noexcept nogil:
    cdef vec[TOGETHER] sums
    cdef Py_ssize_t i, t
    for t in range(TOGETHER):
        sums[t] = splat(0)
    for i from 0 <= i < length by LANES:
        for t in range(TOGETHER):
            sums[t] += load(kernel + i) * load(targets[t] + i)
    for t in range(TOGETHER):
        out[t] = lane_sum(sums[t])


cdef void compare_column(void* data, Py_ssize_t place, Entries* entries,
                         double* scratch) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef double* out = job.out + place * job.count
    cdef double* kernel = scratch + round_up(entries.n, 8)
    cdef double* work = kernel + job.length
    cdef const int32_t* rows = job.rows
    cdef Py_ssize_t bundle, size, length, offset = 0, together, t, i
    cdef bint met = False
    cdef double gained = 0
    cdef vec scale
    expand(entries, scratch)
    if not entries.categorical and not standardise(scratch, entries.n):
        out[0] = NAN
        return
    for bundle in range(job.bundles):
        size = job.sizes[bundle]
        length = size * (size + 1) // 2 * LANES
        scale = bundle_kernel(scratch, 1, rows, size, entries.categorical, False, work) * load(
            job.weights + bundle * LANES)
        # Targets are centred, so the column's kernel need not be.
        for i from 0 <= i < length by LANES:
            store(kernel + offset + i, load(work + 2 * size * LANES + i) * scale)
        rows += size * LANES
        offset += length
    t = job.quota.depth[place] if job.quota.depth else 0
    while t < job.count and not met:
        together = TOGETHER if t + TOGETHER <= job.count else 1
        if together == 1:
            out[t] = dot(kernel, job.targets[t], job.length)
        else:
            several_dots(kernel, job.targets + t, job.length, out + t)
        for i in range(t, t + together):
            out[i] = max(out[i], 0.0)
            met = quota_met(&job.quota, place, i, out[i], &gained)
        t += together
