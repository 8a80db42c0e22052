"""f'Kf for many vectors f, in one pass over the tiles of K."""

import numpy as np

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.blas cimport matmul
from fasthsic._native.tiles.filling cimport pair_tile
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport TILE, TILE_ROOM, Points, entry_ns, tile_count, tile_rows
from fasthsic._native.tiles.visits cimport visit_tiles

cdef struct Job:
    const Points* points
    const double* vectors  # (n, count)
    Py_ssize_t count
    double* sums  # (tile_count, count), by the tile's `first`

cdef struct Buffers:
    double* tile
    double* images  # (TILE, count): the tile times its columns' part of the vectors


cdef void carve(const void* job, Arena* arena, void* out) noexcept nogil:
    (<Buffers*>out)[0] = Buffers(take_doubles(arena, TILE_ROOM),
                                 take_doubles(arena, TILE * (<Job*>job).count))


cdef void add_tile(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                   void* scratch) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Py_ssize_t count = job.count, rows = tile_rows(job.points.n, first), i, k
    cdef const double* own = job.vectors + first * TILE * count
    cdef double* sums = job.sums + first * count
    pair_tile(job.points, first, second, buffers.tile)
    matmul(False, False, rows, count, tile_rows(job.points.n, second), 1, buffers.tile, TILE,
           job.vectors + second * TILE * count, count, 0, buffers.images, count)
    for i in range(rows):
        for k in range(count):
            sums[k] += own[i * count + k] * buffers.images[i * count + k]


def quadratic_forms(Gram gram, vectors):
    """f'(K - shift)f for each column f of `vectors`, which is (n, count) in C order."""
    cdef const double[:, ::1] view = vectors
    sums = np.zeros((tile_count(gram.points.n), view.shape[1]))
    cdef double[:, ::1] out = sums
    cdef Job job = Job(&gram.points, &view[0, 0], view.shape[1], &out[0, 0])
    visit_tiles(add_tile, &job, gram.points.n, entry_ns(job.points) + 0.04 * job.count,
                Scratch(sizeof(Buffers), carve, &job))
    return 2 * sums.sum(axis=0) + np.einsum("i,ij,ij->j", gram.diagonal(), vectors, vectors)
