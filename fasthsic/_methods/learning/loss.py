"""HSIC = tr(KHLH) / (n - 1)^2 with its gradient: the options, and the default bandwidth's part.

`_gram/gradients.py` has the gradient at constant bandwidths.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._gram.far_rows import for_u_statistic
from fasthsic._gram.gradients import (
    Estimator,
    Loss,
    LossKernel,
    hsic_and_gradients,
    small_batch_gradients,
)
from fasthsic._gram.gradients import Gradient as Gradient
from fasthsic._gram.kernel import make_kernel, read_for_kernels
from fasthsic._gram.terms import estimate, least_rows_of
from fasthsic._input.options import check_choice, check_count, check_flag, check_positive
from fasthsic._system.threads import serial_blas

MOVING_KERNELS = ("gaussian", "linear")


def _estimator(normalize: bool, unbiased: bool) -> Estimator:
    return Estimator(check_flag(normalize, "normalize"), check_flag(unbiased, "unbiased"))


def _keep_scale(gradient: Gradient, rows: np.ndarray) -> None:
    """Take from the gradient g, in place, its part along the centred rows c: c <g, c> / <c, c>.

    A default bandwidth follows the rows' scale, so the value does not change along c. The gradient
    at a constant bandwidth says that it does, and each step would shrink the rows.
    """
    if gradient is None:
        return
    rows = rows.reshape(gradient.shape)
    centred = np.subtract(rows, rows[0], dtype=np.result_type(rows, gradient))
    centred -= np.einsum("ij->j", centred) / len(rows)
    # Not BLAS's dot, whose rounding depends on its threads.
    if not 1e-20 < (norm := np.einsum("ij,ij", centred, centred)) < 1e20:
        centred /= np.abs(centred).max() or 1  # so that no square overflows or vanishes
        norm = np.einsum("ij,ij", centred, centred) or 1
    centred *= np.einsum("ij,ij", gradient, centred) / norm
    gradient -= centred


@serial_blas
def hsic_loss(
    X: ArrayLike,
    residual: ArrayLike,
    sigma_x: float | None = None,
    sigma_residual: float | None = None,
    *,
    kernel_x: str = "auto",
    kernel_residual: str = "gaussian",
    normalize: bool = False,
    unbiased: bool = False,
    n_basis: int | None = None,
) -> tuple[float, np.ndarray]:
    """``hsic(X, residual)`` and its gradient in the residual, in memory linear in n.

    With Gaussian L, the gradient in row i at a given bandwidth is
    ``2 / ((n - 1) sigma_residual)^2 * sum_j (HKH)[i, j] L[i, j] (residual[j] - residual[i])``.

    Parameters
    ----------
    X : array_like of shape (n,) or (n, columns)
        Numbers, class labels, or a data frame of both.
    residual : array_like of shape (n,) or (n, columns)
        Numbers.
    sigma_x, sigma_residual : float, optional
        Bandwidths; the default is `median_sigma`. With the default the value ignores the residual's
        scale, and the gradient loses its part along the centred residual. It is the value's exact
        derivative only with a given `sigma_residual`, so give one to a line search.
    kernel_x : str
        Any kernel of `hsic`.
    kernel_residual : {"gaussian", "linear"}
    normalize : bool
        Take `nhsic` in place of `hsic`.
    unbiased : bool
        As for `hsic`.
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
    check_choice(kernel_residual, "kernel_residual", MOVING_KERNELS)
    estimator = _estimator(normalize, unbiased)
    (x, r), _ = read_for_kernels(
        {"X": X, "residual": residual}, {"X": kernel_x}, least_rows_of(unbiased), keep_float32=True
    )
    r.only_numbers()
    moving = make_kernel(r, sigma_residual, kernel_residual, suffix="_residual")
    fixed = make_kernel(x, sigma_x, kernel_x, suffix="_x")
    if unbiased:
        moving, fixed = for_u_statistic(moving), fixed if n_basis else for_u_statistic(fixed)
    sides = LossKernel(fixed, n_basis), LossKernel(moving)
    value, _, found = hsic_and_gradients(*sides, estimator=estimator)
    gradient = np.asarray(found, np.float64)
    if sigma_residual is None and kernel_residual == "gaussian":
        _keep_scale(gradient, r.numbers)
    return value, gradient[:, 0] if len(np.shape(residual)) == 1 else gradient


class LossOptions(NamedTuple):
    """Of a loss in two arguments, x and y."""

    sigmas: tuple[float | None, float | None] = (None, None)
    kernels: tuple[str, str] = ("gaussian", "gaussian")
    normalize: bool = False
    unbiased: bool = False

    def check(self) -> None:
        _estimator(self.normalize, self.unbiased)
        for side, sigma, kernel in zip("xy", self.sigmas, self.kernels, strict=True):
            check_choice(kernel, f"kernel_{side}", (*MOVING_KERNELS, "delta"))
            if sigma is not None:
                check_positive(sigma, f"sigma_{side}")
                if kernel != "gaussian":
                    raise ValueError(
                        f"sigma_{side} is given, but the {kernel} kernel has no bandwidth"
                    )


def two_sided_loss(
    x: np.ndarray, y: np.ndarray, options: LossOptions, move_x: bool, move_y: bool
) -> Loss:
    """The loss under checked options, and the (n, columns) gradient of each array that moves.

    Class labels do not move.
    """
    moves = move_x and options.kernels[0] != "delta", move_y and options.kernels[1] != "delta"
    loss = _at_constant_bandwidths(x, y, options, moves)
    gradients = loss.gradient_x, loss.gradient_y
    for k, rows in enumerate((x, y)):
        if options.sigmas[k] is None and options.kernels[k] == "gaussian":
            _keep_scale(gradients[k], rows)
    return loss


def _at_constant_bandwidths(
    x: np.ndarray, y: np.ndarray, options: LossOptions, moves: tuple[bool, bool]
) -> Loss:
    sigmas, names = options.sigmas, options.kernels
    estimator = Estimator(options.normalize, options.unbiased)
    if names == ("gaussian", "gaussian") and (
        found := small_batch_gradients(x, y, sigmas, moves, estimator)
    ):
        return found
    tables, _ = read_for_kernels(
        {"x": x, "y": y},
        {"x": names[0], "y": names[1]},
        least_rows_of(options.unbiased),
        keep_float32=True,
    )
    with serial_blas:
        left = make_kernel(tables[0], sigmas[0], names[0], suffix="_x")
        right = make_kernel(tables[1], sigmas[1], names[1], suffix="_y")
        if options.unbiased:
            left, right = for_u_statistic(left), for_u_statistic(right)
        if not any(moves):
            return Loss(estimate(left, right, options.unbiased, options.normalize), None, None)
        return hsic_and_gradients(LossKernel(left), LossKernel(right), *moves, estimator)
