"""Block HSIC Lasso by the conventions of pyHSICLasso, so that its selections can be reproduced.

They differ from `hsic_lasso`'s in the blocks, in the scale of the target, and in how covariates are
removed (Climente-Gonzalez et al. 2019, Block HSIC Lasso).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._columns.blocks import BlockComparison, require_memory_for_rounds
from fasthsic._columns.comparisons import Comparison, KernelComparison
from fasthsic._columns.targets import Target, WeightedTargets, make_target
from fasthsic._gram.bandwidths import standardise
from fasthsic._input.opening import open_source
from fasthsic._input.sources import Source
from fasthsic._input.tables import Table, check_same_length, read_argument, read_table
from fasthsic._methods.measures.pairwise import nhsic
from fasthsic._methods.selection.lars import Stop
from fasthsic._methods.selection.lookahead import score_and_solve
from fasthsic._methods.selection.neighbors import TOLERANCE
from fasthsic._methods.selection.result import HSICLassoResult, assemble_result, warn_if_short
from fasthsic._stored import stored
from fasthsic._system.threads import serial_blas

CALLER = 5  # the stack level of the code that called compat.HSICLasso


def shuffled_blocks(n: int, size: int, rounds: int) -> np.ndarray:
    """Round m shuffles the previous round's order with seed m, and drops the last n % size rows.

    A single block gets one round. A size of 0, or one over n, is a single block of all rows.
    """
    if not 0 < size < n:
        return np.arange(n)[None]
    rounds = rounds if n >= 2 * size else 1
    require_memory_for_rounds(n, size, rounds, "M")
    orders = [np.arange(n)]
    for seed in range(rounds):
        orders.append(np.random.RandomState(seed).permutation(orders[-1]))
    return np.array(orders[1:])[:, : n - n % size].reshape(-1, size)


def _pooled(numbers: np.ndarray) -> Target:
    """All q columns divided by one deviation, about their grand mean, and by sqrt(q)."""
    scaled = standardise(numbers.reshape(-1, 1)).reshape(numbers.shape)
    return Target("gaussian", scaled / math.sqrt(numbers.shape[1]))


def _covariate_target(table: Table, as_classes: bool) -> Target:
    if as_classes or not table.numbers.size:
        return Target("delta", table.joint_classes())
    if table.codes.size:
        raise TypeError("covars mixes numbers and class labels; hsic_lasso's covariates can")
    return _pooled(table.numbers)


def _slope(target: Target, covariate: Target, blocks: np.ndarray) -> float:
    """Of the target's normalised kernel on the covariate's, which is 0 where that is constant."""
    sigmas = [1.0 if t.kernel == "gaussian" else None for t in (target, covariate)]
    values = [
        nhsic(
            target.values[rows],
            covariate.values[rows],
            *sigmas,
            kernel_x=target.kernel,
            kernel_y=covariate.kernel,
        )
        for rows in blocks
        if np.ptp(covariate.values[rows], axis=0).any()
    ]
    return float(np.mean(values)) if values else 0.0


@stored
@dataclass(frozen=True, eq=False)
class PublishedFit:
    """A selection, whose `relevance` is after any covariates, and what it was made from."""

    result: HSICLassoResult
    X: Any
    categorical: bool
    estimator: Comparison

    @serial_blas
    def redundancy(self, columns: Sequence[int]) -> np.ndarray:
        """NHSIC among some distinct columns, by the fit's own estimator."""
        source = open_source(self.X, "X", self.categorical, as_published=True)
        chunk = source.fetch(np.asarray(columns, np.intp))
        comparison = self.estimator.emptied()
        for index in range(len(columns)):
            comparison.add_column(chunk, index, TOLERANCE)
        matrix = np.minimum(comparison(chunk, np.arange(len(columns))), 1)
        return (matrix + matrix.T) / 2


def _published_target(
    n: int, y: ArrayLike, task: str, blocks: np.ndarray, covariates: ArrayLike | None, classes: bool
) -> WeightedTargets:
    """Covariates C turn a relevance r_k into r_k - NHSIC(y, C) NHSIC(x_k, C)."""
    table = read_table(y, "y", as_labels=task == "classification")
    check_same_length(X=n, y=len(table))
    target = make_target(table, task)[0]
    if task != "classification":
        target = _pooled(table.numbers)
    if covariates is not None:
        table = read_table(covariates, "covars", as_labels=classes)
        check_same_length(X=n, covars=len(table))
        covariate = _covariate_target(table, classes)
        if slope := _slope(target, covariate, blocks):
            return WeightedTargets((target, covariate), np.array([1.0, -slope]))
    return WeightedTargets.of(target)


@serial_blas
def published_lasso(
    source: Source,
    y: ArrayLike,
    task: str,
    n_features: int,
    blocks: np.ndarray,
    n_neighbors: int,
    covariates: ArrayLike | None = None,
    covariates_are_classes: bool = False,
) -> tuple[HSICLassoResult, Comparison]:
    """The selection, and the estimator that made it."""
    target = _published_target(source.n, y, task, blocks, covariates, covariates_are_classes)
    estimator = KernelComparison() if blocks.shape[1] == source.n else BlockComparison([blocks])
    stop = Stop(n_features)
    scores, path = score_and_solve(source, target, estimator, stop)
    result = assemble_result(source, target, estimator, scores, path, task, n_neighbors)
    warn_if_short(result, stop, CALLER)
    # pyHSICLasso reports a relevance that covariates have made negative as it is.
    return replace(result, relevance=scores.nhsic @ target.weights), estimator


def correlations(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Pearson's, of each column with y: 0 for a constant, NaN for over two classes of text."""

    def scaled(values: np.ndarray) -> np.ndarray:
        table = read_argument(values, "X", 2).table  # accepted by the fit
        if table.codes.size and table.codes.max() > 1:
            return np.full(len(values), np.nan)
        return standardise(table.numbers if table.numbers.size else table.codes * 1.0)[:, 0]

    target = scaled(y)
    return np.array([np.mean(scaled(column) * target) for column in X.T])
