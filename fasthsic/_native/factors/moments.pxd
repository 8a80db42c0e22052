from fasthsic._native.arena cimport Arena

cdef struct MomentBuffers:
    double* powers[2]  # of some rows' places in their bands, packed as panels
    double* moments  # (TERMS, TERMS) and padding
    double* images  # (TERMS, GRID_WIDTH)

cdef struct Features:  # some adjacent ones of a grid's band
    const double* position  # (n,)
    Py_ssize_t skipped, count

cdef void sum_features(const double* positions, Py_ssize_t count, double* out) noexcept nogil
cdef MomentBuffers take_moments(Arena* arena) noexcept nogil
cdef void add_by_moments(Features g, Features f, const Py_ssize_t* rows, Py_ssize_t count,
                         double* cross, Py_ssize_t stride, MomentBuffers buffers) noexcept nogil
