"""The picture of one test."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._methods.printing import pvalue_text
from fasthsic._nulls.distributions import Resampled
from fasthsic.plot._canvas import MUTED, axes, check_result

SHOWN_TAIL = 1e-3
BINS = 80


def _null_bins(result: HSICTestResult) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities and edges of bins that hold all of the null but its far tails."""
    if isinstance(result.distribution, Resampled):
        statistics = result.distribution.statistics
        statistics = statistics if len(statistics) else np.array([result.statistic])
        counts, edges = np.histogram(statistics, min(BINS, math.isqrt(len(statistics))))
        return counts / len(statistics), edges
    # The null may have any scale, so bracket it among powers of ten and then close in.
    powers = 10.0 ** np.arange(-80, 80)
    edges = np.concatenate([-powers[::-1], powers])
    for _ in range(3):
        tail = result.null_tail(edges)
        first = max(int(np.argmax(tail < 1 - SHOWN_TAIL)) - 1, 0)
        last = max(int(np.argmax(tail < SHOWN_TAIL)), first + 1)
        edges = np.linspace(edges[first], edges[last], BINS + 1)
    return np.maximum(-np.diff(result.null_tail(edges)), 0), edges


def null_distribution(result: HSICTestResult, *, ax: Any = None) -> Any:
    """The density of a test's statistic under independence, with the value that was observed.

    A value so far out that the null would shrink to a line is shown by an arrow at the edge. Where
    several bandwidths were tested it shows the strongest, which the title names.

    Parameters
    ----------
    result : HSICTestResult
        What a test returned.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> import numpy as np, fasthsic, fasthsic.plot
    >>> x, y = np.random.default_rng(0).normal(size=(2, 100))
    >>> ax = fasthsic.plot.null_distribution(fasthsic.hsic_test(x, y))
    """
    check_result(result, HSICTestResult, "a test such as hsic_test")
    ax, (shares, edges) = axes(ax), _null_bins(result)
    ax.stairs(shares / np.diff(edges), edges, fill=True, color=MUTED, label=f"null: {result.null}")
    label = f"observed: {result.statistic:.3g}, p = {pvalue_text(result.log_pvalue)}"
    if result.rung:
        x, y = (Fraction(multiple).limit_denominator() for multiple in result.rung)
        ax.set_title(f"at {x} and {y} times the default bandwidths", fontsize="medium")
        label = label.replace("p ", "joined p ")
    span = edges[-1] - edges[0]
    if result.statistic <= edges[-1] + 3 * span:
        ax.axvline(result.statistic, color="C3", label=label)
    else:
        ax.plot(0.97, 0.05, ">", color="C3", markersize=9, label=label, transform=ax.transAxes)
    ax.legend(loc="upper right", fontsize="small", framealpha=1)
    ax.ticklabel_format(axis="x", scilimits=(-2, 4))
    ax.set(xlabel="statistic", ylabel="density")
    return ax
