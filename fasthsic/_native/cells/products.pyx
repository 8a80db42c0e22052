"""NHSIC between columns and target kernels: the hot loop of selection and screening.

A target is classes, a long column (see `grid_products`), or a centred factor G with |G'G|_F = 1,
stored as panels of PANEL_WIDTH columns: (panels, n, PANEL_WIDTH). Each panel adds
|F'G_panel|^2 >= 0, so leaving some out gives a lower bound.
"""

import numpy as np

from libc.math cimport NAN, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.cells.sorting cimport (
    BAND, CATEGORICAL, CONSTANT, INVALID, POWERS, Design, Group, band_polynomials,
    build_design, design_size, mirrored_features, most_features,
)
from fasthsic._native.cells.spectrum cimport measure
from fasthsic._native.reading.chunks cimport Chunk, Entries, Quotas, Quota, quota_met, visit_columns
from fasthsic._native.cells.cell_pairs cimport grid_product, grid_scratch, prepare_grid
from fasthsic._native.simd cimport (
    LANES, dot, lane_sum, load, prefetch, splat, store, vec,
)

cdef enum:
    TOGETHER = 4  # panels
    STRETCH = 1024  # rows

PANEL_WIDTH = LANES
cdef const double* POLYNOMIALS = band_polynomials()


cdef inline void cell_moments(const Design* design, Py_ssize_t start, Py_ssize_t stop,
                              const double* panel, Py_ssize_t ahead, vec* sums) noexcept nogil:
    """sums[p] = the sum of u^p g over a stretch of a cell."""
    cdef const double* u = design.powers
    cdef Py_ssize_t stride = design.stride, i, p
    cdef vec g, high
    for p in range(POWERS):
        sums[p] = splat(0)
    for i in range(start, stop):
        g = load(panel + <Py_ssize_t>design.order[i] * LANES)
        if ahead:
            prefetch(panel + (<Py_ssize_t>design.order[i] + ahead) * LANES)
        high = g * u[3 * stride + i]
        sums[0] += g
        sums[4] += high
        for p in range(3):
            sums[1 + p] += g * u[p * stride + i]
            sums[5 + p] += high * u[p * stride + i]


cdef inline vec point_sum(const int32_t* rows, Py_ssize_t count,
                          const double* panel) noexcept nogil:
    cdef Py_ssize_t i, u, whole = count - count % 4
    cdef vec[4] sums
    for u in range(4):
        sums[u] = splat(0)
    for i in range(0, whole, 4):
        for u in range(4):
            sums[u] += load(panel + <Py_ssize_t>rows[i + u] * LANES)
    for i in range(whole, count):
        sums[0] += load(panel + <Py_ssize_t>rows[i] * LANES)
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline void add_point(const Design* design, Py_ssize_t g, vec total,
                           vec* cross) noexcept nogil:
    cdef const double* features = design.point_features + (g - design.cells) * BAND
    cdef Py_ssize_t j
    if design.form == CATEGORICAL:  # its only feature, and the sum of squares in its place
        cross[0] += total * total * (1.0 / design.groups[g].count)
    else:
        for j in range(BAND):
            cross[design.groups[g].band + j] += total * features[j]


cdef inline void add_cells(const Design* design, Py_ssize_t stretch, Py_ssize_t stretches,
                           const double* panel, vec* cross, vec* listed) noexcept nogil:
    cdef vec[POWERS] sums
    cdef vec[2] mirrored
    cdef const Group* cell
    cdef Py_ssize_t start, stop, band, g, j
    for g in range(design.cells):
        cell = design.groups + g
        start, stop, band = cell.first, cell.first + cell.count, cell.band
        if stretches > 1:
            stop = start + cell.count * (stretch + 1) // stretches
            start += cell.count * stretch // stretches
            if start == stop:
                continue
            cell_moments(design, start, stop, panel, STRETCH, sums)
        else:
            cell_moments(design, start, stop, panel, 0, sums)
        listed[0] += sums[0]
        for j in range(BAND // 2):
            mirrored_features(POLYNOMIALS + j * POWERS, sums, mirrored)
            cross[band + j] += mirrored[0]
            cross[band + BAND - 1 - j] += mirrored[1]


cdef double panel_products(const Design* design, const double* panels,
                           Py_ssize_t count) noexcept nogil:
    """|F'G|^2 for up to TOGETHER panels.

    A long column is taken a share of each cell at a time. Rows keep their order within cells, so
    those shares lie in about the same stretch of the panel, while the next is fetched.
    """
    cdef Py_ssize_t rank = design.rank, size = design.n * LANES, stretch, k, g, j, p
    cdef Py_ssize_t stretches = 1 + design.n // STRETCH if design.n > 8 * STRETCH else 1
    cdef vec* cross
    cdef vec[TOGETHER] listed
    cdef vec squares = splat(0), total
    memset(design.spare, 0, 8 * LANES * (rank + 1) * count)
    for k in range(count):
        listed[k] = splat(0)
    for stretch in range(stretches if design.cells else 0):
        for k in range(count):
            add_cells(design, stretch, stretches, panels + k * size,
                      <vec*>design.spare + k * (rank + 1), listed + k)
    for k in range(count):
        cross = <vec*>design.spare + k * (rank + 1)
        for g in range(design.cells, design.group_count):
            if g != design.rest:
                total = point_sum(design.order + design.groups[g].first, design.groups[g].count,
                                  panels + k * size)
                listed[k] += total
                add_point(design, g, total, cross)
        if design.rest >= 0:
            add_point(design, design.rest, -listed[k], cross)
        if design.form == CATEGORICAL:
            squares += cross[0]
        for p in range(design.basis_size):
            total = splat(0)
            for j in range(rank):
                total += cross[j] * design.basis[p * rank + j]
            squares += total * total
        for j in range(0 if design.basis_size else rank):
            squares += cross[j] * cross[j]
    return lane_sum(squares)


cdef inline Py_ssize_t class_scratch(Py_ssize_t classes, Py_ssize_t rank) noexcept nogil:
    return classes * (POWERS + 2) + (classes + 1) * rank + 1


cdef inline void add_powers(double* row, const double* low, double fourth) noexcept nogil:
    cdef Py_ssize_t p
    for p in range(4):
        row[p] += low[p]
    for p in range(4):
        row[4 + p] += low[p] * fourth


cdef inline Py_ssize_t class_moments(const Design* design, Py_ssize_t g, const Target* target,
                                     double* moments, Py_ssize_t* met) noexcept nogil:
    """Add a group's powers (for a point, its counts) to its rows' classes; list those classes."""
    cdef const Group* group = design.groups + g
    cdef const int32_t* order = design.order
    cdef const int32_t* codes = target.codes
    cdef const double* u = design.powers
    cdef Py_ssize_t start = group.first, stop = start + group.count, found = 0, i
    cdef int32_t* tallies = <int32_t*>met
    cdef double[4] low
    cdef double* row
    if group.count < target.classes:
        for i in range(start, stop):
            met[found] = codes[order[i]]
            row = moments + met[found] * POWERS
            found += row[0] == 0
            row[0] += 1
        if g >= design.cells:
            return found
        for i in range(found):
            moments[met[i] * POWERS] = 0
    if g >= design.cells:
        memset(tallies, 0, 8 * target.classes)
        for i in range(start, stop):
            tallies[2 * codes[order[i]] + (i & 1)] += 1
        for i in range(target.classes):
            moments[i * POWERS] = tallies[2 * i] + tallies[2 * i + 1]
    else:
        for i in range(start, stop):
            row = moments + codes[order[i]] * <Py_ssize_t>POWERS
            low[0], low[1], low[2] = 1, u[i], u[design.stride + i]
            low[3] = u[2 * design.stride + i]
            add_powers(row, low, u[3 * design.stride + i])
    if found:
        return found
    for i in range(target.classes):
        met[found] = i
        found += moments[i * POWERS] > 0
    return found


cdef double class_product(const Design* design, const Target* target) noexcept nogil:
    """tr(KHLH) for the delta kernel: the sum over classes of |S_c - n_c mean|^2 / n_c.

    S_c is the sum of the features over class c. Only the classes that a group meets cost anything.
    """
    cdef Py_ssize_t classes = target.classes, rank = design.rank, index, g, i, j, p, c, met_count
    cdef double* moments = design.spare  # (classes, POWERS), within the current group
    cdef double* listed = moments + classes * POWERS
    cdef double* sums = listed + classes  # (classes + 1, rank): the last row is the total
    cdef Py_ssize_t* met = <Py_ssize_t*>(sums + (classes + 1) * rank)
    cdef const Group* group
    cdef double* row
    cdef vec features
    cdef double total = -1 if design.form == CATEGORICAL else 0, value
    memset(moments, 0, 8 * (<double*>met - moments))
    for index in range(design.group_count):
        g = (design.rest + 1 + index) % design.group_count  # the rest comes last
        group, met_count = design.groups + g, 0
        if g == design.rest:
            for c in range(classes):
                moments[c * POWERS], met[c] = target.class_sizes[c] - listed[c], c
            met_count = classes
        else:
            met_count = class_moments(design, g, target, moments, met)
        for i in range(met_count):
            c = met[i]
            row = moments + c * POWERS
            listed[c] += row[0]
            if design.form == CATEGORICAL:
                total += row[0] * row[0] / (group.count * target.class_sizes[c])
            for j from 0 <= j < (BAND if rank else 0) by LANES:
                features = load(sums + c * rank + group.band + j)
                if g >= design.cells:
                    features += load(design.point_features + (g - design.cells) * BAND + j) * row[0]
                else:
                    for p in range(POWERS):
                        features += load(POLYNOMIALS + (POWERS + p) * BAND + j) * row[p]
                store(sums + c * rank + group.band + j, features)
            memset(row, 0, 8 * POWERS)
    for c in range(classes):
        for j in range(rank):
            sums[classes * rank + j] += sums[c * rank + j]
    for c in range(classes if rank else 0):
        row, value = sums + c * rank, target.class_sizes[c] / design.n
        for j in range(rank):
            row[j] -= value * sums[classes * rank + j]
        value = 0 if design.basis_size else dot(row, row, rank)
        for p in range(design.basis_size):
            value += dot(row, design.basis + p * rank, rank) ** 2
        total += value / target.class_sizes[c]
    return max(total, 0.0)


cdef double merged_class_product(const Design* design, const Target* target) noexcept nogil:
    """The same, where classes that lie wholly in the rest group, being all alike, count as one."""
    cdef double* sizes = design.spare + class_scratch(target.classes, design.rank)
    cdef int32_t* slots = <int32_t*>(sizes + target.classes + 1)
    cdef int32_t* codes = slots + target.classes
    cdef Target merged = target[0]
    cdef Py_ssize_t g, i, row, code
    merged.codes, merged.class_sizes, merged.classes = codes, sizes, 1
    memset(slots, 0, 4 * target.classes)
    sizes[0] = design.n
    for g in range(design.group_count):
        for i in range(0 if g == design.rest else design.groups[g].count):
            row = design.order[design.groups[g].first + i]
            code = target.codes[row]
            if not slots[code]:
                slots[code], sizes[merged.classes] = merged.classes, target.class_sizes[code]
                sizes[0] -= target.class_sizes[code]
                merged.classes += 1
            codes[row] = slots[code]
    return class_product(design, &merged)


cdef double target_product(const Design* design, const Target* target, Py_ssize_t first_panel,
                           Py_ssize_t last_panel) noexcept nogil:
    """NHSIC times the column's norm, over a range of panels. Other targets count as panel 0."""
    cdef double total = 0
    cdef Py_ssize_t stop = min(last_panel, target.panel_count), panel
    if target.codes != NULL and first_panel == 0:
        if design.rest >= 0 and design.n - design.groups[design.rest].count < target.classes:
            total = merged_class_product(design, target) / sqrt(target.classes - 1)
        else:
            total = class_product(design, target) / sqrt(target.classes - 1)
    if target.grid.coordinates != NULL and first_panel == 0:
        total = grid_product(design, &target.grid)
    for panel from first_panel <= panel < stop by TOGETHER:
        total += panel_products(design, target.panels + panel * design.n * LANES,
                                min(<Py_ssize_t>TOGETHER, stop - panel))
    return total


cdef struct Job:
    const Target* targets
    Py_ssize_t count, first_panel, last_panel, n_basis
    const Py_ssize_t* selection
    Quota quota
    double* norms  # for each column of the chunk, 0 until known; or NULL
    double* out  # (places, count)


cdef void compare_column(void* data, Py_ssize_t place, Entries* entries,
                         double* scratch) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef double* out = job.out + place * job.count
    cdef Design design
    cdef Py_ssize_t t
    cdef double gained = 0
    build_design(entries, scratch, &design)
    if design.form == INVALID:
        out[0] = NAN
    if design.form == INVALID or design.form == CONSTANT:
        return
    if job.norms != NULL and job.norms[job.selection[place]] > 0 and job.n_basis == 0:
        design.norm = job.norms[job.selection[place]]
    else:
        measure(&design, job.n_basis)
        if job.norms:
            job.norms[job.selection[place]] = design.norm
    for t in range(job.quota.depth[place] if job.quota.depth else 0, job.count):
        out[t] = target_product(&design, job.targets + t, job.first_panel, job.last_panel)
        out[t] = out[t] / design.norm if design.norm else 0
        if quota_met(&job.quota, place, t, out[t], &gained):
            break


cdef class Targets:
    """A growing list of target kernels."""

    def __init__(self):
        self.arrays, self.buffers, self.table = [], [], bytearray()

    def __len__(self):
        return len(self.arrays)

    cdef Py_ssize_t spare_size(self, Py_ssize_t n):
        """The doubles past a design that `measure` and `target_product` use."""
        cdef Py_ssize_t rank = most_features(n)
        return max((rank + 1) * (rank + TOGETHER * LANES), grid_scratch(self.most_cells, rank),
                   class_scratch(self.most_classes, rank) + 2 * self.most_classes + n // 2 + 2)

    def append(self, array):
        """Add panels, int32 codes of two or more classes, or (grid coordinates, |G'HG|_F)."""
        cdef Target target
        cdef const double[:, :, ::1] panels
        cdef const int32_t[::1] codes
        cdef const double[::1] sizes
        memset(&target, 0, sizeof(target))
        if isinstance(array, tuple):
            self.buffers.append(prepare_grid(&target.grid, array[0], array[1]))
            self.most_cells = max(self.most_cells, target.grid.cells)
        elif array.ndim == 1:
            codes, sizes = array, np.bincount(array).astype(np.float64)
            target.codes, target.class_sizes, target.classes = &codes[0], &sizes[0], len(sizes)
            self.most_classes = max(self.most_classes, target.classes)
            self.buffers.append(sizes)
        elif len(array):
            panels = array
            target.panels, target.panel_count = &panels[0, 0, 0], len(panels)
        self.arrays.append(array)
        self.table += (<char*>&target)[:sizeof(Target)]

    def compare(self, Chunk chunk, const Py_ssize_t[::1] selection, Py_ssize_t n_basis,
                Py_ssize_t first_panel, Py_ssize_t last_panel,
                Quotas quotas=None, double[::1] norms=None):
        """(selected columns, targets): the part of NHSIC in a range of panels.

        Other targets count as panel 0. Targets that `quotas` skips get 0, and an invalid
        column gets NaN for target 0. `norms` keeps work from one call to the next.
        """
        cdef Py_ssize_t count = len(self.arrays), places = selection.shape[0], t, first = 0
        result = np.zeros((places, count))
        if not places or not count:
            return result
        cdef double[:, ::1] out = result
        cdef Job job = Job(<Target*><char*>self.table, count, first_panel, last_panel, n_basis,
                           &selection[0], Quota(NULL, NULL, NULL), NULL, &out[0, 0])
        cdef Py_ssize_t panels = 0
        if quotas is not None:
            job.quota, first = quotas.quota, quotas.mean_depth
        if norms is not None:
            job.norms = &norms[0]
        for t in range(first, count):
            panels += 4 if job.targets[t].panels == NULL else max(
                0, min(last_panel, job.targets[t].panel_count) - first_panel)
        visit_columns(compare_column, &job, chunk, selection, 6 + 1.5 * panels,
                      500 + 150 * panels + 20 * self.most_classes,
                      design_size(chunk.n) + self.spare_size(chunk.n))
        return result
