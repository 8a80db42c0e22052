"""Which of two variables causes the other, under an additive-noise model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._input.paired import read_tables
from fasthsic._methods.independence.pairwise import hsic_test
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._methods.learning.loss import numbers_of
from fasthsic._methods.learning.regression import FOLDS, held_out_residuals
from fasthsic._system.threads import serial_blas


@dataclass(frozen=True)
class CausalDirectionResult:
    """The likelier direction between two variables, and the evidence for it.

    Attributes
    ----------
    cause : {"x", "y"}
    score : float
        ``x_to_y.log_pvalue - y_to_x.log_pvalue``. It is positive for "x", and near 0 where the
        data cannot tell.
    x_to_y, y_to_x : HSICTestResult
        The test of each model's residual against its input. A small p-value rejects that model.
    """

    cause: str
    score: float
    x_to_y: HSICTestResult
    y_to_x: HSICTestResult


def _test_additive_noise(cause: np.ndarray, effect: np.ndarray) -> HSICTestResult:
    # Sorted rows give folds that each cover the cause's range, whatever order the rows came in.
    order = np.lexsort([*effect.T, *cause.T])
    return hsic_test(cause[order], held_out_residuals(cause[order], effect[order]))


@serial_blas
def causal_direction(
    x: ArrayLike, y: ArrayLike, *, nan_policy: str = "raise"
) -> CausalDirectionResult:
    """Whether ``y = f(x) + noise`` or ``x = g(y) + noise`` has the more independent noise.

    Each function is a Gaussian kernel expansion fitted by minimising HSIC. Every residual comes
    from a fit that did not see its row, so overfitting earns nothing, and `hsic_test` compares the
    residuals with the input. The answer assumes that one variable does cause the other, with no
    confounder; a linear relation with Gaussian noise fits both ways.

    Parameters
    ----------
    x, y : array_like of shape (n,) or (n, columns)
        At least ten paired samples of numbers, one to a row.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the rows in which x or y has a missing cell: NaN, None, NA or a mask.

    Returns
    -------
    CausalDirectionResult
        With `cause` ("x" or "y"), `score`, and the tests `x_to_y` and `y_to_x`. Swapping the
        arguments swaps the answer.

    References
    ----------
    Mooij, Janzing, Peters and Schoelkopf (2009), Regression by dependence minimization and its
    application to causal inference in additive noise models.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> x, noise = np.random.default_rng(0).uniform(-1, 1, size=(2, 300))
    >>> fasthsic.causal_direction(x, 3 * x**3 + noise).cause
    'x'
    """
    tables, _ = read_tables({"x": x, "y": y}, 2 * FOLDS, nan_policy)
    for table in tables:
        if (numbers_of(table) == table.numbers[0]).all():
            raise ValueError(f"{table.name} is constant, so it is neither a cause nor an effect")
    left, right = (table.numbers for table in tables)
    if np.array_equal(left, right):
        raise ValueError("x and y are the same, so neither is the cause of the other")
    forward, backward = _test_additive_noise(left, right), _test_additive_noise(right, left)
    score = forward.log_pvalue - backward.log_pvalue
    # Resampled p-values can tie. The statistics, and then the data, settle that symmetrically.
    lead = score or backward.statistic - forward.statistic
    x_leads = lead > 0 if lead else (left.shape, left.tobytes()) < (right.shape, right.tobytes())
    return CausalDirectionResult("x" if x_leads else "y", score, forward, backward)
