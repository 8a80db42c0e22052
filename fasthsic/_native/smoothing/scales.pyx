"""The robust location and scale of variables, read from their sorted values.

With a and b the 10% and 90% points of the distinct values, u = (x - (a + b) / 2) / ((b - a) / 2.56)
has variance 1 if x is normal. Beyond KNEE, |u| becomes KNEE + asinh(|u| - KNEE).
"""

from collections import namedtuple

import numpy as np

from libc.math cimport asinh, copysign, fabs

# Within this many scales of the centre a value is left as it is; beyond, it grows as a logarithm.
cdef double KNEE = 4

Rescaled = namedtuple("Rescaled", "rows distinct origins half_units spans")

cdef struct Logarithm:  # asinh((x - origin) / unit)
    double origin, half_unit
    double span  # of the central 98% of the values, in widths of their densest quarter


cdef Logarithm find_logarithm(const double* distinct, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t quarter = (count + 2) // 4, densest = 0, last = count - 1, i
    cdef double half = 1e308, gap, span
    for i in range(count - quarter):
        gap = distinct[i + quarter] / 2 - distinct[i] / 2
        if gap < half * (1 - 1e-6):  # the slack lets order, not rounding, settle ties
            densest, half = i, gap
    span = (distinct[last - count // 100] / 2 - distinct[count // 100] / 2) / (half or 1)
    # Values that crowd against a bound get a plain logarithm, from just beyond it.
    if count > 3 and distinct[densest] / 2 - distinct[0] / 2 < half / 2:
        gap = distinct[2] / 2 - distinct[0] / 2
        return Logarithm(distinct[0] - 2 * gap, gap / 2, span)
    if count > 3 and distinct[last] / 2 - distinct[densest + quarter] / 2 < half / 2:
        gap = distinct[last] / 2 - distinct[last - 2] / 2
        return Logarithm(distinct[last] + 2 * gap, gap / 2, span)
    return Logarithm(distinct[densest] + half, half, span)


def rescale(const double[:, ::1] values, double[:, ::1] ordered):
    """Each row, less its centre, over its scale, and bent beyond KNEE. A constant becomes 0.

    `ordered` is the same rows sorted, and is overwritten. The result also has, for each row, its
    number of distinct values and the fields of its `Logarithm`.
    """
    cdef Py_ssize_t rows = values.shape[0], n = values.shape[1], row, i, count, cut
    result = Rescaled(np.empty((rows, n)), np.empty(rows, np.intp), *np.empty((3, rows)))
    cdef double[:, ::1] out = result.rows
    cdef Py_ssize_t[::1] counts = result.distinct
    cdef double[::1] origins = result.origins, half_units = result.half_units, spans = result.spans
    cdef Logarithm found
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
            counts[row], found = count, find_logarithm(distinct, count)
            origins[row], half_units[row], spans[row] = found.origin, found.half_unit, found.span
    return result
