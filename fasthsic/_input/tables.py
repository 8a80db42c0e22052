"""One argument, be it an array, a list or a data frame, read into numbers and class codes."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fasthsic._input.arrays import Labels as Labels
from fasthsic._input.arrays import check_memory, in_memory, is_masked, unwrap
from fasthsic._input.arrays import check_shape as check_shape
from fasthsic._input.columns import array_cells, read_cells
from fasthsic._input.columns import class_codes as class_codes
from fasthsic._input.frames import ArrayFrame, Frame, as_frame
from fasthsic._input.integers import EXACT_LIMIT
from fasthsic._input.refusals import (
    MASKED,
    NAN,
    Fault,
    Gaps,
    entry,
    first_cell,
    refuse_faults,
    refuse_gaps,
)
from fasthsic._native.reading.inspection import largest_magnitude

if TYPE_CHECKING:
    from pandas import Index


@dataclass(slots=True)
class Table:
    """One argument, its columns split by type. `numbers` may be the user's own memory."""

    name: str
    # (n, p) finite float64 in C order; or float32, for those who ask to keep it
    numbers: np.ndarray
    codes: np.ndarray  # (n, q) class codes, each column counting from 0
    # (p,) what was taken from columns of large integers, so that they keep their digits; or None
    offsets: np.ndarray | None = None

    @classmethod
    def of(cls, name: str, numbers: np.ndarray, labels: Iterable[np.ndarray] = ()) -> "Table":
        """Of numbers that are checked already, and of any columns of labels."""
        if not (codes := [*map(class_codes, labels)]):
            return cls(name, numbers, np.empty((len(numbers), 0), np.intp))
        return cls(name, numbers, np.array(codes, np.intp).T)

    def __len__(self) -> int:
        return len(self.numbers)

    def only_numbers(self) -> np.ndarray:
        """Of an argument in which class labels make no sense."""
        if self.codes.size:
            raise TypeError(f"{self.name} must hold numbers, but it holds class labels")
        return self.numbers

    def joint_classes(self) -> np.ndarray:
        """One code for each distinct row, numbers included."""
        joint = None
        for codes in [*self.codes.T, *map(class_codes, self.numbers.T)]:
            joint = codes if joint is None else class_codes(joint * len(self) + codes)
        return np.ascontiguousarray(joint)


@dataclass(slots=True)
class Reading:
    """An argument before it is accepted. A missing number is NaN, and a missing code -1."""

    table: Table
    index: "Index | None" = None
    faults: Sequence[Fault] = ()
    gaps: Gaps | None = None


def check_same_length(**lengths: int) -> None:
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"the arguments must have the same number of rows: {counts}")


def _locate(mask: np.ndarray, name: str, labels: Labels, found: str) -> str:
    row, column = first_cell(mask)
    return entry(name, found, row, column if labels is None else labels[column])


def _find_gaps(values: np.ndarray, name: str, labels: Labels, found: str = NAN) -> Gaps | None:
    """The NaN of a matrix. Infinity is refused."""
    if np.isfinite(values).all():
        return None
    if (infinite := np.isinf(values)).any():
        raise ValueError(_locate(infinite, name, labels, "infinity"))
    missing = np.isnan(values)
    return Gaps(name, int(np.count_nonzero(missing)), _locate(missing, name, labels, found))


def check_finite(numbers: np.ndarray, name: str, labels: Labels = None) -> None:
    """Refuse NaN and infinity in a 2-D float64 array in C order."""
    if math.isnan(largest_magnitude(numbers)) and (gaps := _find_gaps(numbers, name, labels)):
        refuse_gaps([gaps], can_omit=False)


def as_array(values: object, name: str) -> np.ndarray:
    """An argument as an array of its own dtype, without masked entries."""
    matrix = with_labels(values, name)[0]
    if isinstance(matrix, Frame):
        return np.asarray(matrix.data)[:, 0 if matrix.is_series else slice(None)]
    array = in_memory(matrix, name)
    if is_masked(array):
        mask = array.mask.reshape(len(array), -1)
        refuse_gaps([Gaps(name, int(mask.sum()), _locate(mask, name, None, MASKED))], False)
    return array


def with_labels(values: object, name: str) -> tuple[Any, Labels, "Index | None"]:
    """Its matrix or its `Frame`; and the labels of its columns and of its rows."""
    matrix, labels, index = unwrap(values, name)
    if (frame := as_frame(matrix, name)) is None:
        return matrix, labels, index
    frame.index = frame.index if index is None else index
    return frame, frame.labels, frame.index


def read_column(column: np.ndarray, name: str, label: Hashable) -> tuple[np.ndarray, bool]:
    """A 1-D array that was accepted before, as numbers or class codes; and whether as classes."""
    read = read_cells(array_cells(column), name, label)
    return read.values + float(read.offset), read.is_classes


def plain_tables(
    arguments: Mapping[str, object], least_rows: int, keep_float32: bool = False
) -> list[Table] | None:
    """The quickest way, for equally long arrays of finite floats; None for anything else."""
    tables: list[Table] = []
    for name, array in arguments.items():
        if type(array) is not np.ndarray or array.dtype.kind != "f" or not 0 < array.ndim < 3:
            return None
        if array.base is not None:
            check_memory(array, name)
        if (
            not array.size
            or (n := len(array)) < least_rows
            or (tables and n != len(tables[0].codes))
        ):
            return None
        matrix = array if array.ndim == 2 else array[:, None]
        if (table := _plain_table(matrix, name, False, keep_float32)) is None:
            return None
        tables.append(table)
    return tables


def _plain_table(
    array: np.ndarray, name: str, may_be_rounded: bool, keep_float32: bool = False
) -> Table | None:
    """The quick way, for a 2-D array of real numbers; None if any needs a closer look."""
    if keep_float32 and array.itemsize <= 4 and array.dtype.kind == "f":
        numbers = np.ascontiguousarray(array, dtype=np.float32)
        largest = max(numbers.max(), -numbers.min())
    else:
        numbers = np.ascontiguousarray(array, dtype=np.float64)
        largest = largest_magnitude(numbers)
    if largest < (EXACT_LIMIT if may_be_rounded else math.inf):  # not if NaN
        return Table.of(name, numbers)
    return None


def read_argument(
    values: object, name: str, least_rows: int, as_labels: bool = False, keep_float32: bool = False
) -> Reading:
    """Read one argument, refusing only a wrong shape or type, and infinity."""
    frame = labels = index = None
    if type(values) is Table:  # read already, by a method that hands it on to another
        check_shape((len(values),), name, least_rows)
        return Reading(values)
    if type(values) is np.ndarray:
        array = values
        if array.base is not None:
            check_memory(array, name)
    else:
        values, labels, index = with_labels(values, name)
        if isinstance(values, Frame):
            frame = values
        else:
            array = in_memory(values, name)
    if frame is not None:
        check_shape(frame.shape, name, least_rows)
        is_plain = not as_labels and frame.plain.all()
        if is_plain and (table := _plain_table(frame.numbers(slice(None)), name, True)):
            return Reading(table, frame.index)
        return _read_by_column(frame, name, as_labels)
    check_shape(array.shape, name, least_rows)
    if array.ndim == 1:
        array = array[:, None]
    kind = array.dtype.kind
    if kind in "biuf" and not as_labels and type(array) is np.ndarray:
        if (table := _plain_table(array, name, kind != "f", keep_float32)) is not None:
            return Reading(table, index)
        if kind == "f":
            table = Table.of(name, np.ascontiguousarray(array, float))
            return Reading(table, index, (), _find_gaps(table.numbers, name, labels))
    frame = ArrayFrame(array)
    frame.labels, frame.index = labels, index
    return _read_by_column(frame, name, as_labels)


def _read_by_column(frame: Frame, name: str, as_labels: bool) -> Reading:
    labels = range(frame.shape[1]) if frame.labels is None else frame.labels
    columns = [read_cells(frame.cells(k), name, label, as_labels) for k, label in enumerate(labels)]
    values = np.array([column.values for column in columns])
    gaps = _find_gaps(values.T, name, labels, MASKED if is_masked(frame.data) else NAN)
    is_classes = np.array([column.is_classes for column in columns])
    codes = np.fmax(values[is_classes], -1).astype(np.intp).T
    offsets = np.array([float(column.offset) for column in columns if not column.is_classes])
    numbers = np.ascontiguousarray(values[~is_classes].T)
    table = Table(name, numbers, codes, offsets if offsets.any() else None)
    return Reading(table, frame.index, [column.fault for column in columns if column.fault], gaps)


def read_table(values: object, name: str, least_rows: int = 2, as_labels: bool = False) -> Table:
    """Check an argument that is paired with no other; for those that are, see `read_tables`.

    Text and categorical dtypes are classes, as is every column with `as_labels`. All else must be
    numbers.
    """
    reading = read_argument(values, name, least_rows, as_labels)
    refuse_faults(reading.faults)
    if reading.gaps:
        refuse_gaps([reading.gaps], can_omit=False)
    return reading.table
