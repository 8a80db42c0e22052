"""The kernel of a regression on Z, and its tuning on a pilot sample.

One isotropic Gaussian kernel learns too slowly in several columns for a conditional test to keep
its level. So the kernel is a sum of three: a linear one, one Gaussian per column, and the Nystrom
kernel of exp(-|M(z - z')|^2 / 2). For the `metric` M, M'M follows the mean outer product of a fit's
gradients (Xia, Tong, Li and Zhu 2002), and the fit is repeated while its marginal likelihood rises.
On a wave in five columns M spares the nets, and half of the time. Arrays have a coordinate to a
row.
"""

import math

import numpy as np

from fasthsic._native.smoothing.designs import Design
from fasthsic._smoothing import terms
from fasthsic._smoothing.coordinates import unit_variance
from fasthsic._smoothing.ridge import Ridge, eigenpairs, likeliest
from fasthsic._smoothing.terms import Term

# Ridges to try: from a kernel that is weaker than the noise, to one that leaves next to none.
STRENGTHS = 3 / 30.0 ** np.arange(5)
LINEAR_PENALTY = 1e-3  # next to none, since lines cost few degrees of freedom
MOST_LANDMARKS = 64  # enough to find a metric, and each fit of a search costs their square
REACH = 0.35  # in bandwidths: closer landmarks would add directions under 1e-5 of the kernel
MOST_CENTRES = 128  # of the curves over all columns, for the same reason
CENTRES_RANGE = 3  # a column's centres lie evenly between minus and plus this, where the rows are
MOST_ROUNDS = 4  # the metric seldom gains after its third
LEAST_GAIN_A_ROW = 0.02  # in deviance: a round that lowers the noise by under 2% is the last
WAVE_BANDWIDTH = 1.5  # in units of the fit's amplitude over its slope: a quarter of a wave
MOST_SQUARED_FREQUENCY = 36  # the landmarks could not cover a narrower kernel
LEAST_WEIGHT = 0.03  # of a direction in which the fit is flat, so that a later round can revive it
PROBES, PROBE_STEP = 48, 0.1  # rows and the step for the slopes: a few for each entry of the metric


def rows_for(n: int) -> int:
    """The size of the pilot sample."""
    return max(400, int(14 * math.sqrt(n)))


def strengths_around(strength: float) -> list[float]:
    """This one of STRENGTHS, and then its neighbours."""
    return [
        strength,
        *(other for other in STRENGTHS if 2 < max(other / strength, strength / other) < 60),
    ]


def spread_feature(residual: np.ndarray) -> np.ndarray:
    """(1, n): a bounded, centred measure of how small a residual is, to learn its spread from.

    Where the spread follows a fast wave in Z, it takes the level from 83% to 3%.
    """
    values = np.exp(unit_variance(residual[None]) ** 2 / -2)
    return values - values.sum() / len(residual)


def line(inputs: np.ndarray) -> Term:
    return terms.lines(inputs, LINEAR_PENALTY)


def curves(columns: np.ndarray, n: int) -> list[Term]:
    """Gaussians along each column, each as wide as their spacing, for a fit to n rows.

    On a sum of waves in eight columns, they save a third of a screen's false discoveries.
    """
    count = int(min(16, 2 * n**0.25, min(n / 5, MOST_CENTRES) / max(len(columns), 1)))
    if len(columns) < 2 or count < 4:  # one column has the kernel, and three add little to a line
        return []
    centres = np.arange(count)[:, None] - (count - 1) / 2
    scaled = columns * ((count - 1) / (2 * CENTRES_RANGE))
    return [terms.gaussians(row[None], centres, len(columns)) for row in scaled]


def isotropic_metric(columns: int) -> np.ndarray:
    return np.eye(columns) / (math.sqrt(columns) if columns > 1 else 0.7)


class Pilot:
    """A regression on `inputs`, of which the first `numeric` are numbers, under one metric."""

    def __init__(self, inputs: np.ndarray, numeric: int, metric: np.ndarray) -> None:
        n = inputs.shape[1]
        self.inputs, self.numeric, self.metric = inputs, numeric, metric
        most = int(min(20 + 1.8 * math.sqrt(n), n / 4, MOST_LANDMARKS))
        self._landmarks = terms.cover(metric @ inputs, np.arange(n), most, REACH)
        self._kernel = terms.kernel_matrix(self._landmarks)
        self._matrix = terms.matrix_of(parts := self._terms(inputs), n)
        self._gram, self._penalty = self._matrix @ self._matrix.T, terms.penalty_of(parts)

    def curved_terms(self, inputs: np.ndarray) -> list[Term]:
        """The kernel and the curves, at any rows."""
        kernel = terms.gaussians(self.metric @ inputs, self._landmarks, self._kernel)
        return [kernel, *curves(inputs[: self.numeric], self.inputs.shape[1])]

    def _terms(self, inputs: np.ndarray) -> list[Term]:
        affine = np.concatenate([np.ones((1, inputs.shape[1])), inputs])
        return [line(affine), *self.curved_terms(inputs)]

    def fit(self, targets: np.ndarray) -> "Pilot":
        self.targets, cross = targets, targets @ self._matrix.T
        best = likeliest(
            self._gram,
            self._penalty,
            cross,
            np.einsum("ij,ij->i", targets, targets),
            targets.shape[1],
            STRENGTHS,
            stop_early=True,
        )
        self.coefficients, self.strengths, self.noises = best.weights, best.strengths, best.noises
        self.deviance = (
            float(best.deviances.sum()) - len(targets) * Ridge(self._kernel).log_determinant
        )
        return self

    def under(self, metric: np.ndarray) -> "Pilot":
        return Pilot(self.inputs, self.numeric, metric).fit(self.targets)

    def residual(self) -> np.ndarray:
        """Of the first target, in deviations."""
        return (self.targets[0] - self.coefficients[0] @ self._matrix) / math.sqrt(self.noises[0])

    def gradient_metric(self) -> np.ndarray:
        """Narrow where the fit is steep. A wave of frequency w has slope w times its amplitude."""
        d, n = self.inputs.shape
        probes = self.inputs[:, n // (2 * PROBES) :: max(n // PROBES, 1)]
        moved = (probes[:, None] + PROBE_STEP * np.eye(d, d + 1)[:, :, None]).reshape(d, -1)
        scaled = self.coefficients / np.sqrt(self.noises)[:, None]
        values = Design(self._terms(moved), moved.shape[1]).predict(scaled)
        values = values.reshape(len(scaled), d + 1, -1)
        slopes = (values[:, :d] - values[:, d:]).transpose(1, 0, 2).reshape(d, -1)
        amplitudes = values[:, d] - values[:, d].sum(axis=1, keepdims=True) / probes.shape[1]
        squares, directions = eigenpairs(slopes @ slopes.T)
        if squares[0] <= 1e-12:
            return self.metric
        frequency = squares[0] / PROBE_STEP**2 / (np.vdot(amplitudes, amplitudes) + 1e-12)
        weights = squares / squares[0] + LEAST_WEIGHT**2
        weights *= min(max(frequency, 1), MOST_SQUARED_FREQUENCY) / math.sqrt(weights.sum())
        return np.sqrt(weights)[:, None] * directions / WAVE_BANDWIDTH


def _refine_metric(best: Pilot) -> Pilot:
    latest = best
    for _ in range(MOST_ROUNDS if len(best.inputs) > 1 else 1):
        latest = latest.under(latest.gradient_metric())
        gain = best.deviance - latest.deviance
        if gain > 0:
            best = latest
        if gain < LEAST_GAIN_A_ROW * best.inputs.shape[1]:
            break
    return best


def tune(versions: list[np.ndarray], numeric: int, targets: np.ndarray) -> tuple[int, Pilot]:
    """The version of the inputs, and its fit, that best explain the targets and their spread."""
    starts = [Pilot(inputs, numeric, isotropic_metric(len(inputs))) for inputs in versions]
    targets = np.concatenate([targets, spread_feature(starts[-1].fit(targets).residual())])
    fits = [_refine_metric(start.fit(targets)) for start in starts]
    version = min(range(len(fits)), key=lambda index: fits[index].deviance)
    return version, fits[version]
