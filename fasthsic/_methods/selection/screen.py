"""Testing every column against a target.

Each test is a score test of tr(KL), for what the covariates leave of the two kernels. The null
model is fitted once (`null_model.py`), and one pass over X gives the p-values (`significance.py`).
"""

import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._columns.targets import Target
from fasthsic._input.opening import Categorical
from fasthsic._input.options import check_count, check_flag, check_positive
from fasthsic._input.paired import WITH_KEEP
from fasthsic._input.refusals import quoted
from fasthsic._methods.independence.pairwise import LEAST_ROWS
from fasthsic._methods.printing import (
    MOST_TESTS,
    Printed,
    Summary,
    column_name,
    formatted,
    pvalue_text,
    rest_of,
)
from fasthsic._methods.selection.arguments import Options, read_problem
from fasthsic._methods.selection.group_model import GroupedRows, determined
from fasthsic._methods.selection.group_screen import screen_by_group
from fasthsic._methods.selection.null_model import Determined, fit_target
from fasthsic._methods.selection.separately import Batch, Separately, naming_target
from fasthsic._methods.selection.significance import Screen
from fasthsic._methods.selection.wild_codes import run_examining
from fasthsic._nulls.choice import names_of
from fasthsic._smoothing.covariates import Covariates
from fasthsic._system.callers import outside_level
from fasthsic._system.extras import require
from fasthsic._system.memory import require_memory
from fasthsic._system.threads import serial_blas

if TYPE_CHECKING:
    from pandas import DataFrame

Model = TypeVar("Model")
BYTES_A_TEST = 128  # of a result's arrays, and of the copies that they are joined from


@dataclass(frozen=True, eq=False, repr=False)
class HSICScreenResult(Printed):
    """The outcome of `hsic_screen`. Its arrays are (d,), or (d, targets) with `separately`.

    Attributes
    ----------
    statistic : ndarray
        NHSIC between the binned column and the target; with `groups`, between their features.
    pvalue : ndarray
        Not corrected for the number of columns.
    log_pvalue : ndarray
        Its natural logarithm, which stays finite where `pvalue` underflows to 0.
    null : ndarray
        Where each p-value, or that of its strongest rung, came from: "pearson3", "spectral",
        "exact" or "permutation"; with `groups`, "student".
    task : {"regression", "classification", "survival", "mixed"}
        The last is for separate targets of the first two kinds.
    names : list of length d, or None
        The labels of a data frame's columns.
    sigma : ndarray
        Each column's base bandwidth, in its own units: 0 for a constant, and NaN for categories.
    sign : ndarray
        That of the linear trend where it is significant at 0.05, and else 0.
    targets : list, or None
        With `separately`, the labels of y's columns or of its classes.
    n : ndarray
        The rows that each test used.
    correlation : ndarray
        Pearson's, given any covariates and without wild values, with a quantity, the later of two
        classes, or the martingale residual of censored times. Else, and for categories, it is 0.

    Notes
    -----
    A result that an earlier version pickled has None for the arrays that it lacked.
    """

    statistic: np.ndarray
    pvalue: np.ndarray
    log_pvalue: np.ndarray
    null: np.ndarray
    task: str
    names: list[Hashable] | None
    sigma: np.ndarray | None = None
    sign: np.ndarray | None = None
    targets: list[Hashable] | None = None
    n: np.ndarray | None = None
    correlation: np.ndarray | None = None

    @property
    def qvalue(self) -> np.ndarray:
        """The least false discovery rate at which each column is found (Benjamini and Hochberg).

        With `separately` it is among the columns of each target.
        """
        from scipy.stats import false_discovery_control

        return np.reshape(false_discovery_control(self.pvalue, axis=0), self.pvalue.shape)

    def to_frame(self) -> "DataFrame":
        """A pandas frame of the arrays, with a row for each column, or each column and target."""
        pandas = require("pandas", "pandas")
        names = range(len(self.pvalue)) if self.names is None else self.names
        index = pandas.Index(names, name="column", tupleize_cols=False)
        if self.targets is not None:
            index = pandas.MultiIndex.from_product(
                [index, self.targets], names=["column", "target"]
            )
        arrays = {
            "statistic": self.statistic,
            "pvalue": self.pvalue,
            "log_pvalue": self.log_pvalue,
            "qvalue": self.qvalue,
            "sign": self.sign,
            "correlation": self.correlation,
            "n": self.n,
            "sigma": self.sigma,
            "null": self.null,
        }
        return pandas.DataFrame({k: np.ravel(a) for k, a in arrays.items() if a is not None}, index)

    def _summary(self) -> Summary:
        first = np.argsort(self.log_pvalue, axis=None, kind="stable")[:MOST_TESTS]
        columns, targets = np.divmod(first, len(self.targets or [None]))
        what, qvalue = f"{len(self.pvalue):,} columns", self.qvalue
        shown: dict[str, Sequence[object]] = {
            "column": columns.tolist(),
            "name": [column_name(self.names, k) for k in columns.tolist()],
        }
        if self.targets is not None:
            shown["target"] = [self.targets[k] for k in targets]
            what += f" times {len(self.targets):,} targets"
        shown["statistic"] = formatted(self.statistic.flat[first], ".3f")
        if self.correlation is not None and self.correlation.any():
            shown["correlation"] = [f"{r:z.2f}" if r else "" for r in self.correlation.flat[first]]
        shown["pvalue"] = list(map(pvalue_text, self.log_pvalue.flat[first]))
        shown["qvalue"] = formatted(qvalue.flat[first], ".2g")
        title = f"HSIC screen ({self.task}) of {what}: {np.sum(qvalue < 0.05):,} with q < 0.05"
        return Summary(title, shown, {"name", "target"}, rest_of(qvalue.size, len(first)))


def _fitted(
    batch: Batch, fit: Callable[[Target], Model], labels: list[Hashable] | None
) -> dict[int, Model]:
    """By each target's number. Those that the covariates determine are left out."""
    models = {}
    for number, target in zip(batch.numbers, batch.targets, strict=True):
        with naming_target(labels, number), suppress(Determined):
            models[number] = fit(target)
    return models


def _report_determined(labels: list[Hashable], tested: list[int]) -> None:
    names = ", ".join(quoted(labels[k]) for k in sorted(set(range(len(labels))) - set(tested)))
    message = f"the covariates determine the target {names}, so its p-values are 1 and its n is 0"
    warnings.warn(message, stacklevel=outside_level())


@serial_blas
def hsic_screen(
    X: object,
    y: object,
    *,
    task: str = "auto",
    categorical: Categorical = None,
    covariates: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    nan_policy: str = "raise",
    missing_value: float | None = None,
    multiscale: bool = True,
    sigma_y: float | None = None,
    n_basis: int | None = None,
    separately: bool = False,
    progress: bool = False,
) -> HSICScreenResult:
    """Test each column of X for independence of y, in one pass over X.

    The statistic is ``tr(K_k L)`` for the centred, normalised kernels of column k and of y, as in
    `hsic_lasso`. A p-value is the chance, when y is shuffled, that the unbiased form of such a
    statistic is as large, and those of several bandwidths are joined by the Cauchy rule. It holds
    at genome-wide levels, also for sparse and few-valued columns.

    Parameters
    ----------
    X : (n, d) array, data frame, sparse matrix, memory map, h5py, Zarr or Dask array
        At least four samples, one to a row. It is read in chunks, and never copied whole.
    y : array_like of shape (n,) or (n, q)
        Class labels, one or several quantities, or censored times: a record as in scikit-survival,
        or two columns, the time and then whether it is an event's.
    task : {"auto", "regression", "classification", "survival"}
        "auto" raises where whole numbers could be classes or a quantity, and where two columns
        could be censored times.
    categorical : bool, or a mask, indices or names of columns, optional
        Columns to treat as categories, besides those of text or of a categorical dtype.
    covariates : array_like of shape (n,) or (n, c), optional
        Confounders, numeric or categorical, whose effect on y and on each column is removed first.
    groups : array_like of shape (n,), optional
        The donor or subject of each row, where only different ones are independent. The evidence
        then comes from the groups' means, and from each group's own slope on y, of three features
        of a column, with variances that are shrunk across columns. It needs four groups, or three
        within which y varies. There is no ladder, so `sigma_y` and `n_basis` cannot go with it.
    nan_policy : {"raise", "omit", "keep"}
        "omit" leaves out the rows in which y, a covariate or the group is missing. A missing cell
        of X costs only its own column that row; with "keep" it is a value of its own.
    missing_value : number, optional
        A code, such as -127, that counts as NaN in X. There is a warning if y or a covariate has
        it too, and if a code that was not declared decides the strongest hits.
    multiscale : bool
        Whether to join the tests at a ladder of bandwidths, which finds weak lines and fine
        patterns. Otherwise each side has just the bandwidth of the statistic.
    sigma_y : float, optional
        The bandwidth of a quantity, in its own units. The test is then at that one scale.
    n_basis : int, optional
        The most features of a quantity's kernel. The default of 256 keeps that of up to three
        columns exact. A lower rank is quicker, and the p-values stay valid.
    separately : bool
        Whether to test against each column of y alone or, for one column of classes, against each
        class and the rest. The result's arrays are then (d, targets).
    progress : bool
        Show a tqdm bar for each pass over X.

    Returns
    -------
    HSICScreenResult
        Arrays `statistic`, `pvalue`, `qvalue` and `correlation`, and `to_frame()`. A constant
        column gets 0 and a p-value of 1.

    References
    ----------
    Song, Smola, Gretton, Bedo and Borgwardt (2012), Feature selection via dependence maximization.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> X = np.random.default_rng(0).normal(size=(300, 1000))
    >>> screen = fasthsic.hsic_screen(X, X[:, 7] ** 2 + np.sin(2 * X[:, 42]))
    >>> np.flatnonzero(screen.qvalue < 0.01).tolist()
    [7, 42]
    """
    check_flag(progress, "progress")
    multiscale = check_flag(multiscale, "multiscale") and sigma_y is None
    rank = 0 if n_basis is None else check_count(n_basis, "n_basis")
    options = Options(
        task,
        categorical,
        nan_policy,
        missing_value,
        None if sigma_y is None else check_positive(sigma_y, "sigma_y"),
        WITH_KEEP,
    )
    separately = check_flag(separately, "separately")
    if groups is not None and (sigma_y is not None or rank):
        raise ValueError(
            "sigma_y and n_basis cannot go with groups, which take a few features of y"
        )
    return screen_of(
        X, y, covariates, groups, options, rank, multiscale, separately, progress, True
    )


def screen_of(
    X: object,
    y: object,
    covariates: object,
    groups: object,
    options: Options,
    rank: int = 0,
    multiscale: bool = True,
    separately: bool = False,
    progress: bool = False,
    examine_hits: bool = False,
) -> HSICScreenResult:
    """`hsic_screen` with checked options. `examine_hits` looks for undeclared codes in them."""
    batches: Iterable[Batch]
    if separately:
        several = Separately(X, y, covariates, groups, LEAST_ROWS, options)
        source, labels, batches = several.source, several.names, several.batches()
    else:
        source, target, task, *tables = read_problem(X, y, covariates, groups, LEAST_ROWS, options)
        labels, batches = None, [Batch([0], [target], [task], *tables)]
    count = len(labels or [None])
    require_memory(BYTES_A_TEST * source.d * count, f"a result of {source.d:,} x {count:,}")
    numbers: list[int] = []
    tasks, parts = set(), []
    for batch in batches:
        if batch.groups is None:
            adjustment = Covariates.of(batch.covariates)
            fit = partial(fit_target, covariates=adjustment, n_basis=rank, multiscale=multiscale)
            models, shared = _fitted(batch, fit, labels), adjustment.model if adjustment else None
            tests = partial(
                Screen, targets=[*models.values()], covariates=shared, multiscale=multiscale
            )
            if models and examine_hits:
                parts.append(run_examining(tests, source, progress))
            elif models:
                parts.append(tests(source).run(source, progress))
            numbers += models
        else:
            rows = GroupedRows(batch.groups, batch.covariates)
            if targets := _fitted(batch, rows.fit_target, labels):
                parts.append(screen_by_group(source, rows, [*targets.values()], progress))
            numbers += targets
        tasks.update(batch.tasks)
    if not numbers:
        with naming_target(labels if count == 1 else None, 0):
            raise determined(batch.targets[0], batch.covariates)
    if labels and len(numbers) < count:
        _report_determined(labels, numbers)

    def joined(field: str) -> np.ndarray:
        """With zeros for the targets that could not be tested."""
        found = np.concatenate([getattr(part, field) for part in parts])
        whole = np.zeros((count, source.d), found.dtype)
        whole[numbers] = found
        return whole.T if separately else whole[0]

    nulls = names_of(joined("null"))
    return HSICScreenResult(
        statistic=joined("statistic"),
        pvalue=np.exp(log_pvalue := joined("log_pvalue")),
        log_pvalue=log_pvalue,
        null=nulls if groups is None else np.full_like(nulls, "student"),
        task="mixed" if len(tasks) > 1 else tasks.pop(),
        names=None if source.labels is None else list(source.labels),
        sigma=joined("sigma"),
        sign=joined("sign"),
        targets=labels,
        n=joined("n"),
        correlation=joined("correlation"),
    )
