"""A target's kernel with the effect of covariates regressed out. Arrays have a variable to a row.

Classes: the kernel is YY' for the indicators Y over the roots of the class sizes, and Y is replaced
by its residual. A quantity is replaced by its residual; the features of that residual's Gaussian
kernel are then regressed in turn, which removes a changing variance and what the first fit missed.
"""

import math
from typing import Any

import numpy as np

from fasthsic._columns.comparisons import target_factor
from fasthsic._columns.targets import Adjusted, Target, scale_quantity
from fasthsic._input.tables import Table, check_same_length, class_codes, read_table
from fasthsic._smoothing.coordinates import encode, encode_numbers
from fasthsic._smoothing.smoothing import Conditions, Smoother
from fasthsic._system.memory import require_memory

LEAST_ROWS = 10
ROWS_PER_COMBINATION = 20  # with fewer, categorical covariates act additively
MOST_SWEEPS = 50
MOST_FEATURES = 128
CURVED_DIRECTIONS = 16
LEAST_SHARE_LEFT = 1e-6


class _Regression:
    """On numbers by a kernel smoother, and on categories by their means."""

    def __init__(self, table: Table) -> None:
        n, columns = len(table), sorted(table.codes.T, key=np.max, reverse=True)
        self.factors = columns[:1]
        for codes in columns[1:]:
            joint = class_codes(self.factors[0] * n + codes)
            if joint.max() < max(n / ROWS_PER_COMBINATION, self.factors[0].max() + 1):
                self.factors[0] = joint
            else:
                self.factors.append(codes)
        self.conditions = Conditions(
            encode(table), np.array(self.factors[:1], int).reshape(-1, n).T
        )

    def tune(self, values: np.ndarray) -> None:
        for codes in self.factors[1:]:
            values = values - _class_means(values, codes)
        self._smoother = Smoother(self.conditions, values)
        leverage = self._smoother.leverage + sum(
            (1 / np.bincount(codes))[codes] - 1 / len(codes) for codes in self.factors[1:]
        )
        self.freedom = np.maximum(1 - leverage, 0.05)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """By backfitting, if there are categories besides the smoother's own."""
        values = np.array(values, order="C")
        for _ in range(MOST_SWEEPS):
            left, moved = self._smoother.residuals(values), 0.0
            for codes in self.factors[1:]:
                means = _class_means(left, codes)
                left, values, moved = left - means, values - means, moved + np.vdot(means, means)
            if moved <= 1e-3 * np.vdot(left, left) / left.shape[1]:
                break
        return left - left.mean(axis=1, keepdims=True)

    def spread(self, diagonal: np.ndarray) -> np.ndarray:
        """A leave-one-out fit, shrunk only if it is mostly noise: too flat a one is unsafe."""
        diagonal = diagonal / diagonal.mean()
        fit = np.maximum(diagonal - self.residuals(diagonal[None])[0] / self.freedom, 0)
        fit -= fit.mean()
        return 1 + fit * np.clip(2 * (fit @ diagonal) / (fit @ fit or 1), 0, 1)


def _class_sums(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(codes, row) for row in values]).reshape(-1, codes.max() + 1)


def _class_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return (_class_sums(values, codes) / np.bincount(codes)).take(codes, axis=1)


def _check_left(left: np.ndarray, whole: float) -> None:
    if np.vdot(left, left) <= LEAST_SHARE_LEFT * whole:
        raise ValueError("the covariates determine y, so nothing is left for a feature to explain")


def _single(left: np.ndarray, regression: _Regression) -> Adjusted:
    spread = regression.spread(np.einsum("ij,ij->j", left, left))
    return Adjusted((Target("linear", left.T),), np.ones(1), spread)


def _adjust_quantity(values: np.ndarray, regression: _Regression, n_basis: int) -> Adjusted:
    variable = encode_numbers(np.ascontiguousarray(values.T), values.T[:0])
    rows = regression.conditions.without_steep_lines(variable).scaled  # outliers are pulled in
    regression.tune(rows)
    left = regression.residuals(rows)
    _check_left(left, np.vdot(rows, rows))
    left[np.einsum("ij,ij->i", left, left) <= LEAST_SHARE_LEFT * left.shape[1]] = 0
    residual = Target("gaussian", scale_quantity((left / np.sqrt(regression.freedom)).T.copy()))
    factor = target_factor(residual, n_basis or MOST_FEATURES)
    return _single(regression.residuals(factor.T), regression)


def _adjust_classes(codes: np.ndarray, regression: _Regression, whole: bool) -> Adjusted:
    """With many classes, only the directions V among them that covariates can predict are fitted.

    Then the kernel is YY' - (YV)(YV)' + RR' for the residual R of YV, and Y is never formed.
    """
    n, roots, conditions = len(codes), np.sqrt(np.bincount(codes)), regression.conditions
    count = len(roots)
    levels = sum(factor.max() + 1 for factor in regression.factors)
    rank = 2 * len(conditions.inputs) + levels + CURVED_DIRECTIONS
    whole = whole or count <= 2 * rank
    require_memory(48.0 * n * (count if whole else rank), f"regressing {count:,} classes")

    def contrasts(directions: np.ndarray) -> np.ndarray:
        """YV, for an orthonormal V that spans these rows less their constant part."""
        basis = np.linalg.qr(np.vstack([roots, directions]).T)[0].T[1:]
        return (basis / roots).take(codes, axis=1)

    if whole:
        known = contrasts(np.eye(count)[1:])
        regression.tune(known * math.sqrt(n))
        _check_left(left := regression.residuals(known), count - 1)
        return _single(left, regression)
    plain = _class_sums(np.concatenate([conditions.inputs, conditions.squares[0]]), codes) / roots
    regression.tune(contrasts(np.linalg.svd(plain, False)[2][:5]) * math.sqrt(n))
    curved = np.random.default_rng(0).normal(size=(CURVED_DIRECTIONS, count))
    for _ in range(2):  # power steps towards the best fitted directions
        known = contrasts(curved)
        curved = _class_sums(known - regression.residuals(known), codes) / roots
    tables = [
        np.bincount(factor * count + codes, minlength=(factor.max() + 1) * count).reshape(-1, count)
        for factor in regression.factors
    ]
    known = contrasts(np.vstack([plain, curved, *(table / roots for table in tables)]))
    left = regression.residuals(known)
    norms = np.array([math.sqrt(count - 1), -math.sqrt(len(known)), np.linalg.norm(left @ left.T)])
    overlap = np.sum((_class_sums(left, codes) / roots) ** 2) - np.sum((known @ left.T) ** 2)
    norm = math.sqrt(count - 1 - len(known) + 2 * overlap + norms[2] ** 2)
    diagonal = roots[codes] ** -2 - 1 / n + np.einsum("ij,ij->j", left + known, left - known)
    parts = Target("delta", codes), Target("linear", known.T), Target("linear", left.T)
    kept = 2 + (norms[2] > LEAST_SHARE_LEFT)
    return Adjusted(parts[:kept], norms[:kept] / norm, regression.spread(diagonal))


def adjust(target: Target, covariates: Any, n_basis: int = 0, whole: bool = False) -> Adjusted:
    """What `covariates`, which may be None, leave of a target; with `whole`, in a single part."""
    unchanged = Adjusted((target,), np.ones(1))
    if covariates is None:
        return unchanged
    table = read_table(covariates, "covariates", LEAST_ROWS)
    check_same_length(X=len(target.values), covariates=len(table))
    table.codes = table.codes[:, table.codes.any(axis=0)]
    if not table.codes.size and (table.numbers == table.numbers[0]).all():
        return unchanged
    if target.kernel == "delta":
        return _adjust_classes(target.values, _Regression(table), whole)
    return _adjust_quantity(target.values, _Regression(table), n_basis)
