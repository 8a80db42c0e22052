"""The test of independence between two variables."""

from dataclasses import replace

from numpy.typing import ArrayLike

from fasthsic._gram.far_rows import for_u_statistic
from fasthsic._gram.kernel import Kernel, make_kernel, read_for_kernels
from fasthsic._gram.terms import LEAST_UNBIASED_ROWS
from fasthsic._input.options import Seed, check_choice, check_count, check_flag
from fasthsic._input.tables import Table
from fasthsic._methods.independence import gamma
from fasthsic._methods.independence.dependent_rows import dependent_rows_test, serial_pvalue
from fasthsic._methods.independence.multiscale import ladder_test
from fasthsic._methods.independence.one_scale import kernel_pair_test
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._methods.independence.row_order import (
    LEVEL,
    Rows,
    follows_order,
    rows_of,
    warn_if_most_are_omitted,
    warn_if_order_decides,
)
from fasthsic._nulls.resampling import Resampling
from fasthsic._system.threads import serial_blas

NULLS = ("auto", "pearson3", "spectral", "gamma", "permutation")
LEAST_ROWS = LEAST_UNBIASED_ROWS
AUTOMATIC = Resampling()


@serial_blas
def hsic_test(
    X: ArrayLike,
    Y: ArrayLike,
    sigma_x: float | None = None,
    sigma_y: float | None = None,
    *,
    kernel_x: str = "auto",
    kernel_y: str = "auto",
    null: str = "auto",
    n_resamples: int = 999,
    n_basis: int | None = None,
    rng: Seed = None,
    progress: bool = False,
    nan_policy: str = "raise",
    multiscale: bool = True,
    serial: bool | None = None,
    groups: ArrayLike | None = None,
) -> HSICTestResult:
    """Test whether X and Y are independent.

    The statistic is the unbiased HSIC, ``sum(A * B) / (n (n - 3))`` for the U-centred Gram matrices
    A and B. The p-value is the chance of one as large when the rows of Y are shuffled. By
    default it is taken at five bandwidths on each side, and the p-values are joined into one.

    Parameters
    ----------
    X, Y : array_like of shape (n,) or (n, columns)
        At least four paired samples, one to a row: numbers, class labels, or a data frame of both.
    sigma_x, sigma_y : float, optional
        Bandwidths on the data as given. By default each column is standardised, and the bandwidth
        is the median non-zero distance, or a quarter of the 90th percentile if that is larger.
    kernel_x, kernel_y : {"auto", "gaussian", "laplacian", "linear", "delta", "precomputed"}
        As for `hsic`.
    null : {"auto", "pearson3", "spectral", "gamma", "permutation"}
        "auto" is analytic where that is accurate, and exact or resampled where it is not.
        "pearson3" fits three moments of the permutation null, and "spectral" is its large-sample
        limit. "gamma" is the approximation of Gretton et al. for the statistic ``tr(KHLH) / n``;
        it needs six rows, and rejects too often at small levels.
    n_resamples : int
        The number of permutations; for "auto", the most that it draws.
    n_basis : int, optional
        Test with Nystrom kernels of this rank. By default kernels are exact up to 50,000 rows
        (fewer with many columns or with permutations), and past that of rank 100 unless they have
        an exact form in linear time. For the ladder, a few columns are put in 1,024 bins
        past 8,000 rows.
    rng : int or numpy.random.Generator, optional
        Seeds the permutations. Without it "auto" uses a fixed seed, and "permutation" a new one.
    progress : bool
        Show a bar while permutations run. It needs tqdm.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the rows in which X or Y has a missing cell: NaN, None, NA or a mask.
        It warns if those are over half.
    multiscale : bool
        Test at 3, 1, 1/3, 1/9 and 1/27 times the default bandwidths, and further down in tight
        clusters of several columns. With False, a given sigma or a given `null`, there is one
        bandwidth on each side.
    serial : bool, optional
        True for rows in time order, and False for independent ones. By default they are taken to be
        independent, with a warning where their order says otherwise and that would matter.
    groups : array_like of shape (n,), optional
        For repeated measures, the subject of each row. Only different subjects must be independent.

    Returns
    -------
    HSICTestResult
        With `statistic`, `pvalue`, `log_pvalue`, and the `n`, `null`, `sigma_x`, `sigma_y` and
        `n_basis` that were used. Of a ladder, all but the p-value are those of the strongest
        `rung`. If either variable is constant, the statistic is 0 and the p-value 1.

    References
    ----------
    Gretton, Fukumizu, Teo, Song, Schoelkopf and Smola (2008), A kernel statistical test of
    independence.

    Song, Smola, Gretton, Bedo and Borgwardt (2012), Feature selection via dependence maximization.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
    >>> fasthsic.hsic_test(x, x**2 + noise).pvalue < 1e-6
    True
    >>> fasthsic.hsic_test(x, noise).pvalue > 0.05
    True
    """
    check_choice(null, "null", NULLS)
    resampling = Resampling.checked(null, n_resamples, rng, progress)
    if n_basis is not None:
        n_basis = check_count(n_basis, "n_basis")
    least_rows = gamma.LEAST_ROWS if null == "gamma" else LEAST_ROWS
    multiscale = (
        check_flag(multiscale, "multiscale") and null == "auto" and sigma_x is sigma_y is None
    )
    arguments, names = {"X": X, "Y": Y}, {"X": kernel_x, "Y": kernel_y}
    if groups is not None:
        arguments["groups"], names["groups"] = groups, "delta"
    tables, kept = read_for_kernels(arguments, names, least_rows, nan_policy)
    if kept is not None:
        warn_if_most_are_omitted(len(kept), rows_of(Y))
    rows = Rows.checked(serial, None if groups is None else tables[2])
    if rows.are_dependent and null not in ("auto", "spectral"):
        raise ValueError(
            f'null="{null}" takes the rows to be independent, so it cannot go with serial or groups'
        )
    x = make_kernel(tables[0], sigma_x, kernel_x, fitting=True, suffix="_x")
    y = make_kernel(tables[1], sigma_y, kernel_y, fitting=True, suffix="_y")
    return pair_test((tables[0], tables[1]), rows, (x, y), null, resampling, n_basis, multiscale)


def pair_test(
    tables: tuple[Table, Table],
    rows: Rows,
    kernels: tuple[Kernel, Kernel] | None = None,
    null: str = "auto",
    resampling: Resampling = AUTOMATIC,
    n_basis: int | None = None,
    multiscale: bool = True,
) -> HSICTestResult:
    """`hsic_test` on checked arguments. The kernels are the tables' default ones unless given."""
    x, y = kernels or (make_kernel(table, fitting=True) for table in tables)
    pair = (x, y) if n_basis or null == "gamma" else (for_u_statistic(x), for_u_statistic(y))
    if multiscale:
        result = ladder_test(*pair, resampling, n_basis)
    else:
        result = kernel_pair_test(*pair, null, resampling, n_basis)
    if rows.are_dependent:
        result = dependent_rows_test(x, y, rows, result, multiscale, n_basis)
    elif rows.serial is None and result.pvalue <= LEVEL and follows_order(x) and follows_order(y):
        warn_if_order_decides(result.pvalue, tables, lambda: serial_pvalue(x, y, result))
    return replace(result, n=x.n)
