cpdef enum:
    LEADING = 3  # eigenvalues of each matrix that a spectral null keeps apart

cdef double gamma_tail(double value, double shape) noexcept nogil
cdef double spectral_tail(double standardised, double triangles, const double* leading_x,
                          const double* leading_y) noexcept nogil
cdef double far_tail(double bulk, double spectral, double rows, double trusted_depth,
                     double cap) noexcept nogil
cdef double cauchy_tail(const double* log_pvalues, const double* weights, Py_ssize_t count,
                        double log_cap, double slack, double half_at) noexcept nogil
