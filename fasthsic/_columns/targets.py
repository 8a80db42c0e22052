"""The target of column-wise work: classes, censored times, or a quantity in its bandwidth."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fasthsic._gram.bandwidths import FARTHEST, nonzero_quantile, scale_for_distances
from fasthsic._gram.scales import robust_scale
from fasthsic._input.options import check_choice
from fasthsic._input.tables import Table
from fasthsic._native.tiles.differences import Differences

TASKS = ("auto", "regression", "classification", "survival")


@dataclass(frozen=True)
class Target:
    """`values` is (n,) class codes for "delta", else (n, q) numbers; Gaussian means sigma = 1.

    For "survival" they are times, and then flags that are 1 for an event and 0 if it is censored.

    A column of X that serves as a target may have gaps: NaN, or the code -1. `fixed` marks
    numbers that are in the user's own bandwidth, and so are never scaled anew.
    """

    kernel: Literal["delta", "gaussian", "linear", "survival"]
    values: np.ndarray
    fixed: bool = False

    def trend(self) -> np.ndarray | None:
        """What a column's straight line is fitted to, for two classes or for one quantity."""
        if self.kernel == "delta":
            return self.values - self.values.mean() if self.values.max() == 1 else None
        if self.kernel not in ("gaussian", "linear") or self.values.shape[1] > 1:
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


def _censored_times(table: Table) -> Target:
    if table.numbers.shape[1] != 2 or table.codes.size:
        raise ValueError(
            "for task='survival', y must be two columns of numbers: the time, and then the event"
        )
    times, events = table.numbers.T
    if times.min() < 0:
        raise ValueError(f"y's first column must be times from 0 on, but it holds {times.min():g}")
    if len(others := np.setdiff1d(events, [0, 1])):
        raise ValueError(
            "y's second column must be 1 or True for an event, and 0 or False for a censored time, "
            f"but it holds {others[0]:g}"
        )
    if events.sum() < 2:
        raise ValueError(f"y has {events.sum():.0f} events, and a test needs at least two")
    return Target("survival", table.numbers)


def _may_be_censored(table: Table) -> bool:
    """Whether it is a positive column of more than two values, beside one of just two."""
    if table.numbers.shape[1] != 2 or table.codes.size:
        return False
    flags, times = sorted(map(np.unique, table.numbers.T), key=len)
    return len(flags) == 2 < len(times) and times[0] >= 0


def _infer_task(table: Table) -> str:
    numbers, n = table.numbers, len(table)
    if not numbers.shape[1]:
        return "classification"
    if _may_be_censored(table):
        raise ValueError(
            "y is a positive column beside a two-valued one, which could be censored times or two "
            "quantities; pass task='survival', with the time first, or task='regression'"
        )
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
    if task == "survival":
        if sigma is not None:
            raise ValueError("sigma_y is given, but y is censored times, which have no bandwidth")
        return _censored_times(table), task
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
