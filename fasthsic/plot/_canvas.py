"""What the pictures share: axes, names as plain text, and any number of points."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fasthsic._methods.printing import visible
from fasthsic._system.extras import require

MOST_NAMED = 10  # the colours in matplotlib's cycle
MOST_VECTOR_POINTS = 5000
MOST_LETTERS = 24
GRID = 500  # cells along each axis, which are then smaller than a dot
MUTED = "0.7"
DRAWN_BY = {
    "HSICScreenResult": "manhattan, qq and volcano",
    "HSICSelectResult": "selection",
    "HSICLassoResult": "path and relevance",
    "HSICTestResult": "null_distribution",
    "HSICInteractionsResult": "dependence(X, y, result.pairs[0])",
}


def axes(ax: Any) -> Any:
    if ax is None:
        return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    return ax


def check_result(result: Any, kind: type, maker: str) -> None:
    if not isinstance(result, kind):
        got = type(result).__name__
        advice = f", which is drawn by {DRAWN_BY[got]}" if got in DRAWN_BY else ""
        raise TypeError(f"result must come from {maker}; got {got}{advice}")


def short(name: object) -> str:
    """Its text, without its middle if it is long. Draw it with ``parse_math=False``."""
    text, half = visible(name), MOST_LETTERS // 2
    return text if len(text) <= MOST_LETTERS else f"{text[: half - 1]}…{text[-half:]}"


def legend(ax: Any, handles: Sequence[Any], names: Iterable[Any], title: object = "") -> None:
    """Beside the axes, where it hides nothing, with names shown as typed."""
    if handles:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        box = ax.legend(handles, ["-"] * len(handles), frameon=False, fontsize="small", **place)
        for text, name in zip(box.get_texts(), names, strict=False):
            text.set(text=visible(name), parse_math=False)
        box.get_title().set_parse_math(False)
        box.set_title(visible(title), prop={"size": "small"})


def dots(ax: Any, x: np.ndarray, y: np.ndarray, colour: str, **style: Any) -> Any:
    """Of many points, one is drawn in each cell of a fine grid, which looks the same."""
    if many := len(x) > MOST_VECTOR_POINTS:
        across, up = (((v - v.min()) * (GRID / (np.ptp(v) or 1))).astype(np.intp) for v in (x, y))
        cells = np.full((GRID + 1, GRID + 1), -1)
        cells[across, up] = np.arange(len(x))
        x, y = x[cells[cells >= 0]], y[cells[cells >= 0]]
    style = {"markersize": 3 if many else 4, "markeredgewidth": 0, "rasterized": many} | style
    return ax.plot(x, y, "o", color=colour, **style)[0]


def name_points(ax: Any, x: np.ndarray, y: np.ndarray, names: Iterable[object]) -> None:
    """Name each in turn, to its right or else its left, where that covers no earlier name."""
    ax.autoscale_view()
    size = ax.bbox.size * 72 / ax.figure.dpi  # in points, as is the type
    places = ax.transLimits.transform(np.column_stack([x, y])) * size
    taken: list[tuple[float, float, float]] = []
    for k, (text, (across, up)) in enumerate(zip(map(short, names), places, strict=True)):
        for side, align in (1, "left"), (-1, "right"):
            left, right = sorted(across + side * np.array([0, 6 + 5 * len(text)]))
            is_free = all(right < a or b < left or abs(up - level) > 10 for a, b, level in taken)
            if is_free and left > 0 and right < size[0]:
                taken.append((left, right, up))
                style = {"ha": align, "va": "center", "fontsize": 8, "parse_math": False}
                ax.annotate(text, (x[k], y[k]), (4 * side, 0), textcoords="offset points", **style)
                break
