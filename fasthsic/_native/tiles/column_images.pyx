"""X M + Y N + ..., for the centred rows X, Y of linear kernels and small matrices M, N."""

import numpy as np

from libc.string cimport memcpy

from fasthsic._native.arena cimport Arena, Scratch, take_bytes, take_doubles
from fasthsic._native.runtime cimport Workspace, allocate, run_tasks
from fasthsic._native.simd cimport round_up
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport TILE, Points, product_ns, tile_count, tile_rows
from fasthsic._native.tiles.products cimport (
    DEPTH, PANEL_PADDING, Operand, in_panels, lines_of, multiply, pack, panel_lines,
)

cdef struct Step:  # up to DEPTH columns of some X, and as many rows of its M
    const Points* points
    Py_ssize_t start, depth
    void* panels  # of those rows

cdef struct Job:
    void* steps  # a Workspace with a Step for each
    Py_ssize_t count, n, columns, stride
    bint single
    size_t size  # of a number
    char* out  # (n, columns)

cdef struct Buffers:
    double* panels  # (TILE, DEPTH)
    void* sums  # (TILE, stride)


cdef void carve_step(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    (<Step*>out).panels = take_bytes(arena, job.stride * (DEPTH + PANEL_PADDING) * job.size)


cdef void carve_buffers(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    (<Buffers*>out)[0] = Buffers(take_doubles(arena, TILE * (DEPTH + PANEL_PADDING)),
                                 take_bytes(arena, TILE * job.stride * job.size))


cdef void multiply_rows(void* data, Py_ssize_t tile, int thread, void* scratch) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Py_ssize_t rows = tile_rows(job.n, tile), k, i
    cdef const Step* step
    cdef Operand lines
    for k in range(job.count):
        step = <Step*>(<Workspace>job.steps).of(k)
        lines = lines_of(step.points, False, tile * TILE, rows)
        pack(&lines, step.start, step.depth, job.single, buffers.panels)
        multiply(job.single, in_panels(buffers.panels), rows, step.panels, job.columns, step.depth,
                 False, k > 0, buffers.sums, job.stride)
    for i in range(rows):
        memcpy(job.out + (tile * TILE + i) * job.columns * job.size,
               <char*>buffers.sums + i * job.stride * job.size, job.columns * job.size)


def image_of(list terms, bint single):
    """The sum over pairs (X, M), in float32 if `single`. Each M is float64, in C order."""
    cdef Gram gram = terms[0][0]
    cdef const double[:, ::1] matrix = terms[0][1]
    cdef Py_ssize_t n = gram.points.n, columns = matrix.shape[1], k, start, depth = 0
    starts = [(term, start) for term in terms for start in range(0, len(term[1]), DEPTH)]
    result = np.empty((n, columns), np.float32 if single else np.float64)
    cdef unsigned char[:, ::1] out = result.view(np.uint8)
    cdef const double[::1] zeros = np.zeros(columns)
    cdef Py_ssize_t stride = round_up(columns, max(panel_lines(single), 4))
    cdef Job job = Job(NULL, len(starts), n, columns, stride, single, result.itemsize,
                       <char*>&out[0, 0])
    cdef Workspace steps = allocate(Scratch(sizeof(Step), carve_step, &job), job.count)
    cdef Operand lines
    cdef Step* step
    job.steps = <void*>steps
    for k, ((gram, matrix), start) in enumerate(starts):
        lines = Operand(&matrix[0, 0], False, columns, &zeros[0], True, 0, columns, NULL)
        step = <Step*>steps.of(k)
        step.points, step.start = &gram.points, start
        step.depth = min(<Py_ssize_t>DEPTH, gram.points.d - start)
        pack(&lines, start, step.depth, single, step.panels)
        depth += step.depth
    run_tasks(multiply_rows, &job, tile_count(n),
              TILE * depth * (0.4 + job.stride * product_ns(single)),
              Scratch(sizeof(Buffers), carve_buffers, &job))
    return result
