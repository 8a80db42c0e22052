from fasthsic._native.arena cimport Arena
from fasthsic._native.cells.pool cimport Pool
from fasthsic._native.reading.chunks cimport Entries

cdef enum:
    HEAD = 4  # leading features, which hold about 97% of a typical entry of Q
    MOST_SKETCHED_ROWS = 1 << 15  # longer sums in float32 could pass the bound's margin

cdef struct Sketch:
    Py_ssize_t n
    double* values  # (n + STEP,): the column's, and then its z less the mean
    double* envelope  # (n + STEP,): the Gaussian that all the features share
    float* features  # (HEAD, n in whole vectors)

cdef const float* make_head(const double[:, :, ::1] panels, Pool pool) except? NULL
cdef void carve_sketch(Arena* arena, Py_ssize_t n, Sketch* sketch) noexcept nogil
cdef bint hold_values(Entries* entries, Sketch* sketch) noexcept nogil
cdef bint suits_sketch(Py_ssize_t n, double norm) noexcept nogil
cdef void fill_sketch(bint robust, Sketch* sketch) noexcept nogil
cdef double sketch_bound(const Sketch* sketch, const float* head, double norm) noexcept nogil
