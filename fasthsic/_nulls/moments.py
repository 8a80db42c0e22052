"""The null of T = sum(A * B) under permutations, from a few sums of each U-centred matrix.

It serves one test on numbers, and many on arrays.
"""

from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np

from fasthsic._native.nulls import shapes
from fasthsic._native.nulls.tails import LEADING
from fasthsic._nulls.distributions import (
    LEAST_SKEWNESS,
    LOG_FAR,
    TRUSTED_DEPTH,
    FarTail,
    Flags,
    Gamma,
    Numbers,
    Spectral,
)

# From permutation nulls and exact tables of continuous, sparse and few-valued variables;
# bench/studies/independence.py measures the outcome. With fewer effective rows than the first, a
# few rows decide T. Under the second, a two-by-two table's lattice shows at the 5% level.
LEAST_EFFECTIVE_ROWS, LEAST_EFFECTIVE_ROWS_TWO_BY_TWO = 4, 400
MOST_COUNTED_VALUES = 10  # with more, the first limit is the stricter one
LIMITS = {
    "least_rows": LEAST_EFFECTIVE_ROWS,
    "least_rows_two_by_two": LEAST_EFFECTIVE_ROWS_TWO_BY_TWO,
    "least_skewness": LEAST_SKEWNESS,
    "log_far": LOG_FAR,
    "trusted_depth": TRUSTED_DEPTH,
}


class PowerSums(Protocol):
    """Of a U-centred matrix A: the sums of its entries' powers, and tr(AAA)."""

    @property
    def squares(self) -> Numbers: ...
    @property
    def cubes(self) -> Numbers: ...
    @property
    def fourths(self) -> Numbers: ...
    @property
    def triangles(self) -> Numbers: ...


def _normalised(leading: Iterable[Numbers], powers: PowerSums) -> tuple[Numbers, ...]:
    norm = powers.squares**0.5
    return (*[value / norm for value in leading], *[0.0] * LEADING)[:LEADING]


class Moments:
    """The null of `unit` times T, for matrices that are not 0.

    Attributes
    ----------
    deviation : its standard deviation. Its mean is 0.
    pearson3 : the curve with its first three moments.
    effective_rows : n over the geometric mean of the kurtoses of A's and of B's entries. It is
        about n for two balanced binary variables, and for two sparse binary ones it is the expected
        number of rows in which both are 1.
    """

    def __init__(self, n: Numbers, x: PowerSums, y: PowerSums, unit: float = 1.0) -> None:
        self.n, self.x, self.y = n, x, y
        deviation, skewness, self.effective_rows = shapes.moments(n, x, y)
        self.deviation = unit * deviation
        self.pearson3 = Gamma.from_moments(0.0, self.deviation, skewness)

    def is_rough(self, values_x: Numbers, values_y: Numbers) -> Flags:
        """Whether no smooth curve fits, given how many distinct values each variable has.

        None does where a few rows decide T, or where a small table puts it on a lattice. Any count
        over MOST_COUNTED_VALUES stands for them all.
        """
        limits = LEAST_EFFECTIVE_ROWS, LEAST_EFFECTIVE_ROWS_TWO_BY_TWO
        return shapes.is_rough(self.n, self.x, self.y, values_x, values_y, *limits)

    def spectral(self, leading_x: Iterable[Numbers], leading_y: Iterable[Numbers]) -> Spectral:
        """From about the largest eigenvalues of A and of B, in descending order."""
        x, y = self.x, self.y
        triangles = x.triangles / x.squares**1.5 * (y.triangles / y.squares**1.5)
        leading = _normalised(leading_x, x), _normalised(leading_y, y)
        return Spectral(self.deviation, triangles, *leading)

    def far_tail(self, spectral: Spectral, rough: Flags) -> FarTail:
        return FarTail(self.pearson3, spectral, self.effective_rows, rough == 0)


def smooth_log_pvalues(
    n: int,
    products: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    values: tuple[int, int],
    leading: Callable[[], np.ndarray],
) -> np.ndarray:
    """Those of `Moments.far_tail` for every pair of a few matrices; infinity where it `is_rough`.

    `x` and `y` have the four power sums of a matrix in each row. `leading` gives the eigenvalues of
    them all, and is called only if the far tail is reached.
    """
    log_pvalues, least = shapes.smooth_tails(n, products, x, y, *values, None, LIMITS)
    if least > LOG_FAR:
        return log_pvalues
    return shapes.smooth_tails(n, products, x, y, *values, leading(), LIMITS)[0]
