"""A screen's null model as arrays, and its meeting with columns in `_native/bins`.

`_native/bins/null_model.pxd` says what each field means. Arrays have one variable to a row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from fasthsic._gram.sampling import by_size, row_keys
from fasthsic._native.bins import counting
from fasthsic._native.bins.core_model import CoreModel
from fasthsic._native.bins.kernels import summary_of_classes as summary_of_classes
from fasthsic._native.bins.screen import screen_columns
from fasthsic._native.nulls.summary import LEADING, ZERO_MATRIX, KernelSummary
from fasthsic._native.reading.chunks import Chunk

if TYPE_CHECKING:
    from scipy.sparse import csr_array

LEAST_SQUARES = 1e-9  # where one row lies far from all others, |B|^2 is lost in rounding below this
SAMPLE_ROWS = 128  # whose pairs give a kernel's cubes and fourths
SHIFT_SHARE = 8  # one in this many shifts of an order is used, so that draws are nearly independent


class Partition(Protocol):
    @property
    def codes(self) -> np.ndarray: ...
    @property
    def counts(self) -> np.ndarray: ...


class ClassKernel(NamedTuple):
    """YMY', for the indicators Y of some classes."""

    between: "csr_array"  # M
    summary: KernelSummary  # up to a factor


class TargetKernel(NamedTuple):
    rank: int
    trace: float
    summary: KernelSummary
    weights: np.ndarray
    weight_alone: float
    diagonal_excess: np.ndarray | None = None
    pair_squares: np.ndarray | None = None
    between: "csr_array | None" = None


class TargetModel(NamedTuple):
    """`columns` has each kernel's features and diagonal, the strata's indicators, and then the
    trend and its square.
    """

    columns: np.ndarray
    basis: np.ndarray  # the functions of the covariates that it has besides the shared ones
    kernels: list[TargetKernel]
    freedom: int  # what all of them leave
    trend: np.ndarray | None = None
    strata: int = 0
    classes: Partition | None = None
    class_sums: np.ndarray | None = None


def u_squares(diagonal: np.ndarray, freedom: float) -> float:
    """|B|^2 for the U-centred form of a kernel of residuals, whose norm is 1."""
    n, trace = len(diagonal), float(diagonal.sum())
    squares = 1 - trace**2 / freedom - n / (n - 2) * n * float(diagonal.var()) if n > 3 else 0
    return squares if squares > LEAST_SQUARES else 0.0


def summary_of_features(
    features: np.ndarray, diagonal: np.ndarray, values: int, freedom: int
) -> KernelSummary:
    """For residual features R whose kernel has a norm of 1, of a variable with so many values.

    The U-centred kernel is B = RR' - u1' - 1u' - D = FJF' - D, for F = [R, u, 1] and a diagonal D.
    """
    n, rank = len(diagonal), len(features)
    if not (squares := u_squares(diagonal, n - 1)):
        return ZERO_MATRIX._replace(values=values)
    offsets = (diagonal.mean() - diagonal) / (n - 2) - diagonal.mean() / (2 * (n - 1))
    own, factor = diagonal - 2 * offsets, np.concatenate([features, [offsets, np.ones(n)]])
    signed = np.concatenate([features, -factor[: rank - 1 : -1]])  # JF'
    whole, weighted = signed @ factor.T, (signed * own) @ factor.T
    triangles = np.vdot(whole @ whole - 3 * weighted, whole.T) + 2 * own @ (own * own)
    # On each principal axis of R, D takes its mean there from the eigenvalue.
    spectrum, axes = (
        part[..., ::-1][..., :LEADING] for part in np.linalg.eigh(whole[:rank, :rank])
    )
    taken = np.einsum("ij,ij->j", axes, weighted[:rank, :rank] @ axes) / np.maximum(spectrum, 1e-9)
    leading = [*np.maximum(spectrum - taken, 0).tolist(), *[0.0] * LEADING][:LEADING]
    rows, weights = np.arange(n), np.ones(n)
    if n > SAMPLE_ROWS:  # the floor keeps each row's weight under five times the mean
        order = row_keys(np.square(features[:LEADING]).T).argsort()
        rows, weights = by_size(order, diagonal + diagonal.mean() / 4, SAMPLE_ROWS)
    entries = factor[:, rows].T @ signed[:, rows]
    terms = entries * entries * (np.outer(weights, weights) - np.diag(weights))
    terms *= squares / (terms.sum() or 1)
    cubes, fourths = np.vdot(terms, entries), np.vdot(terms, entries * entries)
    summary = KernelSummary(squares, cubes, fourths, triangles, tuple(leading), values)
    return summary.with_squares(u_squares(diagonal, freedom))


@dataclass(frozen=True, eq=False)
class NullModel:
    """Some targets that share a model of covariates: the span of `groups` and of `basis`."""

    groups: Partition
    basis: np.ndarray
    targets: Sequence[TargetModel]
    nan_policy: str | None

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _core(self) -> CoreModel:
        return CoreModel(self, self.nan_policy in ("omit", "keep"))

    def screen(
        self, chunk: Chunk, columns: np.ndarray, options: dict[str, object]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The records of `_native/bins/screen.pyx`: for each column, and each target and column."""
        keep_gaps = self.nan_policy == "keep"
        return screen_columns(self._core, chunk, columns, options | {"keep_gaps": keep_gaps})

    def log_exact_tails(self, chunk: Chunk, columns: np.ndarray) -> np.ndarray:
        """Against a single target of two classes."""
        from scipy.special import gammaln

        log_factorials, keep_gaps = gammaln(np.arange(1.0, chunk.n + 2)), self.nan_policy == "keep"
        return counting.log_exact_tails(self._core, chunk, columns, keep_gaps, log_factorials)

    def shuffled_scores(
        self, chunk: Chunk, columns: np.ndarray, orders: np.ndarray, draws: range
    ) -> np.ndarray:
        """(columns, draws), against a single target without covariates."""
        keep_gaps = self.nan_policy == "keep"
        return counting.shuffled_scores(self._core, chunk, columns, keep_gaps, orders, draws)


def fixed_orders(n: int, draws: int) -> np.ndarray:
    """For `shuffled_scores`: pairs of orders, each of which gives a permutation for each shift."""
    rows = np.tile(np.arange(n, dtype=np.int32), (-(-SHIFT_SHARE * draws // n), 2, 1))
    return np.ascontiguousarray(np.random.default_rng(0).permuted(rows, axis=2)[:, [0, 1, 1]])
