"""Two samples of the same columns, read as one table."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from fasthsic._input.arrays import in_memory, unwrap
from fasthsic._input.columns import Cells, Column, read_cells
from fasthsic._input.frames import ArrayFrame, Frame, as_frame
from fasthsic._input.options import check_choice
from fasthsic._input.refusals import quoted, refuse_faults, refuse_gaps
from fasthsic._input.tables import read_argument

NAME = "A and B"


class Stacked(NamedTuple):
    values: (
        np.ndarray
    )  # (rows, columns): A's rows and then B's. Numbers or class codes; NaN in gaps
    is_classes: np.ndarray  # (columns,)
    is_second: np.ndarray  # (rows,): whether each is B's
    names: list[Hashable] | None


def frame_of(values: object, name: str) -> Frame:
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


def _at_coarser_precision(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Numbers, rounded to the narrowest float among their dtypes unless they overflow it."""
    floats = [part.dtype for part in parts if part.dtype.kind == "f" and part.size]
    if not floats or any(part.dtype.kind not in "iuf" for part in parts):
        return parts
    coarser = min(floats, key=lambda dtype: dtype.itemsize)
    with np.errstate(over="ignore"):
        rounded = [part.astype(coarser, copy=False) for part in parts]
    return [np.where(np.isinf(new), old, new) for old, new in zip(parts, rounded, strict=True)]


def _stacked_column(first: Cells, second: Cells, label: Hashable, name: str = NAME) -> Column:
    """Read as one, so that a label gets one code in both."""
    both = first, second
    values = [c.present if c.categories is None else c.categories[c.present] for c in both]
    if is_mixed := any(part.dtype.kind not in "biuf" for part in values):
        alone = [read_cells(Cells(part), name, label) for part in values]
        kinds = [
            "text" if column.is_classes else "numbers"
            for column in alone
            if not np.isnan(column.values).all()
        ]
        if len(set(kinds)) > 1:
            raise ValueError(
                f"{name} must hold the same kind of value, but column {quoted(label)} has "
                f"{kinds[0]} in A and {kinds[1]} in B. Convert one to the other's dtype"
            )
        is_mixed = values[0].dtype.kind != values[1].dtype.kind  # NumPy would turn NaN into text
    present = np.concatenate(_at_coarser_precision(values), dtype=object if is_mixed else None)
    missing = [np.zeros(len(c.present), bool) if c.missing is None else c.missing for c in both]
    cells = Cells(present, np.concatenate(missing), first.are_labels or second.are_labels)
    return read_cells(cells, name, label)


def read_stacked(A: object, B: object, nan_policy: str) -> Stacked:
    check_choice(nan_policy, "nan_policy", ("raise", "omit", "keep"))
    # Each alone first, so that a message names its argument and its row.
    readings = [read_argument(A, "A", 2), read_argument(B, "B", 2)]
    refuse_faults([fault for reading in readings for fault in reading.faults])
    if nan_policy == "raise" and (gaps := [reading.gaps for reading in readings if reading.gaps]):
        refuse_gaps(gaps, can_omit=True)
    first, second = frame_of(A, "A"), frame_of(B, "B")
    order, count = _matching_columns(first, second), first.shape[1]
    is_second = np.repeat([False, True], [first.shape[0], second.shape[0]])
    labels = second.labels if first.labels is None else first.labels
    names = None if labels is None else list(labels)
    if all(type(f.data) is np.ndarray and f.data.dtype.kind == "f" for f in (first, second)):
        parts = _at_coarser_precision([first.data, second.data.take(order, axis=1)])
        return Stacked(np.concatenate(parts, dtype=float), np.zeros(count, bool), is_second, names)
    columns = [
        _stacked_column(first.cells(k), second.cells(order[k]), label)
        for k, label in enumerate(names or range(count))
    ]
    refuse_faults([column.fault for column in columns if column.fault])
    values = np.array([column.values for column in columns]).T
    return Stacked(values, np.array([column.is_classes for column in columns]), is_second, names)


def read_stacked_groups(groups: object, is_second: np.ndarray, nan_policy: str) -> np.ndarray:
    """A code for each row's label, which is the same in both samples; NaN where it is missing."""
    if not (isinstance(groups, tuple | list) and len(groups) == 2):
        raise TypeError("groups must be a pair: the labels of A's rows, and those of B's")
    cells = []
    for k, (values, rows) in enumerate(zip(groups, np.bincount(is_second), strict=True)):
        reading = read_argument(values, name := f"groups[{k}]", 1, as_labels=True)
        if (shape := reading.table.codes.shape) != (rows, 1):
            raise ValueError(
                f"{name} must have one label for each of the {rows:,} rows of {'AB'[k]}; got the "
                f"shape {shape}"
            )
        if reading.gaps and nan_policy == "raise":
            refuse_gaps([reading.gaps], can_omit=True)
        cells.append(frame_of(values, name).cells(0)._replace(are_labels=True))
    return _stacked_column(cells[0], cells[1], 0, "the groups of A and B").values
