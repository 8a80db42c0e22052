"""Linear kernels for a U-statistic, where a few rows lie so far out that they swamp the others.

A U-statistic never sees the diagonal. But factors and columns add it in and take it out again, and
centring on the mean spreads a far row over every entry. Tiles about the median do neither.
"""

import numpy as np

from fasthsic._gram.kernel import Kernel, copied_linear_kernel, has_far_rows
from fasthsic._gram.terms import u_centre_product

LEAST_SHARE_LEFT = 1e-5  # of the kernel's squared norm, by U-centring: then 11 digits remain


def _is_swamped(kernel: Kernel) -> bool:
    rows, norms = kernel.gram.rows - kernel.gram.centre, kernel.gram.norms
    whole = float(np.square(rows.T @ rows if kernel.columns < kernel.n else rows @ rows.T).sum())
    return u_centre_product(whole, norms, norms, True) < LEAST_SHARE_LEFT * whole


def for_u_statistic(kernel: Kernel) -> Kernel:
    """The kernel itself, or one with the same U-centred matrix that keeps more of its digits."""
    if kernel.numbers is None or not (has_far_rows(kernel.gram.norms) and _is_swamped(kernel)):
        return kernel
    other = copied_linear_kernel(kernel.numbers, lambda rows: rows - np.median(rows, axis=0))
    norms = other.gram.norms
    second, first = np.partition(norms, -2)[-2:]
    if not second:  # one row apart from equal ones: the matrix is 0, which takes no pass to find
        return kernel
    # Any diagonal will do. One no larger than the other entries can be costs a test no digits.
    np.minimum(norms, np.sqrt(first) * np.sqrt(second), out=norms)
    other.needs_tiles = True
    return other
