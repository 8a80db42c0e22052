# The kernels of a *batch*: LANES blocks of one size, one in each SIMD lane.
#
# With `gaps`, a NaN is a missing row. A block is centred on its other rows, and is 0 in that one.

from libc.math cimport sqrt
from libc.stdint cimport int32_t

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.simd cimport (
    LANES, STEP, exp_minus, keep_if_equal, lane, load, splat, store, vec, vector_max,
)

cdef enum KernelKind:
    GAUSSIAN  # with sigma 1, and less 1, which centring removes and which keeps small gaps' digits
    DELTA
    LINEAR

cdef struct Batch:
    double* values  # (size, LANES): of one variable
    double* kernel  # (pairs, LANES): the lower triangle by rows, diagonal included
    double* offsets  # (size, LANES): m, with HKH[i, j] = K[i, j] - m[i] - m[j]
    double* present  # (size, LANES): 1, or 0 for a missing row; only with `gaps`


cdef inline Py_ssize_t pair_count(Py_ssize_t size) noexcept nogil:
    return size * (size + 1) // 2


cdef inline void carve_batch(Arena* arena, Py_ssize_t size, Batch* batch) noexcept nogil:
    """For blocks of up to `size` rows."""
    batch.values = take_doubles(arena, size * LANES)
    batch.kernel = take_doubles(arena, pair_count(size) * LANES + STEP)  # `exp_minus` rounds up
    batch.offsets = take_doubles(arena, size * LANES)
    batch.present = take_doubles(arena, size * LANES)


cdef inline void fill_delta(const double* x, Py_ssize_t size, double* entry) noexcept nogil:
    """[x_i = x_j] / (the rows of that class in the block)."""
    cdef vec own, weight
    cdef Py_ssize_t i, j
    for i in range(size):
        own, weight = load(x + i * LANES), splat(0)
        for j in range(size):
            weight += keep_if_equal(own, load(x + j * LANES), splat(1))
        weight = splat(1) / weight
        for j in range(i + 1):
            store(entry, keep_if_equal(own, load(x + j * LANES), weight))
            entry += LANES


cdef inline void add_variable(const double* x, Py_ssize_t size, bint linear, bint first, bint gaps,
                              double* entry) noexcept nogil:
    """Add x_i x_j if `linear`, else (x_i - x_j)^2. The `first` variable overwrites."""
    cdef vec own, term
    cdef Py_ssize_t i, j
    for i in range(size):
        own = load(x + i * LANES)
        for j in range(i + 1):
            term = load(x + j * LANES)
            term = term * own if linear else (term - own) * (term - own)
            if gaps:
                term = keep_if_equal(term, term, term)
            store(entry, term if first else load(entry) + term)
            entry += LANES


cdef inline void fill_kernel(const double* data, Py_ssize_t d, const int32_t* rows, Py_ssize_t size,
                             KernelKind kind, bint gaps, const Batch* batch) noexcept nogil:
    """Fill `batch.kernel` from the `rows` (size, LANES) of `data` (n, d).

    Classes, and a variable with `gaps`, have d = 1.
    """
    cdef double* x = batch.values
    cdef Py_ssize_t length = pair_count(size) * LANES, i, k
    for k in range(d):
        for i in range(size * LANES):
            x[i] = data[rows[i] * d + k]
        if kind == DELTA:
            fill_delta(x, size, batch.kernel)
        elif gaps:
            add_variable(x, size, False, True, True, batch.kernel)
        elif kind == GAUSSIAN and k == 0:  # every column's case, compiled without branches
            add_variable(x, size, False, True, False, batch.kernel)
        else:
            add_variable(x, size, kind == LINEAR, k == 0, False, batch.kernel)
    if gaps:
        for i in range(size * LANES):
            batch.present[i] = x[i] == x[i]
    if kind == GAUSSIAN:
        for i from 0 <= i < STEP by LANES:
            store(batch.kernel + length + i, splat(0))
        exp_minus(batch.kernel, batch.kernel, length, -0.5, 1)


cdef inline vec centre_kernel(Py_ssize_t size, bint gaps, const Batch* batch) noexcept nogil:
    """Fill `batch.offsets`, and return 1 / |HKH|_F for each block, or 0 if it is constant."""
    cdef const double* entry = batch.kernel
    cdef double* offsets = batch.offsets  # at first, the row sums
    cdef double[LANES] scales
    cdef vec row_sum, row_squares, term, total = splat(0), squares = splat(0), norms
    cdef vec rows = splat(0), share
    cdef Py_ssize_t i, j
    for i in range(size):
        row_sum = row_squares = splat(0)
        for j in range(i):
            term = load(entry)
            row_sum += term
            row_squares += term * term
            store(offsets + j * LANES, load(offsets + j * LANES) + term)
            entry += LANES
        term = load(entry)
        store(offsets + i * LANES, row_sum + term)
        squares += row_squares * 2.0 + term * term
        entry += LANES
    for i in range(size):
        total += load(offsets + i * LANES)
        rows += load(batch.present + i * LANES) if gaps else splat(1)
    # |HKH|^2 = |K|^2 - 2 |row sums|^2 / rows + (total / rows)^2
    share = splat(1) / vector_max(rows, splat(1))
    total *= share
    norms = squares + total * total
    for i in range(size):
        row_sum = load(offsets + i * LANES)
        norms -= row_sum * row_sum * (share * 2.0)
        store(offsets + i * LANES, (row_sum - total * 0.5) * share)
    for i in range(LANES):  # that difference is rounding alone under 1e-12 of its first term
        scales[i] = 1 / sqrt(lane(norms, i)) if lane(norms, i) > 1e-12 * lane(squares, i) else 0
    return load(scales)


cdef inline void write_centred(const Batch* batch, Py_ssize_t size, vec scale, double off_diagonal,
                               bint gaps, double* out) noexcept nogil:
    """After `centre_kernel`, write HKH times `scale`, and times `off_diagonal` there."""
    cdef const double* entry = batch.kernel
    cdef vec own_offset, own_scale, value
    cdef Py_ssize_t i, j
    for i in range(size):
        own_offset = load(batch.offsets + i * LANES)
        own_scale = scale * load(batch.present + i * LANES) if gaps else scale
        for j in range(i + 1):
            value = (load(entry) - own_offset - load(batch.offsets + j * LANES)) * own_scale
            if gaps:
                value *= load(batch.present + j * LANES)
            store(out, value * off_diagonal if j < i else value)
            entry += LANES
            out += LANES
