"""A first pass, in float32, over the columns that suit Fourier features. The cells take the rest.

It makes `hsic_lasso` on dense columns 1.4 to 2.5 times as fast.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fasthsic._columns.prepared import AsClasses, AsFactor, OnCells, Prepared, class_factor, prepare
from fasthsic._columns.targets import Target
from fasthsic._gram.routes import TARGET_RANK
from fasthsic._native.fourier.bundle import are_varied
from fasthsic._native.fourier.products import FourierTarget
from fasthsic._native.fourier.segments import split_factor
from fasthsic._native.reading.chunks import Chunk

LEAST_COLUMNS = 64  # with fewer, laying out the target costs more than it saves
LEAST_ROWS = 64  # with fewer, different columns often tie, which only float64 would show
MOST_ROWS = 100_000  # a longer target's factor takes hundreds of megabytes
MOST_RANK = 64  # of a target that no order of its rows makes smooth; past it the cells are as quick
MOST_CLASSES_SQUARED_A_ROW = 10  # each class costs a harmonic a multiply-add for each other class


class FourierSums(NamedTuple):
    """Of the columns that suit Fourier features."""

    places: np.ndarray  # among the columns that were asked for
    norm: np.ndarray  # of the centred kernel, on the scale of the cells' features
    relevance: np.ndarray
    sigma: np.ndarray


class FourierPass:
    """A target that is laid out for harmonics when the first column that suits them meets it."""

    def __init__(self, target: Target, prepared: Prepared) -> None:
        self._target, self._prepared = target, prepared

    def __getstate__(self) -> dict[str, object]:
        return {"_arrays": self._arrays}  # or each of a cluster's tasks would find them anew

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        """Those of a `FourierTarget`; or none if the target has no exact factor."""
        prepared, values = self._prepared, self._target.values
        if isinstance(prepared, OnCells):
            prepared = prepare(self._target, None, TARGET_RANK)
            if not (isinstance(prepared, AsFactor) and prepared.exact):
                return {}
        factor = prepared.matrix if isinstance(prepared, AsFactor) else class_factor(values)
        order = np.argsort(values if values.ndim == 1 else values[:, 0], kind="stable")
        return split_factor(np.ascontiguousarray(factor), order)

    @cached_property
    def _native(self) -> FourierTarget:
        return FourierTarget(**self._arrays)

    def sums(self, chunk: Chunk, columns: np.ndarray) -> FourierSums | None:
        """None if no column suits."""
        places = np.flatnonzero(are_varied(chunk, columns))
        if not len(places) or not self._arrays:
            return None
        found = self._native.compare(chunk, columns[places])
        places, found = places[suits := found["norm"] > 0], found[suits]
        if not len(places):
            return None
        return FourierSums(places, found["norm"], found["relevance"], found["sigma"])


def fourier_pass(target: Target, prepared: Prepared, columns: int) -> FourierPass | None:
    """For a target that so many columns will meet; None where the cells would be as quick."""
    n = len(target.values)
    if columns < LEAST_COLUMNS or not LEAST_ROWS <= n <= MOST_ROWS:
        return None
    if isinstance(prepared, AsFactor):
        is_smooth = target.kernel == "gaussian" and target.values.shape[1] == 1
        pays = 0 < prepared.matrix.shape[1] <= (TARGET_RANK if is_smooth else MOST_RANK)
    elif isinstance(prepared, AsClasses):
        classes = int(prepared.codes.max()) + 1
        pays = classes <= MOST_RANK and classes**2 <= MOST_CLASSES_SQUARED_A_ROW * n
    else:
        pays = isinstance(prepared, OnCells)
    return FourierPass(target, prepared) if pays else None
