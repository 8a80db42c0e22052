"""One column as a person would read it: with its name, its units and the names of its classes."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from fasthsic._input.columns import class_codes
from fasthsic._input.frame_source import FrameSource
from fasthsic._input.sources import Source


class Variable(NamedTuple):
    name: Hashable  # None where the source has no labels
    values: np.ndarray  # numbers, or indices of `levels`; NaN where missing
    levels: list[object] | None = None

    def take(self, rows: np.ndarray) -> "Variable":
        """Some rows, none of them missing, with only the levels that they have."""
        values = self.values[rows]
        if self.levels is None:
            return self._replace(values=values)
        levels = [self.levels[int(code)] for code in np.unique(values)]
        return Variable(self.name, class_codes(values), levels)


def _cells_at(source: FrameSource, column: int, rows: np.ndarray) -> list[object]:
    """As the user wrote them. None of them may be missing."""
    cells = source.frame.cells(column)
    rows = rows if source.options.rows is None else source.options.rows[rows]
    present = cells.present[rows if cells.missing is None else (~cells.missing).cumsum()[rows] - 1]
    return list(present if cells.categories is None else cells.categories[present])


def read_variable(source: Source, column: int) -> Variable:
    values = source.fetch(np.array([column], np.intp)).column(0)
    name = None if source.labels is None else source.labels[column]
    if not source.categorical[column]:
        return Variable(name, values)
    rows = np.flatnonzero(~np.isnan(values))
    distinct, first, values[rows] = np.unique(values[rows], return_index=True, return_inverse=True)
    if isinstance(source, FrameSource):
        return Variable(name, values, _cells_at(source, column, rows[first]))
    return Variable(name, values, [f"{number:.15g}" for number in distinct])
