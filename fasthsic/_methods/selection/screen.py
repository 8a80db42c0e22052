"""Testing every column against a target."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fasthsic._input.options import check_flag
from fasthsic._methods.independence.pairwise import LEAST_ROWS
from fasthsic._methods.selection.arguments import read_problem
from fasthsic._methods.selection.covariates import adjust
from fasthsic._methods.selection.significance import significance_of
from fasthsic._nulls.choice import names_of
from fasthsic._system.threads import serial_blas

SHOWN = 10


@dataclass(frozen=True, eq=False)
class HSICScreenResult:
    """The outcome of `hsic_screen`, with one entry for each column.

    Attributes
    ----------
    statistic : ndarray of shape (d,)
        NHSIC between the column and the target: the relevance of `hsic_lasso`.
    pvalue : ndarray of shape (d,)
        Not corrected for the number of columns.
    log_pvalue : ndarray of shape (d,)
        Its natural logarithm, which stays finite where `pvalue` underflows to 0.
    null : ndarray of shape (d,)
        Where each p-value came from: "pearson3", "spectral", "exact" or "permutation".
    task : {"regression", "classification"}
    names : sequence of length d, or None
        The labels of a data frame's columns.
    sigma : ndarray of shape (d,)
        Each column's bandwidth, in its own units: 0 for a constant, and NaN for categories. None in
        a result that version 0.1.0 pickled.
    """

    statistic: np.ndarray
    pvalue: np.ndarray
    log_pvalue: np.ndarray
    null: np.ndarray
    task: str
    names: list[Any] | None
    sigma: np.ndarray | None = None

    def __repr__(self) -> str:
        first = np.argsort(self.log_pvalue, kind="stable")[:SHOWN]
        names = [f"x{k}" if self.names is None else str(self.names[k]) for k in first]
        width = max(4, *map(len, names))
        rows = [
            f"{k:>8}  {name:<{width}}  {self.statistic[k]:>9.4g}  {self.pvalue[k]:>9.3g}  "
            f"{self.null[k]}"
            for k, name in zip(first, names, strict=True)
        ]
        title = f"HSIC screen ({self.task}): the first {len(first)} of {len(self.pvalue):,} columns"
        return "\n".join([title, f"  column  {'name':<{width}}  statistic     pvalue  null", *rows])


@serial_blas
def hsic_screen(
    X: Any,
    y: Any,
    *,
    task: str = "auto",
    categorical: Any = None,
    covariates: Any = None,
    nan_policy: str = "raise",
    missing_value: float | None = None,
    progress: bool = False,
) -> HSICScreenResult:
    """Test each column of X for independence of y, in one pass over X.

    The statistic is ``tr(K_k L)`` for the centred, normalised kernels of column k and of y, as in
    `hsic_lasso`. The p-value is the chance, when y is shuffled, that the unbiased form of that
    statistic is as large. It holds at genome-wide levels, also for sparse and few-valued columns.

    Parameters
    ----------
    X : (n, d) array, data frame, sparse matrix, memory map, h5py, Zarr or Dask array
        At least four samples, one to a row. It is read in chunks, and never copied whole.
    y : array_like of shape (n,) or (n, q)
        Class labels, or one or several quantities.
    task : {"auto", "regression", "classification"}
        "auto" raises where whole numbers could be either.
    categorical : bool, or a mask, indices or names of columns, optional
        Columns to treat as categories, besides those of text or of a categorical dtype.
    covariates : array_like of shape (n,) or (n, c), optional
        Confounders, numeric or categorical, whose effect on y and on each column is removed first.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the rows in which y or a covariate is missing. A missing cell of X costs
        only its own column that row.
    missing_value : number, optional
        A code, such as -127, that counts as NaN in X.
    progress : bool
        Show a tqdm bar.

    Returns
    -------
    HSICScreenResult
        Arrays `statistic`, `pvalue` and `log_pvalue`. A constant column gets 0 and a p-value of 1.

    References
    ----------
    Song, Smola, Gretton, Bedo and Borgwardt (2012), Feature selection via dependence maximization.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> from scipy.stats import false_discovery_control
    >>> X = np.random.default_rng(0).normal(size=(300, 1000))
    >>> screen = fasthsic.hsic_screen(X, X[:, 7] ** 2 + np.sin(2 * X[:, 42]))
    >>> np.flatnonzero(false_discovery_control(screen.pvalue) < 0.01).tolist()
    [7, 42]
    """
    check_flag(progress, "progress")
    source, target, task, given = read_problem(
        X,
        y,
        covariates,
        LEAST_ROWS,
        task=task,
        categorical=categorical,
        nan_policy=nan_policy,
        missing_value=missing_value,
    )
    adjusted = adjust(target, given, whole=source.allows_missing)
    relevance, log_pvalue, null, sigma, *_ = significance_of(source, adjusted, progress)
    names = None if source.labels is None else list(source.labels)
    return HSICScreenResult(
        relevance, np.exp(log_pvalue), log_pvalue, names_of(null), task, names, sigma
    )
