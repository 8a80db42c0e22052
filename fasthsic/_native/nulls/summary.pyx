"""The `Summary` of summary.pxd as Python sees it. Every test and screen describes a kernel by one.

For a U-centred matrix A it has sum(A^2), sum(A^3) and sum(A^4) over the entries, tr(AAA), and the
largest eigenvalues. moments.pyx turns two of them into a null.
"""

from collections import namedtuple

from libc.math cimport sqrt


class KernelSummary(namedtuple("KernelSummary", "squares cubes fourths triangles leading values")):
    __slots__ = ()

    def with_squares(self, double squares):
        """That of the same matrix, times the number that gives it this sum of squares."""
        cdef Summary summary = from_python(self)
        rescale(&summary, sqrt(squares / summary.sums.squares) if summary.sums.squares > 0 else 0)
        return to_python(&summary)


ZERO_MATRIX = KernelSummary(0.0, 0.0, 0.0, 0.0, (0.0,) * LEADING, 1.0)


cdef object to_python(const Summary* summary):
    cdef PowerSums sums = summary.sums
    leading = tuple([summary.leading[k] for k in range(LEADING)])
    return KernelSummary(sums.squares, sums.cubes, sums.fourths, sums.triangles, leading,
                         summary.values)


cdef Summary from_python(summary) except *:
    cdef Summary result
    result.sums = PowerSums(summary.squares, summary.cubes, summary.fourths, summary.triangles)
    result.leading, result.values = summary.leading, summary.values
    return result
