"""pyHSICLasso's CSV files and pictures."""

import csv
import math
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fasthsic._methods.measures.clustering import leaf_order
from fasthsic._system.extras import require

FilePath = str | os.PathLike[str]
# A spreadsheet would run such a cell, unless it is a plain signed number.
FORMULA = re.compile(r"(?![-+][\d.]+\Z)(\s*[-+=@]|[\t\r])")
MOST_SAMPLES_CLUSTERED = 3000  # Ward's method needs all their distances
INCHES_A_LABEL = 0.16


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if FORMULA.match(value) else value
    return "" if math.isnan(value) else float(value)


def write_csv(path: FilePath, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Rows of names and numbers. Names stay text in a spreadsheet, and NaN is an empty cell."""
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *([*map(_cell, row)] for row in rows)])


def new_figure(width: float = 6.4, labels: int = 0) -> Any:
    """A figure that pyplot does not know of, tall enough for so many row labels."""
    height = min(max(4.8, 1 + INCHES_A_LABEL * labels), 200)
    return require("matplotlib.figure", "plot").Figure((width, height), layout="constrained")


def _draw_tree(ax: Any, tree: np.ndarray) -> np.ndarray:
    """Draw it with its root on the left; return the leaves' heights, from the top down."""
    from scipy.cluster.hierarchy import dendrogram

    if len(tree):
        dendrogram(tree, orientation="left", no_labels=True, ax=ax)
    ax.set_ylim(10 * (len(tree) + 1), 0)
    ax.spines[["top", "left", "right"]].set_visible(False)
    return 10 * np.arange(len(tree) + 1) + 5


def _label_rows(ax: Any, heights: np.ndarray, names: list[Any], order: np.ndarray) -> None:
    ax.yaxis.tick_right()
    ax.set_yticks(heights, [str(names[k]) for k in order], fontsize="small", parse_math=False)


def save_dendrogram(path: FilePath, tree: np.ndarray, names: list[Any]) -> None:
    figure = new_figure(labels=len(names))
    ax = figure.subplots()
    _label_rows(ax, _draw_tree(ax, tree), names, leaf_order(tree))
    ax.set_xlabel("linkage of 1 - NHSIC")
    figure.savefig(path)


def save_heatmap(path: FilePath, values: np.ndarray, tree: np.ndarray, names: list[Any]) -> None:
    """(features, samples) values beside the features' tree, with like samples side by side."""
    from scipy.cluster.hierarchy import linkage

    figure, order = new_figure(10, len(names)), leaf_order(tree)
    tree_ax, ax = figure.subplots(1, 2, width_ratios=[1, 5])
    heights = _draw_tree(tree_ax, tree)
    tree_ax.set_axis_off()
    if values.shape[1] <= MOST_SAMPLES_CLUSTERED:
        values = values[:, leaf_order(linkage(values.T, "ward"))]
    reach, extent = np.abs(values).max(), (0, 1, heights[-1] + 5, 0)
    style = {"cmap": "RdBu_r", "aspect": "auto", "interpolation": "nearest"}
    image = ax.imshow(values[order], vmin=-reach, vmax=reach, extent=extent, **style)
    _label_rows(ax, heights, names, order)
    ax.set(xticks=[], xlabel="samples")
    figure.colorbar(image, ax=ax, label="value", shrink=0.5)
    figure.savefig(path)
