# Both tails of the overlap k between a and b marked rows out of n.

from libc.math cimport INFINITY, exp, lgamma, log, log1p


cdef inline double log_side(double n, double a, double b, double k) noexcept nogil:
    """log P(overlap >= k), for k not far below the mode: terms relative to the first."""
    cdef double term = 1, total = 1, first
    k = max(k, 0.0, a + b - n)
    if k > min(a, b):
        return -INFINITY
    first = (lgamma(a + 1) + lgamma(n - a + 1) + lgamma(b + 1) + lgamma(n - b + 1) - lgamma(n + 1)
             - lgamma(k + 1) - lgamma(a - k + 1) - lgamma(b - k + 1) - lgamma(n - a - b + k + 1))
    while term > 1e-17 * total:
        term *= (a - k) * (b - k) / ((k + 1) * (n - a - b + k + 1))
        total += term
        k += 1
    return first + log(total)


cdef inline double log_outside(double n, double a, double b, double lower,
                               double upper) noexcept nogil:
    """log P(overlap <= lower or overlap >= upper), for whole numbers on each side of the mode."""
    if upper - lower <= 1:
        return 0
    # Marking the other n - b rows instead turns the lower tail into an upper one.
    cdef double high = log_side(n, a, b, upper), low = log_side(n, a, n - b, a - lower)
    if max(high, low) == -INFINITY:
        return -INFINITY
    return min(max(high, low) + log1p(exp(-abs(high - low))), 0.0)
