"""The exact permutation null of two variables that each take two values.

With a and b rows marked in the two variables and k in both, the U-centred product is a parabola in
k, whatever the kernels, and k is hypergeometric. Takes numbers, or arrays with one entry per test.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np


def _vertex(n: int, a: Any, b: Any) -> Any:
    return 0.5 + (a - 1.0) * (b - 1.0) / (n - 2)


def marked_product(n: int, a: Any, b: Any, both: Any) -> Any:
    """sum(A * B) for kernels that are 1 between two marked rows and 0 otherwise."""
    vertex = _vertex(n, a, b)
    # Its mean is 0, and the mean of a square is a variance plus a squared bias.
    variance = a / n * (n - a) * b / n * (n - b) / (n - 1)
    return (both - vertex) ** 2 - variance - (a / n * b - vertex) ** 2


def log_two_by_two_tail(n: int, a: Any, b: Any, both: Any) -> Any:
    """log P(the product is as large as with `both` rows marked in both variables)."""
    from scipy.special import gammaln

    vertex = _vertex(n, a, b)
    distance = np.abs(both - vertex) - 0.25 / n  # distinct distances differ by at least 1 / n
    upper = np.ceil(vertex + distance)
    lower = np.minimum(np.floor(vertex - distance), upper - 1)
    # Terms fall at least as fast as a normal's or a Poisson's, so few of them matter.
    spread = np.max(a / n * (n - a) * b / n * (n - b) / n) ** 0.5
    steps = np.arange(12.0 + 9 * spread)
    k = np.concatenate([np.add.outer(upper, steps), np.subtract.outer(lower, steps)], axis=-1)
    whole = gammaln(a + 1) + gammaln(n - a + 1) + gammaln(b + 1) + gammaln(n - b + 1)
    a, b = np.asarray(a)[..., None], np.asarray(b)[..., None]
    # A negative cell has an infinite gammaln, and so no probability.
    cells = gammaln(k + 1) + gammaln(a + 1 - k) + gammaln(b + 1 - k) + gammaln(k + (n + 1 - a - b))
    return np.minimum(np.logaddexp.reduce(-cells, axis=-1) + whole - math.lgamma(n + 1), 0.0)


@dataclass(frozen=True)
class TwoByTwo:
    """The null of `scale` times `marked_product`."""

    n: int
    a: int
    b: int
    scale: float

    def log_tail(self, statistic: Any) -> Any:
        vertex = _vertex(self.n, self.a, self.b)
        square = statistic / self.scale - marked_product(self.n, self.a, self.b, vertex)
        return log_two_by_two_tail(self.n, self.a, self.b, vertex + np.maximum(square, 0) ** 0.5)
