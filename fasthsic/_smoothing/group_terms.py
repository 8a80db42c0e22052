"""The partitions that a regression includes, each shrunk by the spread of its groups' means."""

import math

import numpy as np

from fasthsic._smoothing import terms
from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.groups import LEAST_PENALTY, Groups, interactions, joint
from fasthsic._smoothing.terms import Term
from fasthsic._smoothing.tuning import Tuning

FREE_PENALTY = 1e-3  # next to none, for partitions that cost so little that they enter unasked
MOST_LEVELS = 1500  # outside the largest partition: the fit's time grows with their cube
MOST_FREE_LEVELS = 300  # likewise
MOST_SEARCHED = 16  # partitions, whose combinations and slopes are tried
MOST_SLOPED = 4  # columns, on which each group may have a slope of its own
ADDED_IN_A_ROUND = 4  # columns; more would mostly enter on each other's evidence
LEAST_SPARE_SHARE = 1 / 9  # rows within groups, for each group: fewer cannot tell means from noise

Key = tuple[tuple[int, ...], int | None]  # partitions to cross, and a column for slopes


class GroupTerms:
    """The partitions chosen so far."""

    def __init__(self, conditions: Conditions, tuning: Tuning) -> None:
        self._conditions, self._tuning = conditions, tuning
        partitions = conditions.partitions
        free = _smallest(partitions, tuning.free_share * conditions.n, 0)
        if tuning.label_share:
            free += _smallest(conditions.labels, tuning.label_share * conditions.n, 1)
        self.chosen: dict[Key, Groups] = {
            ((k,), None): partitions[k].penalised(FREE_PENALTY) for k in free
        }
        self._columns = conditions.versions[-1][: min(conditions.numeric, MOST_SLOPED)]
        singles = [(k,) for k in range(len(partitions))]
        self._keys: list[Key] = [
            *((key, None) for key in [*singles, *interactions(partitions[:MOST_SEARCHED])]),
            *((key, k) for key in singles[:MOST_SEARCHED] for k in range(len(self._columns))),
        ]

    def _weights(self, column: int | None) -> np.ndarray | None:
        return None if column is None else self._columns[column]

    def refine(self, residuals: np.ndarray) -> bool:
        """Add the partitions that residuals most ask for, if there are any."""
        partitions, found = self._conditions.partitions, []
        for key in self._keys:
            if key in self.chosen:
                continue
            groups = joint([partitions[k] for k in key[0]])
            if groups.spare_rows < LEAST_SPARE_SHARE * len(groups):
                continue
            fitted = sum(
                part.freedom - 1
                for (columns, slope), part in self.chosen.items()
                if slope == key[1] and set(columns) < set(key[0])
            )
            evidence = [groups.evidence(row, fitted, self._weights(key[1])) for row in residuals]
            rivals = math.comb(len(partitions), len(key[0]))
            rivals = rivals if key[1] is None else len(self._keys)
            score, penalty = max(evidence)[0], min(penalty for _, penalty in evidence)
            if score > self._tuning.score_among(rivals):
                found.append((score, key, penalty))
        # Once one is in, a partition that shares a column with it must show its evidence anew.
        taken: set[int] = set()
        for _, key, penalty in sorted(found, key=lambda entry: -entry[0]):
            if taken.isdisjoint(key[0]) and len(taken) < ADDED_IN_A_ROUND:
                groups = joint([partitions[k] for k in key[0]])
                self.chosen[key] = groups.penalised(
                    max(penalty / self._tuning.lightening, LEAST_PENALTY)
                )
                taken.update(key[0])
        return bool(taken)

    def split(self, targets: np.ndarray) -> tuple[Groups, list[Term]]:
        """The largest partition, which a fit takes at no cost, and the others as terms."""
        means = [key for key in self.chosen if key[1] is None]
        largest = max(means, key=lambda key: len(self.chosen[key]), default=None)
        others = {key: groups for key, groups in self.chosen.items() if key != largest}
        groups = Groups.single(targets.shape[1]) if largest is None else self.chosen[largest]
        share = MOST_LEVELS / max(sum(map(len, others.values())), 1)
        return groups, [
            terms.levels(
                _strongest(part, groups, targets, share), part.penalty, self._weights(key[1])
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


def _smallest(partitions: list[Groups], levels: float, least: int) -> list[int]:
    """As many of the partitions as have so many levels between them, and at least `least`."""
    sizes = np.array([len(groups) for groups in partitions], np.intp)
    order = np.argsort(sizes, kind="stable")
    totals = np.cumsum(sizes[order])
    affordable = (totals <= levels) & (totals - sizes[order] <= MOST_FREE_LEVELS)
    return order[: max(np.count_nonzero(affordable), least)].tolist()
