"""A column made into a target: panels of its factor, or its coordinates on its own cells."""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.cells.column cimport (
    NO_GROUP, NUMERIC, Group, SortedColumn, features_of_point, gaps_of, has_gaps, is_cell,
    most_features,
)
from fasthsic._native.cells.features cimport BAND, POWERS, polynomials_by_feature
from fasthsic._native.cells.pool cimport Pool
from fasthsic._native.cells.sorting cimport SortingBuffers, carve_sorting, sort_column
from fasthsic._native.cells.spectrum cimport Spectrum, carve_spectrum, leading_directions, measure
from fasthsic._native.reading.chunks cimport Chunk, ColumnLimits, Entries, visit_columns
from fasthsic._native.simd cimport LANES, load, round_up, splat, store, vec

cdef const double* BY_FEATURE = polynomials_by_feature()
cdef double END_OF_CELL = 1 - 1e-12  # short of 1, so that rounding moves no row into the next cell

cdef struct PanelJob:
    ColumnLimits limits
    Py_ssize_t n_basis
    double tolerance
    void* result  # a list of a pool, which gives way to the panels once their number is known

cdef struct CoordinateJob:
    ColumnLimits limits
    double* coordinates  # out: (n,)
    double norm  # out

cdef struct Buffers:
    SortingBuffers sorting
    SortedColumn column
    Spectrum spectrum
    # For panels alone.
    double* directions  # (rank + LANES, rank): a panel's worth of zeros follows the last
    double* image  # (rank,), for `leading_directions`
    double* weights  # (rank, LANES): one panel's directions, transposed and scaled


cdef void carve_for_panels(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const PanelJob* job = <const PanelJob*>data
    cdef Buffers* buffers = <Buffers*>out
    cdef Py_ssize_t rank = most_features(job.limits.n)
    carve_sorting(arena, job.limits, &buffers.sorting, &buffers.column)
    carve_spectrum(arena, job.limits.n, job.n_basis, &buffers.spectrum)
    buffers.directions = take_doubles(arena, (rank + LANES) * rank)
    buffers.image = take_doubles(arena, rank)
    buffers.weights = take_doubles(arena, rank * LANES)


cdef inline vec point_row(const SortedColumn* column, Py_ssize_t g, const double* weights,
                          vec centre) noexcept nogil:
    cdef const double* features = features_of_point(column, g)
    cdef vec value = -centre
    cdef Py_ssize_t j
    for j in range(BAND):
        value += load(weights + (column.groups[g].band + j) * LANES) * features[j]
    return value


cdef void write_cell(const SortedColumn* column, const Group* cell, const double* weights,
                     vec centre, double* out) noexcept nogil:
    """On a cell, each column of the panel is one polynomial in the position."""
    cdef vec[POWERS] polynomial
    cdef vec value
    cdef Py_ssize_t i, j, p
    for p in range(POWERS):
        polynomial[p] = -centre if p == 0 else splat(0)
        for j in range(BAND):
            polynomial[p] += load(weights + (cell.band + j) * LANES) * BY_FEATURE[j * POWERS + p]
    for i in range(cell.first, cell.first + cell.count):
        value = polynomial[POWERS - 1]
        for p in range(POWERS - 2, -1, -1):
            value = value * column.powers[i] + polynomial[p]
        store(out + <Py_ssize_t>column.order[i] * LANES, value)


cdef void write_panel(const SortedColumn* column, const Spectrum* spectrum,
                      const double* directions, double* weights, double* out) noexcept nogil:
    """out (n, LANES) = (F - means) @ directions.T / sqrt(norm), for `directions` (LANES, rank)."""
    cdef vec centre = splat(0), value
    cdef const Group* group
    cdef Py_ssize_t g, i, j, k
    for j in range(column.rank):
        for k in range(LANES):
            weights[j * LANES + k] = directions[k * column.rank + j] / sqrt(spectrum.norm)
        centre += load(weights + j * LANES) * spectrum.means[j]
    if column.unlisted != NO_GROUP:  # to every row; the listed ones are then overwritten
        value = point_row(column, column.unlisted, weights, centre)
        for i in range(column.n):
            store(out + i * LANES, value)
    for g in range(column.group_count):
        group = column.groups + g
        if is_cell(column, g):
            write_cell(column, group, weights, centre, out)
        elif g != column.unlisted:
            value = point_row(column, g, weights, centre)
            for i in range(group.first, group.first + group.count):
                store(out + <Py_ssize_t>column.order[i] * LANES, value)
    group = gaps_of(column)
    for i in range(group.first, group.first + group.count):
        store(out + <Py_ssize_t>column.order[i] * LANES, splat(0))


cdef void write_panels(void* data, Py_ssize_t index, Entries* entries,
                       void* scratch) noexcept nogil:
    cdef const PanelJob* job = <const PanelJob*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef SortedColumn* column = &buffers.column
    cdef Py_ssize_t count = 0, panels, panel
    cdef double* out
    sort_column(entries, &buffers.sorting, column)
    if column.form == NUMERIC:
        measure(column, &buffers.spectrum)
        count = leading_directions(column, &buffers.spectrum, job.tolerance, buffers.image,
                                   buffers.directions)
    memset(buffers.directions + count * column.rank, 0, LANES * column.rank * sizeof(double))
    panels = round_up(count, LANES) // LANES
    with gil:
        out = allocate_panels(<list>job.result, panels, column.n)
    if out == NULL:
        return
    for panel in range(panels):
        write_panel(column, &buffers.spectrum, buffers.directions + panel * LANES * column.rank,
                    buffers.weights, out + panel * column.n * LANES)


cdef double* allocate_panels(list result, Py_ssize_t panels, Py_ssize_t n) noexcept:
    try:
        result[0] = result[0].panels(panels, n)
    except MemoryError:
        return NULL
    return <double*><size_t>result[0].ctypes.data


def column_panels(Chunk chunk, Py_ssize_t column, Py_ssize_t n_basis, double tolerance,
                  Pool pool=None):
    """A numeric column as a target, largest parts first, for NHSIC within `tolerance`."""
    result = [pool or Pool()]
    cdef PanelJob job = PanelJob(chunk.limits, n_basis, tolerance, <void*>result)
    visit_columns(write_panels, &job, chunk, np.array([column], np.intp), 0, 0,
                  Scratch(sizeof(Buffers), carve_for_panels, &job))
    if isinstance(result[0], Pool):
        raise MemoryError(f"cannot allocate the factor of a column of {chunk.n:,} rows")
    return result[0]


cdef void carve_for_coordinates(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const CoordinateJob* job = <const CoordinateJob*>data
    cdef Buffers* buffers = <Buffers*>out
    carve_sorting(arena, job.limits, &buffers.sorting, &buffers.column)
    carve_spectrum(arena, job.limits.n, 0, &buffers.spectrum)


cdef inline double coordinate(const Group* group, double position) noexcept nogil:
    return group.band // 2 + min(position / 2 + 0.5, END_OF_CELL)


cdef void write_coordinates(void* data, Py_ssize_t index, Entries* entries,
                            void* scratch) noexcept nogil:
    cdef CoordinateJob* job = <CoordinateJob*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef SortedColumn* column = &buffers.column
    cdef const int32_t* order = column.order
    cdef const Group* group
    cdef Py_ssize_t g, i
    sort_column(entries, &buffers.sorting, column)
    if column.form != NUMERIC or has_gaps(column):
        return
    measure(column, &buffers.spectrum)
    job.norm = buffers.spectrum.norm
    if column.unlisted != NO_GROUP:  # to every row; the listed ones are then overwritten
        group = column.groups + column.unlisted
        for i in range(column.n):
            job.coordinates[i] = coordinate(group, group.position)
    for g in range(column.group_count):
        if g != column.unlisted:
            group = column.groups + g
            for i in range(group.first, group.first + group.count):
                job.coordinates[order[i]] = coordinate(
                    group, column.powers[i] if is_cell(column, g) else group.position)


def column_coordinates(Chunk chunk, Py_ssize_t column):
    """A numeric column as a target on cells: (coordinates, norm), with 0 if it cannot be one.

    A constant cannot, nor can a column with gaps, whose mean features lie on no cell.
    """
    result = np.zeros(chunk.n)
    cdef double[::1] out = result
    cdef CoordinateJob job = CoordinateJob(chunk.limits, &out[0], 0)
    visit_columns(write_coordinates, &job, chunk, np.array([column], np.intp), 0, 0,
                  Scratch(sizeof(Buffers), carve_for_coordinates, &job))
    return result, job.norm
