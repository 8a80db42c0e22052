"""The result of a test, and the null distributions that it can carry."""

import math
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._methods.independence.tails import (
    LEAST_SKEWNESS,
    log_chi_square_sum_tail,
    log_gamma_tail,
    log_permutation_tail,
)


class Distribution(Protocol):
    """A null distribution on the scale of the statistic."""

    def log_tail(self, statistic: Any) -> Any:
        """log P(S >= statistic)."""


@dataclass(frozen=True)
class Gamma:
    """`origin` plus a gamma variable."""

    shape: float
    scale: float
    origin: float = 0.0

    @classmethod
    def from_moments(cls, mean: float, deviation: float, skewness: float) -> "Gamma":
        """Pearson's type III curve with these three moments."""
        root = 2 / max(skewness, LEAST_SKEWNESS)
        return cls(root * root, deviation / root, mean - deviation * root)

    def log_tail(self, statistic: Any) -> Any:
        return log_gamma_tail(statistic - self.origin, self.shape, self.scale)


@dataclass(frozen=True, eq=False)
class ChiSquareSum:
    """`origin` plus independent chi-squares of `degrees`, times `weights`."""

    weights: np.ndarray | tuple[float, ...]
    degrees: np.ndarray | tuple[float, ...] | float = 1.0
    origin: float = 0.0

    def log_tail(self, statistic: Any) -> Any:
        return log_chi_square_sum_tail(statistic - self.origin, self.weights, self.degrees)


@dataclass(frozen=True, eq=False)
class Resampled:
    """The statistics of random permutations. With none, every p-value is 1."""

    statistics: np.ndarray

    def log_tail(self, statistic: Any) -> Any:
        if not len(self.statistics):
            return np.zeros(np.shape(statistic))[()]
        return log_permutation_tail(statistic, self.statistics)


@dataclass(frozen=True)
class HSICTestResult:
    """The outcome of a test of independence.

    Attributes
    ----------
    statistic : float
        Large values speak against independence.
    pvalue : float
    log_pvalue : float
        The natural logarithm of the p-value, which stays finite where `pvalue` underflows to 0.
    null : str
        The null distribution that was used; never "auto".
    sigma_x, sigma_y : float or None
        The bandwidths, or None for a kernel that has none. A default one is on the scale of
        standardised columns.
    n_basis : int or None
        The rank of the Nystrom kernels, or None if the kernels were exact.
    """

    statistic: float
    pvalue: float
    log_pvalue: float
    null: str
    sigma_x: float | None
    sigma_y: float | None
    n_basis: int | None
    distribution: Distribution = field(repr=False, compare=False)

    @classmethod
    def under(
        cls,
        distribution: Distribution,
        statistic: float,
        null: str,
        sigmas: tuple[float | None, float | None] = (None, None),
        n_basis: int | None = None,
    ) -> "HSICTestResult":
        """The result of observing `statistic` under this null distribution."""
        log_pvalue = min(float(distribution.log_tail(statistic)), 0.0)
        pvalue = math.exp(log_pvalue)
        if isinstance(distribution, Resampled):  # a ratio of counts, to the last bit
            pvalue = round(pvalue * (total := 1 + len(distribution.statistics))) / total
        return cls(float(statistic), pvalue, log_pvalue, null, *sigmas, n_basis, distribution)

    def null_tail(self, statistic: ArrayLike) -> np.ndarray:
        """The p-value that each given value of the statistic would have had.

        Differences over a grid are the null's probabilities, for a histogram or a density.
        """
        return np.exp(self.distribution.log_tail(np.asarray(statistic, np.float64)))
