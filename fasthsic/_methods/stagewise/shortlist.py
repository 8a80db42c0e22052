"""The most promising columns, held in memory between passes over X."""

import numpy as np

from fasthsic._columns.comparisons import KernelComparison
from fasthsic._input.held_source import HeldSource
from fasthsic._input.sources import Source
from fasthsic._methods.selection.lars import Stop
from fasthsic._methods.selection.working_set import TOLERANCE, solve
from fasthsic._methods.stagewise.bases import Basis

LEAST_WEIGHT = 0.3  # of the largest in a batch: a column with less may be standing in for another
# A near-copy has this NHSIC with a column, as two normals have at a correlation of 0.8.
LEAST_LIKENESS, LIKENESS_TOLERANCE = 0.5, 1e-3
# On their bins, a column and its mirror image have log p-values that differ by under this share.
MIRROR_ERROR, SAME_KERNEL = 0.02, 1 - 1e-6
MOST_COPIES = 8  # of one column: each costs a trial


class Shortlist:
    """Some sorted `columns` of X. Methods take and give places in X, not in the list."""

    def __init__(self, source: Source, columns: np.ndarray) -> None:
        self.columns, self.source = columns, HeldSource(source, columns)

    def members(self, *columns: int) -> dict[int, Basis]:
        chunk, places = self.source.chunk, self.columns.searchsorted(columns).tolist()
        bases = [Basis(chunk.column(place), bool(chunk.categorical[place])) for place in places]
        return dict(zip(columns, bases, strict=True))

    def batch(self, logs: np.ndarray, log_level: float, size: int) -> dict[int, float]:
        """Of the columns whose log p-values pass a level, up to `size` that LAND chooses, with
        those values, strongest first.
        """
        passes = logs < log_level
        if size == 1 or passes.sum() < 2:
            places = np.argsort(logs, kind="stable")[: int(passes.any())]
        else:
            # A log p-value is about n times an NHSIC, but is fair to every kind of column.
            relevance = np.where(passes, logs / logs.min(), 0)
            path = solve(self.source, relevance, KernelComparison(), Stop(size)).path
            places = path.features[path.coef[-1] >= LEAST_WEIGHT * path.coef[-1].max()]
            places = places[np.lexsort((places, logs[places]))]
        return {
            int(self.columns[self._first_alike(k, logs)]): float(logs[k]) for k in places.tolist()
        }

    def _first_alike(self, place: int, logs: np.ndarray) -> int:
        """The place of the first held column with the same kernel, such as its mirror image."""
        close = np.flatnonzero(np.abs(logs[:place] / logs[place] - 1) < MIRROR_ERROR)
        if not len(close):
            return place
        comparison = KernelComparison()
        comparison.add_column(self.source.chunk, place, TOLERANCE)
        is_same = comparison(self.source.chunk, close)[:, 0] > SAME_KERNEL
        return int(close[is_same.argmax()]) if is_same.any() else place

    def near_copies(self, originals: list[int], excluded: list[int]) -> dict[int, list[int]]:
        """For those of the `originals` that are held, the other columns that are most like each."""
        chunk, comparison = self.source.chunk, KernelComparison()
        places = np.flatnonzero(np.isin(self.columns, originals))
        others = np.flatnonzero(~np.isin(self.columns, excluded))
        if not len(places) or not len(others):
            return {}
        for place in places.tolist():
            comparison.add_column(chunk, place, LIKENESS_TOLERANCE)
        likeness = comparison(chunk, others, 0)
        likeness *= np.arange(len(places)) == likeness.argmax(axis=1)[:, None]
        copies = {}
        for column, own in zip(self.columns[places].tolist(), likeness.T, strict=True):
            nearest = np.argsort(-own, kind="stable")[:MOST_COPIES]
            if len(nearest := nearest[own[nearest] > LEAST_LIKENESS]):
                copies[column] = np.sort(self.columns[others[nearest]]).tolist()
        return copies
