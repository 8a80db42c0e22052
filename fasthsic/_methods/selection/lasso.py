"""HSIC Lasso and LAND."""

import math
import warnings
from typing import Any

import numpy as np

from fasthsic._columns.comparisons import (
    BlockComparison,
    Comparison,
    KernelComparison,
    random_blocks,
)
from fasthsic._columns.targets import Adjusted, read_target
from fasthsic._input.opening import open_source
from fasthsic._input.options import check_count, check_flag, check_positive, check_rng
from fasthsic._input.sources import Source
from fasthsic._methods.selection.covariates import adjust
from fasthsic._methods.selection.neighbors import NeighborSearch
from fasthsic._methods.selection.result import HSICLassoResult, final_selection
from fasthsic._methods.selection.significance import Significance, significance_of
from fasthsic._methods.selection.working_set import solve
from fasthsic._system.extras import progress_bar
from fasthsic._system.threads import serial_blas

DEFAULT_FEATURES = 10
# "auto" selects from pure noise with this chance; beside real features, it admits this many others.
AUTO_LEVEL = 0.05
AUTO_FALSE_FEATURES = 0.5


def _choose_estimator(n: int, n_basis: Any, block_size: Any, n_rounds: Any, rng: Any) -> Comparison:
    rounds = check_count(n_rounds, "n_rounds")
    if block_size is None:
        return KernelComparison(0 if n_basis is None else check_count(n_basis, "n_basis"))
    if n_basis is not None:
        raise ValueError("n_basis and block_size are two different approximations; give one")
    size = check_count(block_size, "block_size", 3)
    if n < 2 * size:  # one block of all rows is the full kernel
        return KernelComparison()
    return BlockComparison(random_blocks(n, size, rounds, check_rng(0 if rng is None else rng)))


def _compare(source: Source, target: Adjusted, estimator: Comparison, progress: bool) -> np.ndarray:
    """NHSIC between each column and each part of the target."""
    comparison = estimator.against(target.parts)
    with progress_bar(progress, source.d, "feature") as advance:
        return comparison.stream(source, advance)


def _entry_level(d: int) -> float:
    return min(AUTO_FALSE_FEATURES / d, AUTO_LEVEL)


def _above_noise(found: Significance) -> tuple[np.ndarray, float]:
    """The relevance of the columns that beat noise, 0 for others, and the penalty that noise has.

    That penalty is how far the relevance of the luckiest noise column is expected to pass its mean.
    """
    d = len(found.relevance)
    if found.log_pvalue.min() >= math.log(AUTO_LEVEL / d):
        return np.zeros(d), float(found.relevance.max())
    relevance = np.where(np.exp(found.log_pvalue) < _entry_level(d), found.relevance, 0)
    return relevance, min(float(np.median(found.critical)), 0.99 * float(relevance.max()))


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
    n_features : int or "auto", optional
        Stop where one more would enter. The default is 10, or no limit if `penalty` is given.
        "auto" stops where what remains cannot be told from noise, and may select nothing.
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
    automatic = isinstance(n_features, str)
    most: float = DEFAULT_FEATURES if penalty is None and not automatic else math.inf
    if automatic and n_features != "auto":
        raise ValueError(f"n_features must be an integer or 'auto'; got {n_features!r}")
    if n_features is not None and not automatic:
        most = check_count(n_features, "n_features")
    least = 0.0 if penalty is None else check_positive(penalty, "penalty", or_zero=True)
    check_flag(progress, "progress")
    source = open_source(X, "X", categorical, 3 + automatic)
    plain, task = read_target(y, task, source.n)
    estimator = _choose_estimator(source.n, n_basis, block_size, n_rounds, rng)
    in_blocks = isinstance(estimator, BlockComparison)
    target = adjust(plain, covariates, n_basis or 0, whole=in_blocks)
    found = significance_of(source, target, progress, _entry_level(source.d)) if automatic else None
    if found and not in_blocks and n_basis is None and len(target.parts) == 1:
        scores = found.relevance[:, None]
    else:
        scores = _compare(source, target, estimator, progress)
    entering = relevance = np.clip(scores @ target.weights, 0, 1)
    if found:
        exact, noise = _above_noise(found)
        entering = np.where(exact > 0, relevance, 0)
        if in_blocks:  # whose noise is on another scale, so the full kernel says how many
            full = solve(source, exact, KernelComparison(), most, noise, progress)
            most = int(np.count_nonzero(full.coef[-1])) or 1
        else:
            least = max(least, noise)
    path = solve(source, entering, estimator, most, least, progress)
    (selected, weights), stop = final_selection(path), float(path.penalties[-1])
    counted = n_features is not None and not automatic
    if counted and len(selected) < most and (penalty is None or stop > least):
        warnings.warn(
            f"{n_features} features were asked for, but the path ends with {len(selected)}: no "
            "other column improves the fit with a positive weight",
            stacklevel=3,
        )
    names = [f"x{k}" if source.labels is None else source.label(k) for k in selected]
    search = NeighborSearch(source, estimator, target.parts[0], scores[:, 0], selected)
    return HSICLassoResult(selected, names, weights, relevance, stop, path, task, search)
