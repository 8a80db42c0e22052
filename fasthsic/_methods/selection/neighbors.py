"""The columns most like each selected feature, found only when someone asks."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fasthsic._columns.comparisons import Comparison
from fasthsic._input.sources import Source
from fasthsic._stored import stored
from fasthsic._system.threads import serial_blas

COUNT = 10
TOLERANCE = 1e-6


def _nearest(scores: np.ndarray, columns: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The best count + 1 of each row, the earlier of equals first."""
    best = np.argsort(-scores, axis=1, kind="stable")[:, : count + 1]
    columns = np.broadcast_to(columns, scores.shape)
    return np.take_along_axis(scores, best, 1), np.take_along_axis(columns, best, 1)


def _search_chunk(
    comparison: Comparison,
    count: int,
    chunk: Any,
    places: np.ndarray,
    columns: np.ndarray,
    fitted: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    scores = comparison(chunk, places)
    if not np.allclose(np.minimum(scores[:, 0], 1), fitted, rtol=0, atol=1e-9):
        raise RuntimeError("X has changed since the fit, so its neighbours cannot be found")
    return _nearest(scores[:, 1:].T, columns, count)


@stored
class NeighborSearch:
    """Holds a reference to X until it has run. Pickling runs it, and stores only the answer."""

    def __init__(
        self,
        source: Source,
        estimator: Comparison,
        target: Any,
        relevance: Any,
        selected: Any,
        count: int = COUNT,
    ) -> None:
        self._problem: Any = source, estimator, target, relevance.copy(), selected.copy(), count
        self._answer: tuple[np.ndarray, np.ndarray] | None = None

    def __call__(self) -> tuple[np.ndarray, np.ndarray]:
        """For each selected feature, its neighbours and their NHSIC with it."""
        if problem := self._problem:
            self._answer, self._problem = _search(*problem), None
        if self._answer is None:
            raise RuntimeError("no neighbours: X was closed or changed before this was pickled")
        return self._answer

    def __getstate__(self) -> dict[str, Any]:
        with suppress(Exception):  # whatever has become of X, the selection can still be saved
            self()
        return {"_problem": None, "_answer": self._answer}


@serial_blas
def _search(
    source: Source,
    estimator: Comparison,
    target: Any,
    relevance: np.ndarray,
    selected: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    shape = len(selected), min(count, source.d - 1)
    if not len(selected):
        return np.zeros(shape, np.intp), np.zeros(shape)
    comparison, chunk = estimator.against([target]), source.fetch(selected)
    for place in range(len(selected)):
        comparison.add_column(chunk, place, TOLERANCE)
    columns = np.arange(source.d)
    parts = source.map(partial(_search_chunk, comparison, count), columns, columns, relevance)
    scores, nearest = map(np.hstack, zip(*parts, strict=True))
    scores, nearest = _nearest(scores, nearest, count)
    others = np.argsort(nearest == selected[:, None], axis=1, kind="stable")[:, : shape[1]]
    scores = np.minimum(np.take_along_axis(scores, others, 1), 1)
    return np.take_along_axis(nearest, others, 1), scores
