"""The design B of a regression, made TILE samples at a time and never stored.

It gives yB', BB' and wB, which are all that ridge regression needs of it.
Every array has one function to a row, so that SIMD lanes run along the samples. The *sparse*
functions come first: a sample has a few *entries* among them, and is 0 in all the others.
"""

import numpy as np

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int16_t
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dsyrk, dtrmm

from fasthsic._native.arena cimport Arena, Scratch, take_doubles, take_indices
from fasthsic._native.blas cimport matmul
from fasthsic._native.runtime cimport ordered_sum, run_tasks
from fasthsic._native.simd cimport (
    LANES, STEP, add_scaled, dot, exp_minus, load, round_up, splat, store, vec, vector_min,
)
from fasthsic._native.tiles.points cimport TILE, tile_count, tile_rows

cpdef enum Form:
    SPARSE  # a few entries for each sample
    LINES  # the rows themselves
    GAUSSIANS  # exp(-|sample - landmark|^2 / 2) for each landmark
    INDICATORS  # rows of 0 and 1, as bits

cdef double MULTIPLY_ADD_NS = 0.06  # within a matrix product; alone, one takes five times as long

cdef double[16][4] BITS  # of each half of a byte
for _half in range(16):
    for _bit in range(4):
        BITS[_half][_bit] = _half >> _bit & 1

cdef struct Term:
    Form form
    Py_ssize_t size
    Py_ssize_t depth  # SPARSE: the entries of a sample; GAUSSIANS: its coordinates
    const double* rows  # LINES (size, n); GAUSSIANS (depth, n)
    const double* landmarks  # GAUSSIANS (size, depth)
    const int16_t* codes  # SPARSE (depth, n): each entry's function
    const float* values  # SPARSE (depth, n)
    const unsigned char* bits  # INDICATORS (size, n / 8 rounded up), from the lowest bit up

cdef struct Layout:
    Py_ssize_t n, sparse, dense  # the numbers of samples and of functions
    Py_ssize_t entries, dimension  # of a sample: in all sparse terms, and in the widest Gaussians
    Py_ssize_t term_count
    Term* terms

cdef struct Job:
    const Layout* layout
    const double* given  # (count, n) targets, (count, size) coefficients, or (size, size)
    Py_ssize_t count
    bint with_gram
    const Py_ssize_t* groups  # (n,)
    const double* offsets  # (groups, size)
    double* out

cdef struct Buffers:
    double* design  # (dense, TILE)
    Py_ssize_t* functions  # (TILE, entries)
    double* values  # (TILE, entries)
    double* points  # (dimension, TILE)
    double* sample  # (sparse + dense,): one column of B


cdef void carve(const void* data, Arena* arena, void* out) noexcept nogil:
    cdef const Layout* layout = <const Layout*>data
    (<Buffers*>out)[0] = Buffers(take_doubles(arena, layout.dense * TILE),
                                 take_indices(arena, layout.entries * TILE),
                                 take_doubles(arena, layout.entries * TILE),
                                 take_doubles(arena, layout.dimension * TILE),
                                 take_doubles(arena, layout.sparse + layout.dense))


cdef inline void copy_rows(const double* source, Py_ssize_t rows, Py_ssize_t n, Py_ssize_t columns,
                           double* out) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(rows):
        memcpy(out + row * TILE, source + row * n, 8 * columns)
        memset(out + row * TILE + columns, 0, 8 * (round_up(columns, STEP) - columns))


cdef inline void gaussian_row(const double* points, const double* centre, Py_ssize_t dimension,
                              Py_ssize_t columns, double* out) noexcept nogil:
    cdef vec[4] total
    cdef vec gap
    cdef Py_ssize_t j, k, u
    for j from 0 <= j < columns by STEP:
        for u in range(4):
            total[u] = splat(0)
        for k in range(dimension):
            for u in range(4):
                gap = load(points + k * TILE + j + u * LANES) - centre[k]
                total[u] += gap * gap
        for u in range(4):
            # Values stop at exp(-200), so that no product of two is denormal.
            store(out + j + u * LANES, vector_min(total[u], splat(400)))
    exp_minus(out, out, columns, -0.5, 0)


cdef void fill_entries(const Layout* layout, Py_ssize_t start, Py_ssize_t columns,
                       Buffers* buffers) noexcept nogil:
    cdef const Term* term = layout.terms
    cdef Py_ssize_t first = 0, entry = 0, j, k
    while first < layout.sparse:
        for k in range(term.depth):
            for j in range(columns):
                buffers.functions[j * layout.entries + entry] = (
                    first + term.codes[k * layout.n + start + j])
                buffers.values[j * layout.entries + entry] = term.values[k * layout.n + start + j]
            entry += 1
        first += term.size
        term += 1


cdef Py_ssize_t fill(const Layout* layout, Py_ssize_t tile, Buffers* buffers) noexcept nogil:
    """Write the design at one tile's samples into the buffers, and return their number."""
    cdef Py_ssize_t n = layout.n, start = tile * TILE, columns = tile_rows(n, tile), t, j, k
    cdef double* out = buffers.design
    cdef const Term* term
    cdef const unsigned char* bits
    fill_entries(layout, start, columns, buffers)
    for t in range(layout.term_count):
        term = layout.terms + t
        if term.form == SPARSE:
            continue
        if term.form == LINES:
            copy_rows(term.rows + start, term.size, n, columns, out)
        elif term.form == GAUSSIANS:
            copy_rows(term.rows + start, term.depth, n, columns, buffers.points)
            for k in range(term.size):
                gaussian_row(buffers.points, term.landmarks + k * term.depth, term.depth, columns,
                             out + k * TILE)
        else:
            for k in range(term.size):
                bits = term.bits + (k * round_up(n, 8) + start) // 8
                for j in range(round_up(columns, 8) // 8):
                    memcpy(out + k * TILE + 8 * j, BITS[bits[j] & 15], sizeof(BITS[0]))
                    memcpy(out + k * TILE + 8 * j + 4, BITS[bits[j] >> 4], sizeof(BITS[0]))
        out += term.size * TILE
    return columns


cdef inline void add_dense(const Layout* layout, const Buffers* buffers, Py_ssize_t j,
                           double* out) noexcept nogil:
    """Add the dense functions at a tile's sample j to their places in `out` (size,)."""
    cdef Py_ssize_t k
    for k in range(layout.dense):
        out[layout.sparse + k] += buffers.design[k * TILE + j]


cdef inline void add_sparse(const Layout* layout, const Buffers* buffers, Py_ssize_t j,
                            double weight, double* out) noexcept nogil:
    cdef Py_ssize_t e
    for e in range(j * layout.entries, (j + 1) * layout.entries):
        out[buffers.functions[e]] += weight * buffers.values[e]


cdef void copy_tile(void* data, Py_ssize_t tile, int thread, void* scratch) noexcept nogil:
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Job* job = <Job*>data
    cdef Py_ssize_t columns = fill(job.layout, tile, buffers), k
    for k in range(job.layout.dense):
        memcpy(job.out + k * job.layout.n + tile * TILE, buffers.design + k * TILE, 8 * columns)


cdef void add_to_groups(void* data, Py_ssize_t first, Py_ssize_t stop, double* total,
                        void* scratch) noexcept nogil:
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Job* job = <Job*>data
    cdef const Layout* layout = job.layout
    cdef double* sums
    cdef Py_ssize_t tile, j
    for tile in range(first, stop):
        for j in range(fill(layout, tile, buffers)):
            sums = total + job.groups[tile * TILE + j] * (layout.sparse + layout.dense)
            add_sparse(layout, buffers, j, 1, sums)
            add_dense(layout, buffers, j, sums)


cdef void add_sparse_rows(const Layout* layout, Buffers* buffers, Py_ssize_t j,
                          double* gram) noexcept nogil:
    """Add one sample's products to the sparse functions' rows of BB', whole."""
    cdef Py_ssize_t sparse = layout.sparse, e
    cdef double* row
    memset(buffers.sample + sparse, 0, 8 * layout.dense)
    add_dense(layout, buffers, j, buffers.sample)
    for e in range(j * layout.entries, (j + 1) * layout.entries):
        row = gram + buffers.functions[e] * (sparse + layout.dense)
        add_sparse(layout, buffers, j, buffers.values[e], row)
        add_scaled(row + sparse, buffers.sample + sparse, buffers.values[e], layout.dense)


cdef void add_products(void* data, Py_ssize_t first, Py_ssize_t stop, double* total,
                       void* scratch) noexcept nogil:
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Job* job = <Job*>data
    cdef const Layout* layout = job.layout
    cdef int dense = layout.dense, size = layout.sparse + dense, columns, stride = TILE
    cdef double* gram = total + job.count * size
    cdef const double* targets
    cdef double one = 1
    cdef Py_ssize_t tile, t, j
    for tile in range(first, stop):
        columns, targets = fill(layout, tile, buffers), job.given + tile * TILE
        matmul(False, True, job.count, dense, columns, 1, targets, layout.n, buffers.design, TILE,
               1, total + layout.sparse, size)
        if job.with_gram:
            dsyrk(b"L", b"T", &dense, &columns, &one, buffers.design, &stride, &one,
                  gram + layout.sparse * (size + 1), &size)
        if layout.sparse:
            for j in range(columns):
                for t in range(job.count):
                    add_sparse(layout, buffers, j, targets[t * layout.n + j], total + t * size)
                if job.with_gram:
                    add_sparse_rows(layout, buffers, j, gram)


cdef void predict_tile(void* data, Py_ssize_t tile, int thread, void* scratch) noexcept nogil:
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Job* job = <Job*>data
    cdef const Layout* layout = job.layout
    cdef Py_ssize_t columns = fill(layout, tile, buffers), size = layout.sparse + layout.dense
    cdef double* out = job.out + tile * TILE
    cdef Py_ssize_t t, j, e
    matmul(False, False, job.count, columns, layout.dense, 1, job.given + layout.sparse, size,
           buffers.design, TILE, 0, out, layout.n)
    if layout.sparse:
        for t in range(job.count):
            for j in range(columns):
                for e in range(j * layout.entries, (j + 1) * layout.entries):
                    out[t * layout.n + j] += (job.given[t * size + buffers.functions[e]]
                                              * buffers.values[e])


cdef void square_tile(void* data, Py_ssize_t tile, int thread, void* scratch) noexcept nogil:
    """The triangle's last block acts on the dense functions, and a column of it on each entry."""
    cdef Buffers* buffers = <Buffers*>scratch
    cdef Job* job = <Job*>data
    cdef const Layout* layout = job.layout
    cdef int dense = layout.dense, size = layout.sparse + dense, stride = TILE
    cdef int columns = fill(layout, tile, buffers)
    cdef double* sample = buffers.sample
    cdef double one = 1
    cdef Py_ssize_t j, e, k
    dtrmm(b"R", b"L", b"T", b"N", &columns, &dense, &one,
          <double*>job.given + layout.sparse * (size + 1), &size, buffers.design, &stride)
    for j in range(columns):
        memcpy(sample, job.offsets + job.groups[tile * TILE + j] * size, 8 * size)
        add_dense(layout, buffers, j, sample)
        for e in range(j * layout.entries, (j + 1) * layout.entries):
            k = buffers.functions[e]
            add_scaled(sample + k, job.given + k * (size + 1), buffers.values[e], size - k)
        job.out[tile * TILE + j] = dot(sample, sample, size)


cdef const double* address(const double[:, ::1] rows) except NULL:
    return &rows[0, 0]


cdef int read_term(given, Term* term) except -1:
    cdef const int16_t[:, ::1] codes
    cdef const float[:, ::1] values
    cdef const unsigned char[:, ::1] bits
    term.form, term.size, term.depth = given.form, given.size, len(given.rows)
    if term.form == SPARSE:
        codes, values = given.codes, given.rows
        term.codes, term.values = &codes[0, 0], &values[0, 0]
    elif term.form == INDICATORS:
        bits = given.rows
        term.bits = &bits[0, 0]
    else:
        term.rows = address(given.rows)
    if term.form == GAUSSIANS:
        term.landmarks = address(given.landmarks)
    return 0


cdef class Design:
    """The matrix B of shape (size, n), whose rows are the functions of some terms in turn.

    A term has a `form`, a `size` over 0, and the C-ordered arrays that the struct `Term` lists.
    Any sparse terms come first, and at least one term is not sparse.
    """

    cdef Layout layout
    cdef readonly Py_ssize_t size
    cdef object terms

    def __cinit__(self, terms, Py_ssize_t n):
        cdef Layout* layout = &self.layout
        self.terms = tuple(terms)
        layout.n, layout.term_count = n, len(terms)
        layout.terms = <Term*>PyMem_Calloc(len(terms), sizeof(Term))
        if layout.terms == NULL:
            raise MemoryError
        cdef Term* term = layout.terms
        for given in self.terms:
            read_term(given, term)
            if term.form != SPARSE:
                layout.dense += term.size
            elif layout.dense:
                raise ValueError("the sparse terms of a design must come first")
            else:
                layout.sparse += term.size
                layout.entries += term.depth
            if term.form == GAUSSIANS:
                layout.dimension = max(layout.dimension, term.depth)
            term += 1
        self.size = layout.sparse + layout.dense

    def __dealloc__(self):
        PyMem_Free(self.layout.terms)

    cdef Scratch scratch(self) noexcept:
        return Scratch(sizeof(Buffers), carve, &self.layout)

    cdef double tile_ns(self, double products) noexcept:
        """The time to fill a tile and to do so many multiply-adds with each dense entry."""
        cdef const Layout* layout = &self.layout
        return (min(layout.n, <Py_ssize_t>TILE) * layout.dense
                * (1 + MULTIPLY_ADD_NS * (layout.dimension + 5 * layout.entries + products)))

    def matrix(self):
        """The rows of B that are not sparse."""
        result = np.empty((self.layout.dense, self.layout.n))
        cdef Job job = Job(&self.layout, NULL, 0, False, NULL, NULL, <double*>address(result))
        run_tasks(copy_tile, &job, tile_count(self.layout.n), self.tile_ns(0), self.scratch())
        return result

    def group_sums(self, const Py_ssize_t[::1] groups, Py_ssize_t count):
        """(count, size): each function's sum over the samples of each group."""
        cdef Job job = Job(&self.layout, NULL, 0, False, &groups[0], NULL, NULL)
        return ordered_sum(add_to_groups, &job, tile_count(self.layout.n), self.tile_ns(16),
                           count * self.size, self.scratch()).reshape(count, -1)

    def products(self, const double[:, ::1] targets, bint with_gram=False):
        """targets @ B.T and, on request, a matrix with the upper triangle of B @ B.T."""
        cdef Py_ssize_t size = self.size, count = targets.shape[0]
        cdef Job job = Job(&self.layout, &targets[0, 0], count, with_gram, NULL, NULL, NULL)
        cdef Py_ssize_t gram_rows = size if with_gram else 0
        cdef double gram_products = self.layout.dense / 2.0 if with_gram else 0
        sums = ordered_sum(add_products, &job, tile_count(self.layout.n),
                           self.tile_ns(count + gram_products), (count + gram_rows) * size,
                           self.scratch()).reshape(-1, size)
        return sums[:count], sums[count:]

    def predict(self, const double[:, ::1] coefficients):
        """coefficients @ B."""
        cdef Py_ssize_t count = coefficients.shape[0]
        result = np.empty((count, self.layout.n))
        cdef Job job = Job(&self.layout, &coefficients[0, 0], count, False, NULL, NULL,
                           <double*>address(result))
        run_tasks(predict_tile, &job, tile_count(self.layout.n), self.tile_ns(count),
                  self.scratch())
        return result

    def squared_norms(self, const double[::1, :] lower, const Py_ssize_t[::1] groups,
                      const double[:, ::1] offsets):
        """|lower @ B[:, i] + offsets[groups[i]]|^2 for each sample i; `lower` is a triangle."""
        result = np.empty((1, self.layout.n))
        cdef Job job = Job(&self.layout, &lower[0, 0], 0, False, &groups[0], &offsets[0, 0],
                           <double*>address(result))
        run_tasks(square_tile, &job, tile_count(self.layout.n),
                  self.tile_ns(self.layout.dense / 2.0), self.scratch())
        return result[0]
