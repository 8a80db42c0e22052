"""The result of a selection."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fasthsic._methods.selection.lars import LassoPath
from fasthsic._methods.selection.neighbors import NeighborSearch


@dataclass(frozen=True, eq=False)
class HSICLassoResult:
    """The features that `hsic_lasso` selected.

    Attributes
    ----------
    selected : ndarray of shape (m,)
        Column indices, largest weight first.
    names : list of length m
        Their labels in a data frame, else "x0", "x1" and so on.
    coef : ndarray of shape (m,)
        Their weights, all positive.
    relevance : ndarray of shape (d,)
        NHSIC between each column and the target.
    penalty : float
        Where the path stopped.
    path : LassoPath
        The knots up to there.
    task : {"regression", "classification"}
    """

    selected: np.ndarray
    names: list[Any]
    coef: np.ndarray
    relevance: np.ndarray
    penalty: float
    path: LassoPath
    task: str
    _search: NeighborSearch = field(repr=False)

    @property
    def neighbors(self) -> np.ndarray:
        """For each selected feature, the ten other columns with the most NHSIC, nearest first.

        The first use of this, or pickling the result, makes a pass over X. Until then the result
        refers to X, which must stay open and unchanged.
        """
        return self._search()[0]

    @property
    def neighbor_scores(self) -> np.ndarray:
        """NHSIC between each selected feature and its `neighbors`."""
        return self._search()[1]

    def __repr__(self) -> str:
        title = (
            f"HSIC Lasso ({self.task}): {len(self.selected)} of {len(self.relevance):,} features, "
            f"penalty {self.penalty:.4g}"
        )
        width = max([4, *(len(str(name)) for name in self.names)])
        fields = self.selected, self.names, self.coef, self.relevance[self.selected]
        rows = [
            f"{rank:>4}  {column:>8}  {name!s:<{width}}  {weight:>9.4g}  {relevance:>9.4g}"
            for rank, (column, name, weight, relevance) in enumerate(zip(*fields, strict=True), 1)
        ]
        header = f"rank    column  {'name':<{width}}     weight  relevance"
        return "\n".join([title, header, *rows] if rows else [title])


def final_selection(path: LassoPath) -> tuple[np.ndarray, np.ndarray]:
    """The features with a positive weight at the path's end, largest first, and those weights."""
    weights = path.coef[-1]
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights > 1e-12)]
    return path.features[order], weights[order]
