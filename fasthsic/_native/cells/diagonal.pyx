"""The diagonal of a column's kernel, which the unbiased statistic leaves out."""

from libc.stdint cimport int32_t

from fasthsic._native.arena cimport Arena, take_doubles
from fasthsic._native.cells.column cimport (
    CATEGORICAL, NO_GROUP, Group, SortedColumn, features_of_point, is_cell, padded_rows,
)
from fasthsic._native.cells.features cimport BAND, POWERS, polynomials_by_feature
from fasthsic._native.cells.sorting cimport most_points
from fasthsic._native.cells.spectrum cimport Spectrum
from fasthsic._native.reading.chunks cimport ColumnLimits
from fasthsic._native.simd cimport LANES, dot, load, splat, store, vec

cdef enum:
    TERMS = 2 * POWERS - 1  # of the square of a feature's polynomial

cdef const double* BY_FEATURE = polynomials_by_feature()
cdef double[TERMS] SQUARED_LENGTH  # of a row's features, as a polynomial in its position
for _index in range(BAND * POWERS * POWERS):
    _feature, _p, _q = _index // POWERS ** 2, _index // POWERS % POWERS, _index % POWERS
    SQUARED_LENGTH[_p + _q] += (BY_FEATURE[_feature * POWERS + _p]
                                * BY_FEATURE[_feature * POWERS + _q])


cdef void carve_diagonal(Arena* arena, ColumnLimits limits, Diagonal* diagonal) noexcept nogil:
    diagonal.of_rows = take_doubles(arena, padded_rows(limits.n))
    diagonal.of_points = take_doubles(arena, most_points(limits))


cdef void fill_cell_diagonal(const SortedColumn* column, const Spectrum* spectrum,
                             const Group* cell, double centre, Diagonal* diagonal) noexcept nogil:
    """|f|^2 - 2 f'means + `centre` is one polynomial in u, taken as its even and odd terms."""
    cdef double[TERMS] terms
    cdef Py_ssize_t i, j, p
    cdef vec u, square, even, odd
    cdef double* out = diagonal.of_rows + cell.first
    for p in range(TERMS):
        terms[p] = SQUARED_LENGTH[p]
    terms[0] += centre
    for j in range(BAND):
        for p in range(POWERS):
            terms[p] -= 2 * spectrum.means[cell.band + j] * BY_FEATURE[j * POWERS + p]
    for i from 0 <= i < cell.count by LANES:
        u = load(column.powers + cell.first + i)
        square = u * u
        even = splat(terms[TERMS - 1])
        odd = splat(0)
        for p in range(POWERS - 2, -1, -1):
            even = even * square + terms[2 * p]
            odd = odd * square + terms[2 * p + 1]
        store(out + i, (even + odd * u) * (1 / spectrum.norm))
    diagonal.squares += dot(out, out, cell.count)


cdef void fill_diagonal(const SortedColumn* column, const Spectrum* spectrum,
                        Diagonal* diagonal) noexcept nogil:
    """d = |features - their mean|^2 / norm."""
    cdef const Group* group
    cdef const double* features
    cdef double centre = dot(spectrum.means, spectrum.means, column.rank), value
    cdef Py_ssize_t g
    diagonal.squares = 0
    diagonal.trace = spectrum.norm if column.form == CATEGORICAL else 0
    for g in range(column.rank):
        diagonal.trace += spectrum.covariance[g * column.rank + g] / spectrum.norm
    for g in range(column.cells):
        fill_cell_diagonal(column, spectrum, column.groups + g, centre, diagonal)
    for g in range(column.cells, column.group_count):
        group = column.groups + g
        if column.form == CATEGORICAL:
            value = 1.0 / group.count - 1.0 / column.observed
        else:
            features = features_of_point(column, g)
            value = (dot(features, features, BAND) + centre
                     - 2 * dot(features, spectrum.means + group.band, BAND))
        diagonal.of_points[g - column.cells] = value = value / spectrum.norm
        diagonal.squares += group.count * value * value


cdef double diagonal_product(const SortedColumn* column, const Diagonal* diagonal,
                             const double* w, double mean) noexcept nogil:
    """d'(w - mean), for w (n,) and its `mean` over the observed rows.

    That is (d - base)'(w - mean), where d - base is 0 on the unlisted rows, so w is not read there.
    """
    cdef double base = 0, total = 0
    cdef double[4] sums
    cdef const int32_t* rows
    cdef const double* d
    cdef Py_ssize_t g, i, u, count
    if column.unlisted != NO_GROUP:
        base = diagonal.of_points[column.unlisted - column.cells]
    for g in range(column.group_count):
        if g == column.unlisted:
            continue
        rows, count = column.order + column.groups[g].first, column.groups[g].count
        sums[0] = sums[1] = sums[2] = sums[3] = 0
        if is_cell(column, g):
            d = diagonal.of_rows + column.groups[g].first
            for i in range(0, count - count % 4, 4):
                for u in range(4):
                    sums[u] += (d[i + u] - base) * w[rows[i + u]]
            for i in range(count - count % 4, count):
                sums[0] += (d[i] - base) * w[rows[i]]
        else:
            for i in range(0, count - count % 4, 4):
                for u in range(4):
                    sums[u] += w[rows[i + u]]
            for i in range(count - count % 4, count):
                sums[0] += w[rows[i]]
        total += ((sums[0] + sums[1]) + (sums[2] + sums[3])) * (
            1 if is_cell(column, g) else diagonal.of_points[g - column.cells] - base)
    return total - mean * (diagonal.trace - base * column.observed)
