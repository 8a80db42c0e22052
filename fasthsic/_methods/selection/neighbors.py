"""The columns most like each selected feature, found only when someone asks."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from fasthsic._columns.comparisons import Comparison, Scorer
from fasthsic._columns.targets import Target
from fasthsic._input.opening import reopen
from fasthsic._input.sources import Chunk, Origin, Source
from fasthsic._stored import stored
from fasthsic._system.threads import serial_blas

COUNT = 10
TOLERANCE = 1e-6
# The relevances of the fit are X's fingerprint, which costs the fit nothing. By any route they are
# within 1e-5 of the definition, and far closer where they are small, since a route's error is in
# the target's kernel. A change to one cell moves a relevance by about 1 / sqrt(n) of itself.
MOST_DRIFT = 2e-5
MOST_RELATIVE_DRIFT = 1e-3


class _Problem(NamedTuple):
    origin: Origin
    estimator: Comparison
    target: Target | Scorer
    relevance: np.ndarray
    selected: np.ndarray
    n_neighbors: int


def _nearest(scores: np.ndarray, columns: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The best count + 1 of each row, the earlier of equals first."""
    best = np.argsort(-scores, axis=1, kind="stable")[:, : count + 1]
    columns = np.broadcast_to(columns, scores.shape)
    return np.take_along_axis(scores, best, 1), np.take_along_axis(columns, best, 1)


def _search_chunk(
    comparison: Comparison,
    scorer: Scorer | None,
    count: int,
    chunk: Chunk,
    places: np.ndarray,
    columns: np.ndarray,
    fitted: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The relevance is the `scorer`'s, or else that to the comparison's first kernel."""
    scores, fitted = comparison.score(chunk, places).nhsic, np.maximum(fitted, 0)
    if scorer:
        scores = np.hstack([scorer(chunk, places).nhsic, scores])
    noise = 1 / chunk.n  # the relevance of an unrelated column
    allowed = np.minimum(MOST_DRIFT, MOST_RELATIVE_DRIFT * (fitted + noise))
    if not (same := np.abs(np.maximum(scores[:, 0], 0) - fitted) <= allowed).all():
        raise ValueError(f"column {columns[same.argmin()]} has other values")
    return _nearest(scores[:, 1:].T, columns, count)


@stored
class NeighborSearch:
    """Holds the user's X until it has run, and opens it anew for that.

    Pickling runs it, and stores only the answer.
    """

    def __init__(
        self,
        source: Source,
        estimator: Comparison,
        target: Target | Scorer,
        relevance: np.ndarray,
        selected: np.ndarray,
        count: int = COUNT,
    ) -> None:
        self._problem: _Problem | None = _Problem(
            source.origin, estimator, target, relevance.copy(), selected.copy(), count
        )
        self._answer: tuple[np.ndarray, np.ndarray] | None = None

    def __call__(self) -> tuple[np.ndarray, np.ndarray]:
        """For each selected feature, its neighbours and their NHSIC with it."""
        if problem := self._problem:
            try:
                self._answer, self._problem = _search(problem), None
            except MemoryError:
                raise
            except Exception as error:  # each library has its own for a closed file
                raise RuntimeError(
                    "X has changed or been closed since the fit, so its neighbours cannot be "
                    f"found: {error}"
                ) from error
        if self._answer is None:
            raise RuntimeError("no neighbours: X was closed or changed before this was pickled")
        return self._answer

    def __getstate__(self) -> dict[str, object]:
        with suppress(Exception):  # whatever has become of X, the selection can still be saved
            self()
        return {"_problem": None, "_answer": self._answer}


@serial_blas
def _search(problem: _Problem) -> tuple[np.ndarray, np.ndarray]:
    origin, estimator, target, relevance, selected, count = problem
    shape = len(selected), min(count, len(relevance) - 1)
    if not len(selected):
        return np.zeros(shape, np.intp), np.zeros(shape)
    source = reopen(origin)
    targets, scorer = ([target], None) if isinstance(target, Target) else ([], target)
    comparison, chunk = estimator.against(targets, source.d), source.fetch(selected)
    for place in range(len(selected)):
        comparison.add_column(chunk, place, TOLERANCE)
    columns = np.arange(source.d)
    search = partial(_search_chunk, comparison, scorer, count)
    parts = source.map(search, columns, columns, relevance)
    scores, nearest = map(np.hstack, zip(*parts, strict=True))
    scores, nearest = _nearest(scores, nearest, count)
    others = np.argsort(nearest == selected[:, None], axis=1, kind="stable")[:, : shape[1]]
    return np.take_along_axis(nearest, others, 1), np.take_along_axis(scores, others, 1)
