"""Farthest-point sampling (Gonzalez 1985): the next landmark maximises min |point - landmark|."""

import numpy as np

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport (
    LANES, lane, less_bits, load, lowest_bit, round_up, splat, store, vec, vector_max, vector_min,
)

cdef double TIE_SLACK = 1e-7  # so that the order of the points, not rounding, settles ties

cdef struct Shape:
    Py_ssize_t dimension, width  # width: the number of candidates, in whole vectors

cdef struct Buffers:
    double* points  # (dimension, width)
    double* squares  # (width,): the squared distance to the nearest landmark


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Shape* shape = <const Shape*>data
    (<Buffers*>out)[0] = Buffers(take_doubles(arena, shape.dimension * shape.width),
                                 take_doubles(arena, shape.width))


cdef double approach(Buffers* buffers, Shape shape, Py_ssize_t landmark) noexcept nogil:
    """Lower the squared distances to those from a new landmark, and return the greatest."""
    cdef vec greatest = splat(0), total, gap
    cdef double result = 0
    cdef Py_ssize_t j, k
    cdef const double* row
    for j from 0 <= j < shape.width by LANES:
        total = splat(0)
        for k in range(shape.dimension):
            row = buffers.points + k * shape.width
            gap = load(row + j) - row[landmark]
            total += gap * gap
        total = vector_min(total, load(buffers.squares + j))
        store(buffers.squares + j, total)
        greatest = vector_max(greatest, total)
    for k in range(LANES):
        result = max(result, lane(greatest, k))
    return result


cdef Py_ssize_t first_above(const double* values, Py_ssize_t width, double bound) noexcept nogil:
    cdef Py_ssize_t j
    cdef int bits
    for j from 0 <= j < width by LANES:
        bits = less_bits(splat(bound), load(values + j))
        if bits:
            return j + lowest_bit(bits)
    return 0


def farthest_points(const double[:, ::1] points, const Py_ssize_t[::1] candidates, Py_ssize_t most,
                    double reach):
    """At most `most` of the `candidates` among `points` (d, n), from the middle one on.

    Stops once every candidate is within `reach` of a landmark. Returns the landmarks' indices.
    """
    cdef Py_ssize_t m = candidates.shape[0], count = 0, latest = m // 2, j, k
    cdef Shape shape = Shape(points.shape[0], round_up(m, LANES))
    cdef Workspace workspace = allocate(Scratch(sizeof(Buffers), carve, &shape), 1)
    cdef Buffers* buffers = <Buffers*>workspace.of(0)
    cdef double greatest
    result = np.empty(most, np.intp)
    cdef Py_ssize_t[::1] chosen = result
    with nogil:
        for j in range(shape.width):  # the last candidate fills the last vector
            buffers.squares[j] = 1e300
            for k in range(shape.dimension):
                buffers.points[k * shape.width + j] = points[k, candidates[min(j, m - 1)]]
        while count < most:
            chosen[count] = candidates[min(latest, m - 1)]
            count += 1
            greatest = approach(buffers, shape, latest)
            if greatest <= reach * reach * (1 + TIE_SLACK):
                break
            latest = first_above(buffers.squares, shape.width, greatest * (1 - TIE_SLACK))
    return result[:count]
