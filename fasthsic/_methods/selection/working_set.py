"""The exact path over all columns, from LARS on a bounded working set and streamed checks.

The most relevant columns are held in memory. If a column outside them might enter, all such columns
are checked against the path where they lie, those that would enter join, and LARS runs again.
"""

from functools import partial

import numpy as np

from fasthsic._columns.comparisons import (
    CLEARANCE,
    FACTS,
    NO_FACTS,
    Chunk,
    Comparison,
    Stopping,
    add_to_rows,
)
from fasthsic._input.sources import Source
from fasthsic._methods.selection.lars import RIDGE, Solution, Stop, lars_path, rounding
from fasthsic._system.extras import progress_bar

TOLERANCE = RIDGE / 10  # of an entry of Q, so that the ridge outweighs its error
# However long the columns, the set holds this many, and this many for each feature that is asked
# for. With fewer, most paths would need several rounds, each of which may read all of X.
LEAST_CAPACITY = 32
CAPACITY_PER_FEATURE = 4
# Most paths look at only the first columns of the set. So this many are fetched at first, and as
# many more as fit in these bytes, which take no longer to copy than a fetch takes to start.
FIRST_FETCH_COLUMNS = 128
FIRST_FETCH_BYTES = 2 << 20
FETCH_GROWTH = 3  # all the earlier fetches then cost half as much as the last


class WorkingSet:
    """Some columns, most relevant first, and what is known of Q among them (a `Redundancy`)."""

    def __init__(
        self, source: Source, columns: np.ndarray, comparison: Comparison, facts: np.ndarray
    ) -> None:
        self.source, self.columns, self.comparison = source, columns, comparison
        self.known = np.zeros((len(columns), 64))  # it doubles when full
        self.depth = np.zeros((comparison.tiers, len(columns)), np.intp)
        self._cheap_fetches = source.cheap_fetches
        # Where each column is in `_chunk`.
        self._indices = columns if source.in_place else np.arange(len(columns))
        self._facts = facts if source.in_place else facts[columns]
        first = FIRST_FETCH_COLUMNS + int(FIRST_FETCH_BYTES / source.column_bytes)
        self._chunk = source.read(slice(None)) if source.in_place else self._fetch(first)

    def _fetch(self, count: int) -> Chunk:
        self._cheap_fetches -= 1
        return self.source.fetch(self.columns[: count if self._cheap_fetches >= 0 else None])

    def reach(self, count: int) -> None:
        if count > self._chunk.d:
            del self._chunk  # so that the two copies never add up
            self._chunk = self._fetch(FETCH_GROWTH * count)

    def add_entered(self, feature: int) -> float:
        self.reach(feature + 1)
        if len(self.comparison) == self.known.shape[1]:
            self.known = np.concatenate([self.known, np.zeros_like(self.known)], axis=1)
        return self.comparison.add_column(self._chunk, int(self._indices[feature]), TOLERANCE)

    def tighten(
        self, features: np.ndarray, tier: int, weights: np.ndarray, needs: np.ndarray
    ) -> np.ndarray:
        depth, indices = self.depth[tier][features], self._indices[features]
        # Few get past a first tier, and those are seldom ruled out by a part of the next.
        stopping = Stopping(depth) if tier else Stopping(depth, weights, needs)
        gain = self.comparison(self._chunk, indices, tier, stopping, self._facts)
        add_to_rows(self.known, features, gain)
        self.depth[tier][features] = depth
        return gain


def _closest(
    comparison: Comparison,
    solution: Solution,
    count: int,
    chunk: Chunk,
    indices: np.ndarray,
    columns: np.ndarray,
    relevance: np.ndarray,
    facts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` columns that are nearest to changing the path, and their `Solution.threat`.

    Ratios over 1 are exact, and the others are upper bounds.
    """
    path = solution.path

    def threat(rows: np.ndarray, exact: bool) -> np.ndarray:
        scores = relevance[rows, None] - known[rows] @ path.coef.T
        return solution.threat(columns[rows], relevance[rows], scores, exact)

    known, ratios = np.zeros((len(indices), len(comparison))), np.full(len(indices), np.inf)
    depth = np.zeros((comparison.tiers, len(indices)), np.intp)
    by_index = np.zeros(chunk.d, FACTS)
    by_index[indices] = facts
    # A column that is well clear at the last knot usually is at all, so the first try stops there.
    needs = relevance - (1 - CLEARANCE) * path.penalties[-1]
    for tier, rule in [(0, (path.coef[-1], needs)), *((t, ()) for t in range(comparison.tiers))]:
        if not len(unsure := np.flatnonzero((ratios > 1) & (depth[tier] < len(comparison)))):
            continue
        reached = depth[tier, unsure]
        known[unsure] += comparison(
            chunk, indices[unsure], tier, Stopping(reached, *rule), by_index
        )
        depth[tier, unsure] = reached
        ratios[unsure] = threat(unsure, exact=False)
    complete = np.flatnonzero(ratios > 1)
    ratios[complete] = threat(complete, exact=True)
    closest = _largest(ratios, count)
    return columns[closest], ratios[closest]


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` largest values, largest first and the earlier of equals first."""
    chosen = np.arange(len(values))
    if count < len(values):
        chosen = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return chosen[np.argsort(-values[chosen], kind="stable")[:count]]


def solve(
    source: Source,
    relevance: np.ndarray,
    estimator: Comparison,
    stop: Stop,
    progress: bool = False,
    facts: np.ndarray = NO_FACTS,
) -> Solution:
    """The path of the whole problem. Columns with a relevance of 0 or less take no part.

    `facts` are those of the columns' `Scores`, and save time.
    """
    facts = facts.copy() if len(facts) else np.zeros(source.d, FACTS)
    wanted = CAPACITY_PER_FEATURE * int(stop.most_features) if stop.most_features < source.d else 0
    capacity = max(source.working_capacity, wanted, LEAST_CAPACITY)
    columns = _largest(relevance, min(capacity, max(1, int((relevance > 0).sum()))))
    pinned = columns[:1]
    while True:
        comparison = estimator.emptied()
        solution = lars_path(
            relevance[columns], columns, WorkingSet(source, columns, comparison, facts), stop
        )
        path = solution.path
        suspect = relevance + rounding(relevance, path.penalties[0]) > path.penalties[-1]
        suspect[columns] = False
        if not len(path.features) or not len(suspects := np.flatnonzero(suspect)):
            return solution
        with progress_bar(progress, len(suspects), "feature") as advance:
            check = partial(_closest, comparison, solution, capacity // 2)
            parts = source.map(
                check, suspects, suspects, relevance[suspects], facts[suspects], advance=advance
            )
        suspects, ratios = map(np.concatenate, zip(*parts, strict=True))
        if ratios.max() <= 1:
            return solution
        # Whatever has entered or should have stays, so the rounds end. Near misses fill the rest.
        nearest = _largest(ratios, capacity // 2)
        pinned = np.union1d(pinned, [*path.features, *suspects[nearest[ratios[nearest] > 1]]])
        columns = np.union1d(np.union1d(pinned, suspects[nearest]), columns[: capacity // 2])
        columns = columns[_largest(relevance[columns], len(columns))]
