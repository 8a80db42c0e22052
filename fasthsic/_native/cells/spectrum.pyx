"""The covariance of a column's features: its norm, its Nystrom basis and its leading directions."""

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from fasthsic._native.cells.sorting cimport (
    BAND, CATEGORICAL, POWERS, Design, Group, band_polynomials, features_at, mirrored_features,
)
from fasthsic._native.simd cimport LANES, dot, lane_sum, load, splat, store, vec

cdef const double* POLYNOMIALS = band_polynomials()
cdef const double* BY_POWER = POLYNOMIALS + BAND * POWERS


cdef inline void add_scaled(double* target, const double* source, double scale,
                            Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t whole = count - count % LANES, j
    for j from 0 <= j < whole by LANES:
        store(target + j, load(target + j) + load(source + j) * scale)
    for j in range(whole, count):
        target[j] += scale * source[j]


cdef inline void sum_powers(const Design* design, const Group* cell,
                            double* moments) noexcept nogil:
    """moments[p] = the sum of u^p over a cell, for p < 2 POWERS - 1."""
    cdef const double* u = design.powers + cell.first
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
                low[p] = load(u + p * design.stride + i)
            high = low[3] * low[2] if half else splat(1)
            for p in range(4):
                sums[p] += high * low[p]
            high *= low[3]
            for p in range(3):
                sums[4 + p] += high * low[p]
        for p in range(7):
            moments[1 + 7 * half + p] = lane_sum(sums[p])


cdef void add_cell(Design* design, const Group* cell) noexcept nogil:
    """With A the polynomials and M[p, q] the sum of u^(p + q), F'F gains A M A'."""
    cdef double[2 * POWERS] moments
    cdef vec[POWERS] half
    cdef vec[2] mirrored
    cdef Py_ssize_t rank = design.rank, i, j, p, q
    cdef double* corner = design.covariance + cell.band * (rank + 1)
    cdef double* means = design.means + cell.band
    cdef double* entry
    sum_powers(design, cell, moments)
    for j from 0 <= j < BAND by LANES:
        for p in range(POWERS):
            half[p] = splat(0)
        for q in range(POWERS):
            for p in range(POWERS):
                half[p] += load(BY_POWER + q * BAND + j) * moments[p + q]
        store(means + j, load(means + j) + half[0] * (1.0 / design.n))
        for i in range(BAND // 2):
            mirrored_features(POLYNOMIALS + i * POWERS, half, mirrored)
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


cdef void project_on_basis_points(Design* design, Py_ssize_t n_basis) noexcept nogil:
    """Nystrom's method: keep what the features of n_basis points span.

    The points are evenly spaced over the cells that hold rows, so outliers do not thin them out.
    """
    cdef Py_ssize_t rank = design.rank, cells = 0, size = 0, g, b, i, _
    cdef double* bands = design.spare
    cdef double* product = design.spare + rank
    cdef double* row
    cdef double place
    memset(bands, 0, 8 * rank)
    for g in range(design.group_count):
        bands[design.groups[g].band] = 1
    for i in range(rank):
        if bands[i]:
            bands[cells] = i
            cells += 1
    for b in range(n_basis):
        place, row = (b + 0.5) * cells / n_basis, design.basis + size * rank
        memset(row, 0, 8 * rank)
        features_at(2 * (place % 1) - 1, row + <Py_ssize_t>bands[<Py_ssize_t>place])
        size += orthonormalise(row, design.basis, size, rank) > 1e-9
    design.basis_size = size
    for _ in range(2):  # C = P C P, one side at a time
        memset(product, 0, 8 * rank * rank)
        for i in range(rank):
            for b in range(size):
                row = design.basis + b * rank
                add_scaled(product + i * rank, row, dot(row, design.covariance + i * rank, rank),
                           rank)
        for i in range(rank * rank):
            design.covariance[i] = product[i % rank * rank + i // rank]


cdef void measure(Design* design, Py_ssize_t n_basis) noexcept nogil:
    """Fill the means, covariance, norm and, unless `n_basis` is 0, the basis.

    Uses rank * (rank + 1) spare doubles.
    """
    cdef Py_ssize_t rank = design.rank, g, i
    cdef const Group* group
    cdef const double* features
    if design.form == CATEGORICAL:  # HKH is a projection
        design.norm = sqrt(design.group_count - 1)
        return
    memset(design.means, 0, 8 * rank)
    memset(design.covariance, 0, 8 * rank * rank)
    for g in range(design.cells):
        add_cell(design, design.groups + g)
    for g in range(design.cells, design.group_count):
        group, features = design.groups + g, design.point_features + (g - design.cells) * BAND
        add_scaled(design.means + group.band, features, <double>group.count / design.n, BAND)
        for i in range(BAND):
            add_scaled(design.covariance + (group.band + i) * rank + group.band, features,
                       group.count * features[i], BAND)
    for i in range(rank):
        add_scaled(design.covariance + i * rank, design.means, -design.n * design.means[i], rank)
    if 0 < n_basis < rank:  # as many points as features would span them all
        project_on_basis_points(design, n_basis)
    design.norm = sqrt(dot(design.covariance, design.covariance, rank * rank))


cdef Py_ssize_t leading_directions(Design* design, double tolerance, double* out) noexcept nogil:
    """Orthonormal rows, nearly eigenvectors, that hold all but `tolerance * norm` of the trace.

    Any orthonormal rows split the kernel into positive parts, so a few steps of the power method
    are enough. Destroys the covariance, and uses `rank` spare doubles.
    """
    cdef Py_ssize_t rank = design.rank, count, i, best, _
    cdef double* covariance = design.covariance
    cdef double* image = design.spare
    cdef double* direction
    cdef double trace, length
    for count in range(rank):
        trace, best = 0, 0
        for i in range(rank):
            trace += covariance[i * rank + i]
            if covariance[i * rank + i] > covariance[best * rank + best]:
                best = i
        if trace <= tolerance * design.norm + 1e-15 * design.n:
            return count
        direction = out + count * rank
        memcpy(image, covariance + best * rank, 8 * rank)
        for _ in range(4 if count < 4 else 2):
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
