"""HSIC with its gradient."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._gram.gradients import (
    Gradient,
    Prepared,
    hsic_and_gradients,
    small_batch_gradients,
)
from fasthsic._gram.kernel import make_kernel
from fasthsic._input.options import check_count
from fasthsic._input.paired import read_tables
from fasthsic._input.tables import Table
from fasthsic._system.threads import serial_blas


def numbers_of(table: Table) -> np.ndarray:
    """Of an argument in which class labels make no sense."""
    if table.codes.size:
        raise TypeError(f"{table.name} must hold numbers, but it holds class labels")
    return table.numbers


@serial_blas
def hsic_loss(
    X: ArrayLike,
    residual: ArrayLike,
    sigma_x: float | None = None,
    sigma_residual: float | None = None,
    *,
    n_basis: int | None = None,
) -> tuple[float, np.ndarray]:
    """``hsic(X, residual)`` and its gradient in the residual, in memory linear in n.

    With Gaussian L, the gradient in row i is
    ``2 / ((n - 1) sigma_residual)^2 * sum_j (HKH)[i, j] L[i, j] (residual[j] - residual[i])``.

    Parameters
    ----------
    X : array_like of shape (n,) or (n, columns)
        Numbers, class labels, or a data frame of both.
    residual : array_like of shape (n,) or (n, columns)
        Numbers.
    sigma_x, sigma_residual : float, optional
        Bandwidths; the default is `median_sigma`. They count as constants in the gradient, so
        give `sigma_residual` when an optimiser compares values between calls.
    n_basis : int, optional
        Approximate the kernel of X by a Nystrom kernel of this rank. The residual's kernel stays
        exact, so the gradient is still the value's derivative. With one residual column and a
        given `sigma_x`, the time is then linear in n at any dimension.

    Returns
    -------
    value : float
    gradient : ndarray of float64, shaped as `residual`

    References
    ----------
    Mooij, Janzing, Peters and Schoelkopf (2009), Regression by dependence minimization and its
    application to causal inference in additive noise models.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> x = np.linspace(-1, 1, 200)
    >>> value, gradient = fasthsic.hsic_loss(x, x**2)
    >>> round(value, 4), gradient.shape
    (0.033, (200,))
    """
    if n_basis is not None:
        n_basis = check_count(n_basis, "n_basis")
    (x, r), _ = read_tables({"X": X, "residual": residual})
    numbers_of(r)
    moving = Prepared(make_kernel(r, sigma_residual, suffix="_residual"))
    fixed = Prepared(make_kernel(x, sigma_x, suffix="_x"), n_basis)
    value, _, gradient = hsic_and_gradients(fixed, moving)
    assert gradient is not None
    return value, gradient[:, 0] if len(np.shape(residual)) == 1 else gradient


def two_sided_loss(
    x: np.ndarray, y: np.ndarray, sigmas: tuple[Any, Any], move_x: bool, move_y: bool
) -> tuple[float, Gradient, Gradient]:
    """HSIC of two arrays of numbers, with the (n, columns) gradient of one or both.

    The caller has checked `sigmas`.
    """
    if found := small_batch_gradients(x, y, sigmas, move_x, move_y):
        return found
    (left, right), _ = read_tables({"x": x, "y": y})
    with serial_blas:
        return hsic_and_gradients(
            Prepared(make_kernel(left, sigmas[0], suffix="_x")),
            Prepared(make_kernel(right, sigmas[1], suffix="_y")),
            move_x,
            move_y,
        )
