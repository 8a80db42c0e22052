cimport cython

from fasthsic._native.nulls.summary cimport Summary
from fasthsic._native.runtime cimport Workspace
from fasthsic._native.tiles.points cimport Points

cdef enum:
    LANCZOS_STEPS = 6  # a null takes only the few largest eigenvalues one by one

cdef struct Buffers:  # all are 0 past row and column n
    double* upper  # (size, size)
    double* counts  # (size,): the rows of data that each bin stands for
    double* within  # (size,): the entry between two rows of a bin; 0 if it has only one
    double* centring  # (size,)
    double* roots  # (size,): of the rows' weights
    double* directions  # (LANCZOS_STEPS + 1, size): the first, and one from each step

cdef struct Removed:  # by centring
    double mean  # of the kernel, over pairs of different rows
    double squares  # about the sum of squares


@cython.final
@cython.no_gc
cdef class SmallMatrix:
    cdef Py_ssize_t n, size
    cdef Workspace memory
    cdef Buffers buffers
    cdef Summary summary  # 0 until it is worked out
    cdef bint failed  # whether LAPACK did

    cdef void clear(self) noexcept nogil
    cdef void fill(self, const Points* points, double* tile) noexcept nogil
    cdef void multiply(self, const double* vector, double* out) noexcept nogil
    cdef void subtract(self, const double* centring) noexcept nogil
    cdef Removed u_centre(self, const Points* points, const double* counts) noexcept nogil
    cdef void sum_powers(self, const double* weights) noexcept nogil
    cdef void sum_row_squares(self, double* out) noexcept nogil
    cdef void add_powers_within(self) noexcept nogil
    cdef void find_leading(self) noexcept nogil
    cdef object summarised(self, double values)
