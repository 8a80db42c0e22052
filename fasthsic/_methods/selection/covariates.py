"""A target's kernel with the effect of covariates regressed out. Arrays have a variable to a row.

Classes: the kernel is YY' for the indicators Y over the roots of the class sizes, and Y is replaced
by its residual. A quantity is replaced by its residual; the features of that residual's Gaussian
kernel are then regressed in turn, which removes a changing variance and what the first fit missed.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._columns.prepared import target_factor
from fasthsic._columns.targets import Adjusted, Target, scale_quantity
from fasthsic._input.tables import Table, check_same_length, read_table
from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.coordinates import Coordinates, principal_components
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.projection import Projection
from fasthsic._system.memory import require_memory

LEAST_ROWS = 10
MOST_FEATURES = 128
SHAPE_FEATURES = 4  # of a residual's kernel: its location, spread, skewness and tails
MOST_CONTRASTS = 32  # among classes, for which curved directions are sought
LEAST_SHARE_LEFT = 1e-6
LEAST_FREEDOM = 0.05  # so that a row which is all but alone in the model is not blown up


def _spread(diagonal: np.ndarray, conditions: Conditions, model: Projection) -> np.ndarray:
    """A leave-one-out fit, shrunk only if it is mostly noise: too flat a one is unsafe."""
    diagonal = diagonal / diagonal.mean()
    model = model.predicting(conditions, diagonal[None])
    fit = np.maximum(diagonal - model.residuals(diagonal[None])[0] / _freedom(model), 0)
    fit -= fit.mean()
    return 1 + fit * np.clip(2 * (fit @ diagonal) / (fit @ fit or 1), 0, 1)


def _freedom(model: Projection) -> np.ndarray:
    return np.maximum(1 - model.leverage, LEAST_FREEDOM)


def _check_left(left: np.ndarray, whole: float) -> None:
    if np.vdot(left, left) <= LEAST_SHARE_LEFT * whole:
        raise ValueError("the covariates determine y, so nothing is left for a feature to explain")


def _single(left: np.ndarray, conditions: Conditions, model: Projection) -> Adjusted:
    spread = _spread(np.einsum("ij,ij->j", left, left), conditions, model)
    return Adjusted((Target("linear", left.T),), np.ones(1), spread)


def _adjust_quantity(
    values: np.ndarray, conditions: Conditions, n_basis: int
) -> tuple[Adjusted, Projection]:
    # Scaling pulls outliers in.
    rows = Coordinates.of(conditions.less_line(np.ascontiguousarray(values.T))).scaled
    model = Projection.of_lines_and_labels(conditions)
    _check_left(model.residuals(rows), np.vdot(rows, rows))
    model = model.predicting(conditions, rows)
    _check_left(left := model.residuals(rows), np.vdot(rows, rows))
    left[np.einsum("ij,ij->i", left, left) <= LEAST_SHARE_LEFT * left.shape[1]] = 0
    residual = Target("gaussian", scale_quantity((left / np.sqrt(_freedom(model))).T.copy()))
    features = target_factor(residual, n_basis or MOST_FEATURES).T
    model = model.predicting(conditions, principal_components(features, SHAPE_FEATURES * len(rows)))
    return _single(model.residuals(features), conditions, model), model


def _adjust_classes(
    codes: np.ndarray, conditions: Conditions, whole: bool
) -> tuple[Adjusted, Projection]:
    """With many classes, the model changes Y only in the few directions V that its sums span.

    Then the kernel is YY' - (YV)(YV)' + RR' for the residual R of YV, and Y is never formed.
    """
    classes, n = Groups(codes), len(codes)
    count, roots = len(classes), np.sqrt(classes.counts)

    def contrasts(directions: np.ndarray) -> np.ndarray:
        """YV, for an orthonormal V that spans these rows less their constant part."""
        require_memory(48.0 * n * min(len(directions), count), f"regressing {count:,} classes")
        basis = np.linalg.qr(np.vstack([roots, directions]).T)[0].T[1:]
        return (basis / roots).take(codes, axis=1)

    if count <= MOST_CONTRASTS:
        sought = contrasts(np.eye(count)[1:])
    else:  # those in which the covariates' means and squares differ most
        moments = np.concatenate([conditions.inputs, conditions.squares[0]])
        moments = classes.sums(moments - moments.mean(axis=1, keepdims=True)) / roots
        sought = contrasts(principal_components(moments, MOST_CONTRASTS))
    model = Projection.of_lines_and_labels(conditions)
    if len(sought):
        model = model.predicting(conditions, sought * math.sqrt(n))
    groups = model.groups
    if whole or count <= max(2 * (len(model.basis) + len(groups)), MOST_CONTRASTS):
        _check_left(left := model.residuals(contrasts(np.eye(count)[1:])), count - 1)
        return _single(left, conditions, model), model
    table = np.bincount(groups.codes * count + codes, minlength=len(groups) * count)
    known = contrasts(np.vstack([classes.sums(model.basis), table.reshape(-1, count)]) / roots)
    left = model.residuals(known)
    norms = np.array([math.sqrt(count - 1), -math.sqrt(len(known)), np.linalg.norm(left @ left.T)])
    overlap = np.sum((classes.sums(left) / roots) ** 2) - np.sum((known @ left.T) ** 2)
    norm = math.sqrt(count - 1 - len(known) + 2 * overlap + norms[2] ** 2)
    diagonal = roots[codes] ** -2 - 1 / n + np.einsum("ij,ij->j", left + known, left - known)
    parts = Target("delta", codes), Target("linear", known.T), Target("linear", left.T)
    kept = 2 + (norms[2] > LEAST_SHARE_LEFT)
    return Adjusted(parts[:kept], norms[:kept] / norm, _spread(diagonal, conditions, model)), model


def adjust_with_model(
    target: Target, covariates: ArrayLike | Table | None, n_basis: int = 0, whole: bool = False
) -> tuple[Adjusted, Projection | None]:
    """As `adjust`, and the model that the result is orthogonal to, if any covariate varies."""
    if covariates is not None:
        table = read_table(covariates, "covariates", LEAST_ROWS)
        check_same_length(X=len(target.values), covariates=len(table))
        if not (conditions := Conditions(table)).constant:
            if target.kernel == "delta":
                return _adjust_classes(target.values, conditions, whole)
            return _adjust_quantity(target.values, conditions, n_basis)
    return Adjusted((target,), np.ones(1)), None


def adjust(
    target: Target, covariates: ArrayLike | Table | None, n_basis: int = 0, whole: bool = False
) -> Adjusted:
    """What `covariates`, which may be None, leave of a target; with `whole`, in a single part."""
    return adjust_with_model(target, covariates, n_basis, whole)[0]
