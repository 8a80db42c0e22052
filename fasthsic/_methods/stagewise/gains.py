"""How much some functions explain of a residual, as chi-squares. Arrays have one variable to a row.

Functions have a length of at most 1, and features are white: uncorrelated, and of variance 1. Their
products are the scores.
"""

import math
from typing import NamedTuple

import numpy as np

from fasthsic._methods.stagewise.clusters import moulton_variance, sandwich
from fasthsic._nulls.distributions import Gamma
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.ridge import Ridge

RIDGE = 1e-9  # a function with less of its square outside the others counts as one of them
LOG_GROWTH_LEVEL = math.log(1e-3)  # among some dozens of terms, noise then seldom grows one
# Of a residual. In many rows every flaw of a model is significant, and a smaller one hides nothing.
LEAST_FLAW = 2e-3


class Noise(NamedTuple):
    """Of some features."""

    variances: np.ndarray  # (1, n)
    groups: Groups | None  # within which rows are not independent


class ChiSquare(NamedTuple):
    square: float
    degrees: float

    @property
    def log_pvalue(self) -> float:
        return float(_log_tail(np.array(self.square), np.array(self.degrees)))

    def along(self, directions: np.ndarray, features: np.ndarray, noise: Noise) -> float:
        """The log p-value, with the square lowered to that of one score with a robust variance:

            (sum of d r)^2 / (sum of d^2 v), for a direction d of each feature r.

        By Cauchy and Schwarz that is at most the robust chi-square of any functions that span the
        directions, so they may be fitted to the features.
        """
        variance = np.vdot(directions * noise.variances, directions) + 1e-100
        if noise.groups:
            variance = max(variance, sandwich(noise.groups, directions, features).variance)
        square = max(np.vdot(directions, features), 0) ** 2 / variance
        return self._replace(square=min(self.square, square)).log_pvalue

    def among_groups(self, directions: np.ndarray, features: np.ndarray, groups: Groups) -> float:
        """The same by Hotelling's T^2, which also allows for the error of the groups' variance; or
        by the chi-square under random intercepts, if that is less sure.
        """
        from scipy.special import fdtrc

        variance, freedom = sandwich(groups, directions, features)
        if (spare := freedom - self.degrees + 1) < 1 or not self.degrees:
            return 0.0
        square = max(np.vdot(directions, features), 0) ** 2
        ratio = square / (variance + 1e-100) * spare / (self.degrees * freedom)
        plain = square / (moulton_variance(groups, directions, features) + 1e-100)
        hotelling = math.log(max(fdtrc(self.degrees, spare, ratio), 1e-300))
        return max(hotelling, ChiSquare(plain, self.degrees).log_pvalue)


def _log_tail(squares: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    return np.asarray(Gamma(np.maximum(degrees, 1) / 2, 2.0).log_tail(squares))


def evidence_needed(log_level: float, novelty: float) -> float:
    """The log p-value that a regression must give a column that a screen has passed at a level.

    For one that is all new, the regression has the less power of the two, and half will do.
    """
    return log_level * (1 - novelty / 2)


def _sizes(least: int, most: int) -> np.ndarray:
    """The sizes of basis that are tried: doubling from `least`, and then `most`."""
    return np.append(least * 2 ** np.arange(max(math.ceil(math.log2(most / least)), 0)), most)


def ridge_of(gram: np.ndarray) -> Ridge:
    return Ridge(gram, RIDGE * np.eye(len(gram)))


def _gains(scores: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Two rows: the chi-square of the first 0, 1, ... functions, and its degrees of freedom."""
    ridge, gains = ridge_of(covariance), np.zeros((2, len(covariance) + 1))
    gains[0, 1:], gains[1, 1:] = np.square(ridge.whiten(scores)).sum(axis=0), len(scores)
    gains[:, 1:][:, ridge.lower.diagonal() ** 2 <= 10 * RIDGE] = 0  # they add nothing new
    return gains.cumsum(axis=1)


def chi_square(scores: np.ndarray, covariance: np.ndarray) -> ChiSquare:
    return ChiSquare(*_gains(scores, covariance)[:, -1])


def surest_fit(scores: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, ChiSquare]:
    """The weights of as many of the first functions as have the least p-value, and their test."""
    sizes, gains = _sizes(1, len(covariance)), _gains(scores, covariance)
    size = sizes[_log_tail(*gains[:, sizes]).argmin()]
    return ridge_of(covariance[:size, :size]).weights(scores[:, :size]), ChiSquare(*gains[:, size])


def better_size(scores: np.ndarray, covariance: np.ndarray, size: int, n: int) -> int:
    """How many functions suit some features of n rows, from which the first `size` were taken."""
    if len(covariance) <= size:
        return size
    gains, sizes = _gains(scores, covariance), _sizes(max(2 * size, 2), len(covariance))
    squares, degrees = gains[:, sizes] - gains[:, [size]]
    if _log_tail(squares, degrees).min() > LOG_GROWTH_LEVEL or squares.max() < LEAST_FLAW * n:
        return size
    return int(sizes[(squares - 2 * degrees).argmax()])  # by Akaike's rule
