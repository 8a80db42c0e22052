from libc.stdint cimport int32_t, int64_t, uint8_t

from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.column cimport Form, SortedColumn
from fasthsic._native.cells.sorting cimport SortingBuffers
from fasthsic._native.reading.chunks cimport ColumnLimits, Entries

cdef enum:
    MOST_VALUES = 32  # that each get a bin; more categories are taken so many at a time
    NO_BIN = -1

cdef struct Tally:
    int64_t rows, total  # of the positions
    bint is_final  # whether it has been found not worth splitting
    int32_t cursor
    double place

cdef struct Bins:
    Form form
    Py_ssize_t n, observed, count
    double sigma  # the base bandwidth, in the column's units: 0 for a constant, NaN for categories
    double* sizes  # (count,)
    double* places  # (count,): the mean of z, which has mean 0 and variance 1 over the tame rows
    uint8_t* is_tame  # (count,): false for wild values, categories and gaps that are kept
    Py_ssize_t kept_gaps  # their bin, or NO_BIN
    # The listed rows. All others are in one bin, whose sums are what these leave of the totals.
    Py_ssize_t unlisted  # that bin, or NO_BIN
    int32_t* rows  # by bin, and then the gaps that are left out
    Py_ssize_t* starts  # (count + 2,): of each bin's in `rows`, of the gaps, and their end
    const int32_t* gaps  # (n - observed,)
    # z is its bin's place, plus `unlisted_offset`, plus for a listed row its entry in `offsets`.
    bint has_offsets  # else each bin is one value
    float* offsets
    double unlisted_offset
    double blur  # the mean variance within a bin
    Py_ssize_t slices  # of its categories; the fields above describe one of them
    SortedColumn values  # if they are few, or categories
    # Scratch.
    SortingBuffers sorting
    Py_ssize_t entries
    int32_t* keys
    int32_t* positions
    Tally* tallies
    int32_t* tallies_of_parts  # (n,): for `count_by_bin`

cdef Py_ssize_t most_bins(Py_ssize_t n) noexcept nogil
cdef void carve_bins(Arena* arena, ColumnLimits limits, Bins* bins) noexcept nogil
cdef void bin_column(Entries* entries, bint keep_gaps, Bins* bins) noexcept nogil
cdef void take_slice(Py_ssize_t number, Bins* bins) noexcept nogil
