"""What the permutation null of each column against a target depends on, and its tails by counting.

A and B are the U-centred forms of the column's and the target's normalised kernels. Where
the column has gaps, both are on its observed rows alone.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fasthsic._columns.comparisons import KernelComparison
from fasthsic._columns.on_waves import OnWaves, on_waves
from fasthsic._columns.prepared import AsFactor, Prepared, class_factor, prepare, target_factor
from fasthsic._columns.sides import (
    LEAST_SQUARES,
    MOST_VALUES,
    SHAPE_ORDERS,
    Side,
    TargetSide,
    side_like,
    u_squares,
    u_squares_from,
)
from fasthsic._columns.strata import find_strata
from fasthsic._columns.targets import Adjusted, Target
from fasthsic._columns.unexplained import Unexplained
from fasthsic._gram.centred_pair import Centred, centre_pair, held_by_sample, leading_eigenvalues
from fasthsic._gram.kernel import distance_kernel, linear_kernel
from fasthsic._gram.routes import COLUMN_FEATURE_NS, TARGET_RANK, TEST
from fasthsic._native.cells.nodes import class_shape
from fasthsic._native.cells.null_sums import NullTarget
from fasthsic._native.nulls.tails import LEADING
from fasthsic._native.reading.chunks import Chunk

# Below LEAST_SQUARES a column's nodes still have |A|^2, until A's entries are rounding error.
LEAST_ENTRY = 1e-12
MOST_CLASSES_IN_FACTOR = 128  # each is a column of the factor, and costs a row an addition
ENTRIES_AT_ONCE = 100_000_000  # of the target, for one column between checks for Ctrl-C
SHIFT_SHARE = 8  # one in this many shifts of an order is used, so that draws are nearly independent
# Gaps that follow the target bias its regression on covariates, which is then made anew on the
# observed rows. Gaps at random move the target so many times the usual amount once in 600 columns.
MOST_DRIFT = 10
# With covariates, a column with gaps is tested only if it has so many rows more than their model
# has functions. With 6, a level of 0.002 was exceeded twentyfold.
LEAST_FREE_ROWS = 10


class ColumnSums(NamedTuple):
    relevance: np.ndarray  # NaN for an invalid column
    product: np.ndarray  # sum(A * B); with covariates, on the scale of its null without them
    tables: np.ndarray  # how many an exact tail would list
    side: Side
    sigma: np.ndarray
    rows: np.ndarray  # that are observed
    target_side: Side
    category_trace: np.ndarray  # as in `excess_trace`
    trend: np.ndarray  # the sum of the column's z times the target's trend
    doubtful: np.ndarray  # whether the gaps follow the target too closely for its strata


def _is_exact(prepared: Prepared) -> bool:
    return not isinstance(prepared, AsFactor) or prepared.exact


def _shape_of(centred: Centred) -> np.ndarray:
    return np.array([*centred.powers, *np.maximum(leading_eigenvalues([centred])[0], 0)])


def factor_shape(factor: np.ndarray) -> np.ndarray:
    """As `_target_shape`, for a centred and normalised factor."""
    kernel, diagonal = linear_kernel(np.ascontiguousarray(factor)), np.square(factor).sum(axis=1)
    if kernel.n <= TEST.most_rows_whole:
        return _shape_of(centre_pair(kernel, kernel).x)
    return _shape_of(held_by_sample(kernel, u_squares(diagonal), diagonal, factor))


def _target_shape(target: Target, prepared: Prepared) -> np.ndarray:
    """The sums of powers of the U-centred kernel, and its leading eigenvalues, on any scale."""
    if target.kernel == "delta":
        return class_shape(np.bincount(target.values))
    if isinstance(prepared, AsFactor) and not (prepared.exact and target.kernel == "gaussian"):
        return factor_shape(prepared.matrix)
    kernel = distance_kernel("gaussian", target.values, 1.0)
    # Where a test would build a factor of one column, the target's own serves.
    is_factored = kernel.columns == 1 and kernel.n >= TEST.least_rows_for_factors
    if is_factored and isinstance(prepared, AsFactor):
        diagonal = prepared.diagonal()
        return _shape_of(held_by_sample(kernel, u_squares(diagonal), diagonal, prepared.matrix))
    return _shape_of(centre_pair(kernel, kernel).x)


class ColumnNulls(TargetSide):
    """A target, ready to be compared with chunks of columns wherever they lie.

    Attributes
    ----------
    exact : False if a Nystrom kernel stands in for the target's, which leaves the tests valid.
    cost_ns, batch : one core's time for a column under a permutation, and how many to run at once.
    """

    def __init__(
        self,
        target: Adjusted,
        n_resamples: int,
        allows_missing: bool = False,
        n_basis: int = 0,
        trend: np.ndarray | None = None,
    ) -> None:
        """If columns may have gaps, the target must be in one part."""
        first, parts = target.parts[0], [prepare(part, None, n_basis) for part in target.parts]
        self.target, self._prepared, self.n_basis = target, parts[0], n_basis
        self.trend = None if trend is None else trend / (np.linalg.norm(trend) or 1)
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
        sizes = np.bincount(first.values) if first.kernel == "delta" else np.empty(0)
        self.marked = int(sizes.min()) if len(sizes) == 2 else 0
        values = len(sizes) or max(len(np.unique(column)) for column in first.values.T[:LEADING])
        strata = find_strata(first, parts[0], diagonal) if allows_missing else None
        super().__init__(diagonal, _target_shape(first, parts[0]), values, strata)
        self._unexplained = Unexplained(target.covariates, diagonal) if target.covariates else None

    def on_rows(self, rows: np.ndarray) -> "ColumnNulls | None":
        """For whole columns of just these rows; None if the target is constant there."""
        if (target := self.target.take(rows)) is None:
            return None
        return ColumnNulls(target, self._n_resamples, False, self.n_basis)

    @cached_property
    def factor(self) -> np.ndarray | None:
        """None for very many classes, and with covariates."""
        first = self.target.parts[0]
        if self.target.covariates is not None:
            return None
        if isinstance(self._prepared, AsFactor):
            return self._prepared.matrix
        if first.kernel == "gaussian":
            return target_factor(first, TARGET_RANK)
        return class_factor(first.values) if first.values.max() < MOST_CLASSES_IN_FACTOR else None

    def __getstate__(self) -> dict[str, object]:
        return {
            key: value
            for key, value in vars(self).items()
            if not isinstance(getattr(ColumnNulls, key, None), cached_property)
        }

    @cached_property
    def _native(self) -> NullTarget:
        return NullTarget(self._comparison.targets, self._weights, self._diagonal, self.strata)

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
        fields = self._native.sums(chunk, columns, self.marked, self.trend)
        own, shape, facts, on_rows = np.hsplit(fields, np.cumsum([5, len(SHAPE_ORDERS), 4]))
        relevance, product, squares, values, tables = own.T
        sigma, category_trace, rows, trend = facts.T
        of_nodes = shape[:, 0] * (shape[:, 0] > (LEAST_ENTRY * self.n) ** 2)
        side = side_like(np.where(squares > LEAST_SQUARES, squares, of_nodes), shape, values)
        gain = np.ones(len(columns))
        if self._unexplained is not None:
            left = self._unexplained.sums(chunk, columns)
            gain, norm = left.gain, np.where(left.gain > 0, np.sqrt(side.squares), np.nan)
            product = (relevance - left.diagonals) * left.factor
            side.squares[:], side.triangles[:] = norm**2, left.triangles * norm**3
            side.leading[:] = (left.leading * norm).T
        relevance = self.relevance(relevance, category_trace, gain)
        target_side, doubtful = self.on_observed_rows(rows, on_rows)
        if (covariates := self.target.covariates) is not None and self.strata is not None:
            drift, chance = self.n * on_rows[:, 0], self.drift_by_chance(rows)
            doubtful |= (rows < self.n) & (drift > MOST_DRIFT * chance)
            side.squares[rows < min(self.n, LEAST_FREE_ROWS + len(covariates.model.basis))] = np.nan
        return ColumnSums(
            relevance,
            product,
            tables,
            side,
            sigma,
            rows,
            target_side,
            category_trace,
            trend,
            doubtful,
        )

    def on_waves(self, columns: int) -> OnWaves | None:
        """What `first_sums` needs, if that pays for so many columns."""
        if self.target.covariates is not None or len(self._weights) > 1:
            return None
        return on_waves(self.target.parts[0], self._prepared, columns)

    def first_sums(
        self, waves: OnWaves, chunk: Chunk, columns: np.ndarray
    ) -> tuple[np.ndarray, ColumnSums] | None:
        """The places of the columns that suit waves, and sums that serve only Pearson III."""
        if (found := waves.sums(chunk, columns, True, self.trend)) is None:
            return None
        n, count = self.n, len(found.places)
        product = (
            found.relevance - n / (n - 2) * found.diagonals - found.trace * self.trace / (n - 1)
        )
        shape, zeros = np.pad(found.shape, ((0, 0), (0, LEADING))), np.zeros(count)
        side = side_like(u_squares_from(n, found.trace, found.diagonal_squares), shape, MOST_VALUES)
        return found.places, ColumnSums(
            self.relevance(found.relevance, zeros),
            product,
            zeros + np.inf,
            side,
            found.sigma,
            zeros + n,
            self.side,
            zeros,
            found.trend,
            zeros > 0,
        )

    def log_exact_tail(self, chunk: Chunk, columns: np.ndarray, least: np.ndarray) -> np.ndarray:
        """log P(sum(A * B) >= least), for columns with a finite number of tables."""
        return self._native.enumerate(chunk, columns, least, self.marked, self._log_factorials)

    def count_extremes(
        self, chunk: Chunk, columns: np.ndarray, least: np.ndarray, wanted: np.ndarray, draws: range
    ) -> np.ndarray:
        """Two rows: how many fixed permutations reach `least`, up to `wanted`; and when."""
        counts = self._native.resample(chunk, columns, least, wanted, self._orders, draws)
        return counts.T.astype(np.intp)
