"""The null distributions that the result of a test can carry.

Those with formulas describe one test or, given arrays for their fields, one test to an entry.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fasthsic._native.nulls import tails
from fasthsic._stored import stored

Numbers = float | np.ndarray  # one for each test
Flags = bool | np.ndarray

# Below this skewness a Pearson III is a normal. A negative one would end the upper tail.
LEAST_SKEWNESS = 1e-4
# Above this p-value three moments fit best, and below it the spectrum does.
LOG_FAR = math.log(0.01)
# Sums over E effective rows are normal down to a log p of about this times -E^(1/3) (Cramer).
TRUSTED_DEPTH = 3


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
        too_small = skewness < LEAST_SKEWNESS
        root = 2 / (skewness + too_small * (LEAST_SKEWNESS - skewness))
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

    deviation: Numbers
    triangles: Numbers  # tr(AAA) tr(BBB)
    leading_x: tuple[Numbers, ...]
    leading_y: tuple[Numbers, ...]

    def log_tail(self, statistic: Numbers) -> Numbers:
        standardised = statistic / self.deviation
        return tails.log_spectral_tail(standardised, self.triangles, self.leading_x, self.leading_y)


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
    effective_rows: Numbers
    bulk_is_safe: Flags

    def log_tail(self, statistic: Numbers) -> Numbers:
        bulk = self.pearson3.log_tail(statistic)
        spectral, cap = self.spectral.log_tail(statistic), LOG_FAR * self.bulk_is_safe
        return tails.log_far_tail(bulk, spectral, self.effective_rows, TRUSTED_DEPTH, cap)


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
