"""The two passes of a gradient from banded factors F and G: S = G'F, then g_i' C f_i for each row.

Rows come sorted by band, so each run of rows with the same two bands is one small matrix product.
"""

import numpy as np

from fasthsic._native.arena cimport one_buffer
from fasthsic._native.factors.banded cimport CHUNK, Banded
from fasthsic._native.blas cimport matmul
from fasthsic._native.runtime cimport run_tasks
from fasthsic._native.simd cimport dot

cdef enum:
    MOST_SLABS = 16
    SLAB_BYTES = 32 << 20


cdef class BandPairs:
    """Some `rows` of two factors, with the places of their bands in a block of G'F of `shape`."""

    cdef Banded f, g
    cdef const Py_ssize_t[::1] rows, f_place, g_place
    cdef Py_ssize_t count, chunks, height, stride, first_chunk, slab_chunks
    cdef const double[::1] weights, offsets
    cdef const double[:, ::1] block
    cdef double[:, :, ::1] slabs
    cdef double[::1] out
    cdef bint slopes

    def __init__(self, Banded f, Banded g, rows, f_place, g_place, shape):
        self.f, self.g, self.rows, self.f_place, self.g_place = f, g, rows, f_place, g_place
        self.count, self.chunks = len(rows), (len(rows) + CHUNK - 1) // CHUNK
        self.height, self.stride = shape

    cdef double chunk_ns(self) noexcept:
        return CHUNK * (0.06 * self.f.width * self.g.width + 0.5 * (self.f.width + self.g.width))

    cdef Py_ssize_t run_length(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t end = first + 1
        while (end < stop and self.f_place[end] == self.f_place[first]
               and self.g_place[end] == self.g_place[first]):
            end += 1
        return end - first

    cdef void add_chunk(self, Py_ssize_t first, Py_ssize_t slab, double* f) noexcept nogil:
        cdef Py_ssize_t f_width = self.f.width, g_width = self.g.width, i, j, run
        cdef Py_ssize_t count = self.f.fill(self.rows, first, f)
        cdef double* g = f + CHUNK * f_width
        cdef double weight
        self.g.fill(self.rows, first, g)
        if self.weights is not None:
            for i in range(count):
                weight = self.weights[self.rows[first + i]]
                for j in range(g_width):
                    g[i * g_width + j] *= weight
        i = 0
        while i < count:
            run = self.run_length(first + i, first + count)
            matmul(True, False, g_width, f_width, run, 1, g + i * g_width, g_width,
                   f + i * f_width, f_width, 1,
                   &self.slabs[slab, self.g_place[first + i], self.f_place[first + i]], self.stride)
            i += run

    cdef void add_slab(self, Py_ssize_t slab, double* scratch) noexcept nogil:
        cdef Py_ssize_t start = self.first_chunk + slab * self.slab_chunks, chunk
        for chunk in range(start, min(start + self.slab_chunks, self.chunks)):
            self.add_chunk(chunk * CHUNK, slab, scratch)

    cdef void form_chunk(self, Py_ssize_t first, double* f) noexcept nogil:
        cdef Py_ssize_t f_width = self.f.width, g_width = self.g.width, i = 0, run
        cdef Py_ssize_t count = self.f.fill(self.rows, first, f)
        cdef double* g = f + CHUNK * f_width
        cdef double* images = g + CHUNK * g_width
        self.g.fill(self.rows, first, g)
        while i < count:
            run = self.run_length(first + i, first + count)
            matmul(False, True, run, g_width, f_width, 1, f + i * f_width, f_width,
                   &self.block[self.g_place[first + i], self.f_place[first + i]], self.stride, 0,
                   images + i * g_width, g_width)
            i += run
        for i in range(count):
            if self.slopes:
                self.g.differentiate(self.rows[first + i], g)
            self.out[first + i] = (dot(g, images + i * g_width, g_width)
                                   - dot(g, &self.offsets[self.g_place[first + i]], g_width))
            g += g_width

    def cross(self, weights=None):
        """The block of G' diag(weights) F that these rows add up to."""
        cdef Py_ssize_t slabs = min(MOST_SLABS, SLAB_BYTES // (8 * self.height * self.stride),
                                    self.count * self.g.width // (128 * self.height)) // 2 * 2
        slabs = max(slabs, 1)
        sums = np.zeros((slabs, self.height, self.stride))
        self.weights, self.slabs = weights, sums
        self.slab_chunks = min((self.chunks + slabs - 1) // slabs,
                               1 + <Py_ssize_t>(20e6 / self.chunk_ns()))
        for first_chunk in range(0, self.chunks, slabs * self.slab_chunks):
            self.first_chunk = first_chunk
            run_tasks(add_slab, <void*>self, slabs, self.slab_chunks * self.chunk_ns(),
                      one_buffer(CHUNK * (self.f.width + self.g.width)))
        return sums.sum(axis=0) if slabs > 1 else sums[0]

    def forms(self, block, offsets, bint slopes):
        """g_i' (block f_i - offsets) for each row; with `slopes`, g_i's derivative on its grid."""
        result = np.empty(self.count)
        self.block, self.offsets, self.slopes, self.out = block, offsets, slopes, result
        run_tasks(form_chunk, <void*>self, self.chunks, self.chunk_ns(),
                  one_buffer(CHUNK * (self.f.width + 2 * self.g.width)))
        return result


cdef void add_slab(void* pairs, Py_ssize_t slab, int thread, void* buffer) noexcept nogil:
    cdef double* scratch = <double*>buffer
    (<BandPairs>pairs).add_slab(slab, scratch)


cdef void form_chunk(void* pairs, Py_ssize_t chunk, int thread, void* buffer) noexcept nogil:
    cdef double* scratch = <double*>buffer
    (<BandPairs>pairs).form_chunk(chunk * CHUNK, scratch)
