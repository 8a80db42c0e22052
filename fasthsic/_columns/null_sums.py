"""What the permutation null of each column against a target depends on, and its tails by counting.

A and B are the U-centred forms of the column's and the target's normalised kernels. Where
the column has gaps, both are on its observed rows alone.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fasthsic._columns.comparisons import KernelComparison, excess_trace
from fasthsic._columns.prepared import AsFactor, Prepared, prepare
from fasthsic._columns.strata import find_strata
from fasthsic._columns.targets import Adjusted, Target
from fasthsic._columns.unexplained import Unexplained
from fasthsic._gram.centred_pair import centre_pair, leading_eigenvalues
from fasthsic._gram.kernel import distance_kernel, linear_kernel
from fasthsic._gram.routes import COLUMN_FEATURE_NS
from fasthsic._native.cells.nodes import class_shape
from fasthsic._native.cells.null_sums import NullTarget
from fasthsic._native.cells.observed import shape_of
from fasthsic._native.nulls.tails import LEADING
from fasthsic._native.reading.chunks import Chunk

# Where one row lies far from all others, |A|^2 is a small difference, lost below LEAST_SQUARES.
# A column's nodes still have it, until A's entries are themselves rounding error.
LEAST_SQUARES = 1e-9
LEAST_ENTRY = 1e-12
MOST_VALUES = 1000  # stands for many
ENTRIES_AT_ONCE = 100_000_000  # of the target, for one column between checks for Ctrl-C
SHIFT_SHARE = 8  # one in this many shifts of an order is used, so that draws are nearly independent
# For each field of a shape, the power of the number of rows with which it grows.
SHAPE_ORDERS = np.array([2, 2, 2, 3, *[1] * LEADING])
MOST_STRATA_ERROR = 0.02  # of |B|^2, which moves a p-value of 5e-8 by a sixth
# Gaps that follow the target bias its regression on covariates, which is then made anew on the
# observed rows. Gaps at random move the target so many times the usual amount once in 600 columns.
MOST_DRIFT = 10


class Side(NamedTuple):
    """One U-centred matrix, on numbers; or one for each column, on arrays."""

    squares: np.ndarray
    cubes: np.ndarray
    fourths: np.ndarray
    triangles: np.ndarray
    leading: np.ndarray  # (LEADING, ...): about its largest eigenvalues
    values: np.ndarray  # how many distinct values the variable has, up to MOST_VALUES

    def take(self, columns: np.ndarray) -> "Side":
        """Those of some columns. One that all columns share stays as it is."""
        if np.ndim(self.squares) == 0:
            return self
        return Side._make(field[..., columns] for field in self)


class ColumnSums(NamedTuple):
    relevance: np.ndarray  # NaN for an invalid column
    product: np.ndarray  # sum(A * B); with covariates, on the scale of its null without them
    tables: np.ndarray  # how many an exact tail would list
    side: Side
    sigma: np.ndarray
    rows: np.ndarray  # that are observed
    target_side: Side
    doubtful: np.ndarray  # whether the gaps follow the target too closely for its strata


def _side(squares: np.ndarray, shape: np.ndarray, values: np.ndarray | int) -> Side:
    """The side with this |A|^2, and in other ways like a sample or a quadrature of it."""
    sampled, cubes, fourths, triangles = shape.T[:4]
    sampled = np.where((squares > 0) & (sampled > 0), sampled, np.nan)
    ratio = squares / sampled
    root = np.sqrt(ratio)
    fourths = np.maximum(fourths, cubes * cubes / sampled)  # as Cauchy-Schwarz demands
    powers = sampled * ratio, cubes * ratio * root, fourths * ratio**2, triangles * ratio * root
    return Side(*powers, shape.T[4:] * root, np.minimum(values, MOST_VALUES))


def _is_exact(prepared: Prepared) -> bool:
    return not isinstance(prepared, AsFactor) or prepared.exact


def _target_shape(target: Target, prepared: Prepared) -> np.ndarray:
    """The sums of powers of the U-centred kernel, and its leading eigenvalues, on any scale."""
    if target.kernel == "delta":
        return class_shape(np.bincount(target.values))
    rows = prepared.matrix if isinstance(prepared, AsFactor) and not prepared.exact else None
    if rows is None and target.kernel == "gaussian":
        kernel = distance_kernel("gaussian", target.values, 1.0)
    else:
        kernel = linear_kernel(np.ascontiguousarray(target.values if rows is None else rows))
    centred = centre_pair(kernel, kernel).x
    leading = leading_eigenvalues([centred])[0]
    return np.array([*centred.powers, *np.maximum(leading, 0)])


class ColumnNulls:
    """A target, ready to be compared with chunks of columns wherever they lie.

    Attributes
    ----------
    side : the target's own. Its squares, like a column's, are NaN if B is 0.
    exact : False if a Nystrom kernel stands in for the target's, which leaves the tests valid.
    cost_ns, batch : one core's time for a column under a permutation, and how many to run at once.
    """

    def __init__(self, target: Adjusted, n_resamples: int, allows_missing: bool = False) -> None:
        """If columns may have gaps, the target must be in one part."""
        first, parts = target.parts[0], [prepare(part, None) for part in target.parts]
        self.n, self._n_resamples = len(first.values), n_resamples
        self.exact = all(map(_is_exact, parts))
        self._comparison = KernelComparison()
        for part in parts:
            self._comparison.add_prepared(part)
        entries = sum(
            self.n * p.matrix.shape[1] if isinstance(p, AsFactor) else 16 * self.n for p in parts
        )
        self.cost_ns, self.batch = COLUMN_FEATURE_NS * entries, max(ENTRIES_AT_ONCE // entries, 4)
        self._weights = target.weights
        self._diagonal = diagonal = target.weights @ [part.diagonal() for part in parts]
        n, sizes = self.n, np.bincount(first.values) if first.kernel == "delta" else np.empty(0)
        self._marked = int(sizes.min()) if len(sizes) == 2 else 0
        squares = 1 - (n * (diagonal @ diagonal) - diagonal.sum() ** 2 / (n - 1)) / (n - 2)
        values = len(sizes) or max(len(np.unique(column)) for column in first.values.T[:LEADING])
        shape = _target_shape(first, parts[0])
        self.side = _side(squares * (squares > LEAST_SQUARES), shape, values)
        self._unexplained = Unexplained(target.covariates, diagonal) if target.covariates else None
        self._target = target if allows_missing else None
        self._strata = find_strata(first, parts[0], diagonal) if allows_missing else None

    def on_rows(self, rows: np.ndarray) -> "ColumnNulls | None":
        """For whole columns of just these rows; None if the target is constant there."""
        assert self._target is not None
        target = self._target.take(rows)
        return None if target is None else ColumnNulls(target, self._n_resamples)

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if not hasattr(ColumnNulls, key)}

    @cached_property
    def _native(self) -> NullTarget:
        return NullTarget(self._comparison.targets, self._weights, self._diagonal, self._strata)

    @cached_property
    def _log_factorials(self) -> np.ndarray:
        from scipy.special import gammaln

        return gammaln(np.arange(1.0, self.n + 2))

    @cached_property
    def _orders(self) -> np.ndarray:
        """Pairs of orders, each of which gives a permutation for each shift."""
        pairs = -(-SHIFT_SHARE * self._n_resamples // self.n)
        rows = np.tile(np.arange(self.n, dtype=np.int32), (pairs, 2, 1))
        return np.ascontiguousarray(np.random.default_rng(0).permuted(rows, axis=2)[:, [0, 1, 1]])

    def sums(self, chunk: Chunk, columns: np.ndarray) -> ColumnSums:
        fields = self._native.sums(chunk, columns, self._marked)
        own, shape, facts, on_rows = np.hsplit(fields, np.cumsum([5, len(SHAPE_ORDERS), 3]))
        relevance, product, squares, values, tables = own.T
        sigma, category_trace, rows = facts.T
        of_nodes = shape[:, 0] * (shape[:, 0] > (LEAST_ENTRY * self.n) ** 2)
        side = _side(np.where(squares > LEAST_SQUARES, squares, of_nodes), shape, values)
        chance = excess_trace(category_trace) * self._diagonal.sum() / (self.n - 1)
        gain = np.ones(len(columns))
        if self._unexplained is not None:
            left = self._unexplained.sums(chunk, columns)
            gain, norm = left.gain, np.where(left.gain > 0, np.sqrt(side.squares), np.nan)
            product = (relevance - left.diagonals) * left.factor
            triangles, leading = left.triangles * norm**3, left.leading * norm
            side = side._replace(squares=norm**2, triangles=triangles, leading=leading)
        relevance = np.clip((relevance - chance) * gain, 0, 1)
        target_side, doubtful = self.side, np.zeros(len(columns), bool)
        if self._strata is not None and (rows < self.n).any():
            target_side, doubtful = self._on_observed_rows(rows, on_rows)
        return ColumnSums(relevance, product, tables, side, sigma, rows, target_side, doubtful)

    def _on_observed_rows(self, rows: np.ndarray, fields: np.ndarray) -> tuple[Side, np.ndarray]:
        """The target's side for each column, and whether that is in doubt."""
        assert self._strata is not None
        drift, scatter, count = fields.T[:3]
        whole = np.array([*self.side[:4], *self.side.leading])
        left_out = (whole - shape_of(self._strata)) * np.vander(scatter, 4, True)[:, SHAPE_ORDERS]
        shape = np.where((rows < self.n)[:, None], fields[:, 3:] + left_out, whole)
        values = self.side.values - (rows < self.n) * (len(self._strata.sizes) - count)
        side = _side(shape[:, 0] * (shape[:, 0] > LEAST_SQUARES), shape, np.maximum(values, 2))
        # The part left out is right for rows that go at random within strata. It errs by about as
        # much as the target's mean features move beyond chance, in the variances of the first.
        chance = self._diagonal.sum() * (1 / np.maximum(rows, 1) - 1 / self.n)
        error = np.abs(left_out[:, 0] * (self.n * drift - chance))
        doubtful = error > MOST_STRATA_ERROR * shape[:, 0] * self.side.leading[0]
        if self._unexplained is not None:
            doubtful |= (rows < self.n) & (self.n * drift > MOST_DRIFT * chance)
        return side, doubtful

    def log_exact_tail(self, chunk: Chunk, columns: np.ndarray, least: np.ndarray) -> np.ndarray:
        """log P(sum(A * B) >= least), for columns with a finite number of tables."""
        return self._native.enumerate(chunk, columns, least, self._marked, self._log_factorials)

    def count_extremes(
        self, chunk: Chunk, columns: np.ndarray, least: np.ndarray, wanted: np.ndarray, draws: range
    ) -> np.ndarray:
        """Two rows: how many fixed permutations reach `least`, up to `wanted`; and when."""
        counts = self._native.resample(chunk, columns, least, wanted, self._orders, draws)
        return counts.T.astype(np.intp)
