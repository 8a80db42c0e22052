"""The most promising columns, held in memory between passes over X."""

from collections.abc import Mapping

import numpy as np

from fasthsic._columns.comparisons import KernelComparison
from fasthsic._input.held_source import HeldSource
from fasthsic._input.sources import WORKING_BYTES, Source
from fasthsic._methods.selection.lars import Stop
from fasthsic._methods.selection.working_set import TOLERANCE, solve
from fasthsic._methods.stagewise.bases import Basis, line_of
from fasthsic._smoothing.polynomials import unit_length

LEAST_WEIGHT = 0.3  # of the largest in a batch: a column with less may be standing in for another
# On their bins, a column and its mirror image have log p-values that differ by under this share.
MIRROR_ERROR, SAME_KERNEL = 0.02, 1 - 1e-6
# Columns that are held: so many, if they fit. Testing them then takes about as long as the rest of
# a step.
SHORTLIST, LEAST_SHORTLIST = 256, 32


def capacity(source: Source) -> int:
    return int(np.clip(WORKING_BYTES // (8 * source.n), LEAST_SHORTLIST, SHORTLIST))


class Shortlist:
    """Some sorted `columns` of X. Methods take and give places in X, not in the list."""

    def __init__(self, source: Source, columns: np.ndarray) -> None:
        self.columns, self.source = columns, HeldSource(source, columns)

    def members(self, known: Mapping[int, Basis], *columns: int) -> dict[int, Basis]:
        """The bases of some columns, which must be held or `known`."""
        return {column: known.get(column) or self._basis(column) for column in columns}

    def _basis(self, column: int) -> Basis:
        chunk, place = self.source.chunk, int(self.columns.searchsorted(column))
        keep_gaps = self.source.options.nan_policy == "keep"
        return Basis(chunk.column(place), bool(chunk.categorical[place]), keep_gaps)

    def lines(self) -> np.ndarray:
        """Of numeric columns that vary: centred, of length 1, and 0 in gaps."""
        lines = np.zeros((len(self.columns), self.source.n))
        for place, line in enumerate(lines):
            seen = ~np.isnan(values := self.source.chunk.column(place))
            line[seen] = unit_length(line_of(values[seen])[None])[0]
        return lines

    def batch(self, logs: np.ndarray, log_level: float, size: int) -> dict[int, float]:
        """Of the columns whose log p-values pass a level, up to `size` that LAND chooses, with
        those values, strongest first.
        """
        passes = logs < log_level
        if not passes.any():
            return {}
        if size == 1 or passes.sum() == 1:
            places = np.array([logs.argmin()])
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
        """The place of the first held column with the same kernel, such as its mirror image.

        Binning alone would pick either one, each half of the time.
        """
        close = np.flatnonzero(np.abs(logs[:place] / logs[place] - 1) < MIRROR_ERROR)
        if not len(close):
            return place
        comparison = KernelComparison()
        comparison.add_column(self.source.chunk, place, TOLERANCE)
        is_same = comparison(self.source.chunk, close)[:, 0] > SAME_KERNEL
        return int(close[is_same.argmax()]) if is_same.any() else place
