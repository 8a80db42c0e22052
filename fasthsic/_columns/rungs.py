"""The kernels of a quantity on the ladder of bandwidths, as short factors.

A test is valid with any kernel, and its power lies in the leading features. So these need not be
accurate, as the kernel behind a relevance must.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fasthsic._columns.null_sums import factor_shape
from fasthsic._columns.prepared import principal
from fasthsic._columns.sides import TargetSide
from fasthsic._columns.strata import describe_strata
from fasthsic._gram.bandwidths import RUNGS
from fasthsic._gram.centred_ladder import useful_rungs
from fasthsic._gram.kernel import distance_kernel
from fasthsic._gram.nystrom import factorize
from fasthsic._gram.sampling import evenly, row_keys
from fasthsic._native.cells.observed import shape_on_nodes
from fasthsic._native.reading.inspection import distinct_rows
from fasthsic._native.tiles.pooling import pool_column

TARGET_RUNGS = np.array(RUNGS[:4])  # the next would have twice the features of these together
POINTS = 47  # of one column: under the narrowest bandwidth apart, where most rows lie
MOST_FEATURES = 128  # of one rung: a pattern of ten by ten patches on a plane
# A factor may lose this share of its trace, and then the features with this share of its norm,
# which add 0.25% to the variance of a null. One normal column has about 45 on all its rungs.
LOST_TRACE, DROPPED_NORM = 0.01, 0.05
SAMPLE_ROWS = 128  # whose pairs tell a mean kernel entry of 1 / n, as far as that matters


class Rung(NamedTuple):
    """A centred, normalised factor, with a row for each point or else for each row."""

    place: int
    features: np.ndarray
    points: np.ndarray | None = None  # (n,): each row's

    def factor(self) -> np.ndarray:
        return self.features if self.points is None else self.features.take(self.points, axis=0)


def _useful(squares: np.ndarray, counts: np.ndarray, n: int) -> tuple[list[int], np.ndarray]:
    """From squared distances between points of so many rows: the places, and each rung's kernel."""
    kernels, rows = np.exp(squares / (-2 * TARGET_RUNGS[:, None, None] ** 2)), counts.sum()
    means = (kernels @ counts @ counts - rows) / (rows * (rows - 1))
    return useful_rungs(means.tolist(), n), kernels


def _of_one_column(column: np.ndarray, most: int) -> Iterator[Rung]:
    points, counts, values, _ = pool_column(column, np.sort(column), 1.0, POINTS)
    places, kernels = _useful(np.square(values[:, None] - values), counts, len(column))
    roots, centring = np.sqrt(counts), np.eye(len(counts)) - counts / len(column)
    weighted = roots[:, None] * centring
    spectra, vectors = np.linalg.eigh(weighted @ kernels[places] @ weighted.T)
    for place, spectrum, axes in zip(places, spectra, vectors, strict=True):
        norm = np.linalg.norm(spectrum)
        rank = min(int(np.sum(np.cumsum(spectrum**2) > (DROPPED_NORM * norm) ** 2)), most)
        kept = spectrum[-rank:] / np.linalg.norm(spectrum[-rank:])
        yield Rung(place, (axes[:, -rank:] * np.sqrt(kept) / roots[:, None])[:, ::-1], points)


def _of_several(rows: np.ndarray, most: int) -> Iterator[Rung]:
    sample = distance_kernel("gaussian", rows[evenly(row_keys(rows).argsort(), SAMPLE_ROWS)], 1.0)
    with np.errstate(divide="ignore"):
        squares = -2 * np.log((sample.gram.against(sample.gram) + sample.gram.shift).clip(0))
    for place in _useful(squares, np.ones(sample.n), len(rows))[0]:
        factor = factorize(distance_kernel("gaussian", rows, RUNGS[place]), most, LOST_TRACE)
        yield Rung(place, principal(factor.matrix, DROPPED_NORM))


def find_rungs(values: np.ndarray, n_basis: int = 0) -> list[Rung]:
    """Those worth testing, for a quantity (n, q) in units of its base bandwidth.

    Two values have none, since their kernels are multiples of each other once centred.
    """
    most, values = min(n_basis or MOST_FEATURES, MOST_FEATURES), np.ascontiguousarray(values)
    if distinct_rows(values, 2):
        return []
    if values.shape[1] == 1:
        return list(_of_one_column(values[:, 0], most))
    return list(_of_several(values, most))


class RungSide(TargetSide):
    """A rung, with the values and the strata of the target's `base` kernel."""

    def __init__(self, rung: Rung, base: TargetSide) -> None:
        self._rung, (_, features, points) = rung, rung
        diagonal, strata = np.square(features).sum(axis=1), None
        if points is None:
            shape = factor_shape(features)
        else:
            shape = shape_on_nodes(features @ features.T, np.bincount(points).astype(np.float64))
            diagonal = diagonal.take(points)
        if base.strata is not None:
            strata = describe_strata(base.strata.codes, rung.factor().T.copy(), diagonal)
        super().__init__(diagonal, shape, int(base.side.values), strata)

    @cached_property
    def factor(self) -> np.ndarray:
        return self._rung.factor()
