"""Pictures of a selection: what each feature added, the lasso's path, and redundancy."""

from typing import Any

import numpy as np

from fasthsic._input.opening import open_source
from fasthsic._methods.measures.clustering import leaf_order, similarity_linkage
from fasthsic._methods.measures.matrix import nhsic_matrix
from fasthsic._methods.printing import MOST_FEATURES, column_name
from fasthsic._methods.selection.result import HSICLassoResult
from fasthsic._methods.stagewise.results import HSICSelectResult
from fasthsic.plot._canvas import MOST_NAMED, MUTED, axes, check_result, dots, legend, short

MOST_TICK_LABELS = 60


def selection(result: HSICSelectResult, *, ax: Any = None) -> Any:
    """The share of y that each step of `hsic_select` added, in order of entry.

    Features that entered together, as a pair or a triple, have one bar. Past 30 steps, the last bar
    holds all the rest.

    Parameters
    ----------
    result : HSICSelectResult
        What `hsic_select` returned.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> import numpy as np, fasthsic, fasthsic.plot
    >>> X = np.random.default_rng(0).normal(size=(300, 20))
    >>> ax = fasthsic.plot.selection(fasthsic.hsic_select(X, X[:, 0] + np.sign(X[:, 1] * X[:, 2])))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x0', 'x1 & x2']
    """
    check_result(result, HSICSelectResult, "hsic_select")
    if result.terms is None or result.gain is None:
        raise ValueError("result was pickled by a version that kept no gains; select again")
    ranks = {column: rank for rank, column in enumerate(result.selected.tolist())}
    waiting, names, gains, colours = set(ranks), [], [], []
    for term in result.terms:
        if entering := [ranks[k] for k in term if k in waiting]:
            waiting -= set(term)
            names.append(" & ".join(short(result.names[ranks[k]]) for k in term))
            gains.append(result.gain[entering].sum())
            colours.append("C0" if min(entering) < result.n_significant else MUTED)
    if len(names) > MOST_FEATURES:
        last = MOST_FEATURES - 1
        names[last:], gains[last:] = [f"{len(names) - last:,} more"], [sum(gains[last:])]
    ax = axes(ax)
    bars = ax.barh(range(len(names)), gains, color=colours[: len(names)] or MUTED)
    size = min(9, 220 / max(len(names), 1))
    ax.bar_label(bars, [f"{gain:.1%}" for gain in gains], padding=2, fontsize=size)
    ax.set_yticks(range(len(names)), names, fontsize=size, parse_math=False)
    ax.set_ylim(max(len(names), 3) - 0.4, -0.6)
    ax.margins(x=0.16)
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    title = f"{len(ranks):,} of {result.n_columns:,} columns explain {sum(gains):.0%}"
    if result.n_significant < len(ranks):
        title += "; grey is not significant"
    ax.set_title(title, fontsize="medium")
    ax.set_xlabel("share of y's variance that the step added")
    return ax


def path(result: HSICLassoResult, *, ax: Any = None) -> Any:
    """The weights as the penalty falls. The ten largest at its end are coloured and named.

    Parameters
    ----------
    result : HSICLassoResult
        What `hsic_lasso` returned.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> import numpy as np, fasthsic, fasthsic.plot
    >>> X = np.random.default_rng(0).normal(size=(100, 20))
    >>> ax = fasthsic.plot.path(fasthsic.hsic_lasso(X, X[:, 0] + X[:, 1] ** 2, 3))
    """
    check_result(result, HSICLassoResult, "hsic_lasso")
    ax, penalties, named = axes(ax), result.path.penalties, result.selected[:MOST_NAMED].tolist()
    weights = dict(zip(result.path.features.tolist(), result.path.coef.T, strict=True))
    for feature in weights:
        if feature not in named:
            ax.plot(penalties, weights[feature], color=MUTED, linewidth=0.8)
    lines = [ax.plot(penalties, weights[k], color=f"C{rank}")[0] for rank, k in enumerate(named)]
    legend(ax, lines, map(short, result.names))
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
        What `hsic_lasso` returned.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> import numpy as np, fasthsic, fasthsic.plot
    >>> X = np.random.default_rng(0).normal(size=(100, 20))
    >>> ax = fasthsic.plot.relevance(fasthsic.hsic_lasso(X, X[:, 0] + X[:, 1] ** 2, 3))
    """
    check_result(result, HSICLassoResult, "hsic_lasso")
    ax, values = axes(ax), result.relevance
    dots(ax, np.arange(len(values)), values, MUTED)
    named, others = result.selected[:MOST_NAMED], result.selected[MOST_NAMED:]
    rest = ax.plot(others, values[others], "o", color="black", markersize=3) if len(others) else []
    marks = [ax.plot(k, values[k], "o", color=f"C{rank}")[0] for rank, k in enumerate(named)]
    legend(ax, marks + rest, [*map(short, result.names[:MOST_NAMED]), f"{len(others)} more"])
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
        By default, those of a new figure.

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
    order, ax = leaf_order(similarity_linkage(matrix, "average")), axes(ax)
    image = ax.imshow(matrix[np.ix_(order, order)], cmap="Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="NHSIC")
    shown = chosen[order] if len(order) <= MOST_TICK_LABELS else []
    names = [short(column_name(source.labels, k)) for k in shown]
    style = {"fontsize": min(9, 240 / len(order)), "parse_math": False}
    ax.set_xticks(range(len(names)), names, rotation=90, **style)
    ax.set_yticks(range(len(names)), names, **style)
    return ax
