# The kinds of kernel, and the formula of each that is a function of the distance r between two
# rows:
#
#     GAUSSIAN   exp(-r^2 / (2 sigma^2))
#     LAPLACIAN  exp(-r / sigma)
#
# A `Gram` refuses any other number, so the branches below that give NaN are reached only by a kind
# that is listed without its formula.

from libc.math cimport NAN, exp, sqrt

from fasthsic._native.simd cimport LANES, exp_minus, load, store, vector_sqrt

cdef enum:
    GAUSSIAN, LAPLACIAN, LINEAR, DELTA, PRECOMPUTED


cdef inline dict kinds_by_name():
    """As users give them."""
    return {"gaussian": GAUSSIAN, "laplacian": LAPLACIAN, "linear": LINEAR, "delta": DELTA,
            "precomputed": PRECOMPUTED}


cdef inline bint is_radial(int kind) noexcept nogil:
    """Whether it is a function of the distance, with a bandwidth, and 1 at a distance of 0."""
    return kind == GAUSSIAN or kind == LAPLACIAN


cdef inline double radial_scale(int kind, double sigma) except? 0:
    """The factor in the exponent: finite and not 0, so that no distance gives NaN."""
    cdef double scale
    if kind == GAUSSIAN:
        scale = -0.5 / sigma / sigma
    elif kind == LAPLACIAN:
        scale = -1 / sigma
    else:
        raise ValueError(f"the kernel of kind {kind} has no formula in kinds.pxd")
    return min(max(scale, -1e308), -1e-307)


cdef inline double radial_entry(int kind, double scale, double squared) noexcept nogil:
    """The kernel at one squared distance."""
    if kind == GAUSSIAN:
        return exp(scale * squared)
    if kind == LAPLACIAN:
        return exp(scale * sqrt(squared))
    return NAN


cdef inline void radial_entries(int kind, double scale, double shift, const double* squared,
                                Py_ssize_t count, double* out) noexcept nogil:
    """The kernel less `shift` at a multiple of STEP squared distances, which may lie in `out`.

    An infinite distance must give a kernel of 0.
    """
    cdef Py_ssize_t j
    if kind == GAUSSIAN:
        exp_minus(squared, out, count, scale, shift)
    elif kind == LAPLACIAN:
        for j from 0 <= j < count by LANES:
            store(out + j, vector_sqrt(load(squared + j)))
        exp_minus(out, out, count, scale, shift)
    else:
        for j in range(count):
            out[j] = NAN
