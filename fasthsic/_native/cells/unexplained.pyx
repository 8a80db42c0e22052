"""What a model of covariates leaves of each column's kernel.

F is the column's leading features, scaled so that |HKH| = 1, and shifted to be 0 on the unlisted
rows. P projects on the model, R = F - PF is the residual, and for row weights W

    R'R = F'F - (PF)'(PF),    R'WR = sym(F'W(F - 2 PF)) + (PF)'W(PF).

Only the last term needs the unlisted rows. The stand-ins of model.pxd give it, so that a column
costs its listed rows alone.
"""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, Scratch, take_doubles, take_int32
from fasthsic._native.cells.as_target cimport write_panel
from fasthsic._native.cells.column cimport (
    CATEGORICAL, NO_GROUP, Group, SortedColumn, gaps_of, has_gaps, has_kernel, most_features,
)
from fasthsic._native.cells.model cimport (
    MOST_SHAPES, Model, Row, add_block, coefficients_size, fitted, project, row_of,
)
from fasthsic._native.cells.nodes cimport LEADING, ShapeBuffers, carve_shape, leading_eigenvalues
from fasthsic._native.cells.sorting cimport SortingBuffers, carve_sorting, sort_column
from fasthsic._native.cells.spectrum cimport Spectrum, carve_spectrum, leading_directions, measure
from fasthsic._native.reading.chunks cimport Chunk, ColumnLimits, Entries, visit_columns
from fasthsic._native.simd cimport LANES, dot, lane_sum, load, round_up, splat, store, vec

cdef enum:
    WIDEST = 16  # features at once: a whole number of panels, and enough for a log-normal column

SHAPES_IN_A_ROW = MOST_SHAPES

# The share of the trace that is taken as unexplained unseen. A normal column then has 8 features.
cdef double TOLERANCE = 6e-4
cdef double LEAST_SQUARE = 1e-12  # of |R'R|: below it the model determines the column
cdef double LEAST_EIGENVALUE = 1e-14  # squared, over the squared norm: the rest is rounding

cdef struct Sums:
    double norm  # |R'R|
    double diagonals  # tr(R'WR), weighted by the diagonal
    double spread_norm  # |R'WR|, weighted by the spread
    double shape_squares  # the sum of |R'WR|^2 over the shapes
    double observed_spread  # the mean of the spread over the rows that the column has
    double triangles  # the trace of that R'WR's cube, over its norm's
    double[LEADING] leading  # its largest eigenvalues, over its norm

cdef struct Job:
    ColumnLimits limits
    Model model
    Sums* out

cdef struct Buffers:
    SortingBuffers sorting
    SortedColumn column
    Spectrum spectrum
    ShapeBuffers shape  # its `acting` is R'WR, weighted by the spread
    double* directions  # (rank + LANES, rank)
    double* image  # (rank,)
    double* weights  # (rank, LANES)
    int32_t* rows  # (n + stand_ins,): the listed rows, and then the stand-ins
    int32_t* places  # (stride,): where each entry of the column's order is among `rows`
    double* features  # (WIDEST / LANES, n + stand_ins, LANES)
    double* coefficients  # (WIDEST / LANES, group_count + rank + LANES, LANES): of PF
    double* partners  # as `features`: F - 2 PF at the listed rows, and PF at the stand-ins
    double* weighted  # (n + stand_ins, LANES): one panel of those, times a weight
    double* plain  # (WIDEST, WIDEST): R'R
    double trace  # of F'HF


cdef inline Py_ssize_t panel_size(const Model* model) noexcept nogil:
    return (model.n + model.stand_ins) * LANES


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const Model* model = &job.model
    cdef Buffers* buffers = <Buffers*>out
    cdef Py_ssize_t rank = most_features(model.n)
    carve_sorting(arena, job.limits, &buffers.sorting, &buffers.column)
    carve_spectrum(arena, model.n, 0, &buffers.spectrum)
    carve_shape(arena, model.n, &buffers.shape)  # for more nodes than WIDEST
    buffers.directions = take_doubles(arena, (rank + LANES) * rank)
    buffers.image = take_doubles(arena, rank)
    buffers.weights = take_doubles(arena, rank * LANES)
    buffers.rows = take_int32(arena, model.n + model.stand_ins)
    buffers.places = take_int32(arena, buffers.column.stride)
    buffers.features = take_doubles(arena, WIDEST // LANES * panel_size(model))
    buffers.coefficients = take_doubles(arena, WIDEST // LANES * coefficients_size(model))
    buffers.partners = take_doubles(arena, WIDEST // LANES * panel_size(model))
    buffers.weighted = take_doubles(arena, panel_size(model))
    buffers.plain = take_doubles(arena, WIDEST * WIDEST)


cdef void symmetrise(double* matrix, Py_ssize_t width, double upper) noexcept nogil:
    """Make each entry and its mirror image their mean, in which the upper one has this share."""
    cdef Py_ssize_t a, b
    for a in range(width):
        for b in range(a):
            matrix[a * width + b] = matrix[b * width + a] = (
                upper * matrix[b * width + a] + (1 - upper) * matrix[a * width + b])


cdef void plain_products(const Model* model, Buffers* buffers, Py_ssize_t listed,
                         Py_ssize_t panels) noexcept nogil:
    """Fill the coefficients, the trace and R'R."""
    cdef Py_ssize_t width = panels * LANES, size = coefficients_size(model), a, b
    cdef double* block
    memset(buffers.plain, 0, 8 * width * width)
    buffers.trace = 0
    for a in range(panels):
        buffers.trace += project(model, buffers.rows, listed,
                                 buffers.features + a * panel_size(model),
                                 buffers.coefficients + a * size)
        for b in range(a + 1):
            block = buffers.plain + (b * width + a) * LANES
            add_block(buffers.features + a * panel_size(model),
                      buffers.features + b * panel_size(model), NULL, LANES, listed, 1, block,
                      width)
            add_block(buffers.coefficients + a * size, buffers.coefficients + b * size, NULL, LANES,
                      model.group_count + model.rank, -1, block, width)
    symmetrise(buffers.plain, width, 1)


cdef double find_partners(const Model* model, Buffers* buffers, Py_ssize_t listed,
                          Py_ssize_t panels) noexcept nogil:
    """Add the stand-ins to the list, fill the partners, and return tr(R'WR) for the diagonal."""
    cdef Py_ssize_t count = listed + model.stand_ins, a, i
    cdef vec partner, diagonals = splat(0)
    cdef double* panel
    for i in range(listed, count):
        buffers.rows[i] = model.n + i - listed
    for a in range(panels):
        panel = buffers.features + a * panel_size(model)
        for i in range(count):
            partner = fitted(model, buffers.coefficients + a * coefficients_size(model),
                             buffers.rows[i])
            if i < listed:
                partner = load(panel + i * LANES) - partner * 2.0
            else:
                store(panel + i * LANES, partner)
            store(buffers.partners + a * panel_size(model) + i * LANES, partner)
            diagonals += load(panel + i * LANES) * partner * row_of(model, buffers.rows[i]).diagonal
    return lane_sum(diagonals)


cdef double weighted_products(const Model* model, Buffers* buffers, Py_ssize_t listed,
                              Py_ssize_t panels, Py_ssize_t shape) noexcept nogil:
    """Fill `acting` with R'WR for a shape, or for the spread at -1. Return its squared norm."""
    cdef Py_ssize_t width = panels * LANES, count = listed + model.stand_ins, a, b, i
    cdef double* matrix = buffers.shape.acting
    cdef const Row* row
    memset(matrix, 0, 8 * width * width)
    for a in range(panels):
        for i in range(count):
            row = row_of(model, buffers.rows[i])
            store(buffers.weighted + i * LANES,
                  load(buffers.partners + a * panel_size(model) + i * LANES)
                  * (row.spread if shape < 0 else row.shapes[shape]))
        for b in range(panels):
            add_block(buffers.weighted, buffers.features + b * panel_size(model), NULL, LANES,
                      count, 1, matrix + (b * width + a) * LANES, width)
    symmetrise(matrix, width, 0.5)
    return dot(matrix, matrix, width * width)


cdef Py_ssize_t list_rows(Buffers* buffers, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """List the rows of a range of groups, and then the gaps. Return how many there are."""
    cdef const SortedColumn* column = &buffers.column
    cdef const Group* group
    cdef Py_ssize_t listed = 0, g, i
    for g in range(first, stop + has_gaps(column)):
        if g == stop or g != column.unlisted:
            group = gaps_of(column) if g == stop else column.groups + g
            for i in range(group.first, group.first + group.count):
                buffers.rows[listed], buffers.places[i] = column.order[i], listed
                listed += 1
    return listed


cdef void write_numbers(const Model* model, Buffers* buffers, Py_ssize_t listed,
                        Py_ssize_t panels) noexcept nogil:
    # As a column of the listed rows alone, and of one more that stands for the unlisted.
    cdef SortedColumn compact = buffers.column
    cdef Py_ssize_t a, i
    cdef double* panel
    cdef vec base
    compact.order, compact.n = buffers.places, listed + 1
    for a in range(panels):
        panel = buffers.features + a * panel_size(model)
        write_panel(&compact, &buffers.spectrum, buffers.directions + a * LANES * compact.rank,
                    buffers.weights, panel)
        if compact.unlisted != NO_GROUP:
            base = load(panel + listed * LANES)
            for i in range(listed):
                store(panel + i * LANES, load(panel + i * LANES) - base)


cdef Py_ssize_t write_categories(const Model* model, Buffers* buffers, Py_ssize_t first,
                                 Py_ssize_t stop) noexcept nogil:
    """The features of a range of categories. Return how many rows they need listed."""
    cdef const SortedColumn* column = &buffers.column
    cdef bint every_row = first <= column.unlisted < stop
    cdef Py_ssize_t listed = list_rows(buffers, 0 if every_row else first,
                                       column.group_count if every_row else stop), g, i
    cdef const Group* group
    cdef double* feature
    cdef double height
    for g from 0 <= g < stop - first by LANES:
        memset(buffers.features + g // LANES * panel_size(model), 0, 8 * listed * LANES)
    for g in range(first, stop):
        feature = buffers.features + (g - first) // LANES * panel_size(model) + (g - first) % LANES
        group = column.groups + g
        height = 1 / sqrt(group.count * buffers.spectrum.norm)
        if g == column.unlisted:
            for i in range(listed):
                feature[i * LANES] = -height
        else:
            for i in range(group.first, group.first + group.count):
                feature[buffers.places[i] * LANES] = height
        for i in range(listed - (column.n - column.observed), listed):
            feature[i * LANES] += height * group.count / column.observed
    return listed


cdef void sum_whole(const Model* model, Buffers* buffers, Py_ssize_t listed, Py_ssize_t panels,
                    double trace, Sums* out) noexcept nogil:
    """For features that hold nearly all of the kernel's `trace`. The rest counts as unexplained."""
    cdef Py_ssize_t width = panels * LANES, a, b
    cdef double* matrix = buffers.shape.acting
    plain_products(model, buffers, listed, panels)
    cdef double rest = max(trace - buffers.trace, 0.0)
    cdef double squares = dot(buffers.plain, buffers.plain, width * width) + rest * rest
    if squares < LEAST_SQUARE:
        return
    out.norm = sqrt(squares)
    out.diagonals = find_partners(model, buffers, listed, panels) + rest * model.mean_diagonal
    for a in range(model.shapes):
        out.shape_squares += weighted_products(model, buffers, listed, panels, a)
    squares = weighted_products(model, buffers, listed, panels, -1)
    squares += (rest * model.mean_spread) ** 2
    if not squares > 0:
        return
    out.spread_norm = sqrt(squares)
    for a in range(width * width):
        matrix[a] /= out.spread_norm
    for a in range(width):
        for b in range(width):
            buffers.shape.square[a * width + b] = dot(matrix + a * width, matrix + b * width, width)
    out.triangles = dot(buffers.shape.square, matrix, width * width)
    leading_eigenvalues(&buffers.shape, width, LEAST_EIGENVALUE, out.leading)


cdef void sum_many_categories(const Model* model, Buffers* buffers, Sums* out) noexcept nogil:
    """From the diagonals of R'R and R'WR alone, as if each direction were explained wholly or not
    at all. That is so for nested labels, and elsewhere the norms are upper bounds.
    """
    cdef Py_ssize_t count = buffers.column.group_count, first, panels, listed, k
    cdef double whole = 1 / buffers.spectrum.norm  # the eigenvalue of what is not explained
    cdef double squares = 0, spread_squares = 0, cubes = 0, share, eigenvalue
    for first from 0 <= first < count by WIDEST:
        panels = round_up(min(count - first, <Py_ssize_t>WIDEST), LANES) // LANES
        listed = write_categories(model, buffers, first, min(first + WIDEST, count))
        plain_products(model, buffers, listed, panels)
        out.diagonals += find_partners(model, buffers, listed, panels)
        for k in range(model.shapes):
            out.shape_squares += weighted_products(model, buffers, listed, panels, k)
        weighted_products(model, buffers, listed, panels, -1)
        for k in range(panels * LANES):
            share = buffers.plain[k * (panels * LANES + 1)] / whole
            if share * share > LEAST_SQUARE:
                squares += share * whole * whole
                eigenvalue = buffers.shape.acting[k * (panels * LANES + 1)] / share
                spread_squares += share * eigenvalue ** 2
                cubes += share * eigenvalue ** 3
    out.norm, out.spread_norm = sqrt(squares), sqrt(spread_squares)
    if spread_squares:
        out.triangles = min(cubes / (spread_squares * out.spread_norm), 1.0)


cdef void sum_column(void* data, Py_ssize_t index, Entries* entries, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const Model* model = &job.model
    cdef Buffers* buffers = <Buffers*>scratch
    cdef SortedColumn* column = &buffers.column
    cdef Spectrum* spectrum = &buffers.spectrum
    cdef Sums* out = job.out + index
    cdef Py_ssize_t count, listed, panels, i
    cdef double trace = 0
    sort_column(entries, &buffers.sorting, column)
    if not has_kernel(column):
        return
    measure(column, spectrum)
    if spectrum.norm == 0:
        return
    out.observed_spread = model.mean_spread * column.n
    if has_gaps(column):
        for i in range(gaps_of(column).count):
            out.observed_spread -= row_of(model, column.order[gaps_of(column).first + i]).spread
    out.observed_spread /= column.observed
    if column.form != CATEGORICAL:
        for i in range(column.rank):
            trace += spectrum.covariance[i * (column.rank + 1)] / spectrum.norm
        count = leading_directions(column, spectrum, TOLERANCE, buffers.image, buffers.directions)
        count = min(count, <Py_ssize_t>WIDEST)
        memset(buffers.directions + count * column.rank, 0, 8 * LANES * column.rank)
        listed, panels = list_rows(buffers, 0, column.group_count), round_up(count, LANES) // LANES
        write_numbers(model, buffers, listed, panels)
        sum_whole(model, buffers, listed, panels, trace, out)
    elif column.group_count <= WIDEST:
        listed = write_categories(model, buffers, 0, column.group_count)
        sum_whole(model, buffers, listed, round_up(column.group_count, LANES) // LANES, 0, out)
    else:
        sum_many_categories(model, buffers, out)


def unexplained_sums(Chunk chunk, const Py_ssize_t[::1] selection, const double[:, ::1] table,
                     const Py_ssize_t[::1] groups, Py_ssize_t shapes):
    """The fields of Sums, a row for each column.

    A column that is invalid, constant or determined by the model has a norm of 0.

    table : the `Model`'s, with a row for each of `groups` and two of padding, into which
        the last vector may read.
    groups : of each row, counting from 0, and then of each stand-in.
    shapes : how many of a row's are in use.
    """
    cdef Py_ssize_t n = chunk.n, rank = table.shape[1] - sizeof(Row) // 8
    result = np.zeros((selection.shape[0], sizeof(Sums) // 8))
    cdef double[:, ::1] out = result
    cdef Model model = Model(&table[0, 0], &groups[0], n, groups.shape[0] - n, np.max(groups) + 1,
                             rank, shapes, np.mean(table[:n, 2]), np.mean(table[:n, 1]))
    cdef Job job = Job(chunk.limits, model, <Sums*>&out[0, 0])
    cdef double row_ns = 8 + 0.5 * rank  # rough times, which only size the tasks
    visit_columns(sum_column, &job, chunk, selection, 6 + row_ns, 5000 + row_ns * model.stand_ins,
                  Scratch(sizeof(Buffers), carve, &job))
    return result
