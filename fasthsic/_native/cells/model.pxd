# A model of covariates, and the projection P on it of one panel of a column's features.
#
# The model is spanned by the indicators of some groups and by `rank` basis functions, all
# orthonormal. A panel has one vector of LANES features for each listed row, and is 0 elsewhere.
# A *stand-in* is a made-up row: for any function in the model, the stand-ins together have the same
# weighted sum of squares as all the rows.

from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.simd cimport LANES, lane_sum, load, splat, store, vec

cdef enum:
    MOST_SHAPES = 3  # hold nearly all the change in the covariance of five ordered classes

cdef struct Row:
    # Of a row or a stand-in. The values of the model's `rank` basis functions follow.
    double height  # of its group's indicator, which has a length of 1
    double diagonal, spread  # its weights, as are the shapes
    double[MOST_SHAPES] shapes

cdef struct Model:
    const double* table  # a Row and its basis functions for n rows and the stand-ins; then padding
    const Py_ssize_t* groups  # (n + stand_ins,)
    Py_ssize_t n, stand_ins, group_count, rank, shapes
    double mean_spread, mean_diagonal


cdef inline Py_ssize_t coefficients_size(const Model* model) noexcept nogil:
    return (model.group_count + model.rank + LANES) * LANES


cdef inline const Row* row_of(const Model* model, Py_ssize_t i) noexcept nogil:
    return <const Row*>(model.table + i * (sizeof(Row) // 8 + model.rank))


cdef inline void add_block(const double* panel, const double* others, const int32_t* rows,
                           Py_ssize_t stride, Py_ssize_t count, double sign, double* out,
                           Py_ssize_t out_stride) noexcept nogil:
    """out[k] += sign * the sum over i of panel[i] * others[rows[i], k], for k under LANES.

    Without `rows`, they are in order. Two rows a step hide the latency of a multiply-add.
    """
    cdef vec[LANES] even, odd
    cdef const double* first
    cdef const double* second
    cdef Py_ssize_t i, k
    for k in range(LANES):
        even[k] = odd[k] = splat(0)
    for i in range(0, count - 1, 2):
        first = others + (rows[i] if rows else i) * stride
        second = others + (rows[i + 1] if rows else i + 1) * stride
        for k in range(LANES):
            even[k] += load(panel + i * LANES) * first[k]
            odd[k] += load(panel + (i + 1) * LANES) * second[k]
    if count % 2:
        first = others + (rows[count - 1] if rows else count - 1) * stride
        for k in range(LANES):
            even[k] += load(panel + (count - 1) * LANES) * first[k]
    for k in range(LANES):
        store(out + k * out_stride, load(out + k * out_stride) + (even[k] + odd[k]) * sign)


cdef inline double project(const Model* model, const int32_t* rows, Py_ssize_t listed,
                           const double* panel, double* coefficients) noexcept nogil:
    """Fill a panel's coefficients, and return the trace of its F'HF."""
    cdef vec value, total = splat(0), squares = splat(0)
    cdef double* entry
    cdef Py_ssize_t i, k
    memset(coefficients, 0, 8 * coefficients_size(model))
    for i in range(listed):
        value, entry = load(panel + i * LANES), coefficients + model.groups[rows[i]] * LANES
        store(entry, load(entry) + value * row_of(model, rows[i]).height)
        total += value
        squares += value * value
    for k from 0 <= k < model.rank by LANES:
        add_block(panel, <const double*>(row_of(model, 0) + 1) + k, rows,
                  sizeof(Row) // 8 + model.rank, listed, 1,
                  coefficients + (model.group_count + k) * LANES, LANES)
    return lane_sum(squares - total * total * (1.0 / model.n))


cdef inline vec fitted(const Model* model, const double* coefficients,
                       Py_ssize_t i) noexcept nogil:
    """One panel of PF, at a row or a stand-in."""
    cdef const Row* row = row_of(model, i)
    cdef const double* basis = <const double*>(row + 1)
    cdef vec even = load(coefficients + model.groups[i] * LANES) * row.height, odd = splat(0)
    cdef Py_ssize_t k
    coefficients += model.group_count * LANES
    for k in range(0, model.rank - 1, 2):
        even += load(coefficients + k * LANES) * basis[k]
        odd += load(coefficients + (k + 1) * LANES) * basis[k + 1]
    if model.rank % 2:
        even += load(coefficients + (model.rank - 1) * LANES) * basis[model.rank - 1]
    return even + odd
