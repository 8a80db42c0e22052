"""How much some functions explain of a residual, as chi-squares. Arrays have one variable to a row.

Functions have a length of at most 1, and features are white: uncorrelated, and of variance 1.
"""

import math
from typing import NamedTuple

import numpy as np

from fasthsic._nulls.distributions import Gamma
from fasthsic._smoothing.ridge import Ridge

RIDGE = 1e-7  # a function with less of its square outside the others counts as one of them
# Where y has next to no noise, a near-copy of a column can mend the last error of that one's curve.
# So one with less than the first share outside the others must explain the second share of y.
NEAR_COPY, LEAST_EXPLAINED = 0.05, 1e-4
LOG_GROWTH_LEVEL = math.log(1e-3)  # among some dozens of terms, noise then seldom grows one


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


def _ridge(gram: np.ndarray) -> Ridge:
    return Ridge(gram, RIDGE * np.eye(len(gram)))


def _gains(scores: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Two rows: the chi-square of the first 0, 1, ... functions, and its degrees of freedom."""
    ridge, gains = _ridge(covariance), np.zeros((2, len(covariance) + 1))
    gains[0, 1:], gains[1, 1:] = np.square(ridge.whiten(scores)).sum(axis=0), len(scores)
    gains[:, 1:] *= ridge.lower.diagonal() ** 2 > 10 * RIDGE
    return gains.cumsum(axis=1)


def surest_size(
    functions: np.ndarray, features: np.ndarray, variances: np.ndarray
) -> tuple[int, float]:
    """How many of the first functions have the least p-value, and its logarithm.

    That holds both if the features' variance is even, and if it is `variances` in each row.
    """
    sizes, scores = _sizes(1, len(functions)), features @ functions.T
    covariances = functions @ functions.T, functions * variances @ functions.T
    logs = np.maximum(*(_log_tail(*_gains(scores, each)[:, sizes]) for each in covariances))
    return int(sizes[logs.argmin()]), float(logs.min())


def better_size(functions: np.ndarray, size: int, features: np.ndarray) -> int:
    """How many functions suit some features, from which the first `size` have been taken."""
    if len(functions) <= size:
        return size
    gains = _gains(features @ functions.T, functions @ functions.T)
    sizes = _sizes(max(2 * size, 2), len(functions))
    squares, degrees = gains[:, sizes] - gains[:, [size]]
    if _log_tail(squares, degrees).min() > LOG_GROWTH_LEVEL:
        return size
    return int(sizes[(squares - 2 * degrees).argmax()])  # by Akaike's rule


class Regression(NamedTuple):
    """A regression on some functions, in the coordinates of an orthonormal basis of their span."""

    functions: np.ndarray  # (functions, rank)
    owners: np.ndarray  # (functions, 2): the columns on which each depends
    response: np.ndarray  # y, in rows that had a length of 1
    rows: np.ndarray  # y and its spread, mixed so that their noise is white
    robust: np.ndarray  # (rank, rank): a row's covariance, from the noise that each sample shows

    def without(self, column: int) -> "Regression":
        kept = (self.owners != column).all(axis=1)
        return self._replace(functions=self.functions[kept], owners=self.owners[kept])

    def log_pvalues(self, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Of Wald's test of each, with the larger of the plain and the robust variance; and the
        share of each one's first function that lies outside the others'.
        """
        functions, gains = self.functions, np.zeros((2, len(columns)))
        novelty = np.zeros(len(columns))
        inverse = _ridge(functions @ functions.T).weights(np.eye(len(functions)))
        duals = inverse @ functions
        for place, column in enumerate(columns):
            own = (self.owners == column).any(axis=1)
            # Combinations of its functions that are orthonormal, and orthogonal to the others'.
            unique = Ridge(inverse[np.ix_(own, own)]).whiten(duals[own].T).T
            covariances = unique @ unique.T, unique @ self.robust @ unique.T
            both = (_gains(self.rows @ unique.T, each)[:, -1] for each in covariances)
            gains[:, place], first = np.minimum(*both), functions[own.argmax()]
            novelty[place] = np.square(unique @ first).sum() / (first @ first + RIDGE)
            if novelty[place] < NEAR_COPY:
                gains[0, place] *= np.square(self.response @ unique.T).sum() > LEAST_EXPLAINED
        return _log_tail(*gains), novelty


def redundant(regression: Regression, columns: list[int], log_level: float) -> list[int]:
    """Backward elimination among some columns: the weakest goes first, and of equals the later."""
    columns, dropped = list(columns), []
    while columns:
        logs, novelty = regression.log_pvalues(columns)
        needed = [evidence_needed(log_level, own) for own in novelty]
        if not len(failing := np.flatnonzero(logs >= needed)[::-1]):
            break
        dropped.append(columns.pop(failing[logs[failing].argmax()]))
        regression = regression.without(dropped[-1])
    return dropped
