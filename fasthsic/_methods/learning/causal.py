"""Which of two variables causes the other, by which leaves the more independent noise.

The score is log p(x, noise of y on x) - log p(y, noise of x on y), with p from `hsic_test`: the
method of additive noise models (Hoyer, Janzing, Mooij, Peters and Schoelkopf 2009).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._input.paired import read_tables
from fasthsic._methods.independence.pairwise import hsic_test
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._methods.learning.changing_spread import scaled_residuals
from fasthsic._methods.learning.regression import FOLDS, held_out_residuals, tame_rows
from fasthsic._methods.printing import Printed, Summary, pvalue_text
from fasthsic._system.threads import serial_blas

LEVEL = 0.05  # at which a direction's model is rejected


@dataclass(frozen=True, repr=False)
class CausalDirectionResult(Printed):
    """The likelier direction between two variables, and the evidence for it.

    Attributes
    ----------
    cause : {"x", "y"}
    score : float
        ``x_to_y.log_pvalue - y_to_x.log_pvalue``. It is positive for "x", and near 0 where the
        data cannot tell.
    x_to_y, y_to_x : HSICTestResult
        The test of each direction's noise against its input, under the better of the two models. A
        small p-value rejects that direction.
    """

    cause: str
    score: float
    x_to_y: HSICTestResult
    y_to_x: HSICTestResult

    @property
    def conclusive(self) -> bool:
        """Whether exactly one direction's model was rejected, at 0.05."""
        return (self.x_to_y.pvalue < LEVEL) != (self.y_to_x.pvalue < LEVEL)

    def _summary(self) -> Summary:
        tests = self.x_to_y, self.y_to_x
        title = "Causal direction: " + ("x -> y" if self.cause == "x" else "y -> x")
        notes = []
        if not self.conclusive:
            title += ", but not conclusive"
            if self.x_to_y.pvalue < LEVEL:
                notes.append("Neither model fits, as with a common cause or noise of another kind.")
            else:
                notes.append("Both models fit, as with few rows, or a line with Gaussian noise.")
        columns = {
            "model": ["x -> y", "y -> x"],
            "pvalue": [pvalue_text(test.log_pvalue) for test in tests],
            "rejected": ["yes" if test.pvalue < LEVEL else "no" for test in tests],
        }
        return Summary(title, columns, {"model", "rejected"}, notes)


def _test_noise(cause: np.ndarray, effect: np.ndarray) -> HSICTestResult:
    """The test of the better of two models: additive noise, and noise of a changing spread."""
    # Sorted rows give folds that each cover the cause's range, whatever order the rows came in.
    order = np.lexsort([*effect.T, *cause.T])
    cause, effect = cause[order], effect[order]
    tests = [
        hsic_test(cause, model(cause, effect), serial=False)
        for model in (held_out_residuals, scaled_residuals)
    ]
    return max(tests, key=lambda test: test.log_pvalue)


@serial_blas
def causal_direction(
    x: ArrayLike, y: ArrayLike, *, nan_policy: str = "raise"
) -> CausalDirectionResult:
    """Whether x -> y or y -> x leaves the more independent noise.

    Each direction keeps the better of two models: ``y = f(x) + noise``, and
    ``y = f(x) + g(x) noise`` for a spread that follows the cause. The functions are Gaussian kernel
    expansions. Every residual comes from a fit that did not see its row, so overfitting earns
    nothing, and `hsic_test` compares the residuals with the input. Rows with a wild value, such as
    -9999, are left out. The answer assumes that one variable does cause the other, with no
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
        With `cause` ("x" or "y"), `conclusive`, `score`, and the tests `x_to_y` and `y_to_x`.
        Swapping the arguments swaps the answer.

    References
    ----------
    Mooij, Janzing, Peters and Schoelkopf (2009), Regression by dependence minimization and its
    application to causal inference in additive noise models.

    Immer, Schultheiss, Vogt, Schoelkopf, Buehlmann and Marx (2023), On the identifiability and
    estimation of causal location-scale noise models.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> x, noise = np.random.default_rng(0).uniform(-1, 1, size=(2, 300))
    >>> fasthsic.causal_direction(x, 3 * x**3 + noise).cause
    'x'
    """
    tables, _ = read_tables({"x": x, "y": y}, 2 * FOLDS, nan_policy)
    left, right = (table.only_numbers() for table in tables)
    tame = tame_rows(left) & tame_rows(right)
    if np.count_nonzero(tame) >= max(2 * FOLDS, len(left) / 2):
        left, right = left[tame], right[tame]
    for name, numbers in (("x", left), ("y", right)):
        if (numbers == numbers[0]).all():
            raise ValueError(f"{name} is constant, so it is neither a cause nor an effect")
    if np.array_equal(left, right):
        raise ValueError("x and y are the same, so neither is the cause of the other")
    forward, backward = _test_noise(left, right), _test_noise(right, left)
    score = forward.log_pvalue - backward.log_pvalue
    # Resampled p-values can tie. The statistics, and then the data, settle that symmetrically.
    lead = score or backward.statistic - forward.statistic
    x_leads = lead > 0 if lead else (left.shape, left.tobytes()) < (right.shape, right.tobytes())
    return CausalDirectionResult("x" if x_leads else "y", score, forward, backward)
