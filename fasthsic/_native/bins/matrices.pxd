from fasthsic._native.simd cimport LANES, round_up

cdef struct Strided:
    # Entry (i, k) is at i * row_step + k * column_step, so either a matrix or its transpose.
    const double* entries
    Py_ssize_t row_step, column_step

cdef void add_product(double* out, Py_ssize_t rows, Py_ssize_t inner, Py_ssize_t width,
                      double scale, Strided a, const double* b) noexcept nogil
cdef void set_product(double* out, Py_ssize_t rows, Py_ssize_t inner, Py_ssize_t width, Strided a,
                      const double* b) noexcept nogil
cdef void transpose(const double* matrix, Py_ssize_t count, double* out) noexcept nogil
cdef void quadratic_forms(const double* matrix, Py_ssize_t count, const double* columns,
                          Py_ssize_t first, Py_ssize_t stop, Py_ssize_t width,
                          double* out) noexcept nogil
cdef Py_ssize_t cholesky(double* matrix, Py_ssize_t count, double least) noexcept nogil
cdef void solve(const double* factor, Py_ssize_t count, double* sides,
                Py_ssize_t width) noexcept nogil
cdef void leading_eigenvalues(const double* matrix, double* square, Py_ssize_t count,
                              double* scratch, double* out) noexcept nogil


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return round_up(count, LANES)
