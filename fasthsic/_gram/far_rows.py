"""Linear kernels for a U-statistic, where a few rows lie so far out that they swamp the others.

A U-statistic never sees the diagonal. But factors and columns add it in and take it out again, and
centring on the mean spreads a far row over every entry. Tiles about a near row do neither. Without
this, a row 1e7 deviations out leaves NHSIC four digits, and one at 1e9 none.
"""

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.kernel import Kernel, copied_linear_kernel, has_far_rows
from fasthsic._gram.terms import ColumnTerms

LEAST_SHARE_LEFT = 1e-5  # of the kernel's squared norm, by U-centring: then 11 digits remain


def _columns_serve(kernel: Kernel) -> bool:
    """Whether they are quicker than tiles, and keep enough digits."""
    if not routes.suits_columns([kernel], [(0, 0)]):
        return False
    terms = ColumnTerms([kernel], [(0, 0)])
    return terms.u_centred(0, 0) >= LEAST_SHARE_LEFT * terms.centred(0, 0)


def for_u_statistic(kernel: Kernel) -> Kernel:
    """The kernel itself, or one with the same U-centred matrix that keeps more of its digits."""
    if kernel.numbers is None or not has_far_rows(kernel.gram.norms) or _columns_serve(kernel):
        return kernel
    near = kernel.gram.norms.argmin()
    other = copied_linear_kernel(kernel.numbers, lambda rows: rows - rows[near])
    norms = other.gram.norms
    second, first = np.partition(norms, -2)[-2:]
    if not second:  # one row apart from equal ones: the matrix is 0, which takes no pass to find
        return kernel
    # Any diagonal will do. One no larger than the other entries can be costs a test no digits.
    np.minimum(norms, np.sqrt(first) * np.sqrt(second), out=norms)
    other.needs_tiles = True
    return other
