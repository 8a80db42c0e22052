"""Pictures of a screen: Manhattan, QQ and volcano plots."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._input.opening import unchecked_source
from fasthsic._input.options import check_level
from fasthsic._input.variables import Variable, read_variable
from fasthsic._methods.printing import column_name
from fasthsic._methods.selection.screen import HSICScreenResult
from fasthsic.plot._canvas import MOST_NAMED, MUTED, axes, check_result, dots, name_points, short

HEIGHT = "-log10 p"
STRIPS = 25  # across a picture; only the highest point of each may be named
MOST_LEVEL_LETTERS = 50  # in all the names of chromosomes; more stand upright


def _one_target(result: HSICScreenResult, target: Hashable) -> Any:
    """The index of one target's part of the result's arrays."""
    check_result(result, HSICScreenResult, "hsic_screen")
    if result.targets is None:
        if target is not None:
            raise ValueError("target is given, but the screen was not run with separately=True")
        return slice(None)
    if target is None and len(result.targets) == 1:
        return slice(None), 0
    if target not in result.targets:
        some = ", ".join(map(repr, result.targets[:5]))
        raise ValueError(f"target must be one of result.targets, such as {some}; got {target!r}")
    return slice(None), result.targets.index(target)


def _heights(result: HSICScreenResult, part: Any) -> np.ndarray:
    return -result.log_pvalue[part] / math.log(10)


def _name_hits(
    ax: Any, result: HSICScreenResult, x: np.ndarray, heights: np.ndarray, hits: np.ndarray
) -> None:
    first = np.flatnonzero(hits)[np.argsort(-heights[hits], kind="stable")]
    strips = (x[first] - x.min()) * STRIPS // (np.ptp(x) or 1)
    first = first[np.sort(np.unique(strips, return_index=True)[1])[:MOST_NAMED]]
    name_points(ax, x[first], heights[first], (column_name(result.names, k) for k in first))


def _for_each_column(values: object, name: str, count: int, as_labels: bool) -> Variable:
    source = unchecked_source(values, name, as_labels, least_rows=1)
    if source.shape != (count, 1):
        raise ValueError(f"{name} must have one entry for each of the {count:,} columns")
    variable = read_variable(source, 0)
    if not np.isfinite(variable.values).all():
        raise ValueError(f"{name} has a missing or infinite entry")
    if variable.levels is not None and not as_labels:
        raise TypeError(f"{name} must hold numbers")
    return variable


def _end_to_end(codes: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With chromosomes in order of appearance: each column's place, their order, their middles."""
    order = np.argsort(np.unique(codes, return_index=True)[1])
    low, high = np.full(len(order), np.inf), np.full(len(order), -np.inf)
    np.minimum.at(low, codes, places)
    np.maximum.at(high, codes, places)
    lengths = high - low + ((high - low).sum() or 1) / 200  # with a gap
    starts = np.empty(len(order))
    starts[order] = lengths[order].cumsum() - lengths[order]
    return places + (starts - low)[codes], order, (starts + (high - low) / 2)[order]


def _spaced(places: np.ndarray, gap: float) -> list[int]:
    """The indices of some rising places, from the first on, that lie a gap apart."""
    kept = [0]
    while (following := int(places.searchsorted(places[kept[-1]] + gap, "right"))) < len(places):
        kept.append(following)
    return kept


def manhattan(
    result: HSICScreenResult,
    *,
    chromosome: ArrayLike | None = None,
    position: ArrayLike | None = None,
    alpha: float = 0.05,
    target: Hashable = None,
    ax: Any = None,
) -> Any:
    """Each column's p-value, in the order of the columns or along a genome.

    The highest peaks above the line are named, as far as there is room.

    Parameters
    ----------
    result : HSICScreenResult
        What `hsic_screen` returned.
    chromosome : array_like of shape (d,), optional
        A label for each column. Chromosomes are drawn in the order in which they first appear.
    position : array_like of shape (d,), optional
        Each column's place, within its chromosome; by default its index.
    alpha : float
        The line is at ``alpha / d``, Bonferroni's threshold.
    target : label, optional
        Which of `result.targets` to draw, after ``separately=True``.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> import numpy as np, fasthsic, fasthsic.plot
    >>> X = np.random.default_rng(0).normal(size=(200, 500))
    >>> ax = fasthsic.plot.manhattan(fasthsic.hsic_screen(X, X[:, 7] ** 2))
    >>> [name.get_text() for name in ax.texts]
    ['x7']
    """
    heights = _heights(result, _one_target(result, target))
    count = len(heights)
    line = -math.log10(check_level(alpha, "alpha") / count)
    x, is_odd = np.arange(count, dtype=float), np.zeros(count, bool)
    if position is not None:
        x = _for_each_column(position, "position", count, False).values
    if chromosome is None:
        ax = axes(ax)
        ax.locator_params(axis="x", integer=position is None)
        ax.set_xlabel("column" if position is None else "position")
    else:
        labels = _for_each_column(chromosome, "chromosome", count, True)
        x, order, middles = _end_to_end(codes := labels.values.astype(np.intp), x)
        is_odd, ax = (np.argsort(order) % 2 == 1)[codes], axes(ax)
        shown = _spaced(middles, np.ptp(x) * 12 / (ax.bbox.width * 72 / ax.figure.dpi))
        names = [short((labels.levels or [])[k]) for k in order[shown]]
        upright = 90 if sum(map(len, names)) > MOST_LEVEL_LETTERS else 0
        ax.set_xticks(middles[shown], names, fontsize=8, rotation=upright, parse_math=False)
        ax.set_xlabel("chromosome")
    hits = heights > line
    for part, colour in (~hits & ~is_odd, "0.45"), (~hits & is_odd, MUTED), (hits, "C3"):
        dots(ax, x[part], heights[part], colour)
    ax.axhline(line, color="C3", linewidth=0.8, linestyle="--")
    ax.margins(x=0.02)
    ax.set_ylabel(HEIGHT)
    ax.set_title(f"{hits.sum():,} of {count:,} columns have p < {10**-line:.2g}", fontsize="medium")
    _name_hits(ax, result, x, heights, hits)
    return ax


def qq(result: HSICScreenResult, *, target: Hashable = None, ax: Any = None) -> Any:
    """The sorted p-values against those expected by chance, with the inflation factor.

    If few columns matter, all but the last points lie on the diagonal, within the grey band that
    holds each with a chance of 95%. Points that leave it early suggest a confounder, or rows that
    are not independent. Constant columns are left out.

    Parameters
    ----------
    result : HSICScreenResult
        What `hsic_screen` returned.
    target : label, optional
        Which of `result.targets` to draw, after ``separately=True``.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Notes
    -----
    The inflation factor is the genomic-control lambda (Devlin and Roeder 1999): the chi-square of
    one degree of freedom that has the median p-value, over the one that has p = 0.5. The same
    at the first tenth of the p-values follows in brackets. That one is the surer guide, since a
    p-value that joins several bandwidths is only roughly uniform near 0.5.

    Examples
    --------
    >>> import numpy as np, fasthsic, fasthsic.plot
    >>> X = np.random.default_rng(0).normal(size=(200, 500))
    >>> ax = fasthsic.plot.qq(fasthsic.hsic_screen(X, X[:, 7] ** 2))
    """
    from scipy.special import betaincinv, ndtri_exp

    part = _one_target(result, target)
    is_tested = (result.statistic[part] != 0) | (result.log_pvalue[part] != 0)
    if not (count := int(is_tested.sum())):
        raise ValueError("result has no p-value to draw: every column, or the target, is constant")
    observed = np.sort(_heights(result, part)[is_tested])[::-1]
    expected = -np.log10((np.arange(count) + 0.5) / count)
    # The k-th least of uniform p-values is Beta(k, count + 1 - k).
    ranks = np.unique(np.geomspace(1, count, 200).round()).astype(np.intp)
    band = -np.log10(betaincinv(ranks, count + 1 - ranks, [[0.025], [0.975]]))
    ax = axes(ax)
    ax.fill_between(expected[ranks - 1], *band, color="0.88", linewidth=0)
    ax.plot(expected[[0, -1]], expected[[0, -1]], color="0.4", linewidth=0.8)
    dots(ax, expected, observed, "C0")
    log_pvalues = np.array([-np.quantile(observed, [0.5, 0.9]) * math.log(10), np.log([0.5, 0.1])])
    found, by_chance = ndtri_exp(log_pvalues - math.log(2)) ** 2
    median, tenth = found / by_chance
    ax.set_title(f"inflation {median:.2f} ({tenth:.2f} at p = 0.1)", fontsize="medium")
    ax.set(xlabel=f"expected {HEIGHT}", ylabel=f"observed {HEIGHT}")
    return ax


def volcano(
    result: HSICScreenResult, *, alpha: float = 0.05, target: Hashable = None, ax: Any = None
) -> Any:
    """Each column's p-value against its correlation with the target.

    Columns that are found are coloured by their `sign`. Those that have none, high in the middle,
    are the ones that a linear test would miss.

    Parameters
    ----------
    result : HSICScreenResult
        Of a quantity, two classes or censored times; or of any classes with ``separately=True``.
    alpha : float
        The false discovery rate at which columns count as found.
    target : label, optional
        Which of `result.targets` to draw, after ``separately=True``.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> import numpy as np, fasthsic, fasthsic.plot
    >>> X = np.random.default_rng(0).normal(size=(300, 500))
    >>> ax = fasthsic.plot.volcano(fasthsic.hsic_screen(X, X[:, 7] ** 2 - X[:, 9]))
    """
    part = _one_target(result, target)
    if result.correlation is None or result.sign is None or not result.correlation[part].any():
        raise ValueError(
            "result has no correlations, which need numeric columns, and a target that is one "
            "quantity or two classes; screen with separately=True, or draw it with manhattan"
        )
    x, heights, sign = result.correlation[part], _heights(result, part), result.sign[part]
    hits, ax = result.qvalue[part] < check_level(alpha, "alpha"), axes(ax)
    dots(ax, x[~hits], heights[~hits], MUTED)
    for own, name, colour in (1, "rising", "C3"), (-1, "falling", "C0"), (0, "no trend", "C2"):
        chosen = hits & (sign == own)
        dots(ax, x[chosen], heights[chosen], colour, label=f"{name}: {chosen.sum():,}")
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0, "ncols": 3}
    spacing = {"handletextpad": 0, "columnspacing": 0.6, "markerscale": 1.5}
    title = {"title": f"found at q < {alpha:g}", "title_fontsize": "small"}
    ax.legend(frameon=False, fontsize="small", **title, **above, **spacing)
    ax.set(xlim=1.08 * np.abs(x).max() * np.array([-1, 1]), xlabel="correlation", ylabel=HEIGHT)
    _name_hits(ax, result, x, heights, hits)
    return ax
