"""The near-copies of selected columns.

Two columns are near-copies if Spearman's r^2 between them is over a half. For categories, that is
the mean of their squared canonical correlations.
"""

from collections.abc import Collection
from functools import partial

import numpy as np

from fasthsic._columns.pairs import BinnedSource, alike_pairs
from fasthsic._input.sources import Source

LEAST_LIKENESS = 0.5  # Spearman's r^2; it is the usual one at which linked markers are clumped
POOL = 1024  # of the strongest columns in a pass; a column that enters was among a quarter as many


class Copies:
    """They are sought `everywhere`, or in a pool of the columns that were strong in some screen.

    A near-copy of a column with an effect of its own has one too, and the bins of all columns
    cost more than a screen, above all if X is sparse.
    """

    def __init__(self, source: Source, everywhere: bool) -> None:
        self._pool = np.full(source.d, everywhere or source.d <= POOL)
        self.binned = BinnedSource(source, hold=bool(self._pool[0]))
        self._known: dict[int, dict[int, float]] = {}

    def note(self, logs: np.ndarray) -> None:
        """The log p-values of a screen of all columns."""
        self._pool[np.argsort(logs, kind="stable")[:POOL]] = True

    def of(self, columns: Collection[int]) -> dict[int, dict[int, float]]:
        """For each column, its near-copies with their likenesses, the nearest first."""
        if new := sorted(set(columns) - set(self._known)):
            meet = partial(alike_pairs, LEAST_LIKENESS, self.binned.read(np.array(new), 1))
            found = np.concatenate(self.binned.map(meet, np.flatnonzero(self._pool), 1))
            self._known |= {column: {} for column in new}
            for likeness, a, b in found[np.argsort(-found[:, 0].round(4), kind="stable")].tolist():
                if a != b:
                    self._known[int(a)][int(b)] = likeness
        return {column: self._known[column] for column in columns}

    def among(self, columns: np.ndarray) -> np.ndarray:
        """The pairs (count, 2) of some sorted columns that are near-copies of each other."""
        binned = self.binned.read(columns, 1)
        pairs = alike_pairs(LEAST_LIKENESS, binned, binned)[:, 1:].astype(np.intp)
        return pairs[pairs[:, 0] < pairs[:, 1]]

    def originals(self, columns: Collection[int]) -> dict[int, int]:
        """For each other column that is a near-copy of some of these, the nearest of them."""
        links = [(v, k, column) for column, own in self.of(columns).items() for k, v in own.items()]
        return {other: column for _, other, column in sorted(links) if other not in columns}
