"""Cox's regression of right-censored times, and its martingale residuals under weights in time.

With the log hazard ratio f, and Breslow's estimate H of the baseline's cumulative hazard, a row
with the time T and the event's flag d has the residual

    d w(T) - exp(f) * integral of w dH up to T

for a weight w. Its sum over some rows is their weighted log-rank statistic, whose mean is 0 if they
have the model's hazard, however they are censored. Arrays have one variable to a row.
"""

from collections.abc import Callable

import numpy as np

from fasthsic._smoothing.polynomials import midranks, polynomials

# Of the weights: a constant, and then a line and a parabola in the rank of an event's time, which
# see hazards that cross.
HEIGHTS = np.array([1.0, 0.8, 0.5])
PENALTY = 1.0  # a standard normal prior on the coefficient of each function of variance 1
LONGEST_STEP = 3.0  # of any row's log hazard, past which the likelihood is far from a parabola
LEAST_GAIN = 1e-3  # of a step, in twice the log likelihood
MOST_STEPS = 100


class Times:
    """Some times, of which at least one is an event's. Those that are tied share a risk set."""

    def __init__(self, times: np.ndarray, events: np.ndarray) -> None:
        distinct = np.unique(times[events > 0])
        # A row is at risk at the first so many of the events' times.
        self._last, self._events = distinct.searchsorted(times, "right"), events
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

    def expected(self, log_hazard: np.ndarray, count: int = len(HEIGHTS)) -> np.ndarray:
        """The integrals of the first so many weights. The first is a row's cumulative hazard."""
        risks = np.exp(log_hazard - log_hazard.max())
        jumps = self._weighted_deaths[:count] / self._at_risk(risks)
        return risks * jumps.cumsum(axis=1).take(self._last, axis=1)

    def residuals(self, log_hazard: np.ndarray) -> np.ndarray:
        return self._own - self.expected(log_hazard)

    def working_response(self, log_hazard: np.ndarray) -> np.ndarray:
        """The residuals, the first plus the fit: least squares on it is about one step of Cox's."""
        rows = self.residuals(log_hazard)
        rows[0] += self._events.mean() * log_hazard
        return rows

    def fit(self, outside: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The log hazard in a model, of which `outside` gives the least-squares residuals.

        The partial likelihood is climbed by conjugate gradients (Polak and Ribiere), so the model's
        functions are never formed.
        """
        n = len(self._events)
        log_hazard, direction, before = np.zeros((3, n))
        for _ in range(MOST_STEPS):
            expected = self.expected(log_hazard, 1)
            gradient = self._events - expected
            gradient = (gradient - outside(gradient))[0] - PENALTY / n * log_hazard
            turn = max(gradient @ (gradient - before), 0) / (before @ before or np.inf)
            direction, before = gradient + turn * direction, gradient
            risks = np.exp(log_hazard - log_hazard.max())
            means = self._at_risk(risks * direction) / self._at_risk(risks)
            curvature = (expected[0] + PENALTY / n) @ direction**2 - self._deaths @ means**2
            if (slope := gradient @ direction) ** 2 <= LEAST_GAIN * curvature or curvature <= 0:
                break
            longest = LONGEST_STEP / np.abs(direction).max()
            log_hazard = log_hazard + np.clip(slope / curvature, -longest, longest) * direction
        return log_hazard
