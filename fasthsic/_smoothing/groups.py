"""Partitions of the rows by labels, by repeated numbers, and by combinations of those.

A group of m rows with the sum s has the fitted mean s / (m + penalty), as a random intercept has.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from fasthsic._input.tables import class_codes

MOST_COMBINATIONS = 128  # each costs a few passes over the rows
MOST_CONTRASTS = 32  # further classes share features, each with weights of its own
LEAST_PENALTY = 1e-6  # keeps apart partitions that span the same


class Evidence(NamedTuple):
    score: float  # a z-score
    penalty: float


@dataclass(frozen=True, eq=False)
class Groups:
    """A partition, with a penalty on each group's mean: the noise's variance over the means'."""

    codes: np.ndarray  # (n,), from 0 and with no gaps
    penalty: float = 0.0
    counts: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "counts", np.bincount(self.codes))

    @classmethod
    def single(cls, n: int) -> "Groups":
        return cls(np.zeros(n, np.intp))

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def spare_rows(self) -> int:
        """The degrees of freedom within groups."""
        return len(self.codes) - len(self)

    @property
    def shares(self) -> np.ndarray:
        """Of each group's sum, in its fitted mean."""
        return 1 / (self.counts + self.penalty)

    @property
    def freedom(self) -> float:
        """The degrees of freedom that the fitted means use."""
        return float(self.counts @ self.shares)

    def sums(self, values: Iterable[np.ndarray]) -> np.ndarray:
        """(rows of `values`, groups)."""
        return np.array([np.bincount(self.codes, row) for row in values]).reshape(-1, len(self))

    def table(self, other: "Groups") -> np.ndarray:
        """(groups, the other's): the rows that each two share."""
        keys = self.codes * len(other) + other.codes
        return np.bincount(keys, minlength=len(self) * len(other)).reshape(len(self), len(other))

    def centre(self, values: np.ndarray) -> np.ndarray:
        """Each row of `values` less its fitted mean in each group."""
        if len(self) == 1:
            means = values.sum(axis=1, keepdims=True) * self.shares
        else:
            means = (self.sums(values) * self.shares).take(self.codes, axis=1)
        return np.subtract(values, means, order="C")

    def crossed(self, other: "Groups") -> "Groups":
        keys = self.codes * len(other) + other.codes
        if len(self) * len(other) > 4 * len(keys):
            return Groups(class_codes(keys))
        return Groups((np.cumsum(np.bincount(keys) > 0) - 1).take(keys))

    def evidence(
        self, residual: np.ndarray, fitted: float, weights: np.ndarray | None = None
    ) -> Evidence:
        """A z-score for the groups' means in a residual, or for their slopes on `weights`, and the
        penalty that suits them. Both come from the analysis of variance, in which `fitted`
        degrees of freedom between the groups are already used.
        """
        sizes, products = self.counts, residual
        if weights is not None:
            sizes, products = np.bincount(self.codes, weights**2) + 1e-9, residual * weights
        between = np.bincount(self.codes, products) ** 2 @ (1 / sizes)
        total, count, spare = residual @ residual, max(len(self) - fitted, 1), self.spare_rows
        ratio = between / count / max((total - between) / spare, 1e-12 * total + 1e-100)
        # The cube root of an F ratio is nearly normal (Wilson and Hilferty).
        a, b, root = 2 / (9 * count), 2 / (9 * spare), ratio ** (1 / 3)
        score = ((1 - b) * root - (1 - a)) / math.sqrt(a + b * root**2)
        return Evidence(score, max(sizes.mean() / max(ratio - 1, 1e-3), LEAST_PENALTY))

    def penalised(self, penalty: float) -> "Groups":
        return replace(self, penalty=penalty)


def contrasts(classes: Groups) -> np.ndarray:
    """Features of the delta kernel: every class weighs the same, however rare, once it has a few
    rows. Their variances add up to about 1.
    """
    count, n = len(classes), len(classes.codes)
    if count <= MOST_CONTRASTS:
        weights = np.eye(count)[1:] if count == 2 else np.eye(count)
    else:  # by size, so that the names of the classes matter as little as they can
        ranks = np.argsort(np.argsort(classes.counts, kind="stable"))
        weights = np.random.default_rng(0).normal(size=(count, MOST_CONTRASTS))[ranks].T
        weights /= np.linalg.norm(weights, axis=0)
    weights = weights / np.sqrt(classes.counts + 2)
    variance = (weights**2 @ classes.counts / n - (weights @ classes.counts / n) ** 2).sum()
    return (weights / math.sqrt(variance)).take(classes.codes, axis=1)


def joint(columns: Sequence[Groups]) -> Groups:
    """The rows that agree in every one of some partitions."""
    groups = columns[0]
    for other in columns[1:]:
        if groups.spare_rows:
            groups = groups.crossed(other)
    return groups


def interactions(columns: Sequence[Groups]) -> Iterator[tuple[int, ...]]:
    """Sets of two or more columns: the smallest ones, and then all the columns."""
    indices = range(len(columns))
    subsets = (c for size in range(2, len(columns)) for c in combinations(indices, size))
    yield from islice(subsets, MOST_COMBINATIONS)
    if len(columns) > 1:
        yield tuple(indices)
