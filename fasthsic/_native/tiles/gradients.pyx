"""HSIC or NHSIC, and its gradients in the rows of Gaussian or linear kernels, from tiles.

Centred or U-centred, K is A[i, j] = K[i, j] - a[i] - a[j], and L is B in the same way. HSIC is
sum(A * B) over a divisor. Its derivative in L is G = A / divisor, and that of NHSIC is
G = A / (|A| |B|) - NHSIC B / |B|^2. The gradient in row i of L's variable y is then

    sum_j W[i, j] (y[j] - y[i]),    W = 2 G L / sigma^2 if L is Gaussian, and 2 G if it is linear.

The offsets a take K's row sums, and NHSIC its three sums too, from an early pass. For HSIC a dear K
is computed only once: the main pass takes a = 0, and a late pass over L alone adds the term in a.
That makes the loss of 4,096 x 500 against one column 1.8 times as fast. A single tile holds its own
row sums, and needs neither.
"""

from collections import namedtuple

from libc.math cimport sqrt
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, Scratch, take_doubles
from fasthsic._native.runtime cimport Workspace, allocate
from fasthsic._native.simd cimport LANES, dot, load, round_up, store, vec
from fasthsic._native.sums cimport Sum, accumulate, value_of
from fasthsic._native.tiles.filling cimport pair_tile
from fasthsic._native.tiles.gradient_sums cimport (
    KEPT_TILES, GradientSums, Sums, add_weight_row, add_weight_tile, finish_round, is_looped,
    start_gradient,
)
from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.kinds cimport GAUSSIAN, LINEAR
from fasthsic._native.tiles.points cimport (
    TILE, TILE_ROOM, TILE_SIZE, Points, diagonal_entry, entry_ns, first_column, product_ns,
    take_zeros, tile_count, tile_rows,
)
from fasthsic._native.tiles.row_sums cimport RowSums, add_row_sums, row_sum, take_row_sums
from fasthsic._native.tiles.visits cimport Round, visit_round, whole_round

Loss = namedtuple("Loss", "value gradient_x gradient_y")  # a gradient is (n, d), or None

cdef struct Variable:
    const Points* points
    bint unbiased
    bint centred  # whether the offsets are known; until then they are 0
    double* offsets  # (tile_count * TILE,)
    double* diagonal  # (n,); 0 if unbiased
    RowSums row_sums
    double* squares  # (tile_count,): the sums of K * K, by a visit's `first`

cdef struct Pass:
    Variable* variables[2]
    bint tiled[2]  # a kernel that is not tiled counts as 0
    Sums* gradients[2]  # NULL where this pass adds nothing to a gradient
    double of_other  # 2 G = of_other A + of_own B, for each side in the part of L
    double of_own[2]
    double* products  # out, (tile_count,): sums of K * L by a visit's `first`; or NULL

cdef struct Tiles:
    double* kernels[2]
    double* weights  # W; loops take one row of it at a time


cdef void carve_variable(const void* points, Arena* arena, void* out) noexcept nogil:
    cdef Variable* variable = <Variable*>out
    variable.points, variable.centred = <const Points*>points, False
    variable.offsets = take_zeros(arena, round_up(variable.points.n, TILE))
    variable.diagonal = take_doubles(arena, variable.points.n)
    variable.row_sums = take_row_sums(arena, variable.points.n)
    variable.squares = take_zeros(arena, tile_count(variable.points.n))


cdef void carve_tiles(const void* job, Arena* arena, void* out) noexcept nogil:
    cdef Tiles* tiles = <Tiles*>out
    tiles.kernels[0] = take_doubles(arena, TILE_ROOM)
    tiles.kernels[1] = take_doubles(arena, TILE_ROOM)
    tiles.weights = take_doubles(arena, TILE_SIZE)


cdef class Centring:
    """A Gram matrix with the offsets that centre it, which the first pass over it finds."""

    cdef Gram gram
    cdef Workspace storage
    cdef Variable* variable

    def __init__(self, Gram gram, bint unbiased):
        cdef Py_ssize_t i
        self.gram = gram
        self.storage = allocate(Scratch(sizeof(Variable), carve_variable, &gram.points), 1)
        self.variable = <Variable*>self.storage.of(0)
        self.variable.unbiased = unbiased
        for i in range(gram.points.n):
            self.variable.diagonal[i] = 0 if unbiased else diagonal_entry(&gram.points, i)


cdef inline double whole_row_sum(const Variable* variable, Py_ssize_t i) noexcept nogil:
    return row_sum(&variable.row_sums, i) + variable.diagonal[i]


cdef void find_offsets(Variable* variable) noexcept nogil:
    """a = row mean - grand mean / 2, with n - 2 and n - 1 for n if unbiased."""
    cdef Py_ssize_t n = variable.points.n, fewer = 1 if variable.unbiased else 0, i
    cdef Sum total = Sum(0, 0)
    if variable.centred:
        return
    for i in range(n):
        accumulate(&total, whole_row_sum(variable, i))
    cdef double half_mean = value_of(total) / (2 * (n - fewer))
    for i in range(n):
        variable.offsets[i] = (whole_row_sum(variable, i) - half_mean) / (n - 2 * fewer)
    variable.centred = True


cdef double centred_sum(const Variable* x, const Variable* y, const double* products,
                        double noise) noexcept:
    """sum(A * B) = sum(K * L) - 2 a'(L1), from each tile row's off-diagonal `products`.

    It is 0 if it is under `noise` times the first term.
    """
    cdef Sum total = Sum(0, 0)
    cdef Py_ssize_t i
    for i in range(tile_count(x.points.n)):
        accumulate(&total, 2 * products[i])
    cdef double least = noise * value_of(total)
    for i in range(x.points.n):
        accumulate(&total, x.diagonal[i] * y.diagonal[i] - 2 * x.offsets[i] * whole_row_sum(y, i))
    return 0 if noise and value_of(total) <= least else value_of(total)


cdef void add_to_gradient(const Pass* job, int side, double** tiles, Py_ssize_t first,
                          Py_ssize_t second, double* weights) noexcept nogil:
    """Hand one tile of W to this side's gradient. The other side's tile may be NULL."""
    cdef const Variable* own = job.variables[side]
    cdef const double* own_offsets = own.offsets + second * TILE
    cdef const double* offsets = job.variables[1 - side].offsets
    cdef const double* tile = tiles[side]
    cdef const double* other_tile = tiles[1 - side]
    cdef Sums* gradient = job.gradients[side]
    cdef bint linear = own.points.kind == LINEAR
    cdef double factor = 1 if linear else -2 * own.points.scale, shift = own.points.shift
    cdef double of_other = job.of_other * factor, of_own = job.of_own[side] * factor
    cdef double offset, own_offset
    cdef Py_ssize_t columns = tile_rows(own.points.n, second), i, j, start
    cdef double* row
    cdef vec slope, entry
    for i in range(tile_rows(own.points.n, first)):
        start = first_column(i, first == second)
        row = weights if is_looped(gradient) else weights + i * TILE
        offset, own_offset = offsets[first * TILE + i], own.offsets[first * TILE + i]
        for j from start <= j < columns by LANES:
            entry = load(tile + i * TILE + j)
            slope = -offset - load(offsets + second * TILE + j)
            if other_tile:
                slope += load(other_tile + i * TILE + j)
            slope *= of_other
            if of_own:
                slope += (entry - own_offset - load(own_offsets + j)) * of_own
            store(row + j, slope if linear else slope * (entry + shift))
        for j in range(columns, round_up(columns, LANES)):
            row[j] = 0
        if first == second:
            memset(row + start, 0, (i + 1 - start) * sizeof(double))
        if is_looped(gradient):
            add_weight_row(gradient, first, second, i, start, row)
    if not is_looped(gradient):
        add_weight_tile(gradient, first, second, weights)


cdef void visit(void* data, Py_ssize_t first, Py_ssize_t second, int thread,
                void* scratch) noexcept nogil:
    cdef Pass* job = <Pass*>data
    cdef Tiles* buffers = <Tiles*>scratch
    cdef Variable* variable
    cdef Py_ssize_t n = job.variables[0].points.n, side, i, start
    cdef double* tiles[2]
    cdef double product = 0
    for side in range(2):
        variable = job.variables[side]
        tiles[side] = buffers.kernels[side] if job.tiled[side] else NULL
        if job.tiled[side]:
            pair_tile(variable.points, first, second, tiles[side])
        if job.tiled[side] and not variable.centred:
            variable.squares[first] += add_row_sums(n, first, second, tiles[side],
                                                    &variable.row_sums, NULL, NULL).xx
            if n <= TILE:
                find_offsets(variable)
    if job.products:
        for i in range(tile_rows(n, first)):
            start = i * TILE + first_column(i, first == second)
            product += dot(tiles[0] + start, tiles[1] + start, (i + 1) * TILE - start)
        job.products[first] += product
    for side in range(2):
        if job.gradients[side]:
            add_to_gradient(job, side, tiles, first, second, buffers.weights)


cdef double gradient_ns(const Points* points) noexcept:
    """An entry of W, and its two terms in each column."""
    return 0.2 + 2 * product_ns(points.single) * points.d


cdef int run_pass(Pass* job) except -1:
    cdef Py_ssize_t count = tile_count(job.variables[0].points.n), at_once = count, offset, start
    cdef double pair_ns = 0
    cdef Round whole, some
    cdef int side
    for side in range(2):
        if job.tiled[side]:
            pair_ns += entry_ns(job.variables[side].points)
        if job.gradients[side]:
            pair_ns += 1  # about what an entry of W takes in a visit
        if job.gradients[side] and not is_looped(job.gradients[side]):
            at_once = KEPT_TILES
    if not pair_ns:
        return 0
    for offset in range(count // 2, -1, -1):
        whole = whole_round(count, offset)
        for start from 0 <= start < whole.stop by at_once:
            some = Round(count, offset, start, min(start + at_once, whole.stop))
            visit_round(visit, job, some, pair_ns, Scratch(sizeof(Tiles), carve_tiles, NULL))
            finish_round(job.gradients, some)
    for side in range(2):
        if job.tiled[side]:
            find_offsets(job.variables[side])


cdef void plan_offsets(const Pass* main, Pass* early, Pass* late) noexcept:
    """Put each side's offsets, if the other's gradient needs them, into the cheaper pass."""
    cdef const Points* moving
    cdef int side
    for side in range(2):
        moving = main.variables[side].points
        if main.gradients[side] and not main.variables[1 - side].centred and moving.n > TILE:
            if entry_ns(main.variables[1 - side].points) > entry_ns(moving) + gradient_ns(moving):
                late.tiled[side], late.gradients[side] = True, main.gradients[side]
            else:
                early.tiled[1 - side] = True


cdef void carve_products(const void* points, Arena* arena, void* out) noexcept nogil:
    (<double**>out)[0] = take_zeros(arena, tile_count((<const Points*>points).n))


cdef GradientSums checked_gradient(Gram gram):
    if gram.points.kind != GAUSSIAN and gram.points.kind != LINEAR:
        raise ValueError(f"gradients.pyx has no derivative for kernel {gram.points.kind}")
    return start_gradient(gram)


def from_tiles(Centring x, Centring y, bint move_x, bint move_y, bint normalised, double noise):
    """The value, and its (n, d) gradient in the rows of each variable that moves, else None.

    The result is None for NHSIC with a norm under `noise` times the sum that it came from.
    """
    cdef Py_ssize_t n = x.variable.points.n
    cdef GradientSums x_gradient = checked_gradient(x.gram) if move_x else None
    cdef GradientSums y_gradient = checked_gradient(y.gram) if move_y else None
    cdef Workspace storage = allocate(Scratch(sizeof(double*), carve_products, &x.gram.points), 1)
    cdef double* products = (<double**>storage.of(0))[0]
    cdef double divisor = n * (n - 3) if x.variable.unbiased else (n - 1) * (n - 1), value = 0
    cdef double[2] squares
    cdef Pass early = Pass([x.variable, y.variable], [False, False], [NULL, NULL], 2 / divisor,
                           [0, 0], NULL)
    cdef Pass main = early, late = early
    cdef Variable* variable
    cdef Gram gram
    cdef int side
    main.tiled = [True, True]
    main.gradients[0] = x_gradient.sums if move_x else NULL
    main.gradients[1] = y_gradient.sums if move_y else NULL
    if normalised:
        early.tiled, early.products = [True, True], products
    else:
        main.products = products
        plan_offsets(&main, &early, &late)
    for side in range(2):  # a Gram that is centred already is on its second call, of many
        gram = (y if side else x).gram
        if early.tiled[side] or late.tiled[side] or main.variables[side].centred:
            gram.keep_distances()
        gram.prepare_tiles()
    run_pass(&early)
    if normalised:
        for side in range(2):
            variable = main.variables[side]
            squares[side] = centred_sum(variable, variable, variable.squares, noise)
            if not squares[side]:
                return None
        divisor = sqrt(squares[0]) * sqrt(squares[1])
        value = centred_sum(x.variable, y.variable, products, 0) / divisor
        main.of_other = 2 / divisor
        for side in range(2):
            main.of_own[side] = -2 * value / squares[side]
    run_pass(&main)
    run_pass(&late)
    if not normalised:
        value = centred_sum(x.variable, y.variable, products, 0) / divisor
    return Loss(value, x_gradient.finished() if move_x else None,
                y_gradient.finished() if move_y else None)
