# Row-major matrix products on SciPy's BLAS. Callers hold BLAS to one thread.

from scipy.linalg.cython_blas cimport dgemm, dsyrk


cdef inline void matmul(bint transpose_a, bint transpose_b, int rows, int columns, int inner,
                        double alpha, const double* a, int stride_a, const double* b, int stride_b,
                        double beta, double* out, int stride_out) noexcept nogil:
    """out (rows x columns) = alpha * op(a) @ op(b) + beta * out."""
    cdef char op_a = b"T" if transpose_a else b"N"
    cdef char op_b = b"T" if transpose_b else b"N"
    dgemm(&op_b, &op_a, &columns, &rows, &inner, &alpha, <double*>b, &stride_b, <double*>a,
          &stride_a, &beta, out, &stride_out)


cdef inline void upper_products(int rows, int inner, double alpha, const double* a, double* out,
                                int stride_out) noexcept nogil:
    """The upper triangle of alpha * a @ a.T, for contiguous a; the rest of `out` is left alone."""
    cdef double beta = 0
    dsyrk(b"L", b"T", &rows, &inner, &alpha, <double*>a, &inner, &beta, out, &stride_out)
