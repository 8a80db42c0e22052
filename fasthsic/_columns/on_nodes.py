"""Columns against several targets in one visit, through `_native/cells/node_products.pyx`."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fasthsic._columns.null_sums import ColumnSums
from fasthsic._columns.sides import SHAPE_ORDERS, Side, TargetSide
from fasthsic._gram.bandwidths import BASE, RUNGS, WIDE
from fasthsic._gram.centred_ladder import LEAST_CHANGE
from fasthsic._native.cells.node_products import LINE, NodeTargets
from fasthsic._native.reading.chunks import Chunk

# The places of a column's rungs. The base is first, since categories have that alone. A narrower
# one would need thrice the bins, and 27 times the work for its shape.
COLUMN_RUNGS = (BASE, WIDE, BASE + 1)
BATCH_WIDTH = 32 * LINE  # of targets in one visit: beside so many, sorting a column costs little
LEAST_SQUARES = 1e-9  # of |A|^2, for a kernel with entries up to 1: less is a lone row's rounding


def _width(nulls: TargetSide) -> int:
    assert nulls.factor is not None
    return nulls.factor.shape[1] + 2


def places_of(mask: np.ndarray) -> np.ndarray | slice:
    """An index for a mask, which copies nothing if all are chosen."""
    return slice(None) if mask.all() else np.flatnonzero(mask)


def _write_columns(lines: np.ndarray, start: int, columns: np.ndarray) -> None:
    """Put `columns` (n, count) side by side in `lines` (lines, n, LINE), from place `start` on."""
    while columns.shape[1]:
        room = lines[start // LINE, :, start % LINE :][:, : columns.shape[1]]
        room[:] = columns[:, : room.shape[1]]
        start, columns = start + room.shape[1], columns[:, room.shape[1] :]


def batches(groups: Sequence[Sequence[TargetSide]]) -> Iterator[slice]:
    """Runs of groups of targets, each to be visited together."""
    start = width = 0
    for index, group in enumerate(groups):
        own = sum(map(_width, group))
        if width and width + own > BATCH_WIDTH:
            yield slice(start, index)
            start, width = index, 0
        width += own
    if groups:
        yield slice(start, len(groups))


class LadderSums(NamedTuple):
    """Arrays are (COLUMN_RUNGS, columns), unless they say otherwise."""

    useful: np.ndarray  # whether the column has such a rung, and it is worth testing
    sides: list[Side]  # for each rung
    rows: np.ndarray  # (columns,): that are observed
    products: np.ndarray  # (targets, COLUMN_RUNGS, columns): sum(A * B)
    target_sides: list[tuple[Side, np.ndarray]]  # for each target, and whether that is in doubt


class OnNodes:
    """Some targets, each of which has a `factor`."""

    def __init__(self, targets: Sequence[TargetSide]) -> None:
        self.targets = targets

    def __getstate__(self) -> dict[str, object]:
        return {"targets": self.targets}

    @cached_property
    def _native(self) -> NodeTargets:
        n, starts = self.targets[0].n, np.cumsum([0, *map(_width, self.targets)])
        size = -(-starts[-1] // LINE) * n * LINE
        memory = np.zeros(size + LINE, np.float32)  # so that a row of a line is a cache line
        lines = memory[-memory.ctypes.data // 4 % LINE :][:size].reshape(-1, n, LINE)
        for target, start, stop in zip(self.targets, starts, starts[1:], strict=False):
            assert target.factor is not None
            factor = target.factor.astype(np.float32)
            _write_columns(lines, start, factor)
            _write_columns(lines, stop - 2, np.einsum("ij,ij->i", factor, factor)[:, None])
            if target.trend is not None:
                _write_columns(lines, stop - 1, target.trend[:, None])
        return NodeTargets(
            lines,
            starts,
            np.array([nulls.marked for nulls in self.targets], np.intp),
            [nulls.strata for nulls in self.targets if nulls.strata is not None],
        )

    def _target_sides(
        self, observed: np.ndarray, fields: np.ndarray
    ) -> list[tuple[Side, np.ndarray]]:
        rows = np.where(observed > 0, observed, self.targets[0].n)
        return [nulls.on_observed_rows(rows, fields[k]) for k, nulls in enumerate(self.targets)]

    def on_ladder(self, chunk: Chunk, columns: np.ndarray) -> LadderSums:
        """At each rung of each column's kernel on its bins."""
        own, pairs, on_rows = self._native.on_ladder(chunk, columns, np.take(RUNGS, COLUMN_RUNGS))
        nodes, rows = own.T[:2]
        rungs = own[:, 2:].reshape(len(columns), len(COLUMN_RUNGS), 1 + len(SHAPE_ORDERS))
        shapes, (base, _, narrow) = rungs[:, :, 1:].transpose(1, 0, 2), rungs[:, :, 0].T
        useful = shapes[:, :, 0] > LEAST_SQUARES
        useful[1:] &= nodes > 2  # on two, the kernels are multiples of each other once centred
        useful[2] &= base - narrow > LEAST_CHANGE * np.minimum(base, 1 - base)
        sides = [Side(np.column_stack([shape, nodes])) for shape in shapes]
        products = pairs[:, :, : len(COLUMN_RUNGS)].transpose(0, 2, 1)
        return LadderSums(useful, sides, rows, products, self._target_sides(rows, on_rows))

    def on_values(
        self, chunk: Chunk, columns: np.ndarray, known: ColumnSums
    ) -> tuple[np.ndarray, list[ColumnSums]]:
        """A mask of the columns that have few values, and for those, what `ColumnNulls.sums` gives.

        `known` is that for any other target, and has the columns' own sides.
        """
        own, pairs, on_rows = self._native.on_values(chunk, columns)
        few = own[:, 0] > 0
        at, sums = places_of(few), []
        side, sigma, rows, trace = (
            known.side.take(at),
            known.sigma[at],
            known.rows[at],
            known.category_trace[at],
        )
        pairs, sides = pairs[:, at].transpose(0, 2, 1), self._target_sides(rows, on_rows[:, at])
        same_nodes = side.values == own[at, 0]  # as those from which tables are listed
        for nulls, (product, nhsic, trend, tables), (y, doubtful) in zip(
            self.targets, pairs, sides, strict=True
        ):
            tables = np.where(same_nodes, tables, np.inf)
            relevance = nulls.relevance(nhsic, trace)
            sums.append(
                ColumnSums(relevance, product, tables, side, sigma, rows, y, trace, trend, doubtful)
            )
        return few, sums
