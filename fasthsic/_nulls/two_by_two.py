"""The exact permutation null of two variables that each take two values.

With a and b rows marked in the two variables and k in both, the U-centred product is a parabola in
k, whatever the kernels, and k is hypergeometric. So the tail is the chance of a k as far from the
vertex, on either side.
"""

from dataclasses import dataclass

import numpy as np

from fasthsic._native.nulls.tails import log_overlap_outside
from fasthsic._nulls.distributions import Numbers
from fasthsic._stored import stored


def _vertex(n: int, a: int, b: int) -> float:
    return 0.5 + (a - 1.0) * (b - 1.0) / (n - 2)


def marked_product(n: int, a: int, b: int, both: Numbers) -> Numbers:
    """sum(A * B) for kernels that are 1 between two marked rows and 0 otherwise."""
    vertex = _vertex(n, a, b)
    # Its mean is 0, and the mean of a square is a variance plus a squared bias.
    variance = a / n * (n - a) * b / n * (n - b) / (n - 1)
    return (both - vertex) ** 2 - variance - (a / n * b - vertex) ** 2


def log_two_by_two_tail(n: int, a: int, b: int, both: Numbers) -> Numbers:
    """log P(the product is as large as with `both` rows marked in both variables)."""
    vertex = _vertex(n, a, b)
    distance = np.abs(both - vertex) - 0.25 / n  # distinct distances differ by at least 1 / n
    return log_overlap_outside(n, a, b, (vertex - distance) // 1, -(-(vertex + distance) // 1))


@stored
@dataclass(frozen=True)
class TwoByTwo:
    """The null of `scale` times `marked_product`."""

    n: int
    a: int
    b: int
    scale: float

    def log_tail(self, statistic: Numbers) -> Numbers:
        vertex = _vertex(self.n, self.a, self.b)
        square = statistic / self.scale - marked_product(self.n, self.a, self.b, vertex)
        return log_two_by_two_tail(self.n, self.a, self.b, vertex + np.maximum(square, 0) ** 0.5)
