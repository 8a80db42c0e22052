from fasthsic._native.arena cimport Arena
from fasthsic._native.lanes cimport float_vec
from fasthsic._native.fourier.bundle cimport Bundle
from fasthsic._native.fourier.segments cimport Segments

cdef struct FourierSums:
    # Harmonic k has two places, 2 (k - 1) for its cosine and the next for its sine.
    double* totals  # (2 MOST_MOMENTS, FLOATS): over all rows
    double* cross  # (MOST_HARMONICS, width, 2, FLOATS): times each column of the target
    # Scratch.
    float_vec* recent_totals  # the same, over the last few segments
    float_vec* recent_cross
    float_vec* twice_cosines  # (MOST_SEGMENT_ROWS,)
    float_vec* states  # (3, MOST_SEGMENT_ROWS, 2): two successive harmonics at a segment's rows

cdef struct Upcoming:
    # Memory to fetch meanwhile: for each row, the line at an address and perhaps the one before.
    const char* first
    Py_ssize_t step
    bint two_lines

cdef void carve_sums(Arena* arena, Py_ssize_t width, FourierSums* sums) noexcept nogil
cdef void sum_harmonics(const Bundle* bundle, const Segments* target, Upcoming upcoming,
                        const FourierSums* sums) noexcept nogil
