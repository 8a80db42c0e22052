"""Pictures of results. Each draws on `ax`, or on a new figure, and returns the axes."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from fasthsic._input.opening import open_source
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._methods.measures.clustering import leaf_order, similarity_linkage
from fasthsic._methods.measures.matrix import nhsic_matrix
from fasthsic._methods.printing import column_name
from fasthsic._methods.selection.result import HSICLassoResult
from fasthsic._nulls.distributions import Resampled
from fasthsic._system.extras import require

__all__ = ["null_distribution", "path", "redundancy", "relevance"]

MOST_NAMED = 10  # the colours in matplotlib's cycle
MOST_TICK_LABELS = 60
MOST_VECTOR_POINTS = 5000
MUTED = "0.7"
SHOWN_TAIL = 1e-3
BINS = 80


def _axes(ax: Any) -> Any:
    if ax is None:
        return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    return ax


def _check_result(result: Any, kind: type, maker: str) -> None:
    if not isinstance(result, kind):
        raise TypeError(f"result must come from {maker}; got {type(result).__name__}")


def _legend(ax: Any, handles: list[Any], names: list[Any]) -> None:
    """Beside the axes, where it hides nothing, with names shown as typed."""
    if handles:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        legend = ax.legend(handles, ["-"] * len(handles), frameon=False, fontsize="small", **place)
        for text, name in zip(legend.get_texts(), names, strict=False):
            text.set(text=str(name), parse_math=False)


def path(result: HSICLassoResult, *, ax: Any = None) -> Any:
    """The weights as the penalty falls. The ten largest at its end are coloured and named.

    Parameters
    ----------
    result : HSICLassoResult
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import numpy as np, fasthsic, fasthsic.plot
    >>> X = np.random.default_rng(0).normal(size=(100, 20))
    >>> ax = fasthsic.plot.path(fasthsic.hsic_lasso(X, X[:, 0] + X[:, 1] ** 2, 3))
    """
    _check_result(result, HSICLassoResult, "hsic_lasso")
    ax, penalties, named = _axes(ax), result.path.penalties, result.selected[:MOST_NAMED].tolist()
    weights = dict(zip(result.path.features.tolist(), result.path.coef.T, strict=True))
    for feature in weights:
        if feature not in named:
            ax.plot(penalties, weights[feature], color=MUTED, linewidth=0.8)
    lines = [ax.plot(penalties, weights[k], color=f"C{rank}")[0] for rank, k in enumerate(named)]
    _legend(ax, lines, result.names)
    ax.xaxis.set_inverted(True)
    ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel="penalty", ylabel="weight")
    return ax


def relevance(result: HSICLassoResult, *, ax: Any = None) -> Any:
    """Each column's NHSIC with the target, with the selected ones marked as in `path`.

    A high point without a mark is a column that the selected ones make redundant.

    Parameters
    ----------
    result : HSICLassoResult
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import numpy as np, fasthsic, fasthsic.plot
    >>> X = np.random.default_rng(0).normal(size=(100, 20))
    >>> ax = fasthsic.plot.relevance(fasthsic.hsic_lasso(X, X[:, 0] + X[:, 1] ** 2, 3))
    """
    _check_result(result, HSICLassoResult, "hsic_lasso")
    ax, values = _axes(ax), result.relevance
    ax.plot(values, ".", color=MUTED, markersize=4, rasterized=len(values) > MOST_VECTOR_POINTS)
    named, others = result.selected[:MOST_NAMED], result.selected[MOST_NAMED:]
    rest = ax.plot(others, values[others], "o", color="black", markersize=3) if len(others) else []
    marks = [ax.plot(k, values[k], "o", color=f"C{rank}")[0] for rank, k in enumerate(named)]
    _legend(ax, marks + rest, [*result.names[:MOST_NAMED], f"{len(others)} more"])
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="column", ylabel="relevance (NHSIC with the target)")
    return ax


def redundancy(X: Any, columns: Any = None, *, nan_policy: str = "raise", ax: Any = None) -> Any:
    """A heat map of `nhsic_matrix`, with like columns side by side (average linkage).

    Parameters
    ----------
    X : array_like of shape (n, d)
        Anything that `hsic_lasso` takes.
    columns : array_like of int, optional
        The columns to show, such as a result's `selected` or `neighbors`; by default all.
    nan_policy : {"raise", "omit"}
        As for `nhsic_matrix`.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import numpy as np, fasthsic.plot
    >>> a, b = np.random.default_rng(0).normal(size=(2, 100))
    >>> ax = fasthsic.plot.redundancy(np.column_stack([a, b, a**2, np.exp(b)]))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x1', 'x3', 'x0', 'x2']
    """
    source = open_source(X, least_rows=2)
    chosen = np.arange(source.d) if columns is None else np.unique(columns)
    if chosen.dtype.kind not in "iu" or not len(chosen) or chosen[0] < 0 or chosen[-1] >= source.d:
        raise ValueError(f"columns must be one or more indices from 0 to {source.d - 1}")
    if columns is not None:
        chunk = source.fetch(chosen.astype(np.intp))
        X = np.column_stack([chunk.column(k) for k in range(len(chosen))])
    labels = source.categorical[chosen]
    matrix = np.asarray(nhsic_matrix(X, categorical=labels, nan_policy=nan_policy))
    order, ax = leaf_order(similarity_linkage(matrix, "average")), _axes(ax)
    image = ax.imshow(matrix[np.ix_(order, order)], cmap="Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="NHSIC")
    shown = chosen[order] if len(order) <= MOST_TICK_LABELS else []
    names = [str(column_name(source.labels, k)) for k in shown]
    style = {"fontsize": min(9, 240 / len(order)), "parse_math": False}
    ax.set_xticks(range(len(names)), names, rotation=90, **style)
    ax.set_yticks(range(len(names)), names, **style)
    return ax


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


def _format_pvalue(result: HSICTestResult) -> str:
    if result.pvalue > 1e-300:
        return f"p = {result.pvalue:.2g}"
    return f"p < 1e{math.ceil(result.log_pvalue / math.log(10))}"


def null_distribution(result: HSICTestResult, *, ax: Any = None) -> Any:
    """The density of a test's statistic under independence, with the value that was observed.

    A value so far out that the null would shrink to a line is shown by an arrow at the edge. Of a
    ladder of bandwidths it shows the strongest rung, which the title names.

    Parameters
    ----------
    result : HSICTestResult
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import numpy as np, fasthsic, fasthsic.plot
    >>> x, y = np.random.default_rng(0).normal(size=(2, 100))
    >>> ax = fasthsic.plot.null_distribution(fasthsic.hsic_test(x, y))
    """
    _check_result(result, HSICTestResult, "a test such as hsic_test")
    ax, (shares, edges) = _axes(ax), _null_bins(result)
    ax.stairs(shares / np.diff(edges), edges, fill=True, color=MUTED, label=f"null: {result.null}")
    label = f"observed: {result.statistic:.3g}, {_format_pvalue(result)}"
    if result.rung:
        x, y = (Fraction(multiple).limit_denominator() for multiple in result.rung)
        ax.set_title(f"strongest rung: {x} and {y} times the defaults", fontsize="medium")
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
