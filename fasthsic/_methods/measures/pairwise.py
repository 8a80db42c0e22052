"""Measures of dependence between two variables. `_gram/terms.py` has their formulas."""

import math
import warnings

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._gram import routes
from fasthsic._gram.far_rows import for_u_statistic
from fasthsic._gram.kernel import make_kernel, make_kernel_pair, read_for_kernels
from fasthsic._gram.nystrom import EXACT, cross_product, factorize
from fasthsic._gram.small_inputs import small_gaussians
from fasthsic._gram.terms import TileTerms, estimate, estimate_from, least_rows_of
from fasthsic._input.options import check_count, check_flag
from fasthsic._input.paired import read_tables
from fasthsic._system.threads import serial_blas

MOST_AUTOMATIC_RANK = 1000
AUTO, RAISE = "auto", "raise"


def _estimate(
    X: ArrayLike,
    Y: ArrayLike,
    sigmas: tuple[float | None, float | None],
    kernels: tuple[str, str],
    unbiased: bool,
    n_basis: int | None,
    nan_policy: str,
    normalised: bool,
) -> float:
    least_rows = least_rows_of(check_flag(unbiased, "unbiased"))
    if n_basis is not None:
        n_basis = check_count(n_basis, "n_basis")
    # By identity, since an option may be an array, which is for the general route to refuse.
    is_plain = kernels[0] is kernels[1] is AUTO and nan_policy is RAISE and n_basis is None
    if is_plain and (grams := small_gaussians(X, Y, sigmas, routes.MEASURE)):
        return estimate_from(TileTerms(*grams), len(grams[0].rows), unbiased, normalised)
    with serial_blas:
        x, y = make_kernel_pair(X, Y, sigmas, kernels, least_rows=least_rows, nan_policy=nan_policy)
        if unbiased and n_basis is None:
            x, y = for_u_statistic(x), for_u_statistic(y)
        return estimate(x, y, unbiased, normalised, n_basis)


def hsic(
    X: ArrayLike,
    Y: ArrayLike,
    sigma_x: float | None = None,
    sigma_y: float | None = None,
    *,
    kernel_x: str = "auto",
    kernel_y: str = "auto",
    unbiased: bool = False,
    n_basis: int | None = None,
    nan_policy: str = "raise",
) -> float:
    """The Hilbert-Schmidt Independence Criterion, ``tr(KHLH) / (n - 1)^2``.

    K and L are the Gram matrices of X and Y, and ``H = I - 11'/n``. The result is exact, in
    memory linear in n.

    Parameters
    ----------
    X, Y : array_like of shape (n,) or (n, columns)
        Paired samples, one to a row: numbers, class labels, or a data frame of both.
    sigma_x, sigma_y : float, optional
        Bandwidths of Gaussian and Laplacian kernels. The default is `median_sigma`.
    kernel_x, kernel_y : {"auto", "gaussian", "laplacian", "linear", "delta", "precomputed"}
        "auto" is Gaussian for numbers, and delta for strings and categoricals. In a table with c
        columns of labels, each in which two rows differ multiplies the Gaussian by (1 - 1 / c)^2.
    unbiased : bool
        Use the U-statistic of Song et al. (2012), which needs four rows and can be negative.
    n_basis : int, optional
        Approximate each kernel, but for delta, by a Nystrom kernel of this rank. That takes time
        linear in n at any dimension; finding a default bandwidth in several columns does not.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the rows in which X or Y has a missing cell: NaN, None, NA or a mask.

    Returns
    -------
    float
        0 if either variable is constant.

    References
    ----------
    Gretton, Bousquet, Smola and Schoelkopf (2005), Measuring statistical dependence with
    Hilbert-Schmidt norms.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> x = np.linspace(-1, 1, 200)
    >>> round(fasthsic.hsic(x, x**2), 4)
    0.033
    """
    sigmas, kernels = (sigma_x, sigma_y), (kernel_x, kernel_y)
    return _estimate(X, Y, sigmas, kernels, unbiased, n_basis, nan_policy, normalised=False)


def nhsic(
    X: ArrayLike,
    Y: ArrayLike,
    sigma_x: float | None = None,
    sigma_y: float | None = None,
    *,
    kernel_x: str = "auto",
    kernel_y: str = "auto",
    unbiased: bool = False,
    n_basis: int | None = None,
    nan_policy: str = "raise",
) -> float:
    """Normalised HSIC, ``HSIC(X, Y) / sqrt(HSIC(X, X) HSIC(Y, Y))``.

    Parameters
    ----------
    X, Y, sigma_x, sigma_y, kernel_x, kernel_y, unbiased, n_basis, nan_policy
        As for `hsic`.

    Returns
    -------
    float
        From 0 to 1, or from -1 if unbiased. It is 0 where a variable's own HSIC is 0.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> x = np.linspace(-1, 1, 200)
    >>> round(fasthsic.nhsic(x, 3 * x + 1), 6)
    1.0
    """
    sigmas, kernels = (sigma_x, sigma_y), (kernel_x, kernel_y)
    return _estimate(X, Y, sigmas, kernels, unbiased, n_basis, nan_policy, normalised=True)


@serial_blas
def median_sigma(X: ArrayLike, *, nan_policy: str = "raise") -> float:
    """The exact median of all n^2 Euclidean distances between rows, the diagonal's included.

    Parameters
    ----------
    X : array_like of shape (n,) or (n, columns)
        Numbers, one sample to a row.
    nan_policy : {"raise", "omit"}
        As for `hsic`.

    Returns
    -------
    float
        Where the median is 0, the median of the non-zero distances; 1 if there are none.

    Examples
    --------
    >>> import fasthsic
    >>> fasthsic.median_sigma([0, 1, 3, 7])
    2.5
    """
    (table,), _ = read_tables({"X": X}, nan_policy=nan_policy, keep_float32=True)
    sigma = make_kernel(table, name="gaussian").sigma
    assert sigma is not None
    return sigma


@serial_blas
def nystrom_factor(
    X: ArrayLike, sigma: float | None = None, *, kernel: str = "auto", n_basis: int | None = None
) -> np.ndarray:
    """A factor F of the centred, normalised kernel: ``F @ F.T`` is about ``HKH / |HKH|_F``.

    F is scaled after centring so that ``|F'F|_F = 1``, and NHSIC between two variables is
    ``|F'G|_F^2``. Landmarks are chosen adaptively and deterministically.

    Parameters
    ----------
    X, sigma, kernel
        As for `hsic`.
    n_basis : int, optional
        The number of columns, up to n; those past the kernel's rank are 0. By default there are as
        many as make the factor exact to rounding, up to 1,000, with a warning if that is too few.

    Returns
    -------
    ndarray of shape (n, b)
        All zeros for a constant variable.

    References
    ----------
    Yamada et al. (2018), Ultra high-dimensional nonlinear feature selection for big biological
    data.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> x = np.linspace(-1, 1, 200)
    >>> F, G = fasthsic.nystrom_factor(x), fasthsic.nystrom_factor(x**2)
    >>> bool(np.isclose(np.sum((F.T @ G) ** 2), fasthsic.nhsic(x, x**2)))
    True
    """
    rank = MOST_AUTOMATIC_RANK if n_basis is None else check_count(n_basis, "n_basis")
    (table,), _ = read_for_kernels({"X": X}, {"X": kernel})
    factor = factorize(make_kernel(table, sigma, kernel), rank)
    matrix = factor.matrix
    if n_basis is None and matrix.shape[1] == rank and factor.lost > EXACT:
        warnings.warn(
            f"{rank} columns leave out {factor.lost:.1e} of the kernel's trace; choose n_basis",
            stacklevel=3,
        )
    if matrix.size:
        matrix /= np.abs(matrix[:, 0]).max()
        matrix /= math.sqrt(np.linalg.norm(cross_product(matrix, matrix)))
    missing = (1 if n_basis is None else min(rank, len(matrix))) - matrix.shape[1]
    return np.pad(matrix, ((0, 0), (0, missing))) if missing > 0 else matrix
