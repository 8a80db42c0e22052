"""Kernel ridge regression on the conditioning columns, tuned to the variable that it explains.

The kernel comes from `pilot`. The ridge is a tenth of the likeliest: what is underfitted biases a
test, while overfitting is corrected by the leverages. Jumps get features of their own, and classes
are conditioned on exactly, by centring within each combination of them.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from fasthsic._gram.bandwidths import standardise
from fasthsic._gram.rows import evenly
from fasthsic._input.tables import Table
from fasthsic._native.smoothing import ridge, sorted_scans
from fasthsic._native.smoothing.designs import Basis, Design
from fasthsic._smoothing import pilot, shells
from fasthsic._smoothing.coordinates import (
    Coordinates,
    encode_numbers,
    sample_order,
)
from fasthsic._system.memory import require_memory

UNDERSMOOTHING = 10
LARGEST_RIDGE = 1e-2
LEAST_ROWS_TO_TUNE = 50
MOST_CURVED = 20  # with more coordinates, all enter linearly and a screen picks the curved ones
SCREENED = 6
INDEX_STEPS = 4
MOST_JUMP_ROUNDS = 3
MOST_TARGETS = 4
MOST_DISCRETE_COLUMNS = 10
ROWS_PER_DISCRETE_CLASS = 4
JUMP_MARGIN = 0.6  # beyond the largest z-score to be expected by chance
# Leverages are taken as equal where they are small, or mostly those of many linear features.
ROWS_FOR_EVEN_LEVERAGE = 8  # per feature
FEATURES_FOR_EVEN_LEVERAGE = 400


def _classes(coordinates: Coordinates, codes: np.ndarray) -> tuple[np.ndarray | None, bool]:
    """Each sample's combination of classes, and whether that is all of Z.

    Numeric columns with few values count as classes if the combinations stay well filled.
    """
    raw, discrete = coordinates.raw, ~coordinates.continuous
    if 0 < np.count_nonzero(discrete) <= MOST_DISCRETE_COLUMNS:
        classes = Table("Z", raw[discrete].T, codes).joint_classes()
        if ROWS_PER_DISCRETE_CLASS * (classes.max() + 1) <= len(classes):
            return classes, bool(discrete.all())
    if not len(coordinates.indicators):
        return None, False
    return Table("Z", raw[:0].T, codes).joint_classes(), not len(raw)


def _median_deviations(rows: np.ndarray) -> np.ndarray:
    return np.median(np.abs(rows - np.median(rows, axis=1, keepdims=True)), axis=1)


class Conditions:
    """The conditioning columns, ready for any number of regressions."""

    def __init__(self, coordinates: Coordinates, codes: np.ndarray) -> None:
        self.raw, self.numeric = coordinates.raw, len(coordinates.raw)
        self.inputs = np.concatenate([coordinates.scaled, coordinates.indicators])
        self.versions = [self.inputs]
        if len(coordinates.irregular):  # the data will say which scale suits a variable
            self.versions.append(self.inputs.copy())
            self.versions[1][coordinates.irregular] = coordinates.logarithmic
            self.inputs = np.concatenate([self.inputs, coordinates.logarithmic])
        self.classes, self.all_classes = _classes(coordinates, codes)
        self.counts = np.empty(0) if self.classes is None else np.bincount(self.classes)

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

    def without_steep_lines(self, variable: Coordinates) -> Coordinates:
        """Heavy tails are bent when scaled, and a straight line with them: take it out first."""
        both_irregular = len(self.versions) > 1 and len(variable.irregular)
        if not both_irregular or 3 * len(self.raw) > self.raw.shape[1]:
            return variable
        design, values = (self.centre(standardise(rows.T).T) for rows in (self.raw, variable.raw))
        left = values - np.linalg.lstsq(design.T, values.T, rcond=None)[0].T @ design
        left[np.abs(left).max(axis=1) < 1e-11] = 0
        helps = _median_deviations(left) < _median_deviations(values) / 2
        return encode_numbers(np.where(helps[:, None], left, variable.raw), variable.indicators)


def _screen(conditions: Conditions, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of many inputs, those to enter linearly, and a few to be curved: an index and the best."""
    inputs, (squares, variances) = conditions.inputs, conditions.squares
    n = len(target)
    strengths = (inputs @ target) ** 2 / variances + (squares @ target / variances) ** 2 / 2
    ranking = np.argsort(-strengths)
    linear = inputs if len(inputs) <= n // 3 else inputs[ranking[: n // 3]]
    best = ranking[: min(SCREENED, n // 10)]
    # The index is a few conjugate-gradient steps towards the least-squares line, through what
    # the best inputs' curvature leaves.
    curves = squares[best] - squares[best].mean(axis=1, keepdims=True)
    target = target - np.linalg.lstsq(curves @ curves.T, curves @ target, rcond=None)[0] @ curves
    index, direction, previous = np.zeros(n), np.zeros(len(linear)), math.inf
    for _ in range(INDEX_STEPS):
        gradient = linear @ (target - index)
        if (square := gradient @ gradient) < 1e-12 * n:
            break
        direction, previous = gradient + square / previous * direction, square
        step = direction @ linear
        step -= step.mean()
        index += square / (step @ step) * step
    return linear, np.concatenate([[index / (index.std() or 1)], inputs[best]])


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
        if not conditions.all_classes:
            self._regress(self.left)
        if conditions.classes is not None:
            self.leverage += (1 / conditions.counts).take(conditions.classes)

    def _regress(self, values: np.ndarray) -> None:
        conditions, n, targets = self._conditions, values.shape[1], _few(values)
        versions, numeric, linear = conditions.versions, conditions.numeric, conditions.inputs
        if derived := len(versions[0]) > min(MOST_CURVED, n // 3):
            linear, inputs = _screen(conditions, targets[0])
            versions, numeric = [inputs], len(inputs)
        order = sample_order(np.concatenate([versions[0], targets]))
        inputs, metric, strength = versions[-1], None, LARGEST_RIDGE
        if n >= LEAST_ROWS_TO_TUNE:
            rows = evenly(order, max(400, int(14 * math.sqrt(n))))
            version, fit = _tune(versions, numeric, targets, rows)
            if numeric >= shells.LEAST_COLUMNS and shells.has_shells(
                fit.inputs[:numeric], fit.residual()
            ):
                radius = shells.shell_radius(versions[version][:numeric], targets[0])
                widened = [np.concatenate([[radius], versions[version]])]
                if (better := _tune(widened, numeric + 1, targets, rows)[1]).noises[0] < fit.noises[
                    0
                ]:
                    versions, numeric, version, fit, derived = widened, numeric + 1, 0, better, True
            inputs, metric = versions[version], fit.metric
            strength = min(fit.ridges.min() / UNDERSMOOTHING, strength)
        points = (pilot.round_metric(len(inputs)) if metric is None else metric) @ inputs
        basis = Basis(points, order, pilot.rank_for(n), strength / n)
        curved, bumps = inputs[:numeric], pilot.bumps_for(n, numeric)
        for rounds_left in range(MOST_JUMP_ROUNDS, -1, -1):
            design = Design(points, basis.landmarks, linear, curved, bumps)
            self._fit(
                design, pilot.Penalty(basis, design.size, len(linear), numeric), strength, values
            )
            if n < LEAST_ROWS_TO_TUNE or not rounds_left:
                break
            orders = curved.argsort() if derived else conditions.orders
            if not (steps := _steps(_few(self.left)[0], curved, orders)):
                break
            linear = np.concatenate([linear, steps])

    def _fit(
        self, design: Design, penalty: pilot.Penalty, strength: float, values: np.ndarray
    ) -> None:
        conditions, n, size = self._conditions, values.shape[1], design.size
        require_memory(8.0 * size * (8 * size + len(conditions.counts)), "the regression on Z")
        if conditions.classes is not None:
            design.centre_classes(conditions.classes, conditions.counts)
        cross, gram = design.products(values, True)
        self._design, self._lower = design, ridge.cholesky(gram, penalty.form, strength)
        if n >= ROWS_FOR_EVEN_LEVERAGE * size or size >= FEATURES_FOR_EVEN_LEVERAGE:
            self.left = values - design.predict(self._solve(cross))
            # A feature counts for the share of its pivot that is the data's, not the penalty's.
            shares = penalty.pivots / self._lower.diagonal() ** 2
            self.leverage = np.full(n, (size - strength * shares.sum()) / n)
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


def _tune(
    versions: list[np.ndarray], numeric: int, targets: np.ndarray, rows: np.ndarray
) -> tuple[int, pilot.Pilot]:
    samples = [version.take(rows, axis=1) for version in versions]
    return pilot.tune(samples, numeric, targets.take(rows, axis=1))


def _few(values: np.ndarray) -> np.ndarray:
    """The rows themselves if they are few, else a few fixed mixtures of them."""
    if len(values) <= MOST_TARGETS:
        return values
    return np.cos(2.4 * np.outer(np.arange(MOST_TARGETS), np.arange(len(values)) + 0.5)) @ values


def _steps(residual: np.ndarray, positions: np.ndarray, orders: np.ndarray) -> list[np.ndarray]:
    """A step function for each column along which the residual jumps by more than chance."""
    chance = math.sqrt(2 * math.log(positions.size)) + JUMP_MARGIN
    steps = []
    for position, order in zip(positions, orders, strict=True):
        score, place = sorted_scans.sharpest_jump(residual, position, order)
        if score > chance:
            steps.append(position > place)
    return steps
