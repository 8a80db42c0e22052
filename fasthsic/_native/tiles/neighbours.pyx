"""Whether a variable follows the order of its rows, from a few entries of its kernel.

With d = K[i, i + 1] - K[i, a far row], the score is sum(d) / sqrt(sum(d^2)): about a standard
normal if the rows are independent.
"""

from libc.math cimport sqrt

from fasthsic._native.tiles.gram cimport Gram
from fasthsic._native.tiles.points cimport entry

cdef enum:
    MOST_PAIRS = 4000  # which show any autocorrelation that would change a test's level


def neighbour_score(Gram gram):
    """How much more alike neighbouring rows are than far ones, in about standard errors."""
    cdef Py_ssize_t n = gram.points.n, count = min(n - 1, <Py_ssize_t>MOST_PAIRS), k, i, far
    cdef double gap, total = 0, squares = 0
    for k in range(count):
        i = k * (n - 1) // count
        # Steps of the golden ratio spread the far rows out, so that no period matches them.
        far = i + n // 4 + <Py_ssize_t>(k * 0.6180339887 % 1 * (n // 2))
        gap = entry(&gram.points, i, i + 1) - entry(&gram.points, i, far % n)
        total, squares = total + gap, squares + gap * gap
    return total / sqrt(squares) if squares else 0.0
