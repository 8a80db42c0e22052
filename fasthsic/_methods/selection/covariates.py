"""A target's kernel with the effect of covariates regressed out. Arrays have a variable to a row.

Classes: the kernel is YY' for the indicators Y over the roots of the class sizes, and Y is replaced
by its residual. A quantity is replaced by its residual; the features of that residual's Gaussian
kernel are then regressed in turn, which removes a changing variance and what the first fit missed.
"""

import math

import numpy as np

from fasthsic._columns.prepared import target_factor
from fasthsic._columns.rungs import find_rungs
from fasthsic._columns.targets import Adjusted, Covariates, Target, scale_quantity
from fasthsic._columns.unexplained import MOST_SHAPES
from fasthsic._gram.bandwidths import BASE
from fasthsic._input.tables import Table, check_shape
from fasthsic._methods.independence.residuals import LEAST_ROWS
from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.coordinates import Coordinates, principal_components, unit_variance
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.projection import Projection
from fasthsic._smoothing.ridge import eigenpairs
from fasthsic._system.memory import require_memory

MOST_FEATURES = 128  # of a residual's kernel: all of one or two columns', and most of the power
SHAPE_FEATURES = 4  # of a residual's kernel: its location, spread, skewness and tails
MOST_CONTRASTS = 32  # among classes, for which curved directions are sought
# Taking a fit from y blurs its detail, such as the layers of a tissue. So where the covariates
# leave this share of y, the narrow rungs are those of y itself: its noise then makes their features
# smooth functions of the covariates, which the model takes out.
LEAST_SHARE_FOR_DETAIL = 0.8
LEAST_SHARE_LEFT = 1e-6  # of a sum of squares: less is the error of the fit
LEAST_SHAPE_VARIANCE = 0.05  # a smaller shape moves the deviation of a null by under 2%


def _left_out_fit(values: np.ndarray, model: Projection) -> np.ndarray:
    return values - model.residuals(values) / model.freedom


def _sizes(diagonal: np.ndarray, model: Projection) -> np.ndarray:
    """(1, n): each row's noise, as its entry on a residual kernel's diagonal shows it."""
    sizes = diagonal[None] / model.freedom
    return sizes / sizes.mean()


def _spread(sizes: np.ndarray, wider: Projection) -> np.ndarray:
    """A fit of the sizes, shrunk only if it is mostly noise: too flat a one is unsafe."""
    fit, sizes = np.maximum(_left_out_fit(sizes, wider)[0], 0), sizes[0]
    fit -= fit.mean()
    spread = np.maximum(1 + fit * np.clip(2 * (fit @ sizes) / (fit @ fit or 1), 0, 1), 0)
    return spread / spread.mean()


def _shapes(left: np.ndarray, model: Projection) -> np.ndarray:
    """The `shapes` of `Covariates`, from a fit of the products of the leading residuals."""
    leading = principal_components(left, SHAPE_FEATURES) / np.sqrt(model.freedom)
    first, second = np.triu_indices(len(leading))
    products = leading[first] * leading[second] * np.where(first == second, 1, 2**0.5)[:, None]
    products /= np.linalg.norm(products.mean(axis=1))
    mean = products.mean(axis=1)
    products -= np.outer(mean, mean @ products)
    fit = _left_out_fit(products, model)
    # Fits that did not see their own rows share only the signal with the products.
    variances, directions = eigenpairs((fit @ products.T + products @ fit.T) / (2 * fit.shape[1]))
    count = min(np.count_nonzero(variances > LEAST_SHAPE_VARIANCE), MOST_SHAPES)
    shapes = directions[:count] @ fit
    return (
        unit_variance(shapes - shapes.mean(axis=1, keepdims=True)) * variances[:count, None] ** 0.5
    )


def check_left(left: np.ndarray, whole: float) -> None:
    if np.vdot(left, left) <= LEAST_SHARE_LEFT * whole:
        raise ValueError("the covariates determine y, so nothing is left for a feature to explain")


def as_targets(
    lefts: list[np.ndarray], conditions: Conditions, model: Projection
) -> list[Adjusted]:
    """For the residuals of some sets of features. The first says what else predicts their sizes."""
    # Along the mean covariance.
    sizes = [_sizes(np.einsum("ij,ij->j", left @ left.T @ left, left), model) for left in lefts]
    wider = model.predicting(conditions, sizes[0])
    return [
        Adjusted(
            (Target("linear", left.T),),
            np.ones(1),
            Covariates(model, _spread(own, wider), _shapes(left, model)),
        )
        for left, own in zip(lefts, sizes, strict=True)
    ]


def _adjust_quantity(
    target: Target, conditions: Conditions, n_basis: int
) -> tuple[Target, Projection, np.ndarray]:
    """The residual of a quantity, its model, and the features of the residual's kernel."""
    values = target.values
    # Scaling pulls outliers in.
    rows = Coordinates.of(conditions.less_line(np.ascontiguousarray(values.T))).scaled
    model = Projection.of_lines_and_labels(conditions)
    check_left(model.residuals(rows), np.vdot(rows, rows))
    # The whole target: `rows` may have lost their lines.
    whole = Coordinates.of(np.ascontiguousarray(values.T)).scaled
    whole /= np.sqrt(np.square(model.residuals(whole)).mean(axis=1, keepdims=True) + 1e-100)
    model = model.curving(conditions, whole, lambda row: np.abs(whole @ row).max())
    model = model.predicting(conditions, rows)
    check_left(left := model.residuals(rows), np.vdot(rows, rows))
    left[np.einsum("ij,ij->i", left, left) <= LEAST_SHARE_LEFT * left.shape[1]] = 0
    if target.fixed:
        left = model.residuals(np.ascontiguousarray(values.T))
    left = (left / np.sqrt(model.freedom)).T.copy()
    residual = Target("gaussian", left if target.fixed else scale_quantity(left), target.fixed)
    features = target_factor(residual, n_basis or MOST_FEATURES).T
    model = model.predicting(conditions, principal_components(features, SHAPE_FEATURES * len(rows)))
    return residual, model, features


def _adjust_classes(codes: np.ndarray, conditions: Conditions, whole: bool) -> Adjusted:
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
        model = model.curving(conditions, sought, lambda row: classes.evidence(row, 1)[0])
        model = model.predicting(conditions, sought * math.sqrt(n))
    groups = model.groups
    if whole or count <= max(2 * (len(model.basis) + len(groups)), MOST_CONTRASTS):
        check_left(left := model.residuals(contrasts(np.eye(count)[1:])), count - 1)
        return as_targets([left], conditions, model)[0]
    table = np.bincount(groups.codes * count + codes, minlength=len(groups) * count)
    known = contrasts(np.vstack([classes.sums(model.basis), table.reshape(-1, count)]) / roots)
    left = model.residuals(known)
    norms = np.array([math.sqrt(count - 1), -math.sqrt(len(known)), np.linalg.norm(left @ left.T)])
    overlap = np.sum((classes.sums(left) / roots) ** 2) - np.sum((known @ left.T) ** 2)
    norm = math.sqrt(count - 1 - len(known) + 2 * overlap + norms[2] ** 2)
    diagonal = roots[codes] ** -2 - 1 / n + np.einsum("ij,ij->j", left + known, left - known)
    parts = Target("delta", codes), Target("linear", known.T), Target("linear", left.T)
    kept = 2 + (norms[2] > LEAST_SHARE_LEFT)
    sizes = _sizes(diagonal, model)
    covariates = Covariates(model, _spread(sizes, model.predicting(conditions, sizes)), left[:0])
    return Adjusted(parts[:kept], norms[:kept] / norm, covariates)


def _share_left(values: np.ndarray, model: Projection) -> float:
    rows = np.ascontiguousarray((values - values.mean(axis=0)).T)
    return float(np.square(model.residuals(rows)).sum() / np.vdot(rows, rows))


def conditions_of(covariates: Table | None) -> Conditions | None:
    """None unless some covariate varies."""
    if covariates is None:
        return None
    check_shape((len(covariates),), covariates.name, LEAST_ROWS)
    conditions = Conditions(covariates)
    return None if conditions.constant else conditions


def adjust_rungs(
    target: Target, conditions: Conditions, n_basis: int, whole: bool, multiscale: bool
) -> dict[int, Adjusted]:
    """What is left of a target at the base of the ladder and, with `multiscale`, at other rungs."""
    if target.kernel == "delta":
        return {BASE: _adjust_classes(target.values, conditions, whole)}
    residual, model, base = _adjust_quantity(target, conditions, n_basis)
    rungs = find_rungs(residual.values, n_basis) if multiscale else []
    if rungs and _share_left(target.values, model) > LEAST_SHARE_FOR_DETAIL:
        wide = [rung for rung in rungs if rung.place < BASE]
        rungs = wide + [rung for rung in find_rungs(target.values, n_basis) if rung.place > BASE]
    features = {BASE: base} | {rung.place: rung.factor().T for rung in rungs if rung.place != BASE}
    lefts = [model.residuals(G) for G in features.values()]
    return dict(zip(features, as_targets(lefts, conditions, model), strict=True))


def adjust(
    target: Target, covariates: Table | None, n_basis: int = 0, whole: bool = False
) -> Adjusted:
    """What `covariates` leave of a target; with `whole`, in a single part."""
    if (conditions := conditions_of(covariates)) is None:
        return Adjusted((target,), np.ones(1))
    return adjust_rungs(target, conditions, n_basis, whole, False)[BASE]
