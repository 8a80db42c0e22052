"""tr(KHLH) = |X'Y|^2 for linear kernels, from the products of their columns.

X'Y is made a square of at most SIDE x SIDE entries at a time, from the rows where they lie. `cka`
of 8,000 x 128 is 30 times as fast as on tiles.
"""

from collections import namedtuple

import numpy as np

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.runtime cimport Workspace, allocate, ordered_sum, run_tasks
from fasthsic._native.simd cimport LANES, dot, round_up
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport product_ns
from fasthsic._native.tiles.products cimport (
    DEPTH, PANEL_PADDING, Operand, Packing, lines_of, sum_products,
)

cdef enum:
    SIDE = 256  # packing then takes a twentieth of the time, and the panels fit the second cache
    # With more rows, threads share those of each square: a task would take too long, and there may
    # be few. With fewer, the partial sums of that would cost more than a hundredth.
    MOST_ROWS_A_TASK = 32768

CrossProduct = namedtuple("CrossProduct", "squared_norm matrix")

cdef struct Square:
    Operand left, right
    Py_ssize_t n, stride
    bint single, on_diagonal
    bint mirrored  # whether it stands for its mirror image too, as in X'X
    double* matrix  # out, or NULL: all of X'Y
    double norm  # out: the sum of its squares, and of its mirror image's

cdef struct Buffers:
    Packing packing
    double* total  # (side, side)


cdef void carve(const void* job, Arena* arena, void* out) noexcept nogil:
    cdef Py_ssize_t side = (<const Py_ssize_t*>job)[0], packed = side * (DEPTH + PANEL_PADDING)
    (<Buffers*>out)[0] = Buffers(
        Packing(take_doubles(arena, packed), take_doubles(arena, packed),
                take_doubles(arena, side * side)), take_doubles(arena, side * side))


cdef void finish(Square* square, const double* total) noexcept nogil:
    cdef Py_ssize_t top = square.left.first, left = square.right.first, d = square.right.stride
    cdef Py_ssize_t i, j, start
    cdef double copies = 2 if square.mirrored else 1
    cdef const double* row
    for i in range(square.left.count):
        row, start = total + i * square.stride, i if square.on_diagonal else 0
        square.norm += copies * dot(row + start, row + start, square.right.count - start)
        if square.on_diagonal:
            square.norm -= row[i] * row[i]
        if square.matrix == NULL:
            continue
        for j in range(start, square.right.count):
            square.matrix[(top + i) * d + left + j] = row[j]
            if square.mirrored:
                square.matrix[(left + j) * d + top + i] = row[j]


cdef void take_square(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef Square* square = <Square*>data + index
    cdef Buffers* buffers = <Buffers*>scratch
    sum_products(&square.left, &square.right, 0, square.n, square.single, square.on_diagonal, False,
                 buffers.total, square.stride, buffers.packing)
    finish(square, buffers.total)


cdef void add_rows(void* data, Py_ssize_t first, Py_ssize_t stop, double* total,
                   void* scratch) noexcept nogil:
    cdef Square* square = <Square*>data
    sum_products(&square.left, &square.right, first, stop, square.single, square.on_diagonal, True,
                 total, square.stride, (<Buffers*>scratch).packing)


cdef double row_ns(const Square* square) noexcept:
    cdef Py_ssize_t rows = square.left.count, columns = square.stride
    return (rows * columns * product_ns(square.single) + 0.3 * (rows + columns)) / (
        2 if square.on_diagonal else 1)


cdef list cuts(Py_ssize_t d):
    """The first column and the count of each of as few equal parts as can be."""
    cdef Py_ssize_t parts = (d + SIDE - 1) // SIDE
    cdef Py_ssize_t size = round_up((d + parts - 1) // parts, 16), first  # whole vectors anywhere
    return [(first, min(size, d - first)) for first in range(0, d, size)]


def cross_products(list pairs, bint keep):
    """For each pair of linear Grams, which are centred: |X'Y|^2, and X'Y if it is to be kept."""
    cdef double[:, ::1] matrix
    cdef Gram x, y
    cdef Py_ssize_t index, side = 0
    listed = [(pair, a, b) for pair, (x, y) in enumerate(pairs) for a in cuts(x.points.d)
              for b in cuts(y.points.d) if x is not y or a <= b]
    # Halves come last, to even out the threads.
    listed.sort(key=lambda item: pairs[item[0]][0] is pairs[item[0]][1] and item[1] == item[2])
    cdef Workspace storage = allocate(Scratch(len(listed) * sizeof(Square), NULL, NULL), 1)
    cdef Square* squares = <Square*>storage.of(0)
    cdef Square* square
    cdef double total_ns = 0
    cdef const double[::1] total
    matrices = [np.empty((x.points.d, y.points.d)) if keep else None for x, y in pairs]
    for index, (pair, a, b) in enumerate(listed):
        x, y = pairs[pair]
        squares[index] = Square(
            lines_of(&x.points, True, a[0], a[1]), lines_of(&y.points, True, b[0], b[1]),
            x.points.n, round_up(b[1], 2 * LANES), x.points.single and y.points.single,
            x is y and a == b, x is y, NULL, 0)
        if keep:
            matrix = matrices[pair]
            squares[index].matrix = &matrix[0, 0]
        side = max(side, round_up(a[1], 2 * LANES), squares[index].stride)
        total_ns += x.points.n * row_ns(squares + index)
    cdef Scratch scratch = Scratch(sizeof(Buffers), carve, &side)
    if squares.n <= MOST_ROWS_A_TASK:
        run_tasks(take_square, squares, len(listed), total_ns / len(listed), scratch)
    else:
        for index in range(len(listed)):
            square = squares + index
            total = ordered_sum(add_rows, square, square.n, row_ns(square),
                                square.left.count * square.stride, scratch)
            finish(square, &total[0])
    norms = [0.0] * len(pairs)
    for index, (pair, a, b) in enumerate(listed):
        norms[pair] += squares[index].norm
    return list(map(CrossProduct, norms, matrices))
