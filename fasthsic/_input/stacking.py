"""Two samples of the same columns, read as one table."""

import numpy as np

from fasthsic._input.arrays import in_memory, unwrap
from fasthsic._input.columns import Cells
from fasthsic._input.frames import ArrayFrame, Frame, as_frame
from fasthsic._input.paired import read_tables
from fasthsic._input.tables import Table


class StackedFrame(Frame):
    """One frame's rows and then another's, so that a label gets one code in both."""

    def __init__(self, first: Frame, second: Frame, order: list[int]) -> None:
        self.data, self.labels = None, first.labels
        self.shape = first.shape[0] + second.shape[0], first.shape[1]
        self.plain = np.zeros(first.shape[1], bool)
        self._first, self._second, self._order = first, second, order

    def numbers(self, columns: slice | np.ndarray) -> np.ndarray:
        return np.empty((self.shape[0], 0))

    def cells(self, column: int) -> Cells:
        both = self._first.cells(column), self._second.cells(self._order[column])
        values = [c.present if c.categories is None else c.categories[c.present] for c in both]
        missing = [np.zeros(len(c.present), bool) if c.missing is None else c.missing for c in both]
        # NumPy would turn numbers beside text into text.
        is_mixed = len({part.dtype.kind in "biuf" for part in values}) > 1
        present = np.concatenate(values, dtype=object if is_mixed else None)
        return Cells(present, np.concatenate(missing), both[0].are_labels or both[1].are_labels)


def _frame_of(values: object, name: str) -> Frame:
    values, labels, _ = unwrap(values, name)
    if (frame := as_frame(values, name)) is None:
        array = in_memory(values, name)
        frame = ArrayFrame(array.reshape(len(array), -1))
        frame.labels = labels
    return frame


def _matching_columns(first: Frame, second: Frame) -> list[int]:
    """For each column of the first, that of the second: by name, where both have several."""
    count = first.shape[1]
    if second.shape[1] != count:
        raise ValueError(
            f"A and B must have the same columns; A has {count}, B has {second.shape[1]}"
        )
    if count == 1 or first.labels is None or second.labels is None:
        return list(range(count))
    ours, theirs = list(first.labels), list(second.labels)
    if ours == theirs:
        return list(range(count))
    places = {label: k for k, label in enumerate(theirs)}
    if len(places) < count or places.keys() != set(ours):
        raise ValueError(
            f"A and B must have the same columns, each once; A has {ours[:8]}, B has {theirs[:8]}"
        )
    return [places[label] for label in ours]


def read_stacked(A: object, B: object, nan_policy: str) -> tuple[Table, int]:
    """The rows of A and then those of B, and how many are A's."""
    # Each alone first, so that a message names its argument and its row.
    (a,), (b,) = (read_tables({name: v}, 2, nan_policy)[0] for name, v in (("A", A), ("B", B)))
    first, second = _frame_of(A, "A"), _frame_of(B, "B")
    order = _matching_columns(first, second)
    if not any(table.codes.shape[1] or table.offsets is not None for table in (a, b)):
        numbers = np.concatenate([a.numbers, b.numbers[:, order]])
        return Table.of("A and B", numbers), len(a)
    (both,), _ = read_tables({"A and B": StackedFrame(first, second, order)}, 2, nan_policy)
    return both, len(a)
