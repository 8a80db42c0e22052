"""The target of column-wise work: classes or a quantity, scaled for its kernel."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fasthsic._gram.bandwidths import FARTHEST, nonzero_quantile, scale_for_distances
from fasthsic._gram.scales import robust_scale
from fasthsic._input.options import check_choice
from fasthsic._input.tables import Table
from fasthsic._native.tiles.differences import Differences

TASKS = ("auto", "regression", "classification")


@dataclass(frozen=True)
class Target:
    """`values` is (n,) class codes for "delta", else (n, q) numbers; Gaussian means sigma = 1.

    A column of X that serves as a target may have gaps: NaN, or the code -1. `fixed` marks
    numbers that are in the user's own bandwidth, and so are never scaled anew.
    """

    kernel: Literal["delta", "gaussian", "linear"]
    values: np.ndarray
    fixed: bool = False

    def trend(self) -> np.ndarray | None:
        """What a column's straight line is fitted to, for two classes or for one quantity."""
        if self.kernel == "delta":
            return self.values - self.values.mean() if self.values.max() == 1 else None
        if self.values.shape[1] > 1:
            return None
        scale = robust_scale(self.values)
        return (scale.scores if scale.wild is None else scale.scores * ~scale.wild)[:, 0]


@dataclass(frozen=True)
class WeightedTargets:
    """A kernel as a weighted sum of normalised ones."""

    parts: tuple[Target, ...]
    weights: np.ndarray

    @classmethod
    def of(cls, target: Target) -> "WeightedTargets":
        return cls((target,), np.ones(1))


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
