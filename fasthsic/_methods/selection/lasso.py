"""HSIC Lasso and LAND."""

import math
import warnings
from typing import Any

import numpy as np

from fasthsic._kernels.columns.comparisons import (
    BlockComparison,
    Comparison,
    KernelComparison,
    random_blocks,
)
from fasthsic._kernels.columns.reading import open_source
from fasthsic._kernels.columns.sources import Source
from fasthsic._kernels.columns.targets import Target, read_target
from fasthsic._kernels.extras import progress_bar
from fasthsic._kernels.options import check_count, check_flag, check_positive
from fasthsic._kernels.resources import serial_blas
from fasthsic._methods.selection.neighbors import NeighborSearch
from fasthsic._methods.selection.result import HSICLassoResult
from fasthsic._methods.selection.working_set import solve

DEFAULT_FEATURES = 10


def _choose_estimator(n: int, n_basis: Any, block_size: Any, n_rounds: Any, rng: Any) -> Comparison:
    rounds = check_count(n_rounds, "n_rounds")
    if block_size is None:
        return KernelComparison(0 if n_basis is None else check_count(n_basis, "n_basis"))
    if n_basis is not None:
        raise ValueError("n_basis and block_size are two different approximations; give one")
    size = check_count(block_size, "block_size", 3)
    if n < 2 * size:  # one block of all rows is the full kernel
        return KernelComparison()
    return BlockComparison(
        random_blocks(n, size, rounds, np.random.default_rng(0 if rng is None else rng))
    )


def relevance_of(
    source: Source, target: Target, estimator: Comparison, progress: bool = False
) -> np.ndarray:
    """NHSIC between each column and the target."""
    comparison = estimator.emptied()
    comparison.add_target(target)
    with progress_bar(progress, source.d, "feature") as advance:
        return comparison.stream(source, advance)[:, 0]


@serial_blas
def hsic_lasso(
    X: Any,
    y: Any,
    n_features: int | str | None = None,
    *,
    penalty: float | None = None,
    task: str = "auto",
    categorical: Any = None,
    covariates: Any = None,
    n_basis: int | None = None,
    block_size: int | None = None,
    n_rounds: int = 3,
    rng: Any = None,
    progress: bool = False,
) -> HSICLassoResult:
    """Select features that depend on y, in any way, and little on one another.

    Minimises ``0.5 |L - sum_k a_k K_k|_F^2 + penalty * sum_k a_k`` over ``a >= 0``, where K_k and L
    are the centred, normalised kernels of column k and of y. Numbers get a Gaussian kernel whose
    bandwidth is their standard deviation, and categories the delta kernel.

    Parameters
    ----------
    X : (n, d) array, data frame, sparse matrix, memory map, h5py, Zarr or Dask array
        One sample to a row. It is read in chunks, and never copied whole.
    y : array_like of shape (n,) or (n, q)
        Class labels, or one or several quantities.
    n_features : int, optional
        Stop where one more would enter. The default is 10, or no limit if `penalty` is given.
    penalty : float, optional
        Stop at this penalty, unless `n_features` stops the path first.
    task : {"auto", "regression", "classification"}
        "auto" raises where whole numbers could be either.
    categorical : bool, or a mask, indices or names of columns, optional
        Columns to treat as categories, besides those of text or of a categorical dtype.
    covariates : array_like of shape (n,) or (n, c), optional
        Confounders, numeric or categorical, whose effect on y is removed first.
    n_basis : int, optional
        LAND: approximate each Gaussian kernel with this many basis points.
    block_size : int, optional
        The block estimator: average NHSIC over random blocks of about this many rows.
    n_rounds : int
        How many times the rows are shuffled into blocks.
    rng : int or numpy.random.Generator, optional
        Seeds those shuffles. By default they are the same in every call.
    progress : bool
        Show a tqdm bar for each pass over X.

    Returns
    -------
    HSICLassoResult
        Prints as a table.

    References
    ----------
    Yamada et al. (2014), High-dimensional feature selection by feature-wise kernelized Lasso.
    Yamada et al. (2018), Ultra high-dimensional nonlinear feature selection for big biological
    data. Climente-Gonzalez et al. (2019), Block HSIC Lasso.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> X = np.random.default_rng(0).normal(size=(300, 1000))
    >>> sorted(fasthsic.hsic_lasso(X, X[:, 7] ** 2 + np.sin(2 * X[:, 42]), 2).names)
    ['x42', 'x7']
    """
    most: float = DEFAULT_FEATURES if penalty is None else math.inf
    if n_features is not None:
        most = check_count(n_features, "n_features")
    least = 0.0 if penalty is None else check_positive(penalty, "penalty", or_zero=True)
    check_flag(progress, "progress")
    source = open_source(X, "X", categorical)
    target, task = read_target(y, task, source.n)
    estimator = _choose_estimator(source.n, n_basis, block_size, n_rounds, rng)
    relevance = relevance_of(source, target, estimator, progress)
    path = solve(source, relevance, estimator, most, least, progress)
    weights, stop = path.coef[-1], float(path.penalties[-1])
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights > 1e-12)]
    selected = path.features[order]
    if n_features is not None and len(selected) < most and (penalty is None or stop > least):
        warnings.warn(
            f"{n_features} features were asked for, but the path ends with {len(selected)}: no "
            "other column improves the fit with a positive weight",
            stacklevel=3,
        )
    names = [f"x{k}" if source.labels is None else source.label(k) for k in selected]
    search = NeighborSearch(source, estimator, target, relevance, selected)
    return HSICLassoResult(selected, names, weights[order], relevance, stop, path, task, search)
