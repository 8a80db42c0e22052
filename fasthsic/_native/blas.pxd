# Row-major matrix products on SciPy's BLAS. Callers hold BLAS to one thread.

from scipy.linalg.cython_blas cimport dgemm


cdef inline void matmul(bint transpose_a, bint transpose_b, int rows, int columns, int inner,
                        double alpha, const double* a, int stride_a, const double* b, int stride_b,
                        double beta, double* out, int stride_out) noexcept nogil:
    """out (rows x columns) = alpha * op(a) @ op(b) + beta * out."""
    cdef char op_a = b"T" if transpose_a else b"N"
    cdef char op_b = b"T" if transpose_b else b"N"
    dgemm(&op_b, &op_a, &columns, &rows, &inner, &alpha, <double*>b, &stride_b, <double*>a,
          &stride_a, &beta, out, &stride_out)
