"""A screen's null model where only groups of rows are independent. One variable to a row.

Covariates that vary within groups get their slopes from there, as in the fixed-effects estimator.
Those that do not, enter the regression between groups. So do the groups' means of the former
(Mundlak 1978), where there are groups to spare or they hold most of its variance.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fasthsic._columns.by_group import GroupDesign
from fasthsic._columns.null_model import NullModel
from fasthsic._columns.rungs import base_features
from fasthsic._columns.targets import Target
from fasthsic._input.paired import take_rows
from fasthsic._input.tables import Table, class_codes
from fasthsic._methods.selection.null_model import LEAST_SHARE_LEFT, Determined, residual_quantity
from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.coordinates import z_scores
from fasthsic._smoothing.covariates import Covariates
from fasthsic._smoothing.groups import Groups, contrasts
from fasthsic._smoothing.likelihoods import Times
from fasthsic._smoothing.polynomials import midranks
from fasthsic._smoothing.projection import Projection
from fasthsic._smoothing.ridge import eigenpairs
from fasthsic._system.memory import require_memory

LEAST_FREEDOM = 2  # of a comparison of groups, as in the core
GROUPS_PER_MEAN = 20  # of a covariate that varies within groups
MOSTLY_BETWEEN = 0.8  # of such a covariate's variance
GROUPS_PER_FEATURE = 4  # of a quantity, in the regression between groups
MOST_FEATURES = 12  # of several quantities
# Of a number's line, and of the square and cube of its rank: about the shares of a Gaussian
# kernel's first three eigenvalues, on a normal variable.
FEATURE_WEIGHTS = np.array([0.7, 0.2, 0.1])
ROUNDING = 1e-9  # of a variance


class GroupTarget(NamedTuple):
    weights: np.ndarray  # (features,), which sum to 1
    has_trend: bool  # whether the first feature is one
    means: np.ndarray  # (features, groups)
    between_count: int
    within: np.ndarray  # (features, n)


def _features(target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Of unit variance, and their weights."""
    trend = target.trend()
    if target.kernel == "delta":
        rows = contrasts(Groups(target.values))
        return z_scores(rows), np.ones(len(rows))
    if target.kernel != "gaussian":
        raise NotImplementedError(f"a {target.kernel} target has no features for groups")
    if trend is None:
        rows = base_features(target.values)[:MOST_FEATURES]
        return z_scores(rows), rows.var(axis=1)
    ranks, model = midranks(target.values[:, 0]), Projection.of_mean(len(trend))
    for row in trend, ranks * ranks, ranks * ranks * ranks:
        model = model.including(row[None])
    rows = z_scores(model.basis)
    return rows * np.sign(rows[0] @ trend), FEATURE_WEIGHTS[: len(rows)]


def _features_given(target: Target, covariates: Covariates) -> tuple[np.ndarray, np.ndarray]:
    """As without groups: those of a quantity's residual, less all that the covariates predict."""
    model = covariates.model
    if target.kernel == "gaussian":
        values, model = residual_quantity(target, covariates)
        target = Target("gaussian", values)
    rows, weights = _features(target)
    return covariates.extended(model, rows).residuals(rows), weights


def _has_nested_label(covariates: Table | None, target: Target) -> bool:
    """Whether a label or a whole number has more classes than y has values, and one in each."""
    if covariates is None:
        return False
    values = target.values.reshape(len(target.values), -1)
    whole = (column for column in covariates.numbers.T if (column == np.round(column)).all())
    for codes in [*covariates.codes.T, *map(class_codes, whole)]:
        own = np.empty((codes.max() + 1, values.shape[1]))
        own[codes] = values
        if (own[codes] == values).all() and len(np.unique(own, axis=0)) < len(own) < len(codes):
            return True
    return False


def determined(target: Target, covariates: Table | None) -> Determined:
    """The error, with the remedy: a user who drops the donor takes each cell for a replicate."""
    error = Determined()
    if _has_nested_label(covariates, target):
        error.args = (
            f"{error}. One of them is a label that nests within y: if it is the donor or the "
            "subject, pass it as groups= and not as a covariate",
        )
    return error


class GroupedRows:
    """The groups, and the covariates' models within and between them.

    Attributes
    ----------
    within : the groups' means, and the basis Q.
    shifts : (rank, groups), each group's mean of the functions that Q is the centred form of.
    between : with a row for each group.
    """

    def __init__(self, labels: Table, covariates: Table | None) -> None:
        self.groups = groups = Groups(labels.joint_classes())
        if len(groups) <= LEAST_FREEDOM:
            raise ValueError(
                f"groups must have at least {LEAST_FREEDOM + 1} different labels; got {len(groups)}"
            )
        self.within, self.shifts = Projection.of_groups(groups), np.empty((0, len(groups)))
        self.between = Projection.of_mean(len(groups))
        self._covariates, self._members = covariates, np.empty(len(groups), np.intp)
        self._members[groups.codes] = np.arange(len(labels))  # one row of each
        self._varying: Covariates | None = None  # those that vary within groups
        if covariates is not None:
            self._model_covariates(covariates)

    def _means(self, rows: np.ndarray) -> np.ndarray:
        return self.groups.sums(rows) / self.groups.counts

    def _model_covariates(self, table: Table) -> None:
        groups, firsts = self.groups, self._members
        own = take_rows(table, firsts)
        numbers = (table.numbers != table.numbers[firsts][groups.codes]).any(axis=0)
        labels = (table.codes != table.codes[firsts][groups.codes]).any(axis=0)
        columns, constant = [own.numbers[:, ~numbers]], self.shifts
        if (numbers.any() or labels.any()) and (
            varying := Covariates.of(
                Table(table.name, table.numbers.compress(numbers, axis=1), table.codes[:, labels])
            )
        ):
            self._varying, constant = varying, self._model_within(varying.model)
            inputs = z_scores(varying.conditions.versions[-1])
            means = self._means(inputs)
            is_added = np.square(means) @ groups.counts > MOSTLY_BETWEEN * len(table)
            columns.append(means[is_added | (GROUPS_PER_MEAN * len(means) <= len(groups))].T)
        # Means that differ by rounding alone would be scaled up to a covariate.
        columns[1:] = [np.round(means, 9) for means in columns[1:]]
        between = Table(table.name, np.hstack(columns), own.codes[:, ~labels])
        if (between.numbers != between.numbers[0]).any() or between.codes.any():
            self.between = Projection.of_groups(Groups(np.arange(len(groups))))
            with suppress(ValueError):  # if they leave too few groups, none are compared
                self.between = Covariates(Conditions(between)).model
        self.between = self.between.including(constant)

    def _model_within(self, model: Projection) -> np.ndarray:
        """Return, by group, the functions of that model which are constant within groups."""
        parts = model.groups
        require_memory(32.0 * len(parts) * len(parts.codes), "the covariates' labels, with groups")
        indicators = (parts.codes == np.arange(1, len(parts))[:, None]) / np.sqrt(
            parts.counts[1:, None]
        )
        rows = np.concatenate([indicators, model.basis])
        means = self._means(rows)
        rows -= means.take(self.groups.codes, axis=1)
        squares, vectors = eigenpairs(rows @ rows.T)
        varies = squares > ROUNDING
        turn = vectors[varies] / np.sqrt(squares[varies, None])
        self.within, self.shifts = Projection(self.groups, turn @ rows), turn @ means
        return vectors[~varies] @ means

    @cached_property
    def on_rows(self) -> Projection:
        """Both models of the covariates as one, with a row for each sample."""
        codes = self.groups.codes
        model = Projection.of_groups(Groups(self.between.groups.codes[codes]))
        rows = self.within.basis + self.shifts[:, codes], self.between.basis[:, codes]
        return model.including(np.concatenate(rows))

    def fit_target(self, target: Target, residuals: np.ndarray | None = None) -> GroupTarget:
        """Of a target, or of some features of what a model leaves of it, which weigh as their
        variances. Raises `Determined` if the covariates leave nothing.
        """
        if residuals is None and target.kernel == "survival":
            times = Times(*target.values.T)
            residuals = times.residuals(times.fit(self.on_rows.residuals))
        groups, basis = self.groups, self.within.basis
        values = target.values.reshape(len(groups.codes), -1).T
        is_mixed = groups.sums(values != values[:, self._members[groups.codes]]).any(axis=0)
        if residuals is not None:
            rows, weights = z_scores(residuals), residuals.var(axis=1)
        elif self._varying and is_mixed.any():
            rows, weights = _features_given(target, self._varying)
        else:
            rows, weights = _features(target)
        means, centred = self._means(rows), groups.centre(rows)
        varies = is_mixed & (groups.sums(centred * centred) > ROUNDING * groups.counts)
        slopes = centred @ basis.T
        means, within = means - slopes @ self.shifts, centred - slopes @ basis
        within *= varies.take(groups.codes, axis=1)
        is_left = within.var(axis=1) > LEAST_SHARE_LEFT
        within[~is_left | (varies.sum(axis=1) <= LEAST_FREEDOM)] = 0
        spare, count = self.between.spare_rows, len(rows)
        if target.kernel != "delta":
            count = min(count, max(spare // GROUPS_PER_FEATURE, 1))
        left = self.between.residuals(means[:count])
        rank = np.count_nonzero(eigenpairs(left @ left.T)[0] > LEAST_SHARE_LEFT * len(groups))
        # Where the covariates leave no group to spare, they fit any y at all.
        if not (rank or is_left.any()) and (spare or _has_nested_label(self._covariates, target)):
            raise Determined
        if not rank or spare - rank < LEAST_FREEDOM:
            count = 0
        if not count and not within.any():
            raise ValueError(
                f"there are too few groups to test: y varies within {varies.any(axis=0).sum()} of "
                f"the {len(groups)}, where {LEAST_FREEDOM + 1} would do; and between them, y and "
                f"any covariates leave {max(spare - rank, 0)} degrees of freedom, where "
                f"{LEAST_FREEDOM} would do"
            )
        has_trend = target.kernel == "survival" or target.trend() is not None
        return GroupTarget(weights / weights.sum(), has_trend, means, count, within)

    def design(self, targets: Sequence[GroupTarget], nan_policy: str | None) -> GroupDesign:
        from scipy.sparse import csr_array

        groups, basis = self.groups, self.within.basis
        within = np.concatenate([target.within for target in targets])
        within = within if within.any() else within[:0]
        places, shape = (groups.codes, np.arange(within.shape[1])), (len(groups), within.shape[1])
        return GroupDesign(
            NullModel(groups, basis, [], nan_policy),
            self.between,
            self.shifts,
            np.cumsum([0, *(len(target.means) for target in targets)]),
            np.array([target.between_count for target in targets]),
            np.concatenate([target.means for target in targets]),
            within,
            groups.sums(within * within),
            np.array([csr_array((row, places), shape=shape) @ basis.T for row in within]),
        )
