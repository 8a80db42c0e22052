"""Kernel ridge regression on the conditioning columns, tuned to the variable that it explains.

The kernel comes from `pilot`. The ridge is a tenth of the likeliest: what is underfitted biases a
test, while overfitting is corrected by the leverages. Jumps get features of their own, and classes
are conditioned on exactly, by centring within each combination of them.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from fasthsic._kernels import pilot
from fasthsic._kernels.coordinates import Coordinates, evenly, sample_order
from fasthsic._kernels.resources import require_memory
from fasthsic._native import ridge, scales
from fasthsic._native.designs import Design

UNDERSMOOTHING = 10
LARGEST_RIDGE = 1e-2
LEAST_ROWS_TO_TUNE = 50
MOST_CURVED = 20  # with more coordinates, all enter linearly and a screen picks the curved ones
SCREENED = 6
INDEX_STEPS = 4
MOST_JUMP_ROUNDS = 3
MOST_TARGETS = 4
# Leverages are taken as equal where they are all small, or mostly those of many linear features.
ROWS_FOR_EVEN_LEVERAGE = 64  # per feature
FEATURES_FOR_EVEN_LEVERAGE = 400


class Conditions:
    """The conditioning columns, ready for any number of regressions."""

    def __init__(self, coordinates: Coordinates, classes: np.ndarray | None) -> None:
        self.raw, self.numeric = coordinates.raw, len(coordinates.raw)
        self.inputs = np.concatenate([coordinates.scaled, coordinates.indicators])
        self.versions = [self.inputs]
        if len(coordinates.irregular):  # the data will say which scale suits a variable
            self.versions.append(self.inputs.copy())
            self.versions[1][coordinates.irregular] = coordinates.logarithmic
            self.inputs = np.concatenate([self.inputs, coordinates.logarithmic])
        self.classes = classes
        self.counts = np.empty(0) if classes is None else np.bincount(classes)

    @cached_property
    def orders(self) -> np.ndarray:
        """What sorts each numeric column."""
        return self.inputs[: self.numeric].argsort()

    @cached_property
    def squares(self) -> tuple[np.ndarray, np.ndarray]:
        """The squared inputs, and the inputs' variances."""
        squares = np.square(self.inputs)
        return squares, np.maximum(squares.mean(axis=1) - self.inputs.mean(axis=1) ** 2, 1e-12)

    def centre(self, values: np.ndarray) -> np.ndarray:
        """Each row less its mean within each combination of classes."""
        if self.classes is None:
            return values - values.sum(axis=1, keepdims=True) / values.shape[1]
        means = np.array([np.bincount(self.classes, row) for row in values]) / self.counts
        return values - means.take(self.classes, axis=1)


def _screen(conditions: Conditions, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of many inputs, those to enter linearly, and a few to be curved: an index and the best."""
    inputs, (squares, variances) = conditions.inputs, conditions.squares
    n = len(target)
    strengths = (inputs @ target) ** 2 / variances + (squares @ target / variances) ** 2 / 2
    ranking = np.argsort(-strengths)
    linear = inputs if len(inputs) <= n // 3 else inputs[ranking[: n // 3]]
    # The index is a few conjugate-gradient steps towards the least-squares line.
    index, direction, previous = np.zeros(n), np.zeros(len(linear)), math.inf
    for _ in range(INDEX_STEPS):
        gradient = linear @ (target - index)
        if (square := gradient @ gradient) < 1e-12 * n:
            break
        direction, previous = gradient + square / previous * direction, square
        step = direction @ linear
        step -= step.mean()
        index += square / (step @ step) * step
    best = inputs[ranking[: min(SCREENED, n // 10)]]
    return linear, np.concatenate([[index / (index.std() or 1)], best])


class Smoother:
    """Regression on `conditions`, tuned to `values` (count, n).

    Attributes
    ----------
    left : the residuals of `values`.
    leverage : (n,), the weight of each sample in its own fitted value.
    """

    def __init__(self, conditions: Conditions, values: np.ndarray) -> None:
        self._conditions, n = conditions, values.shape[1]
        self._design: Design | None = None
        self.left, self.leverage = conditions.centre(values), np.zeros(n)
        if conditions.numeric:
            self._regress(self.left)
        if conditions.classes is not None:
            self.leverage += (1 / conditions.counts).take(conditions.classes)

    def _regress(self, values: np.ndarray) -> None:
        conditions, n, targets = self._conditions, values.shape[1], _few(values)
        versions, numeric, linear = conditions.versions, conditions.numeric, conditions.inputs
        if screened := len(versions[0]) > min(MOST_CURVED, n // 3):
            linear, inputs = _screen(conditions, targets[0])
            versions, numeric = [inputs], len(inputs)
        order = sample_order(np.concatenate([versions[0], targets]))
        inputs, metric, strength = versions[-1], None, LARGEST_RIDGE
        if n >= LEAST_ROWS_TO_TUNE:
            rows = evenly(order, max(400, int(14 * math.sqrt(n))))
            samples = [version.take(rows, axis=1) for version in versions]
            version, fit = pilot.tune(samples, numeric, targets.take(rows, axis=1))
            inputs, metric = versions[version], fit.metric
            strength = min(fit.ridges.min() / UNDERSMOOTHING, strength)
        points = (pilot.round_metric(len(inputs)) if metric is None else metric) @ inputs
        basis = pilot.choose_basis(points, order, pilot.rank_for(n), strength / n)
        curved, bumps = inputs[:numeric], pilot.bumps_for(n, numeric)
        for rounds_left in range(MOST_JUMP_ROUNDS, -1, -1):
            design = Design(points, basis.landmarks, linear, curved, bumps)
            self._fit(design, basis.penalty(design.size, len(linear), numeric), strength, values)
            if n < LEAST_ROWS_TO_TUNE or not rounds_left:
                break
            orders = curved.argsort() if screened else conditions.orders
            if not (steps := _steps(_few(self.left)[0], curved, orders)):
                break
            linear = np.concatenate([linear, steps])

    def _fit(
        self, design: Design, penalty: np.ndarray, strength: float, values: np.ndarray
    ) -> None:
        conditions, n, size = self._conditions, values.shape[1], design.size
        require_memory(8.0 * size * (8 * size + len(conditions.counts)), "the regression on Z")
        if conditions.classes is not None:
            design.centre_classes(conditions.classes, conditions.counts)
        cross, gram = design.products(values, True)
        self._design, self._lower = design, ridge.cholesky(gram, penalty, strength)
        if n >= ROWS_FOR_EVEN_LEVERAGE * size or size >= FEATURES_FOR_EVEN_LEVERAGE:
            self.left = values - design.predict(self._solve(cross))
            self.leverage = np.full(n, size / n)
        else:
            fitted = design.predict(self._solve(cross), lapack.dtrtri(self._lower, True)[0])
            self.left, self.leverage = values - fitted[:-1], fitted[-1]

    def _solve(self, cross: np.ndarray) -> np.ndarray:
        return lapack.dpotrs(self._lower, cross.T, True)[0].T

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """What the same regression leaves of each row of other values."""
        values = self._conditions.centre(values)
        if self._design is not None:
            values -= self._design.predict(self._solve(self._design.products(values)[0]))
        return values


def _few(values: np.ndarray) -> np.ndarray:
    """The rows themselves if they are few, else a few fixed mixtures of them."""
    if len(values) <= MOST_TARGETS:
        return values
    return np.cos(2.4 * np.outer(np.arange(MOST_TARGETS), np.arange(len(values)) + 0.5)) @ values


def _steps(residual: np.ndarray, positions: np.ndarray, orders: np.ndarray) -> list[np.ndarray]:
    """A step function for each column along which the residual jumps by more than chance."""
    chance = math.sqrt(2 * math.log(positions.size))
    steps = []
    for position, order in zip(positions, orders, strict=True):
        score, place = scales.sharpest_jump(residual, position, order)
        if score > chance:
            steps.append(position > place)
    return steps
