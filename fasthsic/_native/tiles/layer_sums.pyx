"""The sums of pair_sums.pyx between many Gram matrices, in a pass that makes each tile once."""

import numpy as np

from fasthsic._native.arena cimport Arena, Scratch, one_buffer
from fasthsic._native.blas cimport matmul
from fasthsic._native.runtime cimport Workspace, allocate, run_tasks
from fasthsic._native.tiles.filling cimport pair_tile
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport (
    TILE, TILE_ROOM, TILE_SIZE, Points, entry_ns, product_ns, tile_count, tile_rows,
)
from fasthsic._native.tiles.row_sums cimport RowSums, add_row_sums, row_sum, take_row_sums
from fasthsic._native.tiles.visits cimport visit_tiles

cdef enum:
    TILE_GAP = TILE_SIZE + 8  # a spare cache line keeps the tiles from sharing cache sets

cdef struct Layer:
    const Points* points
    RowSums row_sums  # out

cdef struct Job:
    void* layers  # a Workspace with a Layer for each
    Py_ssize_t count, batch_rows
    Py_ssize_t left, right  # products are of the first `left` layers with the last `right`
    # Out, with a slot for each batch or, if there is only one, for each `first` of a visit.
    double* products  # (slots, left, right)
    double* squares  # (slots, count)


cdef void carve_layer(const void* n, Arena* arena, void* out) noexcept nogil:
    (<Layer*>out).row_sums = take_row_sums(arena, (<const Py_ssize_t*>n)[0])


cdef void add_tiles(const Job* job, Py_ssize_t start, Py_ssize_t first, Py_ssize_t second,
                    Py_ssize_t slot, double* tiles) noexcept nogil:
    """One tile of each layer, in the batch from row `start` on.

    Each is made in `tiles` with the places of the later ones as its room.
    """
    cdef Py_ssize_t n = job.batch_rows, k
    cdef Layer* layer
    cdef Points batch
    cdef RowSums sums
    for k in range(job.count):
        layer = <Layer*>(<Workspace>job.layers).of(k)
        batch = layer.points[0] if n == layer.points.n else some_rows(layer.points, start, n)
        sums = RowSums(layer.row_sums.by_row + start, layer.row_sums.by_column + start)
        pair_tile(&batch, first, second, tiles + k * TILE_GAP)
        job.squares[slot * job.count + k] += add_row_sums(n, first, second, tiles + k * TILE_GAP,
                                                          &sums, NULL, NULL).xx
    matmul(False, True, job.left, job.right, tile_rows(n, first) * TILE, 1, tiles, TILE_GAP,
           tiles + (job.count - job.right) * TILE_GAP, TILE_GAP, 1,
           job.products + slot * job.left * job.right, job.right)


cdef inline Points some_rows(const Points* linear, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    cdef Points part = linear[0]
    part.n, part.norms, part.panels, part.cache = n, linear.norms + start, NULL, NULL
    if part.rows:
        part.rows += start * part.d
    else:
        part.float_rows += start * part.d
    return part


cdef void visit(void* job, Py_ssize_t first, Py_ssize_t second, int thread,
                void* tiles) noexcept nogil:
    add_tiles(<Job*>job, 0, first, second, first, <double*>tiles)


cdef void take_batch(void* data, Py_ssize_t batch, int thread, void* tiles) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef Py_ssize_t first, second
    for first in range(tile_count(job.batch_rows)):
        for second in range(first, tile_count(job.batch_rows)):
            add_tiles(job, batch * job.batch_rows, first, second, batch, <double*>tiles)


def layer_sums(list grams, Py_ssize_t split, Py_ssize_t batches):
    """Over i != j of the shifted matrices: (batches, count, count) sums KL, and the row sums.

    Those are (batches, count, rows). Only linear kernels may be cut into several equal batches.
    Unless `split` is 0, sums between different Grams on one side of it are left as 0.
    """
    cdef Py_ssize_t count = len(grams), n = (<Gram?>grams[0]).points.n, rows = n // batches
    cdef Py_ssize_t slots = batches if batches > 1 else tile_count(n), slot, a, b, i
    cdef double[:, :, ::1] products = np.zeros((slots, split or count, count - split))
    cdef double[:, ::1] squares = np.zeros((slots, count))
    cdef Job job = Job(NULL, count, rows, split or count, count - split, &products[0, 0, 0],
                       &squares[0, 0])
    cdef Workspace layers = allocate(Scratch(sizeof(Layer), carve_layer, &n), count)
    cdef Scratch scratch = one_buffer((count - 1) * TILE_GAP + TILE_ROOM)
    cdef double pair_ns = job.left * job.right * product_ns(False)
    job.layers = <void*>layers
    for a in range(count):
        (<Layer*>layers.of(a)).points = &(<Gram?>grams[a]).points
        pair_ns += entry_ns((<Layer*>layers.of(a)).points)
    if batches > 1:
        run_tasks(take_batch, &job, batches, rows * (rows + 32) / 2 * pair_ns, scratch)
    else:
        visit_tiles(visit, &job, n, pair_ns, scratch)
    result = np.zeros((batches, count, count)), np.empty((batches, count, rows))
    cdef double[:, :, ::1] sums = result[0], row_sums = result[1]
    for a in range(count):
        for i in range(n):
            row_sums[i // rows, a, i % rows] = row_sum(&(<Layer*>layers.of(a)).row_sums, i)
        for slot in range(slots):
            sums[slot % batches, a, a] += 2 * squares[slot, a]
            if a >= job.left:
                continue
            for b in range(max(a + 1, split), count):
                sums[slot % batches, a, b] += 2 * products[slot, a, b - split]
                sums[slot % batches, b, a] = sums[slot % batches, a, b]
    return result
