"""A column against a target of many classes, at a cost that does not grow with rows times classes.

For the delta kernel, tr(KHLH) is the sum over classes c of |S_c - n_c mean|^2 / n_c, where S_c is
the sum of the features over the n_c rows of c. Only the classes that a group meets cost anything.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from fasthsic._native.arena cimport Arena, take_doubles, take_indices, take_int32
from fasthsic._native.cells.column cimport (
    CATEGORICAL, NO_GROUP, Group, SortedColumn, features_of_point, has_gaps, is_cell, most_features,
    unlisted_last,
)
from fasthsic._native.cells.features cimport BAND, POWERS, polynomials_by_power
from fasthsic._native.cells.spectrum cimport Spectrum
from fasthsic._native.simd cimport LANES, dot, load, store, vec

cdef const double* BY_POWER = polynomials_by_power()


cdef void carve_classes(Arena* arena, Py_ssize_t n, Py_ssize_t classes,
                        ClassBuffers* buffers) noexcept nogil:
    """For targets of up to `classes` classes."""
    buffers.moments = take_doubles(arena, classes * POWERS)
    buffers.met = take_indices(arena, classes)
    buffers.tallies = take_int32(arena, 2 * classes)
    buffers.listed = take_doubles(arena, classes)
    buffers.sums = take_doubles(arena, classes * most_features(n))
    buffers.total = take_doubles(arena, most_features(n))
    buffers.merged_code = take_int32(arena, classes)
    buffers.merged_sizes = take_doubles(arena, classes)
    buffers.merged_codes = take_int32(arena, n)


cdef inline Py_ssize_t count_and_list(const int32_t* rows, Py_ssize_t count, const int32_t* codes,
                                      double* moments, Py_ssize_t* met) noexcept nogil:
    """Count rows, fewer than the classes, into moments[:, 0]; return how many classes they met."""
    cdef Py_ssize_t found = 0, i
    cdef double* row
    for i in range(count):
        met[found] = codes[rows[i]]
        row = moments + met[found] * POWERS
        found += row[0] == 0
        row[0] += 1
    return found


cdef inline Py_ssize_t list_counted(const double* moments, Py_ssize_t classes,
                                    Py_ssize_t* met) noexcept nogil:
    """List the classes that have rows in moments[:, 0], and return how many."""
    cdef Py_ssize_t found = 0, c
    for c in range(classes):
        met[found] = c
        found += moments[c * POWERS] > 0
    return found


cdef inline void add_powers(double* row, const double* low, double fourth) noexcept nogil:
    cdef Py_ssize_t p
    for p in range(4):
        row[p] += low[p]
    for p in range(4):
        row[4 + p] += low[p] * fourth


cdef inline Py_ssize_t cell_moments(const SortedColumn* column, const Group* cell,
                                    const ClassTarget* target,
                                    const ClassBuffers* buffers) noexcept nogil:
    """Add a cell's powers to `moments`, which is 0; fill `met`, and return its length."""
    cdef const int32_t* rows = column.order + cell.first
    cdef const int32_t* codes = target.codes
    cdef const double* u = column.powers + cell.first
    cdef double* moments = buffers.moments
    cdef Py_ssize_t count = cell.count, stride = column.stride, found = 0, i
    cdef bint few_rows = count < target.count  # so a pass over them beats one over the classes
    cdef double[4] low
    if few_rows:
        found = count_and_list(rows, count, codes, moments, buffers.met)
        for i in range(found):
            moments[buffers.met[i] * POWERS] = 0
    for i in range(count):
        low[0], low[1], low[2], low[3] = 1, u[i], u[stride + i], u[2 * stride + i]
        add_powers(moments + codes[rows[i]] * <Py_ssize_t>POWERS, low, u[3 * stride + i])
    return found if few_rows else list_counted(moments, target.count, buffers.met)


cdef inline Py_ssize_t point_counts(const SortedColumn* column, Py_ssize_t g,
                                    const ClassTarget* target,
                                    const ClassBuffers* buffers) noexcept nogil:
    """As `cell_moments`, for p = 0 alone. The unlisted point must come after all other groups."""
    cdef const int32_t* rows = column.order + column.groups[g].first
    cdef const int32_t* codes = target.codes
    cdef int32_t* tallies = buffers.tallies
    cdef Py_ssize_t count = column.groups[g].count, i, c
    if g == column.unlisted:
        for c in range(target.count):
            buffers.moments[c * POWERS] = target.sizes[c] - buffers.listed[c]
    elif count < target.count:
        return count_and_list(rows, count, codes, buffers.moments, buffers.met)
    else:
        memset(tallies, 0, 2 * target.count * sizeof(int32_t))
        for i in range(count):  # two counters a class, so that a run of one class does not stall
            tallies[2 * codes[rows[i]] + (i & 1)] += 1
        for c in range(target.count):
            buffers.moments[c * POWERS] = tallies[2 * c] + tallies[2 * c + 1]
    return list_counted(buffers.moments, target.count, buffers.met)


cdef double category_product(const SortedColumn* column, const ClassTarget* target,
                             const ClassBuffers* buffers) noexcept nogil:
    """For two delta kernels: the sum of n_gc^2 / (n_g n_c) over the contingency table, less 1."""
    cdef Py_ssize_t step, found, g, i, c
    cdef double total = -1, count
    for step in range(column.group_count):
        g = unlisted_last(column, step)
        found = point_counts(column, g, target, buffers)
        for i in range(found):
            c = buffers.met[i]
            count = buffers.moments[c * POWERS]
            total += count * count / (column.groups[g].count * target.sizes[c])
            buffers.listed[c] += count
            buffers.moments[c * POWERS] = 0
    return max(total, 0.0)


cdef void add_group(const SortedColumn* column, Py_ssize_t g, const ClassTarget* target,
                    const ClassBuffers* buffers) noexcept nogil:
    """Add a group's features to the `sums` of its rows' classes, and leave `moments` 0."""
    cdef const Group* group = column.groups + g
    cdef bint cell = is_cell(column, g)
    cdef Py_ssize_t i, j, p, c
    cdef Py_ssize_t found = (cell_moments(column, group, target, buffers) if cell
                             else point_counts(column, g, target, buffers))
    cdef double* moments
    cdef double* sums
    cdef vec features
    for i in range(found):
        c = buffers.met[i]
        moments, sums = buffers.moments + c * POWERS, buffers.sums + c * column.rank + group.band
        buffers.listed[c] += moments[0]
        for j from 0 <= j < BAND by LANES:
            features = load(sums + j)
            if cell:
                for p in range(POWERS):
                    features += load(BY_POWER + p * BAND + j) * moments[p]
            else:
                features += load(features_of_point(column, g) + j) * moments[0]
            store(sums + j, features)
        memset(moments, 0, POWERS * sizeof(double))


cdef void add_gaps(const SortedColumn* column, const double* means, const ClassTarget* target,
                   const ClassBuffers* buffers) noexcept nogil:
    """As `add_group`, for the missing rows."""
    cdef Py_ssize_t found = point_counts(column, column.group_count, target, buffers), i, j, c
    cdef double count
    for i in range(found):
        c = buffers.met[i]
        count, buffers.moments[c * POWERS] = buffers.moments[c * POWERS], 0
        buffers.listed[c] += count
        for j in range(column.rank):
            buffers.sums[c * column.rank + j] += count * means[j]


cdef double numeric_product(const SortedColumn* column, const Spectrum* spectrum,
                            const ClassTarget* target, const ClassBuffers* buffers) noexcept nogil:
    cdef Py_ssize_t rank = column.rank, step, c, j, b
    cdef double* total = buffers.total
    cdef double* row
    cdef double product = 0, share, square
    memset(buffers.sums, 0, target.count * rank * sizeof(double))
    memset(total, 0, rank * sizeof(double))
    if has_gaps(column):
        add_gaps(column, spectrum.means, target, buffers)
    for step in range(column.group_count):
        add_group(column, unlisted_last(column, step), target, buffers)
    for c in range(target.count):
        row = buffers.sums + c * rank
        for j in range(rank):
            total[j] += row[j]
    for c in range(target.count):
        row, share = buffers.sums + c * rank, target.sizes[c] / column.n
        for j in range(rank):
            row[j] -= share * total[j]
        if spectrum.basis_size:
            square = 0
            for b in range(spectrum.basis_size):
                square += dot(row, spectrum.basis + b * rank, rank) ** 2
        else:
            square = dot(row, row, rank)
        product += square / target.sizes[c]
    return product


cdef ClassTarget merge_classes(const SortedColumn* column, const ClassTarget* target,
                               const ClassBuffers* buffers) noexcept nogil:
    """The target with the classes that have no listed row as one, class 0.

    All their rows have the same features, so the product is the same. There must be such a class.
    """
    cdef int32_t* merged_code = buffers.merged_code
    cdef double* sizes = buffers.merged_sizes
    cdef Py_ssize_t count = 1, g, i, row, code
    memset(merged_code, 0, target.count * sizeof(int32_t))
    sizes[0] = column.n
    for g in range(column.group_count + 1 if has_gaps(column) else column.group_count):
        if g == column.unlisted:
            continue
        for i in range(column.groups[g].count):
            row = column.order[column.groups[g].first + i]
            code = target.codes[row]
            if not merged_code[code]:
                merged_code[code], sizes[count] = count, target.sizes[code]
                sizes[0] -= target.sizes[code]
                count += 1
            buffers.merged_codes[row] = merged_code[code]
    return ClassTarget(buffers.merged_codes, sizes, count)


cdef double class_product(const SortedColumn* column, const Spectrum* spectrum,
                          const ClassTarget* target, const ClassBuffers* buffers) noexcept nogil:
    """tr(KHLH) / |HLH|_F, where HLH is a projection of rank classes - 1."""
    cdef ClassTarget classes = target[0]
    # With more classes than listed rows, merging keeps the cost to those rows.
    if (column.unlisted != NO_GROUP
            and column.n - column.groups[column.unlisted].count < target.count):
        classes = merge_classes(column, target, buffers)
    memset(buffers.moments, 0, classes.count * POWERS * sizeof(double))
    memset(buffers.listed, 0, classes.count * sizeof(double))
    if column.form == CATEGORICAL:
        return category_product(column, &classes, buffers) / sqrt(target.count - 1)
    return numeric_product(column, spectrum, &classes, buffers) / sqrt(target.count - 1)
