"""Block HSIC Lasso by the conventions of pyHSICLasso, so that its selections can be reproduced.

They differ from `hsic_lasso`'s in the blocks, in the scale of the target, and in how covariates are
removed (Climente-Gonzalez et al. 2019, Block HSIC Lasso).
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from fasthsic._columns.comparisons import BlockComparison, Comparison, KernelComparison
from fasthsic._columns.targets import Target, read_target
from fasthsic._gram.bandwidths import standardise
from fasthsic._input.opening import open_source
from fasthsic._input.sources import Source
from fasthsic._input.tables import Table, check_same_length, read_table
from fasthsic._methods.measures.pairwise import nhsic
from fasthsic._methods.selection.lookahead import pays_to_look_ahead, solve_in_one_pass
from fasthsic._methods.selection.neighbors import TOLERANCE, NeighborSearch
from fasthsic._methods.selection.result import HSICLassoResult, final_selection
from fasthsic._methods.selection.working_set import solve
from fasthsic._stored import stored
from fasthsic._system.threads import serial_blas

CALLER = 5  # the stack level of the code that called compat.HSICLasso


def shuffled_blocks(n: int, size: int, rounds: int) -> np.ndarray:
    """Round m shuffles the previous round's order with seed m, and drops the last n % size rows.

    A single block gets one round. A size of 0, or one over n, is a single block of all rows.
    """
    if not 0 < size < n:
        return np.arange(n)[None]
    orders = [np.arange(n)]
    for seed in range(rounds if n >= 2 * size else 1):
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
    def redundancy(self, columns: Any) -> np.ndarray:
        """NHSIC among some distinct columns, by the fit's own estimator."""
        chunk = open_source(self.X, "X", self.categorical).fetch(np.asarray(columns, np.intp))
        comparison = self.estimator.emptied()
        for place in range(len(columns)):
            comparison.add_column(chunk, place, TOLERANCE)
        matrix = np.minimum(comparison(chunk, np.arange(len(columns))), 1)
        return (matrix + matrix.T) / 2


@serial_blas
def published_lasso(
    source: Source,
    y: Any,
    task: str,
    n_features: int,
    blocks: np.ndarray,
    n_neighbors: int,
    covariates: Any = None,
    covariates_are_classes: bool = False,
) -> tuple[HSICLassoResult, Comparison]:
    """The selection, and the estimator that made it.

    Covariates C turn a relevance r_k into r_k - NHSIC(y, C) NHSIC(x_k, C).
    """
    target = read_target(y, task, source.n)[0]
    targets = [target if task == "classification" else _pooled(read_table(y, "y").numbers)]
    signs = [1.0]
    if covariates is not None:
        table = read_table(covariates, "covars")
        check_same_length(X=source.n, covars=len(table))
        covariate = _covariate_target(table, covariates_are_classes)
        if slope := _slope(targets[0], covariate, blocks):
            targets, signs = [*targets, covariate], [*signs, -slope]
    estimator = KernelComparison() if blocks.shape[1] == source.n else BlockComparison([blocks])
    if pays_to_look_ahead(source.d, blocks, n_features):
        scores, path = solve_in_one_pass(source, blocks, targets, np.array(signs), n_features)
    else:
        scores = estimator.against(targets).stream(source)
        path = solve(source, scores @ signs, estimator, n_features, 0.0, False)
    selected, weights = final_selection(path)
    if len(selected) < n_features:
        warnings.warn(
            f"num_feat is {n_features}, but the path ends with {len(selected)}: no other column "
            "improves the fit with a positive weight",
            stacklevel=CALLER,
        )
    search = NeighborSearch(source, estimator, targets[0], scores[:, 0], selected, n_neighbors)
    names, penalty = [source.label(k) for k in selected], float(path.penalties[-1])
    result = HSICLassoResult(selected, names, weights, scores @ signs, penalty, path, task, search)
    return result, estimator


def correlations(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Pearson's, of each column with y: 0 for a constant, NaN for over two classes of text."""

    def scaled(values: np.ndarray) -> np.ndarray:
        table = read_table(values, "X")
        if table.codes.size and table.codes.max() > 1:
            return np.full(len(values), np.nan)
        return standardise(table.numbers if table.numbers.size else table.codes * 1.0)[:, 0]

    target = scaled(y)
    return np.array([np.mean(scaled(column) * target) for column in X.T])
