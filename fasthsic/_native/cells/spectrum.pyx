"""The covariance of a column's features: its norm, its Nystrom basis and its leading directions.

For K = FF', the small matrix F'HF has the non-zero eigenvalues of HKH, and so its norm.
"""

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from fasthsic._native.arena cimport Arena, take_doubles, take_indices
from fasthsic._native.cells.column cimport (
    CATEGORICAL, Group, SortedColumn, features_of_point, most_features,
)
from fasthsic._native.cells.features cimport (
    BAND, POWERS, features_at, mirrored_features, polynomials_by_feature, polynomials_by_power,
)
from fasthsic._native.simd cimport LANES, add_scaled, dot, lane_sum, load, splat, store, vec

cdef const double* BY_FEATURE = polynomials_by_feature()
cdef const double* BY_POWER = polynomials_by_power()
cdef double LEAST_NEW_LENGTH = 1e-9  # a landmark that adds less to the basis adds mostly rounding
cdef double ROUNDING_A_ROW = 1e-15  # the error of the covariance's trace, whose terms are about 1


cdef void carve_spectrum(Arena* arena, Py_ssize_t n, Py_ssize_t n_basis,
                         Spectrum* spectrum) noexcept nogil:
    cdef Py_ssize_t rank = most_features(n)
    spectrum.n_basis, spectrum.basis_size = n_basis, 0
    spectrum.means = take_doubles(arena, rank)
    spectrum.covariance = take_doubles(arena, rank * rank)
    if n_basis:
        spectrum.basis = take_doubles(arena, min(n_basis, rank) * rank)
        spectrum.bands = take_indices(arena, rank)
        spectrum.projected = take_doubles(arena, rank * rank)


cdef inline void sum_powers(const SortedColumn* column, const Group* cell,
                            double* moments) noexcept nogil:
    """moments[p] = the sum of u^p over a cell, for p < 2 POWERS - 1."""
    cdef const double* u = column.powers + cell.first
    cdef vec[7] sums
    cdef vec[4] low
    cdef vec high
    cdef Py_ssize_t i, p, half
    moments[0] = cell.count
    for half in range(2):  # seven sums at a time fit in registers
        for p in range(7):
            sums[p] = splat(0)
        for i from 0 <= i < cell.count by LANES:
            for p in range(4):
                low[p] = load(u + p * column.stride + i)
            high = low[3] * low[2] if half else splat(1)
            for p in range(4):
                sums[p] += high * low[p]
            high *= low[3]
            for p in range(3):
                sums[4 + p] += high * low[p]
        for p in range(7):
            moments[1 + 7 * half + p] = lane_sum(sums[p])


cdef void add_cell(const SortedColumn* column, const Group* cell,
                   Spectrum* spectrum) noexcept nogil:
    """With A the polynomials and M[p, q] the sum of u^(p + q), F'F gains A M A'."""
    cdef double[2 * POWERS] moments
    cdef vec[POWERS] half
    cdef vec[2] mirrored
    cdef Py_ssize_t rank = column.rank, i, j, p, q
    cdef double share = 1.0 / column.observed
    cdef double* corner = spectrum.covariance + cell.band * (rank + 1)
    cdef double* means = spectrum.means + cell.band
    cdef double* entry
    sum_powers(column, cell, moments)
    for j from 0 <= j < BAND by LANES:
        for p in range(POWERS):
            half[p] = splat(0)
        for q in range(POWERS):
            for p in range(POWERS):
                half[p] += load(BY_POWER + q * BAND + j) * moments[p + q]
        store(means + j, load(means + j) + half[0] * share)
        for i in range(BAND // 2):
            mirrored_features(BY_FEATURE + i * POWERS, half, mirrored)
            entry = corner + i * rank + j
            store(entry, load(entry) + mirrored[0])
            entry = corner + (BAND - 1 - i) * rank + j
            store(entry, load(entry) + mirrored[1])


cdef double orthonormalise(double* vector, const double* basis, Py_ssize_t count,
                           Py_ssize_t rank) noexcept nogil:
    """Make `vector` a unit vector orthogonal to the basis; return the length that it had left."""
    cdef Py_ssize_t _, b, j
    for _ in range(2):  # the second pass removes the rounding of the first
        for b in range(count):
            add_scaled(vector, basis + b * rank, -dot(vector, basis + b * rank, rank), rank)
    cdef double length = sqrt(dot(vector, vector, rank))
    for j in range(rank):
        vector[j] /= length
    return length


cdef void find_basis(const SortedColumn* column, Spectrum* spectrum) noexcept nogil:
    """Nystrom's method: an orthonormal basis of the features of `n_basis` landmarks.

    They are evenly spaced over the cells that hold rows, so outliers do not thin them out.
    """
    cdef Py_ssize_t rank = column.rank, cells = 0, size = 0, g, b, band
    cdef Py_ssize_t* bands = spectrum.bands
    cdef double* row
    cdef double along
    memset(bands, 0, rank * sizeof(Py_ssize_t))
    for g in range(column.group_count):
        bands[column.groups[g].band] = 1
    for band in range(rank):  # from flags to a list
        if bands[band]:
            bands[cells] = band
            cells += 1
    for b in range(spectrum.n_basis):
        along, row = (b + 0.5) * cells / spectrum.n_basis, spectrum.basis + size * rank
        memset(row, 0, rank * sizeof(double))
        features_at(2 * (along % 1) - 1, row + bands[<Py_ssize_t>along])
        if orthonormalise(row, spectrum.basis, size, rank) > LEAST_NEW_LENGTH:
            size += 1
    spectrum.basis_size = size


cdef void project_covariance(Py_ssize_t rank, Spectrum* spectrum) noexcept nogil:
    """C = P C P for the projection P on the basis, as C = (C P)' twice."""
    cdef double* projected = spectrum.projected
    cdef const double* row
    cdef Py_ssize_t i, b, _
    for _ in range(2):
        memset(projected, 0, rank * rank * sizeof(double))
        for i in range(rank):
            for b in range(spectrum.basis_size):
                row = spectrum.basis + b * rank
                add_scaled(projected + i * rank, row,
                           dot(row, spectrum.covariance + i * rank, rank), rank)
        for i in range(rank * rank):
            spectrum.covariance[i] = projected[i % rank * rank + i // rank]


cdef void find_means(const SortedColumn* column, Spectrum* spectrum) noexcept nogil:
    """Fill the means alone, at a small part of the cost of `measure`."""
    cdef const Group* group
    cdef vec[POWERS] sums
    cdef vec power
    cdef Py_ssize_t stride = column.stride, g, i, p
    cdef double share = 1.0 / column.observed
    memset(spectrum.means, 0, column.rank * sizeof(double))
    for g in range(column.cells):
        group = column.groups + g
        for p in range(POWERS):
            sums[p] = splat(0)
        for i from group.first <= i < group.first + group.count by LANES:
            sums[4] += load(column.powers + 3 * stride + i)
            for p in range(3):
                power = load(column.powers + p * stride + i)
                sums[1 + p] += power
                sums[5 + p] += power * load(column.powers + 3 * stride + i)
        for p in range(POWERS):
            add_scaled(spectrum.means + group.band, BY_POWER + p * BAND,
                       share * (lane_sum(sums[p]) if p else group.count), BAND)
    for g in range(column.cells, column.group_count):
        group = column.groups + g
        add_scaled(spectrum.means + group.band, features_of_point(column, g), share * group.count,
                   BAND)


cdef void measure(const SortedColumn* column, Spectrum* spectrum) noexcept nogil:
    """Fill the spectrum of a column that has a kernel."""
    cdef Py_ssize_t rank = column.rank, g, i
    cdef double* means = spectrum.means
    cdef double* covariance = spectrum.covariance
    cdef const Group* group
    cdef const double* features
    spectrum.basis_size = 0
    if column.form == CATEGORICAL:  # HKH is a projection
        spectrum.norm = sqrt(column.group_count - 1)
        return
    # F'HF = F'F - observed means means'
    memset(means, 0, rank * sizeof(double))
    memset(covariance, 0, rank * rank * sizeof(double))
    for g in range(column.cells):
        add_cell(column, column.groups + g, spectrum)
    for g in range(column.cells, column.group_count):
        group, features = column.groups + g, features_of_point(column, g)
        add_scaled(means + group.band, features, <double>group.count / column.observed, BAND)
        for i in range(BAND):
            add_scaled(covariance + (group.band + i) * rank + group.band, features,
                       group.count * features[i], BAND)
    for i in range(rank):
        add_scaled(covariance + i * rank, means, -column.observed * means[i], rank)
    if 0 < spectrum.n_basis < rank:  # as many landmarks as features would span them all
        find_basis(column, spectrum)
        project_covariance(rank, spectrum)
    spectrum.norm = sqrt(dot(covariance, covariance, rank * rank))


cdef Py_ssize_t leading_directions(const SortedColumn* column, Spectrum* spectrum, double tolerance,
                                   double* image, double* out) noexcept nogil:
    """Orthonormal rows, nearly eigenvectors, that hold all but `tolerance * norm` of the trace.

    Any orthonormal rows split the kernel into positive parts, so a few steps of the power method
    are enough. Returns how many rows there are.

    spectrum : in; its covariance is destroyed
    image : (rank,), scratch
    out : (rank, rank)
    """
    cdef Py_ssize_t rank = column.rank, count, i, best, _
    cdef double* covariance = spectrum.covariance
    cdef double* direction
    cdef double trace, length
    for count in range(rank):
        trace, best = 0, 0
        for i in range(rank):
            trace += covariance[i * rank + i]
            if covariance[i * rank + i] > covariance[best * rank + best]:
                best = i
        if trace <= tolerance * spectrum.norm + ROUNDING_A_ROW * column.n:
            return count
        direction = out + count * rank
        memcpy(image, covariance + best * rank, 8 * rank)
        for _ in range(4 if count < 4 else 2):  # the first four give selection its cheap bound
            memcpy(direction, image, 8 * rank)
            orthonormalise(direction, out, count, rank)
            for i in range(rank):
                image[i] = dot(covariance + i * rank, direction, rank)
        # (I - dd') C (I - dd') = C - dw' - wd' for w = Cd - (d'Cd / 2) d.
        length = dot(image, direction, rank)
        add_scaled(image, direction, -length / 2, rank)
        for i in range(rank):
            add_scaled(covariance + i * rank, image, -direction[i], rank)
            add_scaled(covariance + i * rank, direction, -image[i], rank)
    return rank
