"""The null distributions that the result of a test can carry."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fasthsic._nulls.tails import (
    LEAST_SKEWNESS,
    log_chi_square_sum_tail,
    log_gamma_tail,
    log_permutation_tail,
)
from fasthsic._stored import stored


class Distribution(Protocol):
    """A null distribution on the scale of the statistic."""

    def log_tail(self, statistic: Any) -> Any:
        """log P(S >= statistic)."""


@stored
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


@stored
@dataclass(frozen=True, eq=False)
class ChiSquareSum:
    """`origin` plus independent chi-squares of `degrees`, times `weights`."""

    weights: np.ndarray | tuple[float, ...]
    degrees: np.ndarray | tuple[float, ...] | float = 1.0
    origin: float = 0.0

    def log_tail(self, statistic: Any) -> Any:
        return log_chi_square_sum_tail(statistic - self.origin, self.weights, self.degrees)


@stored
@dataclass(frozen=True, eq=False)
class Resampled:
    """The statistics of random permutations. With none, every p-value is 1."""

    statistics: np.ndarray

    def log_tail(self, statistic: Any) -> Any:
        if not len(self.statistics):
            return np.zeros(np.shape(statistic))[()]
        return log_permutation_tail(statistic, self.statistics)
