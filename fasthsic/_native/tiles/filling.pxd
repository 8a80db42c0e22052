from fasthsic._native.tiles.points cimport Points

cdef void kernel_tile(const Points* a, Py_ssize_t first, const Points* b, Py_ssize_t second,
                      double* out) noexcept nogil
cdef void pair_tile(const Points* points, Py_ssize_t first, Py_ssize_t second,
                    double* out) noexcept nogil
cdef void distance_tile(const Points* points, Py_ssize_t first, Py_ssize_t second,
                        double* out) noexcept nogil
cdef int fill_cache(const Points* points) except -1
