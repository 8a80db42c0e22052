# Sums that lose no digits, however many their terms. They stand in for `long double`, which is a
# plain double on Apple silicon, is rounded to one on Windows, and is emulated on other Arm systems.

cdef struct Sum:
    double rounded
    double lost


cdef inline void accumulate(Sum* total, double term) noexcept nogil:
    """Add the term, and keep what the addition rounds off (Knuth's two-sum)."""
    cdef double before = total.rounded
    total.rounded += term
    cdef double added = total.rounded - before
    total.lost += (before - (total.rounded - added)) + (term - added)


cdef inline double value_of(Sum total) noexcept nogil:
    return total.rounded + total.lost
