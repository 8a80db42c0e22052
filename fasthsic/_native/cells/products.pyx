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
from fasthsic._native.cells.sorting cimport SortingBuffers, carve_sorting, sort_column
from fasthsic._native.cells.spectrum cimport Spectrum, carve_spectrum, find_means, measure
from fasthsic._native.reading.chunks cimport Chunk, ColumnLimits, Entries, visit_columns
from fasthsic._native.reading.quotas cimport Quota, Quotas, first_target, quota_met, quota_of
from fasthsic._native.simd cimport LANES

PANEL_WIDTH = LANES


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


cdef struct Job:
    ColumnLimits limits
    TargetList targets
    Py_ssize_t first_panel, last_panel, n_basis
    const Py_ssize_t* selection
    Quota quota
    double* norms  # in and out: for each column of the chunk, 0 until known; or NULL
    double* out  # (selected columns, targets), 0 on entry
    double* facts  # (selected columns, 2), 0 on entry; or NULL

cdef struct Buffers:
    SortingBuffers sorting
    SortedColumn column
    Spectrum spectrum
    ProductBuffers products


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>out
    carve_sorting(arena, job.limits, &buffers.sorting, &buffers.column)
    carve_spectrum(arena, job.limits.n, job.n_basis, &buffers.spectrum)
    carve_products(arena, job.limits.n, &job.targets, &buffers.products)


cdef void compare_column(void* data, Py_ssize_t index, Entries* entries,
                         void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef SortedColumn* column = &buffers.column
    cdef Spectrum* spectrum = &buffers.spectrum
    cdef double* out = job.out + index * job.targets.count
    cdef double* known_norm = job.norms + job.selection[index] if job.norms else NULL
    cdef double gained = 0, product
    cdef Py_ssize_t t
    sort_column(entries, &buffers.sorting, column)
    if job.facts:
        job.facts[2 * index] = column.sigma
        if column.form == CATEGORICAL:
            job.facts[2 * index + 1] = sqrt(column.group_count - 1)
    if not has_kernel(column):
        out[0] = NAN if column.form == INVALID else 0
        return
    if known_norm and known_norm[0] > 0 and job.n_basis == 0:
        spectrum.norm = known_norm[0]
        if column.form == NUMERIC and has_gaps(column):  # else products need only the norm
            find_means(column, spectrum)
    else:
        measure(column, spectrum)
        if known_norm:
            known_norm[0] = spectrum.norm
    for t in range(first_target(&job.quota, index), job.targets.count):
        product = target_product(column, spectrum, job.targets.items + t, job.first_panel,
                                 job.last_panel, &buffers.products)
        out[t] = product / spectrum.norm if spectrum.norm else 0
        if quota_met(&job.quota, index, t, out[t], &gained):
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
        self.arrays, self.frozen = [], FrozenTargets()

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
        elif array.ndim == 1:
            target.kind, n, missing = CLASSES, len(array), array < 0
            if missing.any():
                owner = (set_classes(array + 1, &target.classes),
                         set_classes(missing.astype(np.int32), &target.gaps))
            else:
                owner = set_classes(array, &target.classes)
        else:
            target.kind, n, owner = PANELS, array.shape[1], array
            if len(array):
                panels = array
                target.panels = PanelTarget(&panels[0, 0, 0], panels.shape[0])
        self.frozen = self.frozen.extended(target, n, owner)
        self.arrays.append(array)

    def compare(self, Chunk chunk, const Py_ssize_t[::1] selection, Py_ssize_t n_basis,
                Py_ssize_t first_panel, Py_ssize_t last_panel,
                Quotas quotas=None, double[::1] norms=None, double[:, ::1] facts=None):
        """(selected columns, targets): the part of NHSIC in a range of panels.

        Other targets count as panel 0. Targets that `quotas` skips get 0, and an invalid
        column gets NaN for target 0. `norms` (chunk.d,) keeps work from one call to the next.
        `facts` (selected columns, 2), zeros on entry, gets each one's sigma and, for categories,
        the trace of their normalised kernel.
        """
        cdef FrozenTargets frozen = self.frozen
        cdef Py_ssize_t panels = 0, t
        result = np.zeros((selection.shape[0], frozen.view.count))
        if not result.size:
            return result
        frozen.check_rows(chunk.n)
        cdef double[:, ::1] out = result
        cdef Job job = Job(chunk.limits, frozen.view, first_panel, last_panel, n_basis,
                           &selection[0], quota_of(quotas, selection.shape[0]), NULL, &out[0, 0],
                           NULL)
        if facts is not None:
            job.facts = &facts[0, 0]
        if norms is not None:
            job.norms = &norms[0]
        # Rough times, which only size the tasks.
        for t in range(0 if quotas is None else quotas.mean_depth, job.targets.count):
            if job.targets.items[t].kind == PANELS:
                panels += max(0, min(last_panel, job.targets.items[t].panels.count) - first_panel)
            else:
                panels += 4
        visit_columns(compare_column, &job, chunk, selection, 6 + 1.5 * panels,
                      500 + 150 * panels + 20 * job.targets.most_classes,
                      Scratch(sizeof(Buffers), carve, &job))
        return result
