"""A column made into a target: its centred, normalised factor, or its place on its grid."""

import numpy as np

from libc.math cimport sqrt
from libc.string cimport memset

from fasthsic._native.cells.sorting cimport (
    BAND, NUMERIC, POWERS, Design, Group, band_polynomials, build_design, design_size,
    most_features,
)
from fasthsic._native.cells.spectrum cimport leading_directions, measure
from fasthsic._native.reading.chunks cimport Chunk, Entries, visit_columns
from fasthsic._native.simd cimport LANES, round_up, splat, store, vec

cdef const double* POLYNOMIALS = band_polynomials()

cdef struct Embedding:
    Py_ssize_t n_basis
    double tolerance
    void* result  # a list, for the panels


cdef void write_panel(const Design* design, const double* directions, double* out) noexcept nogil:
    """out = (F - mean) @ directions.T / sqrt(norm), for LANES directions."""
    cdef vec* weights = <vec*>design.spare
    cdef vec[POWERS] polynomial
    cdef vec centre = splat(0), value
    cdef const Group* group
    cdef Py_ssize_t index, g, i, j, p
    for j in range(design.rank):
        for p in range(LANES):
            design.spare[j * LANES + p] = directions[p * design.rank + j] / sqrt(design.norm)
        centre += weights[j] * design.means[j]
    for index in range(design.group_count):
        g = (max(design.rest, 0) + index) % design.group_count  # the rest is written first
        group = design.groups + g
        if g >= design.cells:
            value = -centre
            for j in range(BAND):
                value += weights[group.band + j] * design.point_features[
                    (g - design.cells) * BAND + j]
            for i in range(design.n if g == design.rest else group.count):
                j = i if g == design.rest else design.order[group.first + i]
                store(out + j * LANES, value)
            continue
        for p in range(POWERS):
            polynomial[p] = -centre if p == 0 else splat(0)
            for j in range(BAND):
                polynomial[p] += weights[group.band + j] * POLYNOMIALS[j * POWERS + p]
        for i in range(group.first, group.first + group.count):
            value = polynomial[POWERS - 1]
            for p in range(POWERS - 2, -1, -1):
                value = value * design.powers[i] + polynomial[p]
            store(out + <Py_ssize_t>design.order[i] * LANES, value)


cdef void prepare_column(void* data, Py_ssize_t place, Entries* entries,
                         double* scratch) noexcept nogil:
    cdef Embedding* job = <Embedding*>data
    cdef Py_ssize_t count = 0, rank = most_features(entries.n), panel
    cdef Design design
    cdef double* directions = scratch + design_size(entries.n) + rank * LANES
    cdef double* out
    build_design(entries, scratch, &design)
    if design.form == NUMERIC:
        measure(&design, job.n_basis)
        count = leading_directions(&design, job.tolerance, directions)
    memset(directions + count * design.rank, 0, 8 * LANES * design.rank)
    with gil:
        out = allocate_panels(<list>job.result, round_up(count, LANES) // LANES, entries.n)
    for panel in range(round_up(count, LANES) // LANES if out else 0):
        write_panel(&design, directions + panel * LANES * design.rank,
                    out + panel * entries.n * LANES)


cdef double* allocate_panels(list result, Py_ssize_t panels, Py_ssize_t n) noexcept:
    try:
        result.append(np.empty((panels, n, LANES)))
    except MemoryError:
        return NULL
    return <double*><size_t>result[0].ctypes.data


def column_panels(Chunk chunk, Py_ssize_t column, Py_ssize_t n_basis, double tolerance):
    """A numeric column as a target, largest parts first, for NHSIC within `tolerance`."""
    result = []
    cdef Embedding job = Embedding(n_basis, tolerance, <void*>result)
    cdef Py_ssize_t rank = most_features(chunk.n)
    visit_columns(prepare_column, &job, chunk, np.array([column], np.intp), 0, 0,
                  design_size(chunk.n) + rank * (rank + 2 * LANES))
    if not result:
        raise MemoryError(f"cannot allocate the factor of a column of {chunk.n:,} rows")
    return result[0]


cdef void write_coordinates(void* data, Py_ssize_t place, Entries* entries,
                            double* scratch) noexcept nogil:
    cdef double* out = <double*>data
    cdef const Group* group
    cdef Design design
    cdef Py_ssize_t index, g, i
    build_design(entries, scratch, &design)
    if design.form != NUMERIC:
        return
    measure(&design, 0)
    out[design.n] = design.norm
    for index in range(design.group_count):
        g = (max(design.rest, 0) + index) % design.group_count  # the rest is written first
        group = design.groups + g
        for i in range(design.n if g == design.rest else group.count):
            # Short of 1, so that rounding moves no row into the next cell.
            out[i if g == design.rest else design.order[group.first + i]] = group.band // 2 + min(
                (design.powers[group.first + i] if g < design.cells else group.position) / 2 + 0.5,
                1 - 1e-12)


def column_coordinates(Chunk chunk, Py_ssize_t column):
    """A numeric column as a target on its own grid: (coordinates, norm), with 0 for a constant."""
    result = np.zeros(chunk.n + 1)
    cdef double[::1] out = result
    visit_columns(write_coordinates, &out[0], chunk, np.array([column], np.intp), 0, 0,
                  design_size(chunk.n))
    return result[:chunk.n], result[chunk.n]
