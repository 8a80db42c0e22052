"""The result of a selection."""

import math
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from fasthsic._columns.comparisons import Comparison, Scorer, Scores
from fasthsic._columns.targets import WeightedTargets
from fasthsic._input.sources import Source
from fasthsic._methods.printing import (
    MOST_FEATURES,
    Printed,
    Summary,
    column_name,
    formatted,
    rest_of,
)
from fasthsic._methods.selection.lars import LEAST_WEIGHT, LassoPath, Stop
from fasthsic._methods.selection.neighbors import COUNT, NeighborSearch
from fasthsic._system.extras import require

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class HSICLassoResult(Printed):
    """The features that `hsic_lasso` selected.

    Attributes
    ----------
    selected : ndarray of shape (m,)
        Column indices, largest weight first, and the earlier of equal weights first.
    names : list of length m
        Their labels in a data frame, else "x0", "x1" and so on.
    coef : ndarray of shape (m,)
        Their weights, all positive.
    relevance : ndarray of shape (d,)
        NHSIC between each column and the target; for many categories, less their lead by chance.
    penalty : float
        Where the path stopped.
    path : LassoPath
        The knots up to there.
    task : {"regression", "classification", "survival"}
    sigma : ndarray of shape (d,)
        Each column's bandwidth, in its own units: 0 for a constant, and NaN for categories. None in
        a result that version 0.1.0 pickled.
    """

    selected: np.ndarray
    names: list[Hashable]
    coef: np.ndarray
    relevance: np.ndarray
    penalty: float
    path: LassoPath
    task: str
    _search: NeighborSearch = field(repr=False)
    sigma: np.ndarray | None = None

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

    def to_frame(self) -> "DataFrame":
        """A pandas frame with a row for each selected feature, by name, largest weight first."""
        pandas = require("pandas", "pandas")
        fields = {
            "column": self.selected,
            "weight": self.coef,
            "relevance": self.relevance[self.selected],
        }
        return pandas.DataFrame(fields, pandas.Index(self.names, name="name", tupleize_cols=False))

    def _summary(self) -> Summary:
        title = (
            f"HSIC Lasso ({self.task}): {len(self.selected)} of {len(self.relevance):,} features, "
            f"penalty {self.penalty:.4g}"
        )
        shown = self.selected[:MOST_FEATURES]
        columns: dict[str, Sequence[object]] = {
            "rank": range(1, len(shown) + 1),
            "column": shown.tolist(),
            "name": self.names[:MOST_FEATURES],
            "weight": formatted(self.coef[:MOST_FEATURES], ".3g"),
            "relevance": formatted(self.relevance[shown], ".3g"),
        }
        return Summary(title, columns, {"name"}, rest_of(len(self.selected), len(shown)))


def assemble_result(
    source: Source,
    target: WeightedTargets | Scorer,
    estimator: Comparison,
    scores: Scores,
    path: LassoPath,
    task: str,
    n_neighbors: int = COUNT,
) -> HSICLassoResult:
    """The selection at the path's end. `scores` are each column's, for the target's parts."""
    weights = path.coef[-1]
    order = np.lexsort((path.features, -weights))[: np.count_nonzero(weights > LEAST_WEIGHT)]
    selected, relevance = path.features[order], scores.nhsic[:, 0]
    if isinstance(target, WeightedTargets):
        relevance = scores.nhsic @ target.weights
    first = target.parts[0] if isinstance(target, WeightedTargets) else target
    return HSICLassoResult(
        selected,
        [column_name(source.labels, k) for k in selected],
        weights[order],
        np.clip(relevance, 0, 1),
        float(path.penalties[-1]),
        path,
        task,
        NeighborSearch(source, estimator, first, scores.nhsic[:, 0], selected, n_neighbors),
        scores.sigma,
    )


def warn_if_short(result: HSICLassoResult, stop: Stop, stacklevel: int) -> None:
    """Warn if neither rule stopped the path. `stacklevel` is as the caller would give it."""
    count, wanted = len(result.selected), stop.most_features
    stopped_by_penalty = stop.least_penalty > 0 and result.penalty <= stop.least_penalty
    if count < wanted < math.inf and not stopped_by_penalty:
        warnings.warn(
            f"{wanted} features were asked for, but the path ends with {count}: no other column "
            "improves the fit with a positive weight",
            stacklevel=stacklevel + 1,
        )
