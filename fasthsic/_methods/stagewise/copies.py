"""The near-copies of selected columns, anywhere in X."""

from collections.abc import Collection
from functools import partial

import numpy as np

from fasthsic._columns.pairs import LevelSource, alike_pairs

LEAST_LIKENESS = 0.5  # Spearman's r^2; it is the usual one at which linked markers are clumped


class Copies:
    """They take a pass over X for each call with new columns."""

    def __init__(self, levels: LevelSource) -> None:
        self._levels = levels
        self._known: dict[int, dict[int, float]] = {}

    def of(self, columns: Collection[int]) -> dict[int, dict[int, float]]:
        """For each column, its near-copies with their likenesses, the nearest first."""
        if new := sorted(set(columns) - set(self._known)):
            levels, every = self._levels, np.arange(self._levels.source.d)
            meet = partial(alike_pairs, LEAST_LIKENESS, levels.read(np.array(new), 1))
            found = np.concatenate(levels.map(meet, every, 1))
            self._known |= {column: {} for column in new}
            for likeness, a, b in found[np.argsort(-found[:, 0].round(4), kind="stable")].tolist():
                if a != b:
                    self._known[int(a)][int(b)] = likeness
        return {column: self._known[column] for column in columns}

    def originals(self, columns: Collection[int]) -> dict[int, int]:
        """For each other column that is a near-copy of some of these, the nearest of them."""
        links = [(v, k, column) for column, own in self.of(columns).items() for k, v in own.items()]
        return {other: column for _, other, column in sorted(links) if other not in columns}
