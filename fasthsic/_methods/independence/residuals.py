"""Kernel features of a variable, less their regression on Z. Arrays have a feature to a row.

With S the map from values to their residuals on Z, and phi the Nystrom features of a Gaussian
kernel, a number x gives the leading principal components of S phi(Sx). The inner S takes out Z's
effect on the mean, and the outer one that on spread and shape. A label gives S of its contrasts.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from fasthsic._input.tables import Table, check_shape
from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.coordinates import (
    Coordinates,
    principal_components,
    sample_order,
    split_wild,
    varying_rows,
    wild_indicators,
)
from fasthsic._smoothing.determined import ROUNDING, determined
from fasthsic._smoothing.fit import AugmentedFit, Fit
from fasthsic._smoothing.groups import MOST_CONTRASTS, Groups, contrasts
from fasthsic._smoothing.regression import Undersmoothed
from fasthsic._smoothing.terms import gaussian_factor

LEAST_ROWS = 10  # with fewer, a line and a kernel leave nothing
LEAST_SPARE_ROWS = 4  # within the classes of a label: with fewer, no p-value could be under 0.05
BANDWIDTH = 1.5  # per root of the number of coordinates: about their median distance
REACH = 0.3  # of landmarks, in bandwidths: what they leave of a kernel is under a thousandth
MOST_FEATURES = 12  # of a kernel: later ones are in too few of the products that are kept
# In deviations, where `Coordinates` puts a value that is just not wild. Many wild rows are placed
# nearer, so that they add no more than 1 to the variance and do not hide their other cells.
FARTHEST = 7.5
LEAST_FREEDOM = 1e-3  # what a free label leaves to a row that is alone in it


class NoEvidenceError(ValueError):
    """Z's labels set nearly every row apart, so that no test is possible."""


class Given:
    """Z: the inputs of the regressions, and a factor of the kernel that weights the products."""

    def __init__(self, conditions: Conditions, name: str) -> None:
        n, self.conditions = conditions.n, conditions
        check_shape((n,), "with conditioning columns, each argument", LEAST_ROWS)
        for label in conditions.labels:
            if label.spare_rows < LEAST_SPARE_ROWS:
                raise NoEvidenceError(
                    f"a column of {name} has {len(label):,} different labels in {n:,} rows, which "
                    "leaves no rows to compare; drop it if it is an ID, or merge its labels"
                )
        inputs = conditions.versions[-1]
        factor = _kernel_factor(inputs, min(4 + 4 * len(inputs), 20))
        factor = principal_components(factor - factor.sum(axis=1, keepdims=True) / n, MOST_FEATURES)
        # Half of the trace goes to effects that are the same at every z, half to interactions.
        factor *= math.sqrt(n / (np.vdot(factor, factor) or 1))
        self.factor = np.concatenate([np.ones((1, n)), factor])
        self.variances = np.square(self.factor).sum(axis=1) / n


def read_given(table: Table) -> Given | None:
    """None if every column is constant."""
    conditions = Conditions(table)
    return None if conditions.constant else Given(conditions, table.name)


@dataclass(slots=True)
class Residuals:
    """The kernel features of one variable, less their regression on Z."""

    features: np.ndarray  # (rank, n); of rank 0 if Z determines the variable
    freedom: np.ndarray  # (n,): 1 - leverage
    sigma: float
    # (rank, n): the regression of the squared features on Z, for a variable with few values.
    expected_squares: np.ndarray | None = None

    @property
    def variances(self) -> np.ndarray:
        return np.square(self.features) @ (1 / self.freedom) / len(self.freedom)


def _kernel_factor(rows: np.ndarray, most: int) -> np.ndarray:
    points = rows / (BANDWIDTH * math.sqrt(len(rows)))
    return gaussian_factor(points, sample_order(points), most, REACH)


def _freedom(fit: Fit | AugmentedFit) -> np.ndarray:
    return np.maximum(1 - fit.leverage, LEAST_FREEDOM)


class Stage(Enum):
    """What a test may ask of a regression, in the order in which it does."""

    PLAIN = auto()  # the residuals without nets
    MISSED = auto()  # the functions of Z that brief nets find, and that regression leaves
    WITH_NETS = auto()


class Regression:
    """One variable's regression on Z."""

    def __init__(self, table: Table, conditions: Conditions) -> None:
        raw = conditions.less_line(varying_rows(table))
        tame, wild = split_wild(raw)
        variable = Coordinates.of(tame)
        labels = [contrasts(Groups(codes)) for codes in table.codes.T.copy() if codes.any()]
        self._rows = np.concatenate([variable.regular(), *labels, *wild_indicators(wild)])
        self._conditions, self._is_continuous = conditions, variable.continuous
        self._wild_sides = np.select([raw > tame, raw < tame], [1.0, -1.0]) if wild else None
        self._model = Undersmoothed(conditions, self._rows) if self._rows.any() else None

    def residuals(self, stage: Stage) -> Residuals:
        model = self._model
        if model is None:
            return Residuals(self._rows[:0].copy(), np.ones(self._conditions.n), BANDWIDTH)
        if stage is Stage.MISSED:
            return Residuals(model.missed(), _freedom(model.fit), BANDWIDTH)
        return self._features(model.with_nets() if stage is Stage.WITH_NETS else model.fit)

    def _features(self, fit: Fit | AugmentedFit) -> Residuals:
        left, freedom, numeric = fit.left, _freedom(fit), len(self._is_continuous)
        kept = ~determined(self._rows, left, freedom, self._conditions)
        numbers, continuous = self._rows[:numeric].copy(), self._is_continuous & kept[:numeric]
        # Features of a continuous residual vary less with Z than features of the variable itself,
        # and their bandwidth fits the noise, where the evidence lies.
        noises = left[:numeric][continuous]
        variances = np.einsum("ij,ij->i", noises, noises) / freedom.sum()
        numbers[continuous] = noises / np.sqrt(freedom * variances[:, None])
        if (sides := self._wild_sides) is not None:
            numbers += sides * min(sides.any(axis=0).mean() ** -0.5, FARTHEST)
        numbers, features = numbers[kept[:numeric]], left[numeric:][kept[numeric:]]
        if len(features):
            features = principal_components(features, MOST_CONTRASTS)
        if len(numbers):
            factor = fit.residuals(_kernel_factor(numbers, min(2 + 4 * len(numbers), 24)))
            most = min(2 + 2 * len(numbers), MOST_FEATURES)
            # The kernel's centred trace is about 1/4; so each column weighs as much as a label.
            weight = 2 * math.sqrt(len(numbers)) if len(features) else 1
            components = weight * principal_components(factor, most, ROUNDING * len(freedom))
            features = np.concatenate([components, features])
        result = Residuals(features, freedom, BANDWIDTH * math.sqrt(max(len(numbers), 1)))
        if len(features) and not continuous.any():
            result.expected_squares = features**2 - fit.residuals(features**2)
        return result
