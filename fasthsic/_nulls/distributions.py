"""The null distributions that the result of a test can carry.

Each takes a statistic or an array of them. `Gamma` may also have arrays for its fields, one test to
an entry. `_native/nulls/tails.pyx` works out the tails.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fasthsic._native.nulls import tails
from fasthsic._native.nulls.tails import LEAST_SKEWNESS
from fasthsic._native.nulls.tails import LOG_FAR as LOG_FAR
from fasthsic._stored import stored

Numbers = float | np.ndarray  # one for each test
Flags = bool | np.ndarray


class Distribution(Protocol):
    """A null distribution on the scale of the statistic."""

    def log_tail(self, statistic: Numbers) -> Numbers:
        """log P(S >= statistic)."""


@stored
@dataclass(frozen=True)
class Gamma:
    """`origin` plus a gamma variable."""

    shape: Numbers
    scale: Numbers
    origin: Numbers = 0.0

    @classmethod
    def from_moments(cls, mean: Numbers, deviation: Numbers, skewness: Numbers) -> "Gamma":
        """Pearson's type III curve with these three moments."""
        larger = max if isinstance(skewness, float) else np.maximum  # which is slow on a number
        root = 2 / larger(skewness, LEAST_SKEWNESS)
        return cls(root * root, deviation / root, mean - deviation * root)

    def log_tail(self, statistic: Numbers) -> Numbers:
        return tails.log_gamma_tail((statistic - self.origin) / self.scale, self.shape)

    def critical_value(self, level: float) -> Numbers:
        """The statistic whose p-value is `level`."""
        from scipy.special import gammainccinv

        return self.origin + self.scale * gammainccinv(self.shape, level)


@stored
@dataclass(frozen=True, eq=False)
class ChiSquareSum:
    """`origin` plus independent chi-squares of `degrees`, times `weights`, for one test."""

    weights: np.ndarray | tuple[float, ...]
    degrees: np.ndarray | tuple[float, ...] | float = 1.0
    origin: float = 0.0

    def log_tail(self, statistic: Numbers) -> Numbers:
        weights = np.ascontiguousarray(self.weights, np.float64)
        degrees = np.full(len(weights), self.degrees, np.float64)
        return tails.log_chi_square_sum_tail(statistic - self.origin, weights, degrees)


@stored
@dataclass(frozen=True, eq=False)
class Spectral:
    """The large-sample null of sum(A * B): chi-squares weighted by products of eigenvalues.

    `triangles` and the leading eigenvalues are those of A and B over their norms.
    """

    deviation: float
    triangles: float  # tr(AAA) tr(BBB)
    leading_x: tuple[float, ...]
    leading_y: tuple[float, ...]

    def log_tail(self, statistic: Numbers) -> Numbers:
        score = statistic / self.deviation
        return tails.log_spectral_tail(score, self.triangles, self.leading_x, self.leading_y)


@stored
@dataclass(frozen=True)
class FarTail:
    """A tail that holds at any depth; and Pearson III above LOG_FAR, where that is safe.

    The spectral null takes sums over rows to be normal. Beyond the depth at which they are, it is
    continued with the tail of a Poisson count, as in Bennett's inequality: rare rows that coincide
    are the worst case.
    """

    pearson3: Gamma
    spectral: Distribution
    effective_rows: float
    bulk_is_safe: bool

    def log_tail(self, statistic: Numbers) -> Numbers:
        bulk, spectral = self.pearson3.log_tail(statistic), self.spectral.log_tail(statistic)
        return tails.log_far_tail(bulk, spectral, self.effective_rows, self.bulk_is_safe)


@stored
@dataclass(frozen=True)
class Cantelli:
    """An upper bound on the tail of any distribution with this mean and deviation."""

    mean: float
    deviation: float

    def log_tail(self, statistic: Numbers) -> Numbers:
        return -np.log1p((np.maximum(statistic - self.mean, 0) / self.deviation) ** 2)


@stored
@dataclass(frozen=True, eq=False)
class Resampled:
    """The statistics of permutations, with ties made exact. With none, every p-value is 1."""

    statistics: np.ndarray

    def log_tail(self, statistic: Numbers) -> Numbers:
        total = len(self.statistics)
        below = np.sort(self.statistics).searchsorted(statistic)
        return np.log((1 + total - below) / (1 + total))


@stored
@dataclass(frozen=True)
class Rescaled:
    """Another distribution, times 2 to the power `exponent`."""

    distribution: Distribution
    exponent: int

    def log_tail(self, statistic: Numbers) -> Numbers:
        return self.distribution.log_tail(np.ldexp(statistic, -self.exponent))


NO_EVIDENCE = Resampled(np.empty(0))
