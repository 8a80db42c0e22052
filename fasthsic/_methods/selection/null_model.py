"""A screen's null model for one target, fitted once. Arrays have one variable to a row.

Each of the target's kernels is L = RR', for R what the covariates leave of its features. Classes
have one kernel, whose features are their indicators over the roots of their sizes. A quantity has
a Gaussian kernel at each of a ladder of bandwidths. With covariates the wide ones are those of its
residual. The narrow ones stay its own, since taking a fit from y blurs its detail.
Given numbers, two classes have the residual of a logistic regression; a linear one gives a level of
up to 23%.
Censored times have martingale residuals: the plain one is their wide kernel, and with those under
weights in time it is their base.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fasthsic._columns.null_model import (
    ClassKernel,
    TargetKernel,
    TargetModel,
    summary_of_classes,
    summary_of_features,
    u_squares,
)
from fasthsic._columns.prepared import class_factor
from fasthsic._columns.rungs import TARGET_RUNGS, base_features, leaf_kernels, rung_features
from fasthsic._columns.targets import Target, scale_quantity
from fasthsic._gram.bandwidths import BASE, WIDE
from fasthsic._methods.selection.strata import (
    find_strata,
    in_strata,
    indicators_of,
    squares_of_classes,
    squares_of_features,
    strata_along,
)
from fasthsic._nulls import ladder
from fasthsic._smoothing.coordinates import Coordinates, centred, unit_variance, z_scores
from fasthsic._smoothing.covariates import Covariates
from fasthsic._smoothing.groups import Groups, contrasts
from fasthsic._smoothing.likelihoods import Likelihood, Times, TwoClasses
from fasthsic._smoothing.projection import Projection
from fasthsic._system.memory import require_memory

# The places of a column's rungs. A narrower one would need thrice the bins.
COLUMN_RUNGS = [BASE, WIDE, BASE + 1]
NARROW_RUNGS = range(BASE + 1, len(TARGET_RUNGS))
MOST_CLASSES_AS_FEATURES = 64  # with more, a table of counts is quicker: 36 times at 500
# Of a kernel: about its variable's location, spread, skewness and tails. Unless their means are
# modelled too, a spread that follows the covariates can take the level from 6% to 100%.
LEADING_FEATURES = 4
LEAST_SHARE_LEFT = 1e-6  # of a sum of squares: less is the error of the fit
# A skewed y is taken on a logarithmic scale where that leaves this share of as much. On its own
# scale, the level reaches 37%.
LOG_GAIN = 0.9
MANY_VALUES = 1000
# As `_weights` gives them, for a kernel on leaves. A fine pattern mostly moves a column's mean,
# which its wide rung sees best. Leaves take the power on a checkerboard from 0 to 69%.
LEAF_WEIGHTS = np.array([2.0, 10.0, 1.0]), 4.0
# The same for the two kernels of censored times. Most effects on a hazard are about proportional.
SURVIVAL_WEIGHTS = {
    BASE: (np.array([6.0, 6.0, 1.0]), 6.0),
    WIDE: (np.array([10.0, 40.0, 3.0]), 24.0),
}

Weights = tuple[np.ndarray, float]
Part = tuple[TargetKernel, list[np.ndarray]]  # with its rows of `TargetModel.columns`


class Determined(ValueError):
    def __init__(self) -> None:
        super().__init__("the covariates determine y, so nothing is left for a feature to explain")


class Residuals(NamedTuple):
    features: dict[int, np.ndarray]  # R at each place on the ladder, the base first
    model: Projection | None  # that was taken out of them
    leading: np.ndarray  # a few features whose means describe the target's distribution
    variances: np.ndarray | None = None  # (1, n), of the rows, where a likelihood gives them


def check_left(left: np.ndarray, whole: float) -> None:
    if np.vdot(left, left) <= LEAST_SHARE_LEFT * whole:
        raise Determined


def _weights(place: int, places: list[int]) -> Weights:
    """Of one of a target's rungs: beside each rung of a column, and beside a column with one.

    A screen's ladders are shorter than a test's, and each last rung takes the weight of the rest.
    """
    of_column, of_target = range(len(COLUMN_RUNGS)), range(len(TARGET_RUNGS))
    weights = np.add.reduceat(np.add.reduceat(ladder.WEIGHTS, of_column), of_target, axis=1)
    if len(places) == 1:
        weights[:, BASE] = np.add.reduceat(ladder.WEIGHTS_BESIDE_ONE, of_column)
    alone = np.add.reduceat(ladder.WEIGHTS_BESIDE_ONE, of_target)
    return weights[COLUMN_RUNGS, place], float(alone[place])


def residual_quantity(target: Target, covariates: Covariates) -> tuple[np.ndarray, Projection]:
    """What the covariates leave of a quantity, (n, q) in units of its bandwidth; and its model."""
    values = np.ascontiguousarray(target.values.T)
    unlined = covariates.conditions.less_line(values)
    coordinates = Coordinates.of(unlined)  # with outliers pulled in
    rows, logs = (z_scores(own) for own in (coordinates.scaled, coordinates.regular()))
    left, left_of_logs = covariates.model.residuals(rows), covariates.model.residuals(logs)
    check_left(left, np.vdot(rows, rows))
    rows = np.where((left_of_logs.var(axis=1) < LOG_GAIN * left.var(axis=1))[:, None], logs, rows)
    whole = rows if unlined is values else centred(Coordinates.of(values).scaled)
    model = covariates.extended(covariates.model, rows, whole)
    check_left(left := model.residuals(rows), np.vdot(rows, rows))
    left[np.einsum("ij,ij->i", left, left) <= LEAST_SHARE_LEFT * left.shape[1]] = 0
    left = ((model.residuals(values) if target.fixed else left) / np.sqrt(model.freedom)).T.copy()
    return left if target.fixed else scale_quantity(left), model


def _by_likelihood(likelihood: Likelihood, covariates: Covariates | None) -> Residuals:
    n = len(likelihood.events)
    model, fit = covariates.model if covariates else None, np.zeros(n)
    if covariates and model:
        fit = likelihood.fit(model.residuals)
        rows = z_scores(likelihood.working_response(fit))
        extended = covariates.extended(model, rows, rows[:1])
        if extended is not model:
            model, fit = extended, likelihood.fit(extended.residuals, fit)
    rows = (model or Projection.of_mean(n)).residuals(likelihood.residuals(fit))
    check_left(rows[0], likelihood.events.sum())
    return Residuals({BASE: rows}, model, rows, likelihood.variances(fit))


def residual_features(
    target: Target, covariates: Covariates | None, n_basis: int = 0, multiscale: bool = False
) -> Residuals:
    if target.kernel == "survival":
        found = _by_likelihood(Times(*target.values.T), covariates)
        if multiscale and len(rows := found.features[BASE]) > 1:
            found.features[WIDE] = rows[:1]
        return found
    has_numbers = covariates and covariates.conditions.numeric  # else the means are exact
    if has_numbers and target.kernel == "delta" and target.values.max() == 1:
        return _by_likelihood(TwoClasses(target.values), covariates)
    model, values = covariates.model if covariates else None, target.values
    if target.kernel == "delta":
        require_memory(
            24.0 * len(values) * values.max(), f"regressing {values.max() + 1:,} classes"
        )
        features = {BASE: class_factor(values).T}
        leading = features[BASE]
    else:
        if covariates:
            values, model = residual_quantity(target, covariates)
        features = {BASE: base_features(values, n_basis)}
        leading = features[BASE][: LEADING_FEATURES * values.shape[1]]
        if multiscale:
            features |= rung_features(values, [WIDE], n_basis)
            features |= rung_features(target.values, NARROW_RUNGS, n_basis)
    if covariates and model:
        model = covariates.extended(model, leading)
        whole, features = features[BASE], {k: model.residuals(G) for k, G in features.items()}
        check_left(features[BASE], np.vdot(whole, whole))
        if target.kernel != "delta":  # the narrow kernels follow y itself
            own = Coordinates.of(np.ascontiguousarray(target.values.T)).regular()
            leading = np.concatenate([z_scores(own) * leading[0].std(), leading])
    return Residuals(features, model, leading)


def _of_features(
    features: dict[int, np.ndarray],
    model: Projection,
    strata: Groups | None,
    values: int,
    own_weights: Mapping[int, Weights],
) -> Iterator[Part]:
    for place, rows in features.items():
        rows = rows / (np.sqrt(np.linalg.norm(rows @ rows.T)) or 1)
        diagonal = np.einsum("ij,ij->j", rows, rows)
        summary = summary_of_features(rows, diagonal, values, model.spare_rows)
        within = in_strata(strata, diagonal, squares_of_features(strata, rows)) if strata else ()
        weights = own_weights.get(place) or _weights(place, list(features))
        kernel = TargetKernel(len(rows), float(diagonal.sum()), summary, *weights, *within)
        yield kernel, [rows, diagonal[None] - diagonal.mean()]


def _class_sums(classes: Groups, model: Projection) -> np.ndarray:
    require_memory(32.0 * len(model.groups) * len(classes), f"regressing {len(classes):,} classes")
    return np.concatenate([model.groups.table(classes), classes.sums(model.basis)])


def _of_classes(
    kernels: dict[int, ClassKernel], classes: Groups, model: Projection, strata: Groups | None
) -> Iterator[Part]:
    """With no features formed: the sums by bin of the classes' indicators Y are counts.

    For an orthonormal basis W of the model and X = W'Y, what it leaves of Y has the sums of
    products D - X'X, where D has the classes' sizes.
    """
    sizes, scales = classes.counts, np.append(model.groups.counts, np.ones(len(model.basis)))
    known = _class_sums(classes, model) / np.sqrt(scales)[:, None]
    if len(known) > len(classes):
        known = np.linalg.qr(known, mode="r")
    for place, (between, summary) in kernels.items():
        spread, means = between @ known.T, between @ sizes / sizes.sum()
        whole = between.diagonal() * sizes
        left = whole - (known.T * spread).sum(axis=1)  # the trace, class by class
        if left.sum() <= LEAST_SHARE_LEFT * whole.sum():
            continue
        squares = sizes @ between.power(2) @ sizes - 2 * sizes @ np.square(spread).sum(axis=1)
        norm = np.sqrt(squares + np.square(known @ spread).sum())
        diagonal = (left / sizes - means + np.average(means, weights=sizes))[classes.codes] / norm
        between, summary = (
            between / norm,
            summary.with_squares(u_squares(diagonal, model.spare_rows)),
        )
        weights = _weights(BASE, [BASE]) if place == BASE else LEAF_WEIGHTS
        within: tuple[np.ndarray, ...] = ()
        if strata:
            within = in_strata(strata, diagonal, squares_of_classes(strata, classes, between))
        kernel = TargetKernel(0, float(diagonal.sum()), summary, *weights, *within)
        yield kernel._replace(between=between), [diagonal[None] - diagonal.mean()]


def _assembled(
    parts: Sequence[Part],
    model: Projection,
    shared: int,
    strata: Groups | None,
    classes: Groups | None = None,
) -> TargetModel:
    columns = [rows for _, own in parts for rows in own] + indicators_of(strata)
    return TargetModel(
        np.concatenate(columns, dtype=np.float32),
        model.basis[shared:].astype(np.float32),
        [kernel for kernel, _ in parts],
        model.spare_rows,
        strata=len(strata or ()),
        classes=classes,
        class_sums=_class_sums(classes, model) if classes else None,
    )


def model_of_features(
    features: dict[int, np.ndarray],
    model: Projection | None = None,
    shared: int = 0,
    strata: Groups | None = None,
    values: int = MANY_VALUES,
) -> TargetModel:
    """For R at each place, of a variable with so many values.

    It is orthogonal to the `model`, whose first so many functions are `shared` with other targets.
    """
    model = model or Projection.of_mean(features[BASE].shape[1])
    return _assembled(
        list(_of_features(features, model, strata, values, {})), model, shared, strata
    )


def model_of_classes(classes: Groups, shared: Projection | None = None) -> TargetModel:
    """For more classes than are worth features."""
    from scipy.sparse import csr_array

    own = np.arange(len(classes))
    kernel = ClassKernel(
        csr_array((1 / classes.counts, (own, own))), summary_of_classes(classes.counts)
    )
    model = shared or Projection.of_mean(len(classes.codes))
    strata = find_strata(shared, centred(contrasts(classes))) if shared else None
    if not (parts := list(_of_classes({BASE: kernel}, classes, model, strata))):
        raise Determined
    return _assembled(parts, model, len(model.basis), strata, classes)


def fit_target(
    target: Target, covariates: Covariates | None, n_basis: int = 0, multiscale: bool = True
) -> TargetModel:
    """Raises `Determined` if the covariates leave nothing of it."""
    shared, is_classes = covariates.model if covariates else None, target.kernel == "delta"
    if is_classes and target.values.max() >= MOST_CLASSES_AS_FEATURES:
        return model_of_classes(Groups(target.values), shared)
    features, model, leading, variances = residual_features(target, covariates, n_basis, multiscale)
    columns = np.reshape(target.values, (len(target.values), -1)).T[:LEADING_FEATURES]
    values = min(max(len(np.unique(column)) for column in columns), MANY_VALUES)
    whole, leaves = model or Projection.of_mean(len(target.values)), None
    if variances is not None:
        strata = strata_along(variances, whole.spare_rows)
    else:
        strata = find_strata(model, leading) if model else None
    weights = SURVIVAL_WEIGHTS if target.kernel == "survival" else {}
    parts = list(_of_features(features, whole, strata, values, weights))
    if (
        multiscale
        and target.kernel == "gaussian"
        and (narrow := leaf_kernels(target.values, n_basis))
    ):
        leaves = Groups(narrow.leaves)
        parts += _of_classes(narrow.kernels, leaves, whole, strata)
    found = _assembled(parts, whole, len(shared.basis) if shared else 0, strata, leaves)
    if is_classes and not shared:  # exact, where that of features is from a sample of the rows
        classes, (kernel,) = Groups(target.values), found.kernels
        summary = summary_of_classes(classes.counts).with_squares(kernel.summary.squares)
        found = found._replace(kernels=[kernel._replace(summary=summary)], classes=classes)
    trend = target.trend() if variances is None else features[BASE][0]
    if trend is None:
        return found
    trend = unit_variance(whole.residuals(trend[None]))
    columns = np.concatenate([found.columns, trend, trend * trend], dtype=np.float32)
    return found._replace(columns=columns, trend=trend[0])


def for_shuffling(target: TargetModel) -> TargetModel:
    """Its base kernel alone, as if it had no covariates."""
    base = target.kernels[0]
    if not base.rank and target.classes:
        return model_of_classes(Groups(target.classes.codes))
    features = centred(target.columns[: base.rank].astype(np.float64))
    plain = model_of_features({BASE: features}, values=int(base.summary.values))
    return plain._replace(classes=None if target.class_sums is not None else target.classes)
