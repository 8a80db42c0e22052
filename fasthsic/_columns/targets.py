"""The target of column-wise work: classes or a quantity, scaled for its kernel."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol, Self

import numpy as np

from fasthsic._gram.bandwidths import FARTHEST, nonzero_quantile, scale_for_distances
from fasthsic._gram.scales import robust_scale
from fasthsic._input.options import check_choice
from fasthsic._input.tables import Table, class_codes
from fasthsic._native.tiles.differences import Differences

TASKS = ("auto", "regression", "classification")
LEAST_LEFT = 1e-9  # of a sum of squares: a model that leaves less leaves rounding


@dataclass(frozen=True)
class Target:
    """`values` is (n,) class codes for "delta", else (n, q) numbers; Gaussian means sigma = 1.

    A column of X that serves as a target may have gaps: NaN, or the code -1. `fixed` marks
    numbers that are in the user's own bandwidth, and so are never scaled anew.
    """

    kernel: Literal["delta", "gaussian", "linear"]
    values: np.ndarray
    fixed: bool = False

    def take(self, rows: np.ndarray) -> "Target":
        """The target that these rows alone would make."""
        values = self.values[rows]
        if self.kernel == "gaussian" and not self.fixed:
            values = scale_quantity(values)
        return replace(self, values=class_codes(values) if self.kernel == "delta" else values)

    def trend(self) -> np.ndarray | None:
        """What a column's straight line is fitted to, for two classes or for one quantity."""
        if self.kernel == "delta":
            return self.values - self.values.mean() if self.values.max() == 1 else None
        if self.values.shape[1] > 1:
            return None
        scale = robust_scale(self.values)
        return (scale.scores if scale.wild is None else scale.scores * ~scale.wild)[:, 0]


class Partition(Protocol):
    """Groups of rows."""

    @property
    def codes(self) -> np.ndarray: ...
    @property
    def counts(self) -> np.ndarray: ...
    def __len__(self) -> int: ...
    def sums(self, values: np.ndarray) -> np.ndarray: ...


class Model(Protocol):
    """Of covariates: the span of the indicators of `groups` and of `basis`, whose rows (rank, n)
    are orthonormal and sum to 0 within each group. `freedom` is 1 less each row's leverage.
    """

    @property
    def groups(self) -> Partition: ...
    @property
    def basis(self) -> np.ndarray: ...
    @property
    def freedom(self) -> np.ndarray: ...
    def residuals(self, values: np.ndarray) -> np.ndarray: ...
    def take(self, rows: np.ndarray) -> Self: ...


class Covariates(NamedTuple):
    """As a target has met them.

    Given the covariates, the target's features have some covariance in each row. That is `spread`
    times their mean covariance, plus `shapes` times a few other matrices, which have the same norm
    and are orthogonal to it and to each other.
    """

    model: Model
    spread: np.ndarray  # (n,), with a mean of 1
    shapes: np.ndarray  # (at most MOST_SHAPES, n), with means of 0

    def take(self, rows: np.ndarray) -> "Covariates":
        spread, shapes = self.spread[rows] + LEAST_LEFT, self.shapes[:, rows]
        shapes = shapes - shapes.mean(axis=1, keepdims=True)
        return Covariates(self.model.take(rows), spread / spread.mean(), shapes / spread.mean())


@dataclass(frozen=True)
class Adjusted:
    """A normalised target kernel, as a weighted sum of normalised parts.

    It is orthogonal to the model of its `covariates`, if it has any.
    """

    parts: tuple[Target, ...]
    weights: np.ndarray
    covariates: Covariates | None = None

    def take(self, rows: np.ndarray) -> "Adjusted | None":
        """For a target in one part, the one that these rows would make; None if it is constant."""
        part, covariates = self.parts[0].take(rows), None
        if self.covariates is not None:
            covariates = self.covariates.take(rows)
            left = covariates.model.residuals(part.values.T).T
            is_left = np.vdot(left, left) > LEAST_LEFT * np.vdot(part.values, part.values)
            part = Target("linear", left * is_left)
        if (part.values == part.values[0]).all():
            return None
        return Adjusted((part,), np.ones(1), covariates)


def scale_quantity(numbers: np.ndarray) -> np.ndarray:
    """Divide each column by its robust deviation, and all q of them by sqrt(q).

    A scale is capped at three median non-zero distances, or a heavy tail would squeeze the rest.
    """
    scaled, _ = scale_for_distances(np.ascontiguousarray(numbers, np.float64))
    for column in scaled.T:
        if column.any():
            column /= min(1, 3 * nonzero_quantile(Differences(np.sort(column)), len(column), 0.5))
    return scaled / math.sqrt(numbers.shape[1])


def _infer_task(table: Table) -> str:
    numbers, n = table.numbers, len(table)
    if not numbers.shape[1]:
        return "classification"
    if numbers.shape[1] > 1 or table.codes.size:
        return "regression"
    distinct = np.unique(numbers)
    if len(distinct) <= 2:
        return "classification"
    if (distinct != np.round(distinct)).any():
        return "regression"
    if len(distinct) <= min(10, n / 2):
        return "classification"
    if len(distinct) > n / 3:
        return "regression"
    raise ValueError(
        f"y has {len(distinct)} distinct whole numbers in {n} rows, which could be classes or a "
        "quantity; pass task='classification' or task='regression'"
    )


def make_target(table: Table, task: str, sigma: float | None = None) -> tuple[Target, str]:
    """The target, and the task that `task` comes to. A `sigma` is in the units of y."""
    check_choice(task, "task", TASKS)
    if (table.numbers == table.numbers[0]).all() and not table.codes.any():
        raise ValueError("y is constant, so no feature can depend on it")
    if sigma is not None:
        if task == "classification" or table.codes.size:
            raise ValueError("sigma_y is given, but y is class labels, which have no bandwidth")
        halves = table.numbers / 2 - np.median(table.numbers / 2, axis=0)  # which cannot overflow
        values = halves.clip(-FARTHEST * sigma, FARTHEST * sigma) / sigma * 2
        return Target("gaussian", values, True), "regression"
    if task == "auto":
        task = _infer_task(table)
    if task == "regression":
        if table.codes.size:
            raise TypeError("y holds class labels, but a regression target must be all numbers")
        return Target("gaussian", scale_quantity(table.numbers)), task
    codes = table.joint_classes()
    if codes.max() == len(table) - 1:
        raise ValueError("every row of y is in a class of its own; is it a quantity, or an ID?")
    return Target("delta", codes), task
