"""The robust location and scale of variables, read from their sorted values."""

import numpy as np

from libc.math cimport asinh, copysign, fabs

# Within this many scales of the centre a value is left as it is; beyond, it grows as a logarithm.
cdef double KNEE = 4


cdef void find_logarithm(const double* distinct, Py_ssize_t count, double* out) noexcept nogil:
    """The origin and half the unit of an inverse hyperbolic sine, and how much one is needed."""
    cdef Py_ssize_t quarter = (count + 2) // 4, densest = 0, last = count - 1, i
    cdef double half = 1e308, gap
    for i in range(count - quarter):
        gap = distinct[i + quarter] / 2 - distinct[i] / 2
        if gap < half * (1 - 1e-6):  # the slack lets order, not rounding, settle ties
            densest, half = i, gap
    out[0], out[1] = distinct[densest] + half, half
    out[2] = (distinct[last - count // 100] / 2 - distinct[count // 100] / 2) / (half or 1)
    # Values that crowd against a bound get a plain logarithm, from just beyond it.
    if count > 3 and distinct[densest] / 2 - distinct[0] / 2 < half / 2:
        gap = distinct[2] / 2 - distinct[0] / 2
        out[0], out[1] = distinct[0] - 2 * gap, gap / 2
    elif count > 3 and distinct[last] / 2 - distinct[densest + quarter] / 2 < half / 2:
        gap = distinct[last] / 2 - distinct[last - 2] / 2
        out[0], out[1] = distinct[last] + 2 * gap, gap / 2


def rescale(const double[:, ::1] values, double[:, ::1] ordered):
    """Each row, less its centre, over its scale, and bent beyond KNEE. A constant becomes 0.

    `ordered` is the same rows sorted, and is overwritten. Centre and scale are the middle and the
    width of the central 80% of the distinct values, such that a normal gets unit variance. Also
    returns (rows, 4) facts: the number of distinct values; the origin and half the unit of a
    logarithmic scale; and how many widths of their densest quarter their central 98% span.
    """
    cdef Py_ssize_t rows = values.shape[0], n = values.shape[1], row, i, count, cut
    result, summary = np.empty((rows, n)), np.empty((rows, 4))
    cdef double[:, ::1] out = result, facts = summary
    cdef double* distinct
    cdef double centre, half, u
    with nogil:
        for row in range(rows):
            distinct, count = &ordered[row, 0], 1
            for i in range(1, n):
                u = distinct[i]
                if u != distinct[i - 1]:
                    distinct[count] = u
                    count += 1
            cut = count // 10
            # Halves throughout, so that no difference overflows.
            centre = distinct[cut] / 2 + distinct[count - 1 - cut] / 2
            half = (distinct[count - 1 - cut] / 2 - distinct[cut] / 2) / 2.56 or 1
            for i in range(n):
                out[row, i] = (values[row, i] / 2 - centre / 2) / half
            for i in range(n):
                u = out[row, i]
                if fabs(u) > KNEE:
                    out[row, i] = copysign(KNEE + asinh(min(fabs(u), 1e300) - KNEE), u)
            facts[row, 0] = count
            find_logarithm(distinct, count, &facts[row, 1])
    return result, summary
