"""Products with a design matrix F, (functions, n), that is never formed.

Its functions come in blocks. With c each row's bin and T a block's table, F[j, i] = T[j, c[i]].
So Fv is T times the sums of v in each bin, and w'F is a look-up in w'T: a block costs each row one
addition, however many functions it has. A few unbinned functions are added as they are.
"""

import numpy as np

cimport cython
from libc.stdint cimport uint16_t
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dgemv

from fasthsic._native.arena cimport no_scratch, one_buffer
from fasthsic._native.blas cimport matmul
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport round_up

cdef enum:
    GROUP = 4  # over two variables are padded to a multiple of this, which the compiler unrolls
    STRIP = 2048  # rows of a look-up at a time, which then stay in the cache
    COPIES = 4  # of a part's sums
    ROWS_A_COPY = 16  # for each of its numbers, or adding the copies up costs more than they save

cdef double ENTRY_NS = 0.4


cdef struct Part:
    const uint16_t* codes  # (n,); NULL for an unbinned function
    const double* table  # (size, bins); or that function, with a size of 1
    Py_ssize_t size, bins
    Py_ssize_t first  # the place of its first function
    Py_ssize_t first_bin  # among those of all parts; an unbinned function has one

cdef struct Job:
    const Part* parts
    Py_ssize_t count, n, width
    const double* values  # (length, width)
    Py_ssize_t length
    const uint16_t* codes  # (n,): which of the `values` each row has; or NULL for its own
    double* out


cdef inline void add_row(double* out, const double* row, double scale,
                         Py_ssize_t width) noexcept nogil:
    cdef double[GROUP] group
    cdef Py_ssize_t start, k
    if width < GROUP:
        for k in range(width):
            group[k] = out[k] + scale * row[k]
        for k in range(width):
            out[k] = group[k]
        return
    for start from 0 <= start < width by GROUP:
        for k in range(GROUP):
            group[k] = out[start + k] + scale * row[start + k]
        for k in range(GROUP):
            out[start + k] = group[k]


cdef void multiply(const double* left, int height, int length, const double* right, int width,
                   double* out) noexcept nogil:
    """out = left @ right, all in C order."""
    matmul(False, False, height, width, length, 1, left, length, right, width, 0, out, width)


cdef inline void sum_by_bin(const uint16_t* bins, const double* values, const uint16_t* codes,
                            Py_ssize_t n, Py_ssize_t width, double* sums,
                            Py_ssize_t size) noexcept nogil:
    """Into `sums` of so many numbers. Rows take turns among COPIES of it, so that those of one bin
    need not wait for each other.
    """
    cdef Py_ssize_t copies = COPIES if n > ROWS_A_COPY * size else 1, i, k
    cdef Py_ssize_t whole = n - n % COPIES, apart = size if copies > 1 else 0
    memset(sums, 0, copies * size * sizeof(double))
    for i from 0 <= i < whole by COPIES:
        for k in range(COPIES):
            add_row(sums + k * apart + bins[i + k] * width,
                    values + (codes[i + k] if codes else i + k) * width, 1, width)
    for i in range(whole, n):
        add_row(sums + bins[i] * width, values + (codes[i] if codes else i) * width, 1, width)
    for k in range(1, copies):
        for i in range(size):
            sums[i] += sums[k * size + i]


cdef void part_products(void* data, Py_ssize_t index, int thread, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const Part* part = job.parts + index
    cdef int n = job.n, width = job.width, size = part.bins * width, step = 1
    cdef double one = 1, zero = 0
    cdef double* sums = <double*>scratch
    cdef double* out = job.out + part.first * width
    if part.codes:
        if width == 1:  # a constant width is much the quicker
            sum_by_bin(part.codes, job.values, job.codes, n, 1, sums, size)
        elif width == 2:
            sum_by_bin(part.codes, job.values, job.codes, n, 2, sums, size)
        elif width == GROUP:
            sum_by_bin(part.codes, job.values, job.codes, n, GROUP, sums, size)
        else:
            sum_by_bin(part.codes, job.values, job.codes, n, width, sums, size)
        multiply(part.table, part.size, part.bins, sums, width, out)
    elif job.codes:
        sum_by_bin(job.codes, part.table, NULL, n, 1, sums, job.length)
        multiply(sums, 1, job.length, job.values, width, out)
    else:
        dgemv(b"N", &width, &n, &one, <double*>job.values, &width, <double*>part.table, &step,
              &zero, out, &step)


cdef inline void add_parts(const Job* job, Py_ssize_t top, Py_ssize_t stop,
                           Py_ssize_t width) noexcept nogil:
    cdef Part part
    cdef const double* values
    cdef double* out = job.out
    cdef Py_ssize_t index, i
    for index in range(job.count):
        part = job.parts[index]
        values = job.values + part.first_bin * width
        if part.codes:
            for i in range(top, stop):
                add_row(out + i * width, values + part.codes[i] * width, 1, width)
        else:
            for i in range(top, stop):
                add_row(out + i * width, values, part.table[i], width)


cdef void look_up(void* data, Py_ssize_t strip, int thread, void* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Py_ssize_t top = strip * STRIP, stop = min(top + STRIP, job.n)
    if job.width == 1:
        add_parts(job, top, stop, 1)
    elif job.width == 2:
        add_parts(job, top, stop, 2)
    else:
        add_parts(job, top, stop, job.width)


cdef const double[:, ::1] side_by_side(rows):
    """The transpose of some rows, padded with zeros to a width that `add_row` takes."""
    cdef Py_ssize_t count = len(rows)
    if count == 1:
        return np.ascontiguousarray(rows.T, np.float64)
    padded = np.zeros((rows.shape[1], count if count == 2 else round_up(count, GROUP)))
    for k in range(count):
        padded[:, k] = rows[k]
    return padded


@cython.final
cdef class Design:
    """Of blocks with `codes` (n,), all under the number of bins; a `table` (functions, bins);
    and some `unbinned` functions (n,), by their places, at which the table is 0.
    """

    cdef readonly Py_ssize_t size
    cdef Py_ssize_t n, count, bins, most_bins, outputs
    cdef object blocks, memory, places
    cdef Part* parts

    def __init__(self, blocks, Py_ssize_t n):
        cdef const uint16_t[::1] codes
        cdef const double[:, ::1] table
        cdef const double[::1] function
        self.blocks, self.n = [block for block in blocks if len(block.table)], n
        self.memory = np.empty(sum([1 + len(b.unbinned) for b in self.blocks]) * sizeof(Part), "u1")
        self.parts = <Part*><size_t>self.memory.ctypes.data
        # Each unbinned function has an output of its own after the tables', so that no two tasks
        # write to one place.
        self.outputs, places = sum([len(block.table) for block in self.blocks]), []
        for block in self.blocks:
            codes, table = block.codes, block.table
            self.append(&codes[0], &table[0, 0], table.shape[0], table.shape[1], self.size)
            for place, function in block.unbinned.items():
                self.append(NULL, &function[0], 1, 1, self.outputs)
                places.append(self.size + place)
                self.outputs += 1
            self.size += table.shape[0]
        self.places = np.array(places, np.intp)

    cdef void append(self, const uint16_t* codes, const double* table, Py_ssize_t size,
                     Py_ssize_t bins, Py_ssize_t first) noexcept:
        self.parts[self.count] = Part(codes, table, size, bins, first, self.bins)
        self.count, self.bins = self.count + 1, self.bins + bins
        self.most_bins = max(self.most_bins, bins)

    def products(self, values, const uint16_t[::1] codes=None):
        """values @ F.T, for values (k, n); or for `values[:, codes]`."""
        if (values.shape[1] if codes is None else codes.shape[0]) != self.n:
            raise ValueError(f"the values must have the design's {self.n} rows")
        if not (len(values) and self.size):
            return np.zeros((len(values), self.size))
        cdef const double[:, ::1] given = side_by_side(values)
        found = np.empty((self.outputs, given.shape[1]))
        cdef Job job = Job(self.parts, self.count, self.n, given.shape[1], &given[0, 0],
                           given.shape[0], NULL, <double*><size_t>found.ctypes.data)
        cdef Py_ssize_t room = self.most_bins * job.width
        if codes is not None:
            job.codes, room = &codes[0], max(room, job.length)
        run_tasks(part_products, &job, self.count, ENTRY_NS * self.n * job.width,
                  one_buffer(COPIES * room))
        found[self.places] = found[self.size:]
        return found[:self.size, :len(values)].T

    def combine(self, weights):
        """weights @ F, for weights (k, functions)."""
        if weights.shape[1] != self.size:
            raise ValueError(f"the weights must be for the design's {self.size} functions")
        if not (len(weights) and self.size):
            return np.zeros((len(weights), self.n))
        cdef const double[:, ::1] given = side_by_side(
            np.concatenate([weights, weights[:, self.places]], axis=1))
        cdef Py_ssize_t width = given.shape[1]
        cdef double[:, ::1] by_bin = np.empty((self.bins, width))
        cdef Part part
        for part in self.parts[:self.count]:
            if part.codes:
                matmul(True, False, part.bins, width, part.size, 1, part.table, part.bins,
                       &given[part.first, 0], width, 0, &by_bin[part.first_bin, 0], width)
            else:
                by_bin[part.first_bin, :] = given[part.first, :]
        found = np.zeros((self.n, width))
        cdef Job job = Job(self.parts, self.count, self.n, width, &by_bin[0, 0], self.bins, NULL,
                           <double*><size_t>found.ctypes.data)
        run_tasks(look_up, &job, (self.n + STRIP - 1) // STRIP,
                  ENTRY_NS * STRIP * self.count * width, no_scratch())
        return np.ascontiguousarray(found.T[:len(weights)])
