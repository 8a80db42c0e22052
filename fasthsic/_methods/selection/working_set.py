"""The exact path over all columns, from LARS on a bounded working set and streamed checks.

The most relevant columns are held in memory. If a column outside them might enter, all such columns
are checked against the path where they lie, those that would enter join, and LARS runs again.
"""

from functools import partial
from typing import Any

import numpy as np

from fasthsic._columns.comparisons import Comparison, Quotas, add_to_rows
from fasthsic._input.sources import Source
from fasthsic._methods.selection.lars import CLEARANCE, RIDGE, STALLED, LassoPath, lars_path
from fasthsic._system.extras import progress_bar

TOLERANCE = RIDGE / 10  # of an entry of Q
LEAST_CAPACITY = 32


class WorkingSet:
    """Some columns, most relevant first, and what is known of Q among them (a `Redundancy`)."""

    def __init__(self, source: Source, columns: np.ndarray, comparison: Comparison) -> None:
        self.source, self.columns, self.comparison = source, columns, comparison
        self.known = np.zeros((len(columns), 64))
        self.depth = np.zeros((comparison.tiers, len(columns)), np.intp)
        self._slots, self._cheap_fetches = 0, source.cheap_fetches
        # The chunk with the columns, and their places in it.
        self._chunk: Any = source.read(slice(None)) if source.in_place else None
        self._places = columns if source.in_place else np.arange(len(columns))
        self._norms = np.zeros(source.d if source.in_place else len(columns))
        if not source.in_place:
            self._fetch(128 + int((2 << 20) / source.column_bytes))

    def _fetch(self, count: int) -> None:
        self._chunk = None  # so that the two copies never add up
        self._chunk = self.source.fetch(self.columns[: count if self._cheap_fetches > 0 else None])
        self._cheap_fetches -= 1

    def reach(self, count: int) -> None:
        if count > self._chunk.d:
            self._fetch(3 * count)

    def add_slot(self, feature: int) -> float:
        if self._slots == self.known.shape[1]:
            self.known = np.concatenate([self.known, np.zeros_like(self.known)], axis=1)
        self._slots += 1
        return self.comparison.add_column(self._chunk, self._places[feature], TOLERANCE)

    def tighten(
        self, features: np.ndarray, tier: int, weights: np.ndarray, needs: np.ndarray
    ) -> np.ndarray:
        depth, places = self.depth[tier][features], self._places[features]
        quotas = Quotas(depth, weights, needs)
        gain = self.comparison(self._chunk, places, tier, quotas, self._norms)
        add_to_rows(self.known, features, gain)
        self.depth[tier][features] = depth
        return gain


def _closest(
    comparison: Comparison,
    path: LassoPath,
    count: int,
    chunk: Any,
    places: np.ndarray,
    columns: np.ndarray,
    relevance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` columns whose scores get highest against the penalty, and those ratios.

    Ratios over 1 are exact, and the others are upper bounds.
    """
    limits = path.penalties + RIDGE + STALLED * (path.penalties[0] - path.penalties)
    known, ratios = np.zeros((len(places), len(comparison))), np.full(len(places), np.inf)
    depth = np.zeros((comparison.tiers, len(places)), np.intp)
    # A column that is well clear at the last knot usually is at all, so the first try stops there.
    needs = relevance - (1 - CLEARANCE) * path.penalties[-1]
    for tier, quota in [(0, (path.coef[-1], needs)), *((t, ()) for t in range(comparison.tiers))]:
        if not len(unsure := np.flatnonzero((ratios > 1) & (depth[tier] < len(comparison)))):
            continue
        reached = depth[tier, unsure]
        known[unsure] += comparison(chunk, places[unsure], tier, Quotas(reached, *quota))
        depth[tier, unsure] = reached
        scores = relevance[unsure, None] - known[unsure] @ path.coef.T
        ratios[unsure] = (scores / limits).max(axis=1)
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
    most_features: float,
    least_penalty: float,
    progress: bool,
) -> LassoPath:
    """The path of the whole problem. Columns with a relevance of 0 take no part."""
    wanted = 4 * int(most_features) if most_features < source.d else 0
    capacity = max(source.working_capacity, wanted, LEAST_CAPACITY)
    columns = _largest(relevance, capacity)
    pinned = columns[:1]
    while True:
        comparison = estimator.emptied()
        path = lars_path(
            relevance[columns],
            WorkingSet(source, columns, comparison),
            most_features,
            least_penalty,
        )
        path = LassoPath(path.penalties, columns[path.features], path.coef)
        suspect = relevance > path.penalties[-1]
        suspect[columns] = False
        if not len(suspects := np.flatnonzero(suspect)):
            return path
        with progress_bar(progress, len(suspects), "feature") as advance:
            check = partial(_closest, comparison, path, capacity // 2)
            parts = source.map(check, suspects, suspects, relevance[suspects], advance=advance)
        suspects, ratios = map(np.concatenate, zip(*parts, strict=True))
        if ratios.max() <= 1:
            return path
        # Whatever has entered or should have stays, so the rounds end. Near misses fill the rest.
        nearest = _largest(ratios, capacity // 2)
        pinned = np.union1d(pinned, [*path.features, *suspects[nearest[ratios[nearest] > 1]]])
        columns = np.union1d(np.union1d(pinned, suspects[nearest]), columns[: capacity // 2])
        columns = columns[_largest(relevance[columns], len(columns))]
