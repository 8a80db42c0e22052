"""Logistic regression of two classes and Cox's of right-censored times, and their residuals.

With the log odds f, a row of class y has the residual y - expit(f). With the log hazard ratio f,
and Breslow's estimate H of the baseline's cumulative hazard, a row with the time T and the event's
flag d has the martingale residual

    d w(T) - exp(f) * integral of w dH up to T

for a weight w. Its sum over some rows is their weighted log-rank statistic, whose mean is 0 if they
have the model's hazard, however they are censored. Arrays have one variable to a row.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from fasthsic._smoothing.polynomials import midranks, polynomials

# Of the weights: a constant, and then a line and a parabola in the rank of an event's time, which
# see hazards that cross.
HEIGHTS = np.array([1.0, 0.8, 0.5])
PENALTY = 1.0  # a standard normal prior on the coefficient of each function of variance 1
LONGEST_STEP = 3.0  # of any row's f, past which the likelihood is far from a parabola
LEAST_GAIN = 0.02  # of a step, in twice the log likelihood
MOST_STEPS = 100
LARGEST_EXPONENT = 700.0


class Likelihood(ABC):
    """Of some `events`, each 0 or 1, as a function of the linear predictor f, (n,)."""

    events: np.ndarray

    @abstractmethod
    def residuals(self, f: np.ndarray) -> np.ndarray:
        """(count, n). The first row is the gradient of the log likelihood."""

    @abstractmethod
    def variances(self, f: np.ndarray) -> np.ndarray:
        """(1, n), of that row."""

    def _curvature(self, f: np.ndarray, direction: np.ndarray) -> float:
        return float(self.variances(f)[0] @ direction**2)

    def working_response(self, f: np.ndarray) -> np.ndarray:
        """The residuals, the first plus the fit: least squares on it is about one Newton step."""
        rows = self.residuals(f)
        rows[0] += self.variances(f).mean() * f
        return rows

    def fit(
        self, outside: Callable[[np.ndarray], np.ndarray], start: np.ndarray | None = None
    ) -> np.ndarray:
        """f in a model, of which `outside` gives the least-squares residuals; from a `start` in it.

        The likelihood is climbed by conjugate gradients (Polak and Ribiere), so the model's
        functions are never formed.
        """
        n = len(self.events)
        f, (direction, before) = np.zeros(n) if start is None else start, np.zeros((2, n))
        for _ in range(MOST_STEPS):
            gradient = self.residuals(f)[:1]
            gradient = (gradient - outside(gradient))[0] - PENALTY / n * f
            turn = max(gradient @ (gradient - before), 0) / (before @ before or np.inf)
            direction, before = gradient + turn * direction, gradient
            curvature = self._curvature(f, direction) + PENALTY / n * direction @ direction
            if (slope := gradient @ direction) ** 2 <= LEAST_GAIN * curvature or curvature <= 0:
                break
            longest = LONGEST_STEP / np.abs(direction).max()
            f = f + np.clip(slope / curvature, -longest, longest) * direction
        return f


class TwoClasses(Likelihood):
    """f is the log odds of class 1, less those of all rows.

    Against a rare class, a linear model of the chances gives 9% of rejections at 5%, and this 5%.
    """

    def __init__(self, codes: np.ndarray) -> None:
        self.events = codes.astype(np.float64)
        self._offset = np.log(self.events.sum() / (1 - self.events).sum())

    def _chances(self, f: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.minimum(-self._offset - f[None], LARGEST_EXPONENT)))

    def residuals(self, f: np.ndarray) -> np.ndarray:
        return self.events - self._chances(f)

    def variances(self, f: np.ndarray) -> np.ndarray:
        chances = self._chances(f)
        return chances * (1 - chances)


class Times(Likelihood):
    """Some times, of which at least one is an event's. Those that are tied share a risk set."""

    def __init__(self, times: np.ndarray, events: np.ndarray) -> None:
        distinct = np.unique(times[events > 0])
        # A row is at risk at the first so many of the events' times.
        self._last, self.events = distinct.searchsorted(times, "right"), events
        self._deaths = np.bincount(self._last, events)
        curves = np.zeros((len(HEIGHTS), len(times)))
        curves[0], curves[1:, events > 0] = events, polynomials(midranks(times[events > 0]), 2)
        count = min(len(HEIGHTS), len(distinct))
        curves, triangle = np.linalg.qr(curves[:count].T)  # orthogonal over the events
        self._own = (
            curves * np.sign(triangle.diagonal()) * HEIGHTS[:count]
        ).T * events.sum() ** 0.5
        self._weighted_deaths = np.array([np.bincount(self._last, row) for row in self._own])

    def _at_risk(self, values: np.ndarray) -> np.ndarray:
        """The sum over each risk set."""
        return np.bincount(self._last, values)[::-1].cumsum()[::-1]

    def _expected(self, log_hazard: np.ndarray, count: int) -> np.ndarray:
        """The integrals of the first so many weights. The first is a row's cumulative hazard."""
        risks = np.exp(log_hazard - log_hazard.max())
        jumps = self._weighted_deaths[:count] / self._at_risk(risks)
        return risks * jumps.cumsum(axis=1).take(self._last, axis=1)

    def residuals(self, f: np.ndarray) -> np.ndarray:
        return self._own - self._expected(f, len(HEIGHTS))

    def variances(self, f: np.ndarray) -> np.ndarray:
        return self._expected(f, 1)

    def _curvature(self, f: np.ndarray, direction: np.ndarray) -> float:
        risks = np.exp(f - f.max())
        means = self._at_risk(risks * direction) / self._at_risk(risks)
        return super()._curvature(f, direction) - float(self._deaths @ means**2)
