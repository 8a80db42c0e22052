"""The kernel of a regression on Z, and its tuning on a pilot sample.

One round Gaussian kernel learns too slowly in several columns for a conditional test to keep its
level. So the kernel is a sum of three: a linear one, one Gaussian per column, and a Nystrom
Gaussian whose bandwidth differs by direction. Those bandwidths, the `metric`, are read from the
mean outer product of a fit's gradients, and the fit is repeated while its marginal likelihood
rises. Arrays have one coordinate to a row.
"""

import math

import numpy as np
from scipy.linalg import lapack

from fasthsic._native.smoothing import ridge
from fasthsic._native.smoothing.designs import Basis, Design
from fasthsic._smoothing.coordinates import sample_order

RIDGES = 3 / 30.0 ** np.arange(5)
LINEAR_PENALTY = 1e-3
MOST_LANDMARKS = 160
MOST_PILOT_LANDMARKS = 64
MOST_BUMPS = 128
MOST_ROUNDS = 4
WAVE_BANDWIDTH = 1.5  # in units of the fit's amplitude over its slope
MOST_SQUARED_FREQUENCY = 36
LEAST_WEIGHT = 0.03  # of a direction in which the fit is flat, beside the steepest one
ROUGH = 3.5  # a z-score
PROBES, PROBE_STEP = 48, 0.1


class Penalty:
    """The squared norm of a function, as a quadratic `form` in a `Design`'s coefficients."""

    def __init__(self, basis: Basis, size: int, linears: int, curveds: int) -> None:
        self._basis, self._kernel = basis, slice(1 + linears, 1 + linears + len(basis.block))
        self.form = np.zeros((size, size))
        diagonal = self.form.ravel()[:: size + 1]
        diagonal[: self._kernel.start], diagonal[self._kernel.stop :] = LINEAR_PENALTY, curveds
        self.form[self._kernel, self._kernel] = basis.block

    @property
    def pivots(self) -> np.ndarray:
        """Those of the form's Cholesky decomposition."""
        pivots = self.form.diagonal().copy()
        pivots[self._kernel] = self._basis.lower.diagonal() ** 2
        return pivots


def gaussian_factor(points: np.ndarray, rank: int) -> np.ndarray:
    """A Nystrom factor (rank, n) of the Gaussian kernel of bandwidth 1, not centred."""
    basis = Basis(points, sample_order(points), rank, 1e-3)
    whitener = np.zeros((len(basis.block), len(basis.block) + 1))
    whitener[:, 1:] = lapack.dtrtri(basis.lower, True)[0]
    return Design(points, basis.landmarks).predict(whitener)


def rank_for(n: int) -> int:
    return int(min(20 + 1.8 * math.sqrt(n), n / 4, MOST_LANDMARKS))


def bumps_for(n: int, columns: int) -> int:
    """Per column. One column needs none, and under four would add little to a line."""
    bumps = int(min(16, 2 * n**0.25, min(n / 5, MOST_BUMPS) / columns)) if columns > 1 else 0
    return bumps if bumps >= 4 else 0


def round_metric(columns: int) -> np.ndarray:
    return np.eye(columns) / (math.sqrt(columns) if columns > 1 else 0.7)


class Pilot:
    """A regression on `inputs`, of which the first `numeric` are numbers, under one metric."""

    def __init__(self, inputs: np.ndarray, numeric: int, metric: np.ndarray) -> None:
        n = inputs.shape[1]
        self.inputs, self.numeric, self.metric = inputs, numeric, metric
        points = metric @ inputs
        self.basis = Basis(points, np.arange(n), min(rank_for(n), MOST_PILOT_LANDMARKS), 1e-5)
        self.matrix = self._design(points, inputs).matrix()
        self.gram = self.matrix @ self.matrix.T
        self.penalty = Penalty(self.basis, len(self.gram), len(inputs), numeric).form

    def _design(self, points: np.ndarray, inputs: np.ndarray) -> Design:
        bumps = bumps_for(self.inputs.shape[1], self.numeric)
        return Design(points, self.basis.landmarks, inputs, inputs[: self.numeric], bumps)

    def fit(self, targets: np.ndarray) -> "Pilot":
        self.targets = targets
        self.coefficients, (self.ridges, costs, self.noises) = ridge.tune(
            self.gram, self.penalty, targets @ self.matrix.T, targets, RIDGES
        )
        self.cost = sum(costs.tolist()) - len(costs) * self.basis.log_determinant
        return self

    def under(self, metric: np.ndarray) -> "Pilot":
        return Pilot(self.inputs, self.numeric, metric).fit(self.targets)

    def residual(self) -> np.ndarray:
        """Of the first target, in deviations."""
        return (self.targets[0] - self.coefficients[0] @ self.matrix) / math.sqrt(self.noises[0])

    def steepness_metric(self) -> np.ndarray:
        """Narrow where the fit is steep. A wave of frequency w has slope w times its amplitude."""
        d, n = self.inputs.shape
        probes = self.inputs[:, n // (2 * PROBES) :: max(n // PROBES, 1)]
        moved = (probes[:, None] + PROBE_STEP * np.eye(d, d + 1)[:, :, None]).reshape(d, -1)
        scaled = self.coefficients / np.sqrt(self.noises)[:, None]
        values = self._design(self.metric @ moved, moved).predict(scaled)
        values = values.reshape(len(scaled), d + 1, -1)
        slopes = (values[:, :d] - values[:, d:]).transpose(1, 0, 2).reshape(d, -1)
        amplitudes = values[:, d] - values[:, d].sum(axis=1, keepdims=True) / probes.shape[1]
        squares, directions, _ = lapack.dsyev(slopes @ slopes.T)
        if squares[-1] <= 1e-12:
            return self.metric
        frequency = squares[-1] / PROBE_STEP**2 / (np.vdot(amplitudes, amplitudes) + 1e-12)
        weights = squares / squares[-1] + LEAST_WEIGHT**2
        weights *= min(max(frequency, 1), MOST_SQUARED_FREQUENCY) / math.sqrt(weights.sum())
        return np.sqrt(weights)[:, None] * directions.T / WAVE_BANDWIDTH

    def rough_metric(self) -> np.ndarray | None:
        """Narrow along a column where neighbours' residuals agree, as under a fast wave."""
        columns = self.inputs[: self.numeric]
        along, apart = self.residual().take(columns.argsort()), np.diff(np.sort(columns)) > 0
        agreement = (along[:, 1:] * along[:, :-1] * apart).sum(axis=1) / math.sqrt(along.shape[1])
        if agreement.max() < ROUGH:
            return None
        weights = np.full(len(self.inputs), 0.1)
        weights[agreement.argmax()] = 4
        return np.diag(weights)


def _climb(best: Pilot) -> Pilot:
    latest = best
    for _ in range(MOST_ROUNDS if len(best.inputs) > 1 else 1):
        latest = latest.under(latest.steepness_metric())
        gain = best.cost - latest.cost
        if gain > 0:
            best = latest
        if gain < 0.02 * best.inputs.shape[1]:
            break
    return best


def tune(versions: list[np.ndarray], numeric: int, targets: np.ndarray) -> tuple[int, Pilot]:
    """The version of the inputs, and its fit, that best explain the targets and their spread."""
    starts = [Pilot(inputs, numeric, round_metric(len(inputs))) for inputs in versions]
    closeness = np.exp(starts[-1].fit(targets).residual() ** 2 / -2)
    targets = np.concatenate([targets, [closeness - closeness.sum() / len(closeness)]])
    fits = [_climb(start.fit(targets)) for start in starts]
    version = min(range(len(fits)), key=lambda index: fits[index].cost)
    best = fits[version]
    if (metric := best.rough_metric()) is not None:
        best = min(best, _climb(best.under(metric)), key=lambda fit: fit.cost)
    return version, best
