"""The selected features with their neighbours, as pyHSICLasso prints and saves them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fasthsic._methods.printing import visible
from fasthsic.compat._writing import FilePath, write_csv

NEIGHBORS_IN_TABLE = 5  # as in pyHSICLasso's dump


class Entry(NamedTuple):
    feature: int
    score: float  # its weight over the largest
    neighbors: list[tuple[int, float]]  # each with its NHSIC, nearest first


class Ranking:
    """`groups` and `similarities` list, for each weight, the feature and then its neighbours."""

    def __init__(
        self,
        names: Sequence[Hashable],
        weights: np.ndarray,
        groups: list[list[int]],
        similarities: list[np.ndarray],
    ) -> None:
        self.names = names
        self.entries = [
            Entry(group[0], weight / weights[0], list(zip(group[1:], values[1:], strict=True)))
            for weight, group, values in zip(weights, groups, similarities, strict=True)
        ]

    def table(self) -> str:
        rows = [["Order", "Feature", "Score", "Nearest features (NHSIC)"]]
        for rank, (feature, score, neighbors) in enumerate(self.entries, 1):
            nearest = neighbors[:NEIGHBORS_IN_TABLE]
            related = ", ".join(
                f"{visible(self.names[k]):<12} ({value:.3f})" for k, value in nearest
            )
            rows.append([str(rank), f"{visible(self.names[feature]):<12}", f"{score:.3f}", related])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
        return "\n".join([" HSIC Lasso ".center(len(lines[0]), "="), *lines])

    def save(self, path: FilePath, n_neighbors: int) -> None:
        rows = []
        for feature, score, neighbors in self.entries:
            pairs = [(feature, score), *neighbors]
            rows.append([cell for k, value in pairs for cell in (str(self.names[k]), value)])
        header = ["Feature", "Score"]
        for rank in range(1, n_neighbors + 1):
            header += [f"Neighbor {rank}", f" Neighbor {rank} score"]
        write_csv(path, header, rows)

    def spread_scores(self) -> dict[int, float]:
        """For each feature, the sum over the selected ones of their score times their NHSIC."""
        totals: dict[int, float] = defaultdict(float)
        for feature, score, neighbors in self.entries:
            for k, share in [(feature, 1.0), *neighbors]:
                totals[k] += score * share
        return totals
