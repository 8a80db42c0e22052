"""The partitions that a regression includes, as random intercepts and random slopes.

A partition enters if the analysis of variance of a residual finds its groups to differ. With F that
ratio and m rows in a group, its penalty m / (F - 1) estimates the noise's variance over the
groups'. Without combinations of labels, or without slopes, a Z that acts through them is rejected
in 95% of draws or more.
"""

import math
from typing import NamedTuple

import numpy as np

from fasthsic._smoothing import terms
from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.groups import LEAST_PENALTY, Groups, interactions, joint
from fasthsic._smoothing.terms import Term
from fasthsic._smoothing.tuning import Tuning

FREE_PENALTY = 1e-3  # next to none, for partitions that cost so little that they enter unasked
MOST_DUMMIES = 1500  # outside the largest partition: the fit's time grows with their cube
MOST_FREE_DUMMIES = 300  # likewise
MOST_SEARCHED = 16  # partitions, whose combinations and slopes are tried
MOST_SLOPED = 4  # columns, on which each group may have a slope of its own
ADDED_IN_A_ROUND = 4  # columns; more would mostly enter on each other's evidence
LEAST_SPARE_SHARE = 1 / 9  # rows within groups, for each group: fewer cannot tell means from noise


class Key(NamedTuple):
    crossed: tuple[int, ...]  # the partitions whose combinations are the groups
    slope: int | None = None  # the column on which each has a slope; None for means


class GroupTerms:
    """The partitions chosen so far."""

    def __init__(self, conditions: Conditions, tuning: Tuning) -> None:
        self._conditions, self._tuning = conditions, tuning
        partitions = conditions.partitions
        free = _smallest(partitions, tuning.free_share * conditions.n, 0)
        if tuning.label_share:
            free += _smallest(conditions.labels, tuning.label_share * conditions.n, 1)
        self.chosen: dict[Key, Groups] = {
            Key((k,)): partitions[k].penalised(FREE_PENALTY) for k in free
        }
        self._columns = conditions.versions[-1][: min(conditions.numeric, MOST_SLOPED)]
        singles = [(k,) for k in range(len(partitions))]
        self._keys: list[Key] = [
            *(Key(key) for key in [*singles, *interactions(partitions[:MOST_SEARCHED])]),
            *(Key(key, k) for key in singles[:MOST_SEARCHED] for k in range(len(self._columns))),
        ]

    def _weights(self, column: int | None) -> np.ndarray | None:
        return None if column is None else self._columns[column]

    def refine(self, residuals: np.ndarray) -> bool:
        """Add the partitions that residuals most ask for, if there are any."""
        partitions, found = self._conditions.partitions, []
        for key in self._keys:
            if key in self.chosen:
                continue
            groups = joint([partitions[k] for k in key.crossed])
            if groups.spare_rows < LEAST_SPARE_SHARE * len(groups):
                continue
            fitted = sum(
                part.freedom - 1
                for (columns, slope), part in self.chosen.items()
                if slope == key.slope and set(columns) < set(key.crossed)
            )
            evidence = [groups.evidence(row, fitted, self._weights(key.slope)) for row in residuals]
            rivals = math.comb(len(partitions), len(key.crossed))
            rivals = rivals if key.slope is None else len(self._keys)
            score, penalty = max(e.score for e in evidence), min(e.penalty for e in evidence)
            if score > self._tuning.score_among(rivals):
                found.append((score, key, penalty))
        # Once one is in, a partition that shares a column with it must show its evidence anew.
        taken: set[int] = set()
        for _, key, penalty in sorted(found, key=lambda entry: -entry[0]):
            if taken.isdisjoint(key.crossed) and len(taken) < ADDED_IN_A_ROUND:
                groups = joint([partitions[k] for k in key.crossed])
                self.chosen[key] = groups.penalised(
                    max(penalty / self._tuning.undersmoothing, LEAST_PENALTY)
                )
                taken.update(key.crossed)
        return bool(taken)

    def split(self, targets: np.ndarray) -> tuple[Groups, list[Term]]:
        """The largest partition, which a fit takes at no cost, and the others as terms."""
        means = [key for key in self.chosen if key.slope is None]
        largest = max(means, key=lambda key: len(self.chosen[key]), default=None)
        others = {key: groups for key, groups in self.chosen.items() if key != largest}
        groups = Groups.single(targets.shape[1]) if largest is None else self.chosen[largest]
        share = MOST_DUMMIES / max(sum(map(len, others.values())), 1)
        return groups, [
            terms.dummies(
                _strongest(part, groups, targets, share), part.penalty, self._weights(key.slope)
            )
            for key, part in others.items()
        ]


def _strongest(groups: Groups, within: Groups, targets: np.ndarray, share: float) -> np.ndarray:
    """Codes for this share of the groups, those that explain most, and -1 for the others."""
    if share >= 1:
        return groups.codes
    explained = (groups.sums(within.centre(targets)) ** 2).sum(axis=0) / groups.counts
    ranks = np.argsort(np.argsort(-explained, kind="stable"))
    return np.where(ranks <= share * len(groups), ranks, -1).take(groups.codes)


def _smallest(partitions: list[Groups], most: float, least: int) -> list[int]:
    """As many of the partitions as have so many groups between them, and at least `least`."""
    sizes = np.array([len(groups) for groups in partitions], np.intp)
    order = np.argsort(sizes, kind="stable")
    totals = np.cumsum(sizes[order])
    affordable = (totals <= most) & (totals - sizes[order] <= MOST_FREE_DUMMIES)
    return order[: max(np.count_nonzero(affordable), least)].tolist()
