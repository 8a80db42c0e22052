"""The centred product C = G'HF = G'F - n mean(G) mean(F)' of two banded factors, never held whole.

Measures need its squared norm, which is tr(KHLH). Gradients also need a form h_i' C (f_i - mean(F))
for each row, where h_i has the band of g_i. Both add up over the entries of C, so C is taken a
strip at a time (see strips.pyx), and a strip a part at a time, each of some adjacent columns.

Entries are centred one by one, so nothing cancels in the norm. Those outside a strip's columns are
products of two means, and enter through one number: `unreached`, the sum of F's squared means
in the other columns.
"""

import numpy as np

cimport cython
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.blas cimport matmul
from fasthsic._native.factors.banded cimport ROWS_AT_ONCE, Banded
from fasthsic._native.factors.moments cimport Features, MomentBuffers, add_by_moments, take_moments
from fasthsic._native.factors.strips cimport Halves, Range, Strip, Strips, halve
from fasthsic._native.runtime cimport Workspace, allocate, ordered_sum, run_tasks
from fasthsic._native.simd cimport dot
from fasthsic._native.sums cimport Sum, accumulate, value_of

cdef enum:
    PART_ENTRIES = 1 << 16  # 512 KB, which stays in the second cache
    # A strip with over one in this many rows is long: as a single task it would leave threads idle,
    # so they share its rows instead.
    LONG_STRIP = 16
    LONG_RUN = 40  # rows on two grids, from which their moments save more than they cost


cdef inline Sum add_squares(Sum total, double sign, const double* values,
                            Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        accumulate(&total, sign * values[j] * values[j])
    return total


cdef struct Job:
    void* f  # Banded
    void* g
    bint on_grids  # both
    Py_ssize_t n, f_width, g_width
    const Strip* strips
    const Py_ssize_t* rows  # (listed,), with the next two: see strips.pxd
    const Py_ssize_t* g_starts
    const Py_ssize_t* columns
    const double* f_means  # (f.rank,)
    const double* g_means  # (g.rank,), weighted as the rows are
    Sum f_mean_squares
    const double* weights  # (n,), or NULL for ones
    const double* signs  # (g.rank,): h = signs * g; or NULL: h is the derivative of g
    Py_ssize_t counted  # the norm is over this many features of G
    double row_ns
    double* norms  # out, (strips,)
    double* forms  # out, (listed,), or NULL for the norm alone

cdef struct Sizes:  # the greatest among some strips
    Py_ssize_t f_width, g_width, rows, height, part_columns, part_entries

cdef struct Bands:
    double* f  # (rows, f_width)
    double* g  # (rows, g_width)
    double* images  # (rows, g_width): C f_i, in the band of g_i
    MomentBuffers moments

cdef struct Buffers:
    Bands bands
    double* cross  # (height, part's columns): a part of G'F, then of C
    double* f_means  # (part's columns,)
    double* offsets  # (height,): the strip's rows of C mean(F)


cdef void carve_bands(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Sizes* most = <const Sizes*>data
    cdef Bands* bands = <Bands*>out
    cdef Py_ssize_t rows = min(most.rows, <Py_ssize_t>ROWS_AT_ONCE)
    bands.f = take_doubles(arena, rows * most.f_width)
    bands.g = take_doubles(arena, rows * most.g_width)
    bands.images = take_doubles(arena, rows * most.g_width)
    bands.moments = take_moments(arena)


cdef void carve_buffers(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Sizes* most = <const Sizes*>data
    cdef Buffers* buffers = <Buffers*>out
    carve_bands(most, arena, &buffers.bands)
    buffers.cross = take_doubles(arena, most.part_entries)
    buffers.f_means = take_doubles(arena, most.part_columns)
    buffers.offsets = take_doubles(arena, most.height)


cdef inline bint is_long(const Job* job, const Strip* strip) noexcept nogil:
    return (strip.features.stop - strip.features.first) * LONG_STRIP > job.n


cdef inline Py_ssize_t widest_part(const Job* job, Py_ssize_t height) noexcept nogil:
    return max(PART_ENTRIES // height, 2 * job.f_width - 1)  # `halve` needs two bands


cdef Sizes greatest_sizes(const Job* job, Py_ssize_t count, bint long_strips) noexcept:
    cdef Sizes most = Sizes(job.f_width, job.g_width, 0, 0, 0, 0)
    cdef const Strip* strip
    cdef Py_ssize_t index, height, columns
    for index in range(count):
        strip = job.strips + index
        if is_long(job, strip) == long_strips:
            height = strip.features.high - strip.features.low
            columns = min(strip.columns, widest_part(job, height))
            most.rows = max(most.rows, strip.features.stop - strip.features.first)
            most.height = max(most.height, height)
            most.part_columns = max(most.part_columns, columns)
            most.part_entries = max(most.part_entries, height * columns)
    return most


cdef struct Part:
    const Job* job
    const Strip* strip
    Range columns
    const double* cross  # or NULL, for forms that lack only their term in the offsets
    const double* offsets  # NULL until the strip's last part has completed them

cdef struct Run:  # adjacent listed rows with the same two bands, clipped to a part
    Py_ssize_t rows, height, width
    Py_ssize_t g_skipped, f_skipped  # features of each band that lie before the part
    Py_ssize_t top, left  # where the rest starts in the part


cdef inline Run run_from(const Part* part, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = part.job
    cdef Range features = part.strip.features
    cdef Py_ssize_t g_start = job.g_starts[first], column = job.columns[first], end = first + 1
    cdef Py_ssize_t top = max(g_start, features.low), left = max(column, part.columns.low)
    while end < stop and job.g_starts[end] == g_start and job.columns[end] == column:
        end += 1
    return Run(end - first, min(g_start + job.g_width, features.high) - top,
               min(column + job.f_width, part.columns.high) - left, top - g_start, left - column,
               top - features.low, left - part.columns.low)


cdef inline Py_ssize_t rows_before_long_run(const Part* part, Py_ssize_t first, Py_ssize_t last,
                                            Py_ssize_t stop) noexcept nogil:
    """How many of the listed rows from `first` to `last - 1` come before a long run starts."""
    cdef Py_ssize_t end = first, rows = 0
    while end + rows < last and rows < LONG_RUN:
        end += rows
        rows = run_from(part, end, min(end + LONG_RUN, stop)).rows
    return (end if rows == LONG_RUN else last) - first


cdef void add_products(void* data, Py_ssize_t first, Py_ssize_t stop, double* cross,
                       void* scratch) noexcept nogil:
    """cross += sum of weight_i g_i f_i', over these of a part's rows, counted from its first."""
    cdef const Part* part = <Part*>data
    cdef const Job* job = part.job
    cdef Bands* bands = <Bands*>scratch
    cdef Py_ssize_t stride = part.columns.high - part.columns.low, start, count, i, j
    cdef double weight
    cdef Run run
    start, stop, count = first + part.columns.first, stop + part.columns.first, 0
    while start + count < stop:
        start += count
        run = run_from(part, start, stop if job.on_grids else start + 1)
        if run.rows >= LONG_RUN:
            add_by_moments(Features(&(<Banded>job.g).position[0], run.g_skipped, run.height),
                           Features(&(<Banded>job.f).position[0], run.f_skipped, run.width),
                           job.rows + start, run.rows, cross + run.top * stride + run.left, stride,
                           bands.moments)
            count = run.rows
            continue
        count = min(<Py_ssize_t>ROWS_AT_ONCE, stop - start)
        count = rows_before_long_run(part, start, start + count, stop) if job.on_grids else count
        (<Banded>job.f).fill(job.rows + start, count, bands.f)
        (<Banded>job.g).fill(job.rows + start, count, bands.g)
        if job.weights:
            for i in range(count):
                weight = job.weights[job.rows[start + i]]
                for j in range(job.g_width):
                    bands.g[i * job.g_width + j] *= weight
        i = 0
        while i < count:
            run = run_from(part, start + i, start + count)
            matmul(True, False, run.height, run.width, run.rows, 1,
                   bands.g + i * job.g_width + run.g_skipped, job.g_width,
                   bands.f + i * job.f_width + run.f_skipped, job.f_width, 1,
                   cross + run.top * stride + run.left, stride)
            i += run.rows


cdef void add_forms(void* data, Py_ssize_t task, int thread, void* scratch) noexcept nogil:
    """forms[i] += h_i' (cross f_i - offsets), for ROWS_AT_ONCE of a part's rows."""
    cdef const Part* part = <Part*>data
    cdef const Job* job = part.job
    cdef Bands* bands = <Bands*>scratch
    cdef Py_ssize_t start = part.columns.first + task * ROWS_AT_ONCE, done = 0, i, j
    cdef Py_ssize_t count = min(<Py_ssize_t>ROWS_AT_ONCE, part.columns.stop - start)
    cdef Py_ssize_t stride = part.columns.high - part.columns.low
    cdef double* h
    cdef Run run
    (<Banded>job.g).fill(job.rows + start, count, bands.g)
    if part.cross:
        (<Banded>job.f).fill(job.rows + start, count, bands.f)
    while done < count:
        run = run_from(part, start + done, start + count)
        if part.cross:
            matmul(False, True, run.rows, run.height, run.width, 1,
                   bands.f + done * job.f_width + run.f_skipped, job.f_width,
                   part.cross + run.top * stride + run.left, stride, 0,
                   bands.images + done * job.g_width, job.g_width)
        for i in range(done, done + run.rows):
            h = bands.g + i * job.g_width
            if job.signs:
                for j in range(job.g_width):
                    h[j] *= job.signs[job.g_starts[start + i] + j]
            else:
                (<Banded>job.g).differentiate(job.rows[start + i], h)
            h += run.g_skipped
            if part.cross:
                job.forms[start + i] += dot(h, bands.images + i * job.g_width, run.height)
            if part.offsets:
                job.forms[start + i] -= dot(h, part.offsets + run.top, run.height)
        done += run.rows


cdef int products_on_threads(Part* part, Py_ssize_t entries, double* cross) except -1 with gil:
    cdef Sizes most = Sizes(part.job.f_width, part.job.g_width, ROWS_AT_ONCE, 0, 0, 0)
    cdef const double[::1] total = ordered_sum(
        add_products, part, part.columns.stop - part.columns.first,
        part.job.row_ns / (3 if part.job.on_grids else 1), entries,  # most rows go by moments
        Scratch(sizeof(Bands), carve_bands, &most))
    memcpy(cross, &total[0], entries * sizeof(double))
    return 0


cdef int forms_on_threads(Part* part, Py_ssize_t tasks) except -1 with gil:
    cdef Sizes most = Sizes(part.job.f_width, part.job.g_width, ROWS_AT_ONCE, 0, 0, 0)
    return run_tasks(add_forms, part, tasks, ROWS_AT_ONCE * part.job.row_ns,
                     Scratch(sizeof(Bands), carve_bands, &most))


cdef int find_forms(Part* part, Bands* bands) except -1 nogil:
    cdef Py_ssize_t rows = part.columns.stop - part.columns.first, task
    cdef Py_ssize_t tasks = (rows + ROWS_AT_ONCE - 1) // ROWS_AT_ONCE
    if is_long(part.job, part.strip):
        return forms_on_threads(part, tasks)
    for task in range(tasks):
        add_forms(part, task, 0, bands)
    return 0


cdef void gather_means(const Job* job, Range columns, double* out) noexcept nogil:
    """F's means at a part's columns. Each row's band supplies those past the band before."""
    cdef Py_ssize_t done = columns.low, i, end, feature
    for i in range(columns.first, columns.stop):
        end = min(job.columns[i] + job.f_width, columns.high)
        if end > done:
            feature = (<Banded>job.f).start[job.rows[i]] + done - job.columns[i]
            memcpy(out + done - columns.low, job.f_means + feature, (end - done) * sizeof(double))
            done = end


cdef int take_columns(const Job* job, Py_ssize_t index, Range columns, Sum* unreached,
                      Buffers* buffers) except -1 nogil:
    """Add some columns of strip `index` to its norm and forms, as one part or as several.

    `unreached` (in and out) loses these columns. It is complete, and so are the offsets, only at
    the strip's last column.
    """
    cdef const Strip* strip = job.strips + index
    cdef Py_ssize_t low = strip.features.low, height = strip.features.high - low
    cdef Py_ssize_t width = columns.high - columns.low, k, j
    cdef Part part = Part(job, strip, columns, buffers.cross, NULL)
    cdef bint last = columns.high == strip.columns
    cdef double g_sum, outside, norm = 0
    cdef double* entries
    cdef Halves halves
    if width > widest_part(job, height):
        halves = halve(columns, job.columns, job.f_width)
        take_columns(job, index, halves.lower, unreached, buffers)
        return take_columns(job, index, halves.upper, unreached, buffers)

    if is_long(job, strip):
        products_on_threads(&part, height * width, buffers.cross)
    else:
        memset(buffers.cross, 0, height * width * sizeof(double))
        add_products(&part, 0, columns.stop - columns.first, buffers.cross, &buffers.bands)
    gather_means(job, columns, buffers.f_means)
    unreached[0] = add_squares(unreached[0], -1, buffers.f_means, width)
    outside = value_of(unreached[0]) if last else 0
    # C[k, j] = cross[k, j] - n g_means[k] f_means[j], where cross is 0 outside the strip's columns.
    for k in range(height):
        entries, g_sum = buffers.cross + k * width, job.n * job.g_means[low + k]
        for j in range(width):
            entries[j] -= g_sum * buffers.f_means[j]
        if low + k < job.counted:
            norm += dot(entries, entries, width) + g_sum * g_sum * outside
        if job.forms:
            buffers.offsets[k] += dot(entries, buffers.f_means, width) - g_sum * outside
    job.norms[index] += norm
    if job.forms == NULL:
        return 0

    part.offsets = buffers.offsets if last else NULL
    find_forms(&part, &buffers.bands)
    if last and columns.first > strip.features.first:  # the rows that only earlier parts held
        part.cross = NULL
        part.columns.first, part.columns.stop = strip.features.first, columns.first
        find_forms(&part, &buffers.bands)
    return 0


cdef int take_strip(const Job* job, Py_ssize_t index, Buffers* buffers) except -1 nogil:
    cdef const Strip* strip = job.strips + index
    cdef Range columns = Range(0, strip.columns, strip.features.first, strip.features.stop)
    cdef Sum unreached = job.f_mean_squares
    memset(buffers.offsets, 0, (strip.features.high - strip.features.low) * sizeof(double))
    return take_columns(job, index, columns, &unreached, buffers)


cdef void take_short_strip(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>data
    if not is_long(job, job.strips + index):  # only a long strip can raise
        take_strip(job, index, <Buffers*>scratch)


@cython.final
cdef class CentredProduct:
    """C = G'HF, in time and memory linear in n. Results are the same at any thread count."""

    cdef Banded f, g
    cdef Strips strips
    cdef Job plain  # with no weights, and no outputs yet

    def __init__(self, Banded f, Banded g):
        cdef Strips strips = Strips(f, g)
        self.f, self.g, self.strips = f, g, strips
        self.plain = Job(
            f=<void*>f, g=<void*>g, on_grids=f.position is not None and g.position is not None,
            n=f.n, f_width=f.width, g_width=g.width, strips=strips.strips,
            rows=&strips.rows[0], g_starts=&strips.g_starts[0], columns=&strips.columns[0],
            f_means=&f.means[0], g_means=&g.means[0],
            f_mean_squares=add_squares(Sum(0, 0), 1, &f.means[0], f.rank),
            weights=NULL, signs=NULL, counted=g.rank,
            row_ns=5 + 0.06 * f.width * g.width + 0.5 * (f.width + g.width), norms=NULL, forms=NULL)

    cdef tuple run(self, Job job, bint with_forms):
        cdef Py_ssize_t count = self.strips.count, short_count = 0, index
        cdef double short_ns = 0
        cdef Range features
        norms, forms = np.zeros(count), np.zeros(self.strips.rows.shape[0] if with_forms else 1)
        cdef double[::1] norm_view = norms, form_view = forms
        job.norms, job.forms = &norm_view[0], &form_view[0] if with_forms else NULL
        cdef Sizes most = greatest_sizes(&job, count, True)
        cdef Scratch scratch = Scratch(sizeof(Buffers), carve_buffers, &most)
        cdef Workspace workspace = allocate(scratch, 1)
        for index in range(count):
            features = job.strips[index].features
            if is_long(&job, job.strips + index):
                with nogil:
                    take_strip(&job, index, <Buffers*>workspace.of(0))
            else:
                short_count += 1
                short_ns += (job.row_ns * (features.stop - features.first)
                             + 0.3 * (features.high - features.low) * job.strips[index].columns)
        workspace = None
        if short_count:
            most = greatest_sizes(&job, count, False)
            short_ns *= 2 if with_forms else 1
            run_tasks(take_short_strip, &job, count, short_ns / count, scratch)
        return float(norms.sum()), np.bincount(self.strips.rows, forms) if with_forms else None

    def norm(self):
        """|C|^2."""
        return self.run(self.plain, False)[0]

    def norm_and_slopes(self):
        """|C|^2, and d_i' C (f_i - mean(F)) for each row's derivative d_i of G on its grid."""
        return self.run(self.plain, True)

    def weighted_forms(self, const double[::1] weights, const double[::1] g_means,
                       const double[::1] signs, Py_ssize_t counted):
        """|C[:counted]|^2 and each (signs * g_i)' C (f_i - mean(F)), for C = G' diag(weights) HF.

        `weights` is (n,); `signs` is (g.rank,), and so is `g_means`, which is G' weights / n.
        """
        cdef Job job = self.plain
        job.weights, job.g_means, job.signs = &weights[0], &g_means[0], &signs[0]
        job.counted = counted
        return self.run(job, True)


def centred_cross_norm(Banded left, Banded right):
    """tr(KHLH) for the kernels of two factors."""
    # With the greater rank as G there are more strips for threads to share.
    f, g = (left, right) if left.rank <= right.rank else (right, left)
    return CentredProduct(f, g).norm()
