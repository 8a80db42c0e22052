"""A list of targets, and NHSIC between it and the columns of a chunk.

A target is held as panels (panels.pyx), as classes (classes.pyx) or on cells (cell_pairs.pyx).
"""

import numpy as np

from libc.math cimport NAN, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, Scratch
from fasthsic._native.cells.cell_pairs cimport (
    carve_cell_pairs, cell_pair_product, prepare_cell_target,
)
from fasthsic._native.cells.classes cimport ClassTarget, carve_classes, class_product
from fasthsic._native.cells.column cimport (
    CATEGORICAL, INVALID, NUMERIC, Group, SortedColumn, gap_indicator, has_gaps, has_kernel,
)
from fasthsic._native.cells.panels cimport PanelTarget, carve_panels, panel_product
from fasthsic._native.cells.pool cimport Pool
from fasthsic._native.cells.sketch cimport (
    LEADING, MOST_SKETCHED_ROWS, Sketch, carve_sketch, leading_of_panels, leading_on_cells,
    sketch_bound, sketch_column,
)
from fasthsic._native.cells.sorting cimport SortingBuffers, carve_sorting, sort_column
from fasthsic._native.cells.spectrum cimport Spectrum, carve_spectrum, find_means, measure
from fasthsic._native.reading.chunks cimport Chunk, ColumnLimits, Entries, visit_columns
from fasthsic._native.reading.facts cimport KernelFacts
from fasthsic._native.reading.stopping cimport StopRule, Stopping, may_stop, rule_of
from fasthsic._native.runtime cimport max_threads
from fasthsic._native.simd cimport LANES, round_up

PANEL_WIDTH = LANES
cdef KernelFacts NOTHING_KNOWN = KernelFacts(0, 0, 0, 0)


cdef void carve_products(Arena* arena, Py_ssize_t n, const TargetList* targets,
                         ProductBuffers* buffers) noexcept nogil:
    carve_panels(arena, n, &buffers.panels)
    if targets.most_classes:
        carve_classes(arena, n, targets.most_classes, &buffers.classes)
    if targets.most_cells:
        carve_cell_pairs(arena, n, targets.most_cells, &buffers.cell_pairs)


cdef double target_product(const SortedColumn* column, const Spectrum* spectrum,
                           const AnyTarget* target, Py_ssize_t first_panel, Py_ssize_t last_panel,
                           const ProductBuffers* buffers) noexcept nogil:
    """NHSIC times the column's norm, over a range of panels. Other targets count as panel 0.

    The centred delta kernel of categories with gaps, on either side, is that with the gaps as one
    more category, less that of whether a row is missing.
    """
    cdef SortedColumn whole, indicator
    cdef Group[2] groups
    cdef double product
    if column.form == CATEGORICAL and has_gaps(column):
        whole, indicator = column[0], gap_indicator(column, groups)
        whole.group_count, whole.observed = column.group_count + 1, column.n
        product = target_product(&whole, spectrum, target, first_panel, last_panel, buffers)
        product -= target_product(&indicator, spectrum, target, first_panel, last_panel, buffers)
        return max(product, 0.0)
    if target.kind == PANELS:
        return panel_product(column, spectrum, &target.panels, first_panel, last_panel,
                             &buffers.panels)
    if first_panel > 0:
        return 0
    if target.kind == CELLS:
        return cell_pair_product(column, spectrum.means, &target.cells, &buffers.cell_pairs)
    product = class_product(column, spectrum, &target.classes, &buffers.classes)
    if not target.gaps.count:
        return product
    product *= sqrt(target.classes.count - 1)
    product -= class_product(column, spectrum, &target.gaps, &buffers.classes)
    return max(product, 0.0) / sqrt(target.classes.count - 2)


cdef enum:
    LEAST_SHARE = 6  # of a column's targets, for a thread that must sort the column again

cdef enum Tier:
    BOUND  # a cheap lower bound
    REST
    WHOLE

cdef struct Job:
    ColumnLimits limits
    TargetList targets
    Tier tier
    Py_ssize_t n_basis
    const Py_ssize_t* selection
    Py_ssize_t shares  # how often `selection` repeats each column, for threads to share its targets
    const Py_ssize_t* firsts  # (selected columns,): the first target of each; or NULL for 0
    StopRule rule
    KernelFacts* known  # in and out: for each column of the chunk; or NULL
    double* out  # (selected columns, targets), 0 on entry
    KernelFacts* facts  # (selected columns,), 0 on entry; or NULL

cdef struct Buffers:
    SortingBuffers sorting
    SortedColumn column
    Spectrum spectrum
    ProductBuffers products
    Sketch sketch


cdef inline bint may_sketch(const Job* job) noexcept nogil:
    """A sketch is a part of the full kernel, and may be no part of Nystrom's."""
    return job.tier != WHOLE and job.n_basis == 0 and job.limits.n <= MOST_SKETCHED_ROWS


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>out
    carve_sorting(arena, job.limits, &buffers.sorting, &buffers.column)
    carve_spectrum(arena, job.limits.n, job.n_basis, &buffers.spectrum)
    carve_products(arena, job.limits.n, &job.targets, &buffers.products)
    if may_sketch(job):
        carve_sketch(arena, job.limits.n, &buffers.sketch)


cdef bint sort_and_measure(const Job* job, Entries* entries, double norm,
                           Buffers* buffers) noexcept nogil:
    """Get a column ready for `target_product`, given its norm or 0; False if its kernel is 0."""
    cdef SortedColumn* column = &buffers.column
    buffers.spectrum.norm = 0
    sort_column(entries, &buffers.sorting, column)
    if not has_kernel(column):
        return False
    if norm > 0 and job.n_basis == 0:
        buffers.spectrum.norm = norm
        if column.form == NUMERIC and has_gaps(column):  # else products need only the norm
            find_means(column, &buffers.spectrum)
    else:
        measure(column, &buffers.spectrum)
    return buffers.spectrum.norm != 0


cdef inline double tier_of(Tier tier, const AnyTarget* target, double sketched_norm,
                           const Buffers* buffers) noexcept nogil:
    """One tier of NHSIC. The bound is from a sketch with a norm, or else from the first panels."""
    cdef Py_ssize_t leading_panels = round_up(LEADING, LANES) // LANES
    cdef Py_ssize_t first = leading_panels if tier == REST else 0
    cdef double bound = 0
    if sketched_norm and target.leading:
        first, bound = 0, sketch_bound(&buffers.sketch, target.leading, sketched_norm)
        if tier == BOUND:
            return bound
    return target_product(&buffers.column, &buffers.spectrum, target, first,
                          leading_panels if tier == BOUND else ALL_PANELS,
                          &buffers.products) / buffers.spectrum.norm - bound


cdef void compare_column(void* data, Py_ssize_t place, Entries* entries,
                         void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef const SortedColumn* column = &buffers.column
    cdef Py_ssize_t index = place // job.shares, share = place % job.shares
    cdef Py_ssize_t first = job.firsts[index] if job.firsts else 0
    cdef Py_ssize_t shares = min(job.shares, 1 + (job.targets.count - first) // LEAST_SHARE), t
    cdef double* out = job.out + index * job.targets.count
    cdef KernelFacts known = job.known[job.selection[place]] if job.known else NOTHING_KNOWN
    cdef bint sketched = known.approximate_norm > 0 and may_sketch(job) and not entries.rows, varies
    cdef double gained = 0
    if share >= shares:
        return
    if sketched:
        sketch_column(entries, &buffers.sketch)
    if not (sketched and job.tier == BOUND and job.targets.most_classes == 0):
        varies = sort_and_measure(job, entries, known.norm, buffers)
        if job.known and job.shares == 1:
            job.known[job.selection[place]].norm = buffers.spectrum.norm
        if job.facts:
            job.facts[index] = KernelFacts(
                sigma=column.sigma, norm=buffers.spectrum.norm, approximate_norm=0,
                trace=buffers.spectrum.norm if column.form == CATEGORICAL else 0)
        if not varies:
            out[0] = NAN if column.form == INVALID else 0
            return
    for t from first + share <= t < job.targets.count by shares:
        out[t] = tier_of(job.tier, job.targets.items + t, known.approximate_norm if sketched else 0,
                         buffers)
        if may_stop(&job.rule, index, t, out[t], &gained):
            break


cdef class FrozenTargets:
    """Some targets, which never change, and the owners of their memory.

    Whoever keeps pointers to targets holds one of these, so a later `append` cannot move them.
    """

    def __init__(self):
        self.items, self.owners = b"", ()

    cdef FrozenTargets extended(self, AnyTarget target, Py_ssize_t n, owner):
        self.check_rows(n)
        cdef FrozenTargets longer = FrozenTargets()
        longer.n, longer.owners = n, self.owners + (owner,)
        longer.items = self.items + (<char*>&target)[:sizeof(AnyTarget)]
        longer.view = TargetList(<const AnyTarget*><const char*>longer.items, self.view.count + 1,
                                 max(self.view.most_classes, target.classes.count),
                                 max(self.view.most_cells, target.cells.cells))
        return longer

    cdef int check_rows(self, Py_ssize_t n) except -1:
        if self.view.count and n != self.n:
            raise ValueError(f"the targets have {self.n:,} rows, not {n:,}")
        return 0


cdef object set_classes(const int32_t[::1] codes, ClassTarget* target):
    """Fill `target`, and return what must be kept alive for it."""
    cdef const double[::1] sizes = np.bincount(codes).astype(np.float64)
    target[0] = ClassTarget(&codes[0], &sizes[0], sizes.shape[0])
    return codes, sizes


cdef class Targets:
    """A growing list of target kernels."""

    def __init__(self):
        self.arrays, self.frozen, self.pool = [], FrozenTargets(), Pool()

    def __len__(self):
        return len(self.arrays)

    def append(self, array):
        """Add a target, given in one of three ways.

        - Panels, (panels, n, PANEL_WIDTH).
        - The int32 codes (n,) of two or more classes, none of them empty; -1 is missing.
        - A pair: its coordinates (n,) on cells, and |G'HG|_F.
        """
        cdef AnyTarget target
        cdef const double[:, :, ::1] panels
        memset(&target, 0, sizeof(target))
        if isinstance(array, tuple):
            target.kind, n = CELLS, len(array[0])
            owner = prepare_cell_target(array[0], array[1], &target.cells)
            if n <= MOST_SKETCHED_ROWS:
                target.leading = leading_on_cells(array[0], array[1], self.pool)
        elif array.ndim == 1:
            target.kind, n, missing = CLASSES, len(array), array < 0
            if missing.any():
                owner = (set_classes(array + 1, &target.classes),
                         set_classes(missing.astype(np.int32), &target.gaps))
            else:
                owner = set_classes(array, &target.classes)
        else:
            target.kind, n, panels = PANELS, array.shape[1], array
            owner = array
            if n <= MOST_SKETCHED_ROWS:
                target.leading = leading_of_panels(panels, self.pool)
            if len(array):
                target.panels = PanelTarget(&panels[0, 0, 0], panels.shape[0])
        self.frozen = self.frozen.extended(target, n, (owner, self.pool))
        self.arrays.append(array)

    def compare(self, Chunk chunk, const Py_ssize_t[::1] selection, Py_ssize_t n_basis,
                tier=None, Stopping stopping=None, KernelFacts[::1] known=None,
                KernelFacts[::1] facts=None):
        """(selected columns, targets): NHSIC; or a cheap lower bound, tier 0; or the rest, tier 1.

        Targets that `stopping` skips get 0, and an invalid column gets NaN for target 0. `known`
        (chunk.d,) keeps norms from one call to the next. Only the whole NHSIC fills `facts`.
        """
        cdef FrozenTargets frozen = self.frozen
        cdef Py_ssize_t[::1] repeated
        cdef double panels = 0
        cdef Py_ssize_t t
        result = np.zeros((selection.shape[0], frozen.view.count))
        if not result.size:
            return result
        frozen.check_rows(chunk.n)
        cdef double[:, ::1] out = result
        cdef StopRule rule = rule_of(stopping, selection.shape[0])
        cdef Job job = Job(chunk.limits, frozen.view, WHOLE if tier is None else tier, n_basis,
                           NULL, 1, rule.depth, rule, NULL, &out[0, 0], NULL)
        if job.tier == REST and rule.weights == NULL and selection.shape[0] < 4 * max_threads():
            job.shares = min(max_threads(), 1 + job.targets.count // LEAST_SHARE)
            job.rule.depth, repeated = NULL, np.empty(selection.shape[0] * job.shares, np.intp)
            for t in range(repeated.shape[0]):
                repeated[t] = selection[t // job.shares]
            selection = repeated
        job.selection = &selection[0]
        if facts is not None:
            job.facts = &facts[0]
        if known is not None:
            job.known = &known[0]
        # Rough times, which only size the tasks.
        for t in range(0 if stopping is None else stopping.mean_depth, job.targets.count):
            if job.targets.items[t].kind != PANELS:
                panels += 6
            else:
                panels += 0.7 if job.tier == BOUND else 1.5 * job.targets.items[t].panels.count
        visit_columns(compare_column, &job, chunk, selection, 5 + panels / job.shares,
                      800 + 60 * panels / job.shares + 20 * job.targets.most_classes,
                      Scratch(sizeof(Buffers), carve, &job))
        if rule.depth and not job.rule.depth:
            for t in range(len(result)):
                rule.depth[t] = job.targets.count
        return result
