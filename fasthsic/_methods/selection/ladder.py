"""A screen's ladder: each column at three bandwidths against a target at up to four, joined.

The base pair has the full kernels and every kind of null. The others have binned columns, short
factors and analytic nulls, and are left out where those would be unsafe. With covariates each
column stays at its base, where the model's share of it is known.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fasthsic._columns.comparisons import Chunk
from fasthsic._columns.null_sums import ColumnNulls
from fasthsic._columns.on_nodes import COLUMN_RUNGS, OnNodes, batches
from fasthsic._columns.rungs import TARGET_RUNGS, RungSide, find_rungs
from fasthsic._columns.sides import Side, TargetSide
from fasthsic._columns.targets import Adjusted, Target
from fasthsic._gram.bandwidths import BASE
from fasthsic._methods.selection.covariates import adjust_rungs
from fasthsic._methods.selection.one_scale import RESAMPLING
from fasthsic._nulls import choice, ladder
from fasthsic._nulls.moments import many_tails
from fasthsic._smoothing.conditions import Conditions

# The screen's ladders are shorter than the test's, and each last rung takes the weight of the rest.
_X, _Y = range(len(COLUMN_RUNGS)), range(len(TARGET_RUNGS))
WEIGHTS = np.add.reduceat(np.add.reduceat(ladder.WEIGHTS, _X, axis=0), _Y, axis=1)
WEIGHTS_BESIDE_ONE = [np.add.reduceat(ladder.WEIGHTS_BESIDE_ONE, rungs) for rungs in (_X, _Y)]


class Ladder(NamedTuple):
    """One target, and its other kernels by their place. With none, it has a single scale."""

    base: ColumnNulls
    on_nodes: Mapping[int, TargetSide] = {}  # for binned columns; one stands in for the base
    adjusted: Mapping[int, ColumnNulls] = {}  # with covariates

    def on_rows(self, rows: np.ndarray) -> "Ladder | None":
        """For whole columns of just these rows; None if the target is constant there."""
        if (base := self.base.on_rows(rows)) is None:
            return None
        if self.on_nodes:
            return _with_rungs(base)
        taken = {k: nulls for k, whole in self.adjusted.items() if (nulls := whole.on_rows(rows))}
        return Ladder(base, adjusted=taken)


def _with_rungs(base: ColumnNulls) -> Ladder:
    target = base.target.parts[0]
    if target.kernel == "gaussian" and (rungs := find_rungs(target.values, base.n_basis)):
        return Ladder(base, {rung.place: RungSide(rung, base) for rung in rungs})
    return Ladder(base, {} if base.factor is None else {BASE: base})


def make_ladder(
    target: Target,
    conditions: Conditions | None,
    allows_missing: bool,
    n_basis: int,
    multiscale: bool,
) -> Ladder:
    multiscale, trend = multiscale and not target.fixed, target.trend()
    options = RESAMPLING.n_resamples, allows_missing, n_basis
    if conditions is None:
        base = ColumnNulls(Adjusted((target,), np.ones(1)), *options, trend)
        return _with_rungs(base) if multiscale else Ladder(base)
    adjusted = adjust_rungs(target, conditions, n_basis, allows_missing, multiscale)
    whole = adjusted.pop(BASE)
    if trend is not None and whole.covariates is not None:
        trend = whole.covariates.model.residuals(trend[None])[0]
    others = {place: ColumnNulls(kernel, *options) for place, kernel in adjusted.items()}
    return Ladder(ColumnNulls(whole, *options, trend), adjusted=others)


class _Pair(NamedTuple):
    """A rung of the columns against one of a target."""

    places: tuple[int, int]
    useful: np.ndarray  # a mask of the columns
    rows: np.ndarray
    x: Side
    y: Side
    product: np.ndarray


def _join(pairs: list[_Pair], x_climbs: np.ndarray, logs: np.ndarray, codes: np.ndarray) -> None:
    """Turn the base pair's log p-values into all pairs', and its codes into the strongest's."""
    y_climbs = any(pair.places[1] != BASE for pair in pairs)
    every, weights = np.zeros((2, 1 + len(pairs), len(logs)))
    every[0], weights[0], strongest = logs, WEIGHTS[BASE, BASE], logs.copy()
    for k, (places, useful, rows, x, y, product) in enumerate(pairs, 1):
        found = many_tails(rows, np.where(useful, product, np.nan), x.table, y.table)
        smooth = (found.deviation > 0) & ~found.rough
        weight = WEIGHTS_BESIDE_ONE[y_climbs][places[y_climbs]]  # that of the side which climbs
        every[k] = found.log_pvalue
        weights[k] = smooth * np.where(x_climbs & y_climbs, WEIGHTS[places], weight)
        leads = smooth & (found.log_pvalue < strongest)
        np.copyto(strongest, found.log_pvalue, where=leads)
        np.copyto(codes, choice.SPECTRAL * choice.is_far(found.log_pearson3), "unsafe", leads)
    np.copyto(logs, ladder.join(every.T, weights.T), where=weights[1:].any(axis=0))


class Ladders:
    """Some targets, in batches that meet each column together."""

    def __init__(self, ladders: Sequence[Ladder]) -> None:
        self.ladders = ladders
        on_nodes = [k for k, target in enumerate(ladders) if target.on_nodes]
        groups = [list(ladders[k].on_nodes.values()) for k in on_nodes]
        self._batches = [
            (on_nodes[run], OnNodes([nulls for group in groups[run] for nulls in group]))
            for run in batches(groups)
        ]

    def _pairs(
        self, chunk: Chunk, columns: np.ndarray
    ) -> Iterator[tuple[int, list[_Pair], np.ndarray]]:
        """For each target: its number, all pairs but the base, and which columns have a ladder."""
        for numbers, batch in self._batches:
            sums = batch.on_ladder(chunk, columns)
            targets = zip(sums.products, sums.target_sides, strict=True)
            of_columns = list(zip(COLUMN_RUNGS, sums.useful, sums.sides, strict=True))
            for number in numbers:
                pairs = []
                for b in self.ladders[number].on_nodes:
                    products, (y, doubtful) = next(targets)
                    pairs += [
                        _Pair((a, b), useful & ~doubtful, sums.rows, x, y, product)
                        for (a, useful, x), product in zip(of_columns, products, strict=True)
                        if (a, b) != (BASE, BASE)
                    ]
                yield number, pairs, np.any(sums.useful[1:], axis=0)
        for number, target in enumerate(self.ladders):
            others = {b: nulls.sums(chunk, columns) for b, nulls in target.adjusted.items()}
            pairs = [
                _Pair((BASE, b), ~own.doubtful, own.rows, own.side, own.target_side, own.product)
                for b, own in others.items()
            ]
            if pairs:
                yield number, pairs, np.zeros(len(columns), bool)

    def join(self, chunk: Chunk, columns: np.ndarray, logs: np.ndarray, codes: np.ndarray) -> None:
        """Update the base pair's log p-values and codes, (targets, columns), to the ladder's."""
        for number, pairs, x_climbs in self._pairs(chunk, columns):
            _join(pairs, x_climbs, logs[number], codes[number])
