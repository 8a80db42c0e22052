"""What the permutation null of each column against a target depends on, and its tails by counting.

A and B are the U-centred forms of the column's and the target's normalised kernels.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fasthsic._columns.comparisons import (
    MOST_CLASSES_AS_PANELS,
    KernelComparison,
    as_panels,
    target_factor,
)
from fasthsic._columns.targets import Adjusted, Target
from fasthsic._gram.centred_pair import Powers, centre_pair
from fasthsic._gram.kernel import distance_kernel, make_kernel
from fasthsic._input.tables import Table
from fasthsic._native.cells.nodes import class_shape
from fasthsic._native.cells.null_sums import NullTarget
from fasthsic._native.reading.chunks import Chunk

LEADING = 3
# Where one row lies far from all others, |A|^2 is a small difference, lost below LEAST_SQUARES.
# A column's nodes still have it, until A's entries are themselves rounding error.
LEAST_SQUARES = 1e-9
LEAST_ENTRY = 1e-12
RESAMPLES = 999
ENOUGH_EXTREMES = 30
ENTRIES_AT_ONCE = 100_000_000  # of the target, for one column between checks for Ctrl-C


class Side(NamedTuple):
    """One U-centred matrix, or one for each column."""

    powers: Powers
    leading: np.ndarray  # (..., LEADING): about its largest eigenvalues
    values: Any  # how many distinct values the variable has; infinite if they are many


class ColumnSums(NamedTuple):
    relevance: np.ndarray  # NaN for an invalid column
    product: np.ndarray  # sum(A * B)
    inflation: np.ndarray  # of the product, because the target varies more where the column does
    tables: np.ndarray  # how many an exact tail would list
    side: Side


def _side(squares: Any, shape: np.ndarray, values: Any) -> Side:
    """The side with this |A|^2, and in other ways like a sample or a quadrature of it."""
    sampled, cubes, fourths, triangles = shape.T[:4]
    sampled = np.where((squares > 0) & (sampled > 0), sampled, np.nan)
    ratio = squares / sampled
    fourths = np.maximum(fourths, cubes * cubes / sampled)  # as Cauchy-Schwarz demands
    powers = Powers(sampled * ratio, cubes * ratio**1.5, fourths * ratio**2, triangles * ratio**1.5)
    return Side(powers, (shape.T[4:] * ratio**0.5).T, values)


def _target_shape(target: Target) -> np.ndarray:
    if target.kernel == "delta":
        return class_shape(np.bincount(target.values))
    rows = np.ascontiguousarray(target.values)
    if target.kernel == "gaussian":
        kernel = distance_kernel("gaussian", rows, 1.0)
    else:
        kernel = make_kernel(Table("y", rows, np.empty((len(rows), 0), np.intp)), name="linear")
    centred = centre_pair(kernel, kernel).x
    leading = [*centred.leading_eigenvalues(), *[0.0] * LEADING][:LEADING]
    return np.array([*centred.powers, *np.maximum(leading, 0)])


class ColumnNulls:
    """A target, ready to be compared with blocks of columns wherever they lie.

    Attributes
    ----------
    side : the target's own. Its squares, like a column's, are NaN if B is 0.
    """

    def __init__(self, target: Adjusted) -> None:
        first = target.parts[0]
        self.n = n = len(first.values)
        self._comparison = KernelComparison()
        self._weights, self._spread = target.weights, target.spread
        self._diagonal = diagonal = target.weights @ [self._add(part) for part in target.parts]
        sizes = np.bincount(first.values) if first.kernel == "delta" else np.empty(0)
        self._marked = int(sizes.min()) if len(sizes) == 2 else 0
        squares = 1 - (n * (diagonal @ diagonal) - diagonal.sum() ** 2 / (n - 1)) / (n - 2)
        values = len(sizes) or max(len(np.unique(column)) for column in first.values.T[:LEADING])
        self.side = _side(squares * (squares > LEAST_SQUARES), _target_shape(first), values)

    def _add(self, part: Target) -> np.ndarray:
        """Compare columns with this part too, and return its diagonal."""
        if part.kernel == "delta" and (contrasts := part.values.max()) >= MOST_CLASSES_AS_PANELS:
            self._comparison.add_target(part)
            return (1 / np.bincount(part.values) - 1 / self.n)[part.values] / math.sqrt(contrasts)
        factor = target_factor(part)
        self._comparison.targets.append(as_panels(factor))
        return np.einsum("ij,ij->i", factor, factor)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not hasattr(ColumnNulls, key)}

    @cached_property
    def _native(self) -> NullTarget:
        return NullTarget(self._comparison.targets, self._weights, self._diagonal, self._spread)

    @cached_property
    def _log_factorials(self) -> np.ndarray:
        from scipy.special import gammaln

        return gammaln(np.arange(1.0, self.n + 2))

    @cached_property
    def _orders(self) -> np.ndarray:
        """Pairs of orders. Each gives a permutation for each shift, of which an eighth are used."""
        rows = np.tile(np.arange(self.n, dtype=np.int32), (-(-8 * RESAMPLES // self.n), 2, 1))
        return np.ascontiguousarray(np.random.default_rng(0).permuted(rows, axis=2)[:, [0, 1, 1]])

    def sums(self, chunk: Chunk, places: np.ndarray) -> ColumnSums:
        fields = self._native.sums(chunk, places, self._marked)
        relevance, product, squares, inflation, values, tables = fields.T[:6]
        of_nodes = fields[:, 6] * (fields[:, 6] > (LEAST_ENTRY * self.n) ** 2)
        side = _side(np.where(squares > LEAST_SQUARES, squares, of_nodes), fields[:, 6:], values)
        return ColumnSums(np.clip(relevance, 0, 1), product, inflation, tables, side)

    def log_exact_tail(self, chunk: Chunk, places: np.ndarray, least: np.ndarray) -> np.ndarray:
        """log P(sum(A * B) >= least), for columns with a finite number of tables."""
        return self._native.enumerate(chunk, places, least, self._marked, self._log_factorials)

    def log_resampled_tail(self, chunk: Chunk, places: np.ndarray, least: np.ndarray) -> np.ndarray:
        """The same from fixed permutations, stopping early as in Besag and Clifford (1991)."""
        wanted, drawn = np.full(len(places), ENOUGH_EXTREMES, np.intp), np.zeros(len(places))
        entries = sum(array.size for array in self._comparison.targets.arrays)
        step = max(ENTRIES_AT_ONCE // entries, 4)
        for start in range(0, RESAMPLES, step):
            if not len(going := np.flatnonzero(wanted)):
                break
            draws = range(start, min(start + step, RESAMPLES))
            reached, drawn[going] = self._native.resample(
                chunk, places[going], least[going], wanted[going], self._orders, draws
            ).T
            wanted[going] -= reached.astype(np.intp)
        unfinished = wanted > 0  # then the observed order counts as one more draw
        return np.log((ENOUGH_EXTREMES - wanted + unfinished) / (drawn + unfinished))
