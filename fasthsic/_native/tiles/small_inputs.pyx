"""Short cuts for a few rows, where preparing the general route would cost more than the job."""

import numpy as np

from libc.string cimport memcpy

from fasthsic._native.arena cimport one_buffer
from fasthsic._native.simd cimport dot
from fasthsic._native.tiles.filling cimport distance_tile
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport GAUSSIAN, TILE, TILE_ROOM, Points, entry_ns, tile_rows
from fasthsic._native.tiles.visits cimport visit_tiles

cdef struct Listing:
    const Points* points
    double* out  # (n (n - 1) / 2,): the upper triangle, row by row


cdef void list_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                    void* scratch) noexcept nogil:
    first, second = min(first, second), max(first, second)  # the mirror image, if need be
    cdef double* tile = <double*>scratch
    cdef Listing* job = <Listing*>data
    cdef Py_ssize_t n = job.points.n, columns = tile_rows(n, second), i, start, row
    distance_tile(job.points, first, second, tile)
    for i in range(tile_rows(n, first)):
        row, start = first * TILE + i, (i + 1) * (first == second)
        memcpy(job.out + row * (2 * n - row - 3) // 2 + second * TILE + start - 1,
               tile + i * TILE + start, (columns - start) * sizeof(double))


def listed(Gram gram):
    """All the squared distances between different rows."""
    cdef Py_ssize_t n = gram.points.n
    result = np.empty(n * (n - 1) // 2)
    cdef double[::1] out = result
    cdef Listing job = Listing(&gram.points, &out[0])
    visit_tiles(list_tile, &job, n, entry_ns(job.points), one_buffer(TILE_ROOM))
    return result


def plain_gaussian(const double[:, ::1] rows):
    """A Gaussian Gram with no bandwidth; None for rows that are constant, extreme or not finite."""
    cdef Py_ssize_t d = rows.shape[1], size = rows.shape[0] * d, i
    cdef const double* values = &rows[0, 0]
    if 1e-100 < dot(values, values, size) < 1e100:  # squares and their quotients stay in range
        for i in range(d, size):
            if values[i] != values[i - d]:
                return Gram(GAUSSIAN, rows.base)
    return None
