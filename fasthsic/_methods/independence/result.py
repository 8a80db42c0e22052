"""The result of a test."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._nulls.distributions import NO_EVIDENCE, Distribution, Resampled

if TYPE_CHECKING:
    from fasthsic._methods.selection.screen import HSICScreenResult


@dataclass(frozen=True)
class HSICTestResult:
    """The outcome of a test of independence.

    Attributes
    ----------
    statistic : float
        Large values speak against independence.
    pvalue : float
    log_pvalue : float
        The natural logarithm of the p-value, which stays finite where `pvalue` underflows to 0.
    null : str
        The null distribution that was used; never "auto".
    sigma_x, sigma_y : float or None
        The bandwidths, or None for a kernel that has none. A default one is on the scale of
        standardised columns.
    n_basis : int or None
        The rank of the Nystrom kernels, or the number of bins that several columns were put
        in; None if the kernels were exact.
    rung : (float, float) or None
        Where a ladder of bandwidths was tested, the strongest pair, in multiples of the defaults.
        The p-value is then the whole ladder's, and all the rest describes this pair.
    n : int
        The rows that were used. It is None in a result that version 0.2.0 or earlier pickled.
    columns : HSICScreenResult or None
        From `mmd_test`, the test of each column alone: which of them differ.
    """

    statistic: float
    pvalue: float
    log_pvalue: float
    null: str
    sigma_x: float | None
    sigma_y: float | None
    n_basis: int | None
    distribution: Distribution = field(repr=False, compare=False)
    rung: tuple[float, float] | None = None
    n: int | None = None
    columns: "HSICScreenResult | None" = field(default=None, repr=False, compare=False)

    @classmethod
    def under(
        cls,
        distribution: Distribution,
        statistic: float,
        null: str,
        sigmas: tuple[float | None, float | None] = (None, None),
        n_basis: int | None = None,
    ) -> Self:
        """The result of observing `statistic` under this null distribution."""
        log_pvalue = min(float(distribution.log_tail(statistic)), 0.0)
        pvalue = math.exp(log_pvalue)
        if isinstance(distribution, Resampled):  # a ratio of counts, to the last bit
            pvalue = round(pvalue * (total := 1 + len(distribution.statistics))) / total
        return cls(float(statistic), pvalue, log_pvalue, null, *sigmas, n_basis, distribution)

    @classmethod
    def without_evidence(
        cls, null: str, sigmas: tuple[float | None, float | None], n_basis: int | None = None
    ) -> Self:
        """The result where the statistic is 0 under every permutation."""
        return cls.under(NO_EVIDENCE, 0.0, "exact" if null == "auto" else null, sigmas, n_basis)

    def null_tail(self, statistic: ArrayLike) -> np.ndarray:
        """The p-value that each given value of the statistic would have had.

        Differences over a grid are the null's probabilities, for a histogram or a density.
        """
        logs: Any = self.distribution.log_tail(np.asarray(statistic, np.float64))
        return np.exp(logs)


def with_log_pvalue(
    result: HSICTestResult, log_pvalue: float, rung: tuple[float, float] | None = None
) -> HSICTestResult:
    """The result with a p-value that its own null does not give, such as a joined one."""
    pvalue = math.exp(log_pvalue)
    return replace(result, pvalue=pvalue, log_pvalue=log_pvalue, rung=rung or result.rung)
