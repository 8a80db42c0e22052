# The kernels of a *batch*: LANES blocks of one size, one in each SIMD lane.

from libc.math cimport sqrt
from libc.stdint cimport int32_t

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.simd cimport (
    LANES, STEP, exp_minus, keep_if_equal, lane, load, splat, store, vec,
)

cdef enum KernelKind:
    GAUSSIAN  # with sigma 1, and less 1, which centring removes and which keeps small gaps' digits
    DELTA
    LINEAR

cdef struct Batch:
    double* values  # (size, LANES): of one variable
    double* kernel  # (pairs, LANES): the lower triangle by rows, diagonal included
    double* offsets  # (size, LANES): m, with HKH[i, j] = K[i, j] - m[i] - m[j]


cdef inline Py_ssize_t pair_count(Py_ssize_t size) noexcept nogil:
    return size * (size + 1) // 2


cdef inline void carve_batch(Arena* arena, Py_ssize_t size, Batch* batch) noexcept nogil:
    """For blocks of up to `size` rows."""
    batch.values = take_doubles(arena, size * LANES)
    batch.kernel = take_doubles(arena, pair_count(size) * LANES + STEP)  # `exp_minus` rounds up
    batch.offsets = take_doubles(arena, size * LANES)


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


cdef inline void add_variable(const double* x, Py_ssize_t size, bint linear, bint first,
                              double* entry) noexcept nogil:
    """Add x_i x_j if `linear`, else (x_i - x_j)^2. The `first` variable overwrites."""
    cdef vec own, term
    cdef Py_ssize_t i, j
    for i in range(size):
        own = load(x + i * LANES)
        for j in range(i + 1):
            term = load(x + j * LANES)
            term = term * own if linear else (term - own) * (term - own)
            store(entry, term if first else load(entry) + term)
            entry += LANES


cdef inline void fill_kernel(const double* data, Py_ssize_t d, const int32_t* rows, Py_ssize_t size,
                             KernelKind kind, const Batch* batch) noexcept nogil:
    """Fill `batch.kernel` from the `rows` (size, LANES) of `data` (n, d). Classes have d = 1."""
    cdef double* x = batch.values
    cdef Py_ssize_t length = pair_count(size) * LANES, i, k
    for k in range(d):
        for i in range(size * LANES):
            x[i] = data[rows[i] * d + k]
        if kind == DELTA:
            fill_delta(x, size, batch.kernel)
        elif kind == GAUSSIAN and k == 0:  # every column's case, compiled without branches
            add_variable(x, size, False, True, batch.kernel)
        else:
            add_variable(x, size, kind == LINEAR, k == 0, batch.kernel)
    if kind == GAUSSIAN:
        for i from 0 <= i < STEP by LANES:
            store(batch.kernel + length + i, splat(0))
        exp_minus(batch.kernel, batch.kernel, length, -0.5, 1)


cdef inline vec centre_kernel(Py_ssize_t size, const Batch* batch) noexcept nogil:
    """Fill `batch.offsets`, and return 1 / |HKH|_F for each block, or 0 if it is constant."""
    cdef const double* entry = batch.kernel
    cdef double* offsets = batch.offsets  # at first, the row sums
    cdef double[LANES] scales
    cdef vec row_sum, row_squares, term, total = splat(0), squares = splat(0), norms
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
    # |HKH|^2 = |K|^2 - 2 |row sums|^2 / size + (total / size)^2
    norms = squares + total * total * (1.0 / size / size)
    for i in range(size):
        row_sum = load(offsets + i * LANES)
        norms -= row_sum * row_sum * (2.0 / size)
        store(offsets + i * LANES, (row_sum - total * (0.5 / size)) * (1.0 / size))
    for i in range(LANES):  # that difference is rounding alone under 1e-12 of its first term
        scales[i] = 1 / sqrt(lane(norms, i)) if lane(norms, i) > 1e-12 * lane(squares, i) else 0
    return load(scales)


cdef inline vec centred_entry(const Batch* batch, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """HKH[i, j] for j <= i, after `centre_kernel`."""
    return (load(batch.kernel + (pair_count(i) + j) * LANES)
            - load(batch.offsets + i * LANES) - load(batch.offsets + j * LANES))
