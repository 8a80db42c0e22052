"""The analytic null that a result carries: Pearson III in the bulk, the spectrum in the far tail.

`_native/nulls/moments.pyx` has the formulas, and gives ladders and screens the same p-values
without making these objects.
"""

from collections.abc import Callable

from fasthsic._native.nulls.moments import Moments as Moments
from fasthsic._native.nulls.moments import moments_of, spectrum_of
from fasthsic._native.nulls.moments import smooth_log_pvalues as smooth_log_pvalues
from fasthsic._native.nulls.summary import KernelSummary
from fasthsic._nulls.choice import is_far
from fasthsic._nulls.distributions import FarTail, Gamma, Spectral


def pearson3_of(moments: Moments) -> Gamma:
    return Gamma.from_moments(0.0, moments.deviation, moments.skewness)


def analytic_null(
    statistic: float, moments: Moments, spectral: Callable[[], Spectral]
) -> Gamma | FarTail:
    """The null to report for this statistic. `spectral` is called only in the far tail."""
    pearson3 = pearson3_of(moments)
    if not is_far(pearson3.log_tail(statistic)):
        return pearson3
    return FarTail(pearson3, spectral(), moments.effective_rows, not moments.rough)


def name_of(null: Gamma | FarTail) -> str:
    return "spectral" if isinstance(null, FarTail) else "pearson3"


class PermutationNull:
    """Of `unit` times sum(A * B), when the rows of B are shuffled. Neither matrix may be 0."""

    def __init__(self, n: int, x: KernelSummary, y: KernelSummary, unit: float = 1.0) -> None:
        self._x, self._y = x, y
        found = moments_of(n, x, y)
        self.moments = found._replace(deviation=unit * found.deviation)

    def spectral(self) -> Spectral:
        found = spectrum_of(self._x, self._y)
        return Spectral(self.moments.deviation, found.triangles, found.leading_x, found.leading_y)

    def analytic(self, statistic: float) -> Gamma | FarTail:
        return analytic_null(statistic, self.moments, self.spectral)
