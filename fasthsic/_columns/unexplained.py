"""The other side of an adjustment for covariates: what their model leaves of each column.

A target that is orthogonal to the model has the same product with a column's kernel K as with what
the model leaves of that. So only the norm of K changes, and the null of the product.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from fasthsic._columns.targets import Covariates, Model
from fasthsic._native.cells.unexplained import SHAPES_IN_A_ROW, unexplained_sums
from fasthsic._native.reading.chunks import Chunk

MOST_SHAPES = SHAPES_IN_A_ROW
LEAST_SPREAD = 1e-9  # on a column's observed rows, where a fitted spread may be 0


class UnexplainedSums(NamedTuple):
    """Of the residual R of each column's features, whose kernel had a norm of 1."""

    # What restores that norm: 1 / |R'R|, or 0 if the model leaves nothing. Where the target's noise
    # is larger in the rows in which R varies, noise has a larger product, and the gain is less.
    gain: np.ndarray
    diagonals: np.ndarray  # the part of tr(KL) that pairs each row with itself
    factor: np.ndarray  # gives the rest the deviation that it has without covariates
    triangles: np.ndarray  # as of a `Side` whose squares sum to 1
    leading: np.ndarray


def _stand_ins(model: Model, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows that have the weighted sum of squares of all rows, for any function in the model: the
    weighted mean of each group, and then a root of the scatter about those means.

    The weights are not negative. Returns each stand-in's weight, group and basis functions.
    """
    groups, basis = model.groups, model.basis
    totals = np.bincount(groups.codes, weights)
    means = groups.sums(basis * weights) / np.where(totals > 0, totals, 1)
    about = (basis - means.take(groups.codes, axis=1)) * np.sqrt(weights)
    squares, directions = np.linalg.eigh(about @ about.T)
    codes = np.append(np.arange(len(groups)), np.full(len(basis), -1))
    return np.append(totals, squares), codes, np.hstack([means, directions]).T


class Unexplained:
    """A model of covariates, ready for chunks of columns wherever they lie.

    Only a test needs the `diagonal` of the target's kernel.
    """

    def __init__(self, covariates: Covariates, diagonal: np.ndarray | None = None) -> None:
        model, spread, shapes = covariates
        diagonal, self._shapes = spread if diagonal is None else diagonal, len(shapes)
        # A row's residual has only its freedom's share of the variance of its noise.
        weights = np.zeros((2 + MOST_SHAPES, len(spread)))
        weights[: 2 + len(shapes)] = diagonal / model.freedom, spread, *shapes
        self._freedom = float(diagonal.mean() / weights[0].mean())
        parts = [(weights.T, model.groups.codes, model.basis.T)]
        for sign, (row, place) in product((1, -1), zip(weights, np.eye(len(weights)), strict=True)):
            if (sign * row > 0).any():
                own, codes, basis = _stand_ins(model, np.maximum(sign * row, 0))
                parts.append((np.outer(sign * own, place), codes, basis))
        weights, codes, basis = map(np.concatenate, zip(*parts, strict=True))
        heights = np.append(model.groups.counts**-0.5, 0)[codes]
        table = np.pad(np.column_stack([heights, weights, basis]), ((0, 2), (0, 0)))
        self._table, self._groups = np.ascontiguousarray(table), np.maximum(codes, 0)

    def sums(self, chunk: Chunk, columns: np.ndarray) -> UnexplainedSums:
        fields = unexplained_sums(chunk, columns, self._table, self._groups, self._shapes).T
        norm, diagonals, spread_norm, shape_squares, observed_spread, triangles = fields[:6]
        # The target's side of a null has its spread on the observed rows already. Rare events and a
        # misfit weigh most where the spread is low, so it never narrows the null.
        weighted = np.sqrt(spread_norm**2 + shape_squares) / np.maximum(
            observed_spread, LEAST_SPREAD
        )
        gain = np.divide(1, np.maximum(weighted, norm), out=np.zeros(len(norm)), where=norm > 0)
        return UnexplainedSums(gain, diagonals, gain * self._freedom, triangles, fields[6:])

    def gain(self, chunk: Chunk, columns: np.ndarray) -> np.ndarray:
        return self.sums(chunk, columns).gain
