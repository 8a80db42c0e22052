"""Some columns of a compressed sparse row matrix, as compressed sparse columns."""

import numpy as np

from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libc.string cimport memcpy

from fasthsic._native.arena cimport no_scratch
from fasthsic._native.runtime cimport max_threads, run_tasks
from fasthsic._native.simd cimport prefetch
from fasthsic._native.search cimport first_from

cdef extern from * nogil:
    void prefetch_to_write "__builtin_prefetch"(const void* address, int writes)

ctypedef fused index:
    int32_t
    int64_t

cdef struct Job:
    const int64_t* row_starts
    const char* indices
    const char* data
    Py_ssize_t n, index_size, itemsize
    bint is_sorted
    int64_t* hints  # where each row's last scan ended, which is where the next chunk starts
    const int64_t* stripe_starts  # rows
    int64_t* cursors  # (stripes, width): counts, or where the next entry goes
    Py_ssize_t low, width  # the span of columns
    int64_t total  # unwanted columns all write to a place past this, which saves a branch
    int32_t* out_rows  # NULL when counting
    char* out_data


cdef inline void count_stripe(Job* job, Py_ssize_t stripe, const index* indices) noexcept nogil:
    cdef int64_t* counts = job.cursors + stripe * job.width
    cdef Py_ssize_t width = job.width, row, column, last
    cdef int64_t entry
    cdef bint disordered = False
    for row in range(job.stripe_starts[stripe], job.stripe_starts[stripe + 1]):
        last = 0
        for entry in range(job.row_starts[row], job.row_starts[row + 1]):
            column = indices[entry]
            disordered |= column < last
            last = column
            if <size_t>column < <size_t>width:
                counts[column] += 1
    if disordered:
        job.is_sorted = False


cdef inline void copy_stripe(const Job* job, Py_ssize_t stripe, const index* indices,
                             Py_ssize_t itemsize) noexcept nogil:
    cdef int64_t* cursors = job.cursors + stripe * job.width
    cdef Py_ssize_t low = job.low, width = job.width, last_row = job.stripe_starts[stripe + 1] - 1
    cdef Py_ssize_t row, column
    cdef int64_t start, stop, entry, place, hint, total = job.total
    # With few entries wanted, a branch that skips the others is predictable.
    cdef int64_t skipped = total if 20 * total < job.row_starts[job.n] else INT64_MAX
    cdef int32_t* out_rows = job.out_rows
    cdef char* out_data = job.out_data
    cdef const char* data = job.data
    for row in range(job.stripe_starts[stripe], last_row + 1):
        start, stop = job.row_starts[row], job.row_starts[row + 1]
        if job.is_sorted and low and start < stop:
            hint = job.hints[min(row + 2, last_row)]
            for entry in range(0, 256, 64):
                prefetch(<char*>(indices + hint) + entry)
                prefetch(data + hint * itemsize + entry)
            hint = job.hints[row]
            if start < hint < stop and indices[hint - 1] < low <= indices[hint]:
                start = hint
            else:
                start = first_from(indices, start, stop, low)
        for entry in range(start, stop):
            column = indices[entry] - low
            if <size_t>column >= <size_t>width:
                if job.is_sorted:
                    job.hints[row] = entry
                    break
                continue
            place = cursors[column]
            if place >= skipped:
                continue
            cursors[column] = place + 1 if place < total else place
            # A store that misses the cache holds up all later ones, so lines are fetched ahead.
            prefetch_to_write(out_rows + place + 8, 1)
            prefetch_to_write(out_data + place * itemsize + 32, 1)
            out_rows[place] = row
            memcpy(out_data + place * itemsize, data + entry * itemsize, itemsize)


cdef inline void walk(Job* job, Py_ssize_t stripe, const index* indices) noexcept nogil:
    if job.out_rows == NULL:
        count_stripe(job, stripe, indices)
    elif job.itemsize == 8:  # a literal size turns memcpy into one move
        copy_stripe(job, stripe, indices, 8)
    elif job.itemsize == 4:
        copy_stripe(job, stripe, indices, 4)
    elif job.itemsize == 2:
        copy_stripe(job, stripe, indices, 2)
    else:
        copy_stripe(job, stripe, indices, 1)


cdef void walk_stripe(void* data, Py_ssize_t stripe, int thread, void* scratch) noexcept nogil:
    cdef Job* job = <Job*>data
    if job.index_size == 4:
        walk(job, stripe, <int32_t*>job.indices)
    else:
        walk(job, stripe, <int64_t*>job.indices)


cdef class RowMajor:
    """Contiguous CSR arrays. Threads take stripes of rows, whose counts are made once."""

    cdef Job job
    cdef object arrays, dtype, counts
    cdef Py_ssize_t entries
    cdef readonly object column_counts

    def __init__(self, data, indices, indptr, Py_ssize_t d):
        self.entries, self.dtype = indptr[len(indptr) - 1], data.dtype
        stripes = max(min(max_threads(), self.entries // (4 * d)), self.entries >> 26, 1)
        cdef const int64_t[::1] row_starts = indptr.astype(np.int64)
        cdef int64_t[::1] stripe_starts = np.searchsorted(
            indptr, np.linspace(0, self.entries, stripes + 1)).astype(np.int64)
        cdef int64_t[::1] hints = np.zeros(len(indptr), np.int64)
        self.arrays = data, indices, row_starts, stripe_starts, hints
        self.job = Job(&row_starts[0], <char*><size_t>indices.ctypes.data,
                       <char*><size_t>data.ctypes.data, len(indptr) - 1, indices.itemsize,
                       data.itemsize, True, &hints[0], &stripe_starts[0], NULL, 0, 0, 0, NULL, NULL)
        self.counts = np.zeros((stripes, d), np.int64)
        self.run(self.counts, 0, 0, NULL, NULL)
        self.column_counts = self.counts.sum(axis=0)

    @property
    def is_sorted(self):
        """Whether each row's indices rise, so that a span of columns is found without a scan."""
        return self.job.is_sorted

    cdef run(self, int64_t[:, ::1] cursors, Py_ssize_t low, int64_t total, int32_t* out_rows,
             char* out_data):
        cdef Job job = self.job
        job.cursors, job.low, job.width = &cursors[0, 0], low, cursors.shape[1]
        job.total, job.out_rows, job.out_data = total, out_rows, out_data
        run_tasks(walk_stripe, &job, cursors.shape[0], 2.0 * self.entries / cursors.shape[0],
                  no_scratch())
        self.job.is_sorted = job.is_sorted

    def take(self, columns):
        """The data, column starts and rows of some distinct columns."""
        counts, low = self.counts[:, columns], columns.min()
        starts = np.append(0, np.cumsum(self.column_counts[columns]))
        total, stripes = starts[len(columns)], len(counts)
        cursors = np.empty((stripes, columns.max() + 1 - low), np.int64)
        cursors[:] = total + 128 * np.arange(stripes)[:, None]
        cursors[:, columns - low] = starts[:len(columns)] + np.cumsum(counts, axis=0) - counts
        data, rows = (np.empty(total + 128 * stripes, self.dtype),
                      np.empty(total + 128 * stripes, np.int32))
        self.run(cursors, low, total, <int32_t*><size_t>rows.ctypes.data,
                 <char*><size_t>data.ctypes.data)
        return data[:total], starts, rows[:total]
