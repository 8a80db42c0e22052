from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.pool cimport Pool
from fasthsic._native.reading.chunks cimport Entries

cdef enum:
    LEADING = 4  # leading features, which hold about 97% of a typical entry of Q
    MOST_SKETCHED_ROWS = 100_000  # as for Fourier features, which give the norms

cdef struct Sketch:
    Py_ssize_t n
    double* envelope  # (n + STEP,): the Gaussian that all the features share
    float* features  # (LEADING, n in whole vectors)

cdef const float* leading_of_panels(const double[:, :, ::1] panels, Pool pool) except NULL
cdef const float* leading_on_cells(const double[::1] coordinates, double norm,
                                   Pool pool) except NULL
cdef void carve_sketch(Arena* arena, Py_ssize_t n, Sketch* sketch) noexcept nogil
cdef void sketch_column(Entries* entries, const Sketch* sketch) noexcept nogil
cdef double sketch_bound(const Sketch* sketch, const float* leading, double norm) noexcept nogil
