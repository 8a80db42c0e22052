"""The pictures that `dependence` chooses among."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fasthsic._input.columns import class_codes
from fasthsic._input.tables import Table
from fasthsic._input.variables import Variable
from fasthsic._methods.measures.profiles import (
    even_sample,
    is_usable,
    partial_residuals,
    quantile_bins,
    survival_curves,
)
from fasthsic.plot._canvas import MOST_NAMED, MOST_VECTOR_POINTS, legend, short

MOST_BINS = 20
MOST_POINTS = 2000
MOST_STEPS = 1000  # of a survival curve
MOST_WRITTEN = 25  # cells of a heat map that show their numbers
Z = 1.96  # of a 95% interval


class Bins(NamedTuple):
    """A variable in bins. `places` is where each lies on an axis: its median, or its number."""

    variable: Variable
    codes: np.ndarray
    places: np.ndarray
    names: list[str]
    is_discrete: bool  # whether each bin is one value

    @classmethod
    def of(cls, variable: Variable, count: int, most_levels: int = MOST_BINS) -> "Bins":
        values, levels = variable.values, variable.levels
        if levels is not None:  # the rarest share a last bin
            others = ["others"] if len(levels) > most_levels else []
            room = most_levels - len(others)
            kept = np.sort(np.argsort(-np.bincount(values), kind="stable")[:room])
            names = [short(levels[k]) for k in kept] + others
            codes = np.full(len(levels), len(kept))
            codes[kept] = np.arange(len(kept))
            return cls(variable, codes[values], np.arange(len(names)), names, True)
        codes = quantile_bins(values, count)
        parts = np.split(np.sort(values), np.bincount(codes).cumsum()[:-1])
        places = np.array([part[len(part) // 2] for part in parts])
        decimals = 1 - int(np.floor(np.log10(np.diff(places).min(initial=1e3))))
        ends = [dict.fromkeys(_rounded(end, decimals) for end in part[[0, -1]]) for part in parts]
        is_discrete = all(part[0] == part[-1] for part in parts)
        return cls(variable, codes, places, [" to ".join(own) for own in ends], is_discrete)


def with_gaps_as_level(variable: Variable) -> Variable:
    """As labels: its bins, and then "missing". A wild value is neither."""
    if not (gaps := np.isnan(variable.values)).any():
        return variable
    rows = np.flatnonzero(~gaps if variable.levels else is_usable(variable.values))
    codes, names = np.full(len(gaps), np.nan), []
    if len(rows):
        bins = Bins.of(variable.take(rows), 4, MOST_NAMED - 1)
        codes[rows], names = bins.codes, bins.names
    codes[gaps] = len(names)
    return Variable(variable.name, codes, [*names, "missing"])


def _rounded(value: float, decimals: int) -> str:
    """To so many decimals, and at least to a whole number, without trailing zeros."""
    return f"{round(float(value), max(decimals, 0)) + 0.0:.15g}"


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.3g}"


def _bin_count(rows: int) -> int:
    return int(np.clip(rows ** (1 / 3), 4, MOST_BINS))


def _is_skewed(values: np.ndarray) -> bool:
    """Whether they are positive, with so long a tail that a linear axis would hide the bulk."""
    low, middle, high = np.quantile(values, [0, 0.5, 0.999])
    return bool(low > 0 and high - middle > 10 * (middle - low) > 0)


def _label(name: object, covariates: Table | None) -> str:
    return short(name) + ("" if covariates is None else ", adjusted")


def _set_ticks(axis: Any, places: Any, names: list[str]) -> None:
    slant = {}
    if axis.axis_name == "x" and len(names) * (1 + max(map(len, names))) > 36:
        angle = 40 if len(names) <= 10 else 90
        slant = {"rotation": angle, "ha": "right", "va": "center", "rotation_mode": "anchor"}
    axis.set_ticks(places, names, fontsize="small", parse_math=False, **slant)


def _set_x_axis(ax: Any, bins: Bins) -> None:
    if bins.variable.levels is not None or (bins.is_discrete and len(bins.names) < 5):
        _set_ticks(ax.xaxis, bins.places, bins.names)
    elif _is_skewed(bins.variable.values):
        ax.set_xscale("log")
    ax.set_xlabel(short(bins.variable.name), parse_math=False)


def _zoom(set_limits: Any, values: np.ndarray, needed: np.ndarray) -> None:
    """To what is needed and 99% of the values, if the others would take over half of the axis."""
    ends = np.concatenate([np.quantile(values, [0.005, 0.995]), needed])
    if 0 < (width := np.ptp(ends)) < np.ptp(values) / 2:
        set_limits(ends.min() - width / 20, ends.max() + width / 20)


def _means(ax: Any, bins: Bins, means: np.ndarray, errors: np.ndarray, colour: str) -> Any:
    form = "o-" if bins.variable.levels is None else "o"
    return ax.errorbar(bins.places, means, Z * errors, fmt=form, color=colour, ms=4, zorder=3)


def quantity(ax: Any, x: Variable, y: Variable, covariates: Table | None) -> None:
    """A sample of the rows, and in each bin of x the mean of y and its 10% and 90% points."""
    bins = Bins.of(x, _bin_count(len(x.values)))
    adjusted = partial_residuals(y.values[None], bins.codes, covariates)
    values, codes = adjusted.values[0], adjusted.bins.codes
    shown = even_sample(codes, MOST_POINTS)
    across = x.values[adjusted.rows[shown]]
    if bins.is_discrete:
        width = 0.25 * np.diff(bins.places).min() if len(bins.places) > 1 else 0.25
        across = bins.places[codes[shown]] + np.random.default_rng(0).uniform(
            -width, width, len(shown)
        )
    ax.plot(across, values[shown], "o", color="0.55", alpha=0.4, markersize=3, markeredgewidth=0)
    parts = np.split(values[np.argsort(codes)], adjusted.bins.counts.cumsum()[:-1])
    low, high = np.transpose([np.quantile(part, [0.1, 0.9]) for part in parts])
    style = {"color": "C0", "alpha": 0.25, "linewidth": 0, "zorder": 2.5}
    if x.levels is None:
        spread = ax.fill_between(bins.places, low, high, **style)
    else:
        spread = ax.bar(bins.places, high - low, 0.6, low, **style)
    means = _means(ax, bins, adjusted.means()[0], adjusted.errors()[0], "C0")
    ax.use_sticky_edges = False
    ax.legend([means, spread], ["mean, 95% interval", "80% of rows"], fontsize="small")
    _set_x_axis(ax, bins)
    if _is_skewed(values):
        ax.set_yscale("log")
    else:
        _zoom(ax.set_ylim, values, np.concatenate([low, high, adjusted.means()[0]]))
    if not bins.is_discrete and ax.get_xscale() == "linear":
        _zoom(ax.set_xlim, x.values, bins.places)
    ax.set_ylabel(_label(y.name, covariates), parse_math=False)


def _indicators(y: Variable) -> tuple[np.ndarray, list[str]]:
    """Of the commonest classes, and their names. Of two, the later says it all."""
    classes = Bins.of(y, 0, MOST_NAMED)
    shown = classes.places[-1:] if len(classes.names) == 2 else classes.places
    return 1.0 * (classes.codes == shown[:, None]), [classes.names[k] for k in shown]


def _share_label(y: Variable, name: str, covariates: Table | None) -> str:
    return f"share with {short(y.name)} = {_label(name, covariates)}"


def shares(ax: Any, x: Variable, y: Variable, covariates: Table | None) -> None:
    """The share of each class of y in each bin of x."""
    bins, (indicators, names) = Bins.of(x, _bin_count(len(x.values))), _indicators(y)
    adjusted = partial_residuals(indicators, bins.codes, covariates)
    means = adjusted.means()
    if len(names) == 1:
        _means(ax, bins, means[0], adjusted.errors()[0], "C0")
        ax.set_ylim(np.clip(ax.get_ylim(), min(means.min(), 0) - 0.03, max(means.max(), 1) + 0.03))
        ax.axhline(indicators.mean(), color="0.6", linewidth=0.8, linestyle="--")
        ax.set_ylabel(_share_label(y, names[0], covariates), parse_math=False)
    else:
        means = means.clip(0) / means.clip(0).sum(axis=0)
        bars = [
            ax.bar(bins.places, own, bottom=top - own, color=f"C{k}")
            for k, (own, top) in enumerate(zip(means, means.cumsum(axis=0), strict=True))
        ]
        legend(ax, bars[::-1], names[::-1], short(y.name))
        ax.set_ylabel(_label("share of rows", covariates))
    _set_x_axis(ax, bins)


def _crossed(first: Bins, second: Bins) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A code for each row's pair of bins; and each code's bin in the first and the second."""
    cells = first.codes * len(second.names) + second.codes
    return class_codes(cells), *np.divmod(np.unique(cells), len(second.names))


def _commonest_class(ax: Any, y: Variable, grid: np.ndarray, names: list[str]) -> np.ndarray:
    """Colours for a grid of shares, which are paler where the commonest class has less."""
    swatches = [ax.fill([], [], color=f"C{k}")[0] for k in range(len(names))]
    legend(ax, swatches, names, f"commonest {short(y.name)}")
    grid = np.nan_to_num(grid)
    image = np.array([swatch.get_facecolor() for swatch in swatches])[grid.argmax(axis=0)]
    image[..., 3] = grid.max(axis=0).clip(0, 1)
    return image


def heat_map(ax: Any, pair: Sequence[Variable], y: Variable, covariates: Table | None) -> None:
    """The mean of y, or the share of a class, in each pair of bins. Empty ones are blank."""
    count = int(np.clip(0.8 * len(y.values) ** 0.25, 3, 10))
    first, second = (Bins.of(variable, count) for variable in pair)
    codes, across, up = _crossed(first, second)
    values, names = (y.values[None], [""]) if y.levels is None else _indicators(y)
    means = partial_residuals(values, codes, covariates).means()
    grid = np.full((len(means), len(second.names), len(first.names)), np.nan)
    grid[:, up, across] = means
    layout = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
    if len(names) > 1:
        ax.imshow(_commonest_class(ax, y, grid, names), **layout)
    else:
        image = ax.imshow(grid[0], cmap="viridis", **layout)
        label = f"mean {_label(y.name, covariates)}"
        label = label if y.levels is None else _share_label(y, names[0], covariates)
        ax.figure.colorbar(image, ax=ax).set_label(label, parse_math=False)
        for k, mean in enumerate(means[0] if grid.size <= MOST_WRITTEN else ()):
            style = {"color": "black" if image.norm(mean) > 0.6 else "white", "fontsize": "small"}
            ax.text(
                across[k],
                up[k],
                f"{mean:.2f}" if y.levels else _number(mean),
                ha="center",
                va="center",
                **style,
            )
    for axis, bins in (ax.xaxis, first), (ax.yaxis, second):
        _set_ticks(axis, range(len(bins.names)), bins.names)
        axis.set_label_text(short(bins.variable.name), parse_math=False)


def on_map(ax: Any, position: Sequence[Variable], x: Variable, covariates: Table | None) -> None:
    """Each row at its position, coloured by x. Many rows are averaged in hexagons."""
    if x.levels is not None:
        heat_map(ax, position, x, covariates)
        return
    regions = _crossed(*(Bins.of(variable, 4) for variable in position))[0]
    adjusted = partial_residuals(x.values[None], regions, covariates)
    (east, north), values = (v.values[adjusted.rows] for v in position), adjusted.values[0]
    if len(values) <= MOST_VECTOR_POINTS:
        marks = ax.scatter(east, north, min(60, 25_000 / len(values)), values, linewidths=0)
    else:
        marks = ax.hexbin(east, north, values, gridsize=int(min(len(values) ** 0.5 / 5, 50)))
    low, high = np.quantile(np.asarray(marks.get_array()), [0.02, 0.98])
    if low < high:  # so that a few rows do not take all the colour
        marks.set_clim(low, high)
    ax.figure.colorbar(marks, ax=ax).set_label(_label(x.name, covariates), parse_math=False)
    if 0.2 * np.ptp(north) < np.ptp(east) < 5 * np.ptp(north):  # else they are in other units
        ax.set_aspect("equal", "datalim")
    ax.set_xlabel(short(position[0].name), parse_math=False)
    ax.set_ylabel(short(position[1].name), parse_math=False)


def survival(
    ax: Any, xs: Sequence[Variable], times: np.ndarray, events: np.ndarray, covariates: Table | None
) -> None:
    """A curve for each quarter or label of one column, or for each pair of halves of two."""
    if len(xs) == 1:
        bins = Bins.of(xs[0], 4, MOST_NAMED)
        codes, names = bins.codes, bins.names
    else:
        first, second = (Bins.of(x, 3 if len(np.unique(x.values)) == 3 else 2, 3) for x in xs)
        codes, across, up = _crossed(first, second)
        names = [f"{first.names[j]}; {second.names[k]}" for j, k in zip(across, up, strict=True)]
    lines = []
    for k, (when, alive) in enumerate(survival_curves(times, events, codes, covariates)):
        shown = np.linspace(0, len(when) - 1, min(len(when), MOST_STEPS)).round().astype(np.intp)
        lines += ax.step([0, *when[shown]], [1, *alive[shown]], where="post", color=f"C{k}")
    _zoom(ax.set_xlim, times, np.zeros(1))
    legend(ax, lines, names, "; ".join(short(x.name) for x in xs))
    ax.set(xlabel="time", ylabel=_label("share with no event yet", covariates), ylim=(0, 1.02))
