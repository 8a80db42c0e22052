"""Algebra on the small matrices of one column, for which a call of BLAS would cost too much.

Rows are `padded` with zeros to whole vectors, and every `width` is such a length.
"""

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from fasthsic._native.nulls.summary cimport LEADING
from fasthsic._native.simd cimport LANES, add_scaled, dot, load, splat, store, vec

cdef enum:
    BLOCK_ROWS = 4  # by up to three vectors: their sums and operands fill 16 registers
    STRIP = 128  # rows of a product's right side at a time, which then stay in the cache
    POWER_STEPS = 4  # on the square, so eight on the matrix: eigenvalues to about 2%

cdef double TIE = 1e-6  # so that rounding does not choose the power method's start
cdef double LEAST_EIGENVALUE = 1e-10  # squared, over the first's: deflation has left only rounding


cdef inline void add_block(double* out, Py_ssize_t rows, Py_ssize_t inner, Py_ssize_t width,
                           double scale, Strided a, const double* b,
                           Py_ssize_t vectors) noexcept nogil:
    cdef vec[3 * BLOCK_ROWS] sums
    cdef Py_ssize_t[BLOCK_ROWS] starts
    cdef Py_ssize_t i, k, v
    for i in range(BLOCK_ROWS):
        starts[i] = min(i, rows - 1) * a.row_step
        for v in range(vectors):
            sums[3 * i + v] = splat(0)
    for k in range(inner):
        for i in range(BLOCK_ROWS):
            for v in range(vectors):
                sums[3 * i + v] += (load(b + k * width + v * LANES)
                                    * a.entries[starts[i] + k * a.column_step])
    for i in range(BLOCK_ROWS):
        if i < rows:
            for v in range(vectors):
                k = i * width + v * LANES
                store(out + k, load(out + k) + sums[3 * i + v] * scale)


cdef void add_product(double* out, Py_ssize_t rows, Py_ssize_t inner, Py_ssize_t width,
                      double scale, Strided a, const double* b) noexcept nogil:
    """out (rows, width) += scale * a (rows, inner) @ b (inner, width)."""
    cdef Py_ssize_t top, count, i, j
    cdef Strided part = a
    for top from 0 <= top < inner by STRIP:
        count = min(inner - top, <Py_ssize_t>STRIP)
        for i from 0 <= i < rows by BLOCK_ROWS:
            part.entries = a.entries + i * a.row_step + top * a.column_step
            for j from 0 <= j < width by 3 * LANES:  # each call is compiled apart, for its constant
                if width - j >= 3 * LANES:
                    add_block(out + i * width + j, rows - i, count, width, scale, part, b + j, 3)
                elif width - j == 2 * LANES:
                    add_block(out + i * width + j, rows - i, count, width, scale, part, b + j, 2)
                else:
                    add_block(out + i * width + j, rows - i, count, width, scale, part, b + j, 1)
        b += STRIP * width


cdef void set_product(double* out, Py_ssize_t rows, Py_ssize_t inner, Py_ssize_t width, Strided a,
                      const double* b) noexcept nogil:
    memset(out, 0, rows * width * sizeof(double))
    add_product(out, rows, inner, width, 1, a, b)


cdef void transpose(const double* matrix, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t width = padded(count), i, k
    for i in range(count):
        store(out + (i + 1) * width - LANES, splat(0))
        for k in range(count):
            out[i * width + k] = matrix[k * width + i]


cdef inline void some_forms(const double* matrix, Py_ssize_t count, const double* columns,
                            Py_ssize_t width, double* out, Py_ssize_t vectors) noexcept nogil:
    cdef vec[4] inner, totals
    cdef const double* row
    cdef Py_ssize_t g, h, v
    for v in range(vectors):
        totals[v] = splat(0)
    for g in range(count):
        row = matrix + g * padded(count)
        for v in range(vectors):
            inner[v] = load(columns + g * width + v * LANES) * (row[g] / 2)
        for h in range(g):
            for v in range(vectors):
                inner[v] += load(columns + h * width + v * LANES) * row[h]
        for v in range(vectors):
            totals[v] += load(columns + g * width + v * LANES) * inner[v]
    for v in range(vectors):
        store(out + v * LANES, totals[v] * 2.0)


cdef void quadratic_forms(const double* matrix, Py_ssize_t count, const double* columns,
                          Py_ssize_t first, Py_ssize_t stop, Py_ssize_t width,
                          double* out) noexcept nogil:
    """out[j] = s'Ms for a symmetric M, over whole vectors of the columns s of (count, width)."""
    cdef Py_ssize_t j = first - first % LANES
    while stop - j > 3 * LANES:
        some_forms(matrix, count, columns + j, width, out + j, 4)
        j += 4 * LANES
    if stop - j > LANES:
        some_forms(matrix, count, columns + j, width, out + j, 2)
        j += 2 * LANES
    if stop > j:
        some_forms(matrix, count, columns + j, width, out + j, 1)


cdef Py_ssize_t cholesky(double* matrix, Py_ssize_t count, double least) noexcept nogil:
    """Replace a symmetric matrix by the upper R with R'R equal to it, and return its rank.

    A row whose pivot is under `least` depends on the earlier ones, and becomes 0.
    """
    cdef Py_ssize_t width = padded(count), rank = 0, i, j, start
    cdef double* row
    cdef double scale
    for i in range(count):
        row = matrix + i * width
        scale = 0
        if row[i] > least:
            scale, rank = 1 / sqrt(row[i]), rank + 1
        for j in range(width):
            row[j] = row[j] * scale if j >= i else 0
        for j in range(i + 1, count):
            start = j - j % LANES
            add_scaled(matrix + j * width + start, row + start, -row[j], width - start)
    return rank


cdef inline void divide_row(double* row, Py_ssize_t width, double pivot) noexcept nogil:
    cdef double scale = 1 / pivot if pivot else 0
    cdef Py_ssize_t j
    for j in range(width):
        row[j] *= scale


cdef void solve(const double* factor, Py_ssize_t count, double* sides,
                Py_ssize_t width) noexcept nogil:
    """Replace `sides` (count, width) by a solution of R'R x = sides, for R from `cholesky`."""
    cdef Py_ssize_t step = padded(count), i, j
    for i in range(count):
        divide_row(sides + i * width, width, factor[i * step + i])
        for j in range(i + 1, count):
            add_scaled(sides + j * width, sides + i * width, -factor[i * step + j], width)
    for i in range(count - 1, -1, -1):
        divide_row(sides + i * width, width, factor[i * step + i])
        for j in range(i):
            add_scaled(sides + j * width, sides + i * width, -factor[j * step + i], width)


cdef void leading_eigenvalues(const double* matrix, double* square, Py_ssize_t count,
                              double* scratch, double* out) noexcept nogil:
    """The LEADING ones of a symmetric matrix, by power steps on its `square`, which deflation
    destroys. Any that is negative or negligible is 0. `scratch` has two padded vectors.
    """
    cdef Py_ssize_t width = padded(count), k, g, best, _
    cdef double* vector = scratch
    cdef double* image = scratch + width
    cdef double length, least = 0
    memset(out, 0, LEADING * sizeof(double))
    for k in range(min(count, <Py_ssize_t>LEADING)):
        best = 0
        for g in range(count):
            if square[g * width + g] > square[best * width + best] * (1 + TIE):
                best = g
        if not square[best * width + best] > least:
            return
        memcpy(vector, square + best * width, width * sizeof(double))
        for _ in range(POWER_STEPS - 1):
            set_product(image, 1, count, width, Strided(vector, 0, 1), square)
            image, vector = vector, image
        divide_row(vector, width, sqrt(dot(vector, vector, width)))
        set_product(image, 1, count, width, Strided(vector, 0, 1), matrix)
        out[k], length = max(dot(image, vector, width), 0.0), dot(image, image, width)
        least = max(least, LEAST_EIGENVALUE * length)
        for g in range(count):
            add_scaled(square + g * width, vector, -length * vector[g], width)
