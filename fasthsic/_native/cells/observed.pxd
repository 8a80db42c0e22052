from libc.stdint cimport int32_t

from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.column cimport SortedColumn
from fasthsic._native.cells.diagonal cimport Diagonal
from fasthsic._native.cells.nodes cimport Nodes, Shape, ShapeBuffers
from fasthsic._native.cells.products cimport AnyTarget
from fasthsic._native.simd cimport vec

cdef enum:
    MOST_STRATA = 16  # hold 97% of a quantity's kernel, and their shape costs less than a column's

cdef struct Strata:
    # Groups of rows in which the target is about alike.
    Py_ssize_t count
    const int32_t* codes  # (n,): each row's stratum
    const double* sizes  # (count,)
    const double* kernel  # (count, count): the mean entry of L between two different rows
    const double* scatter  # (count,): a row's share of what that leaves out of L's trace

cdef struct Observed:
    # The target on the observed rows of a column that has gaps. G is its centred factor.
    double[MOST_STRATA] sizes  # of the strata
    double drift  # the squared length of the mean of G
    double* gap_sums  # s, the sum of G over the gaps, in the form that the kind of target needs
    vec* point_sums  # for `PanelBuffers`, so that the product with the target leaves them here
    double* features  # (rank,), scratch for a target on cells

cdef struct OnObserved:
    # What the target's side of such a column's null is made from.
    double drift
    double scatter  # the share that the rows have of what the strata leave out
    double strata  # how many have rows
    Shape shape  # of the strata's kernel

cdef Strata view_strata(strata) except *
cdef void carve_observed(Arena* arena, const AnyTarget* target, Observed* observed) noexcept nogil
cdef void count_strata(const SortedColumn* column, const Strata* strata,
                       Observed* observed) noexcept nogil
cdef double mean_observed(const SortedColumn* column, const double* centred) noexcept nogil
cdef void sum_gaps(const SortedColumn* column, const AnyTarget* target,
                   Observed* observed) noexcept nogil
cdef double product_with_gaps(const SortedColumn* column, const Diagonal* diagonal,
                              const AnyTarget* target, const Observed* observed) noexcept nogil
cdef void describe_observed(const Strata* strata, const Observed* observed, double strength,
                            Nodes* nodes, const ShapeBuffers* buffers,
                            OnObserved* out) noexcept nogil
