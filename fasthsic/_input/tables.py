"""Users' arrays, lists and data frames, read into checked numbers and class codes."""

import math
from dataclasses import dataclass
from decimal import Decimal
from numbers import Complex, Real
from typing import Any, NoReturn

import numpy as np

from fasthsic._native.reading.inspection import largest_magnitude
from fasthsic._system.extras import is_instance
from fasthsic._system.memory import require_memory


@dataclass(slots=True)
class Table:
    """One argument, its columns split by type. `numbers` may be the user's own memory."""

    name: str
    numbers: np.ndarray  # (n, p) finite float64 in C order
    codes: np.ndarray  # (n, q) class codes, each column counting from 0

    def __len__(self) -> int:
        return len(self.numbers)

    def joint_classes(self) -> np.ndarray:
        """One code for each distinct row, numbers included."""
        joint = None
        for codes in [*self.codes.T, *map(class_codes, self.numbers.T)]:
            joint = codes if joint is None else class_codes(joint * len(self) + codes)
        return np.ascontiguousarray(joint)


def class_codes(values: np.ndarray) -> np.ndarray:
    """0, 1, ... for the distinct values of a 1-D array, in sorted order."""
    ordered = np.sort(values)
    rises = ordered[1:][ordered[1:] != ordered[:-1]]
    if len(rises) < 256:  # then searching is quicker than sorting with indices
        return rises.searchsorted(values, "right")
    return np.unique(values, return_inverse=True)[1]


def refuse_entry(name: str, row: int, column: object, found: str = "a missing value") -> NoReturn:
    where = repr(column) if isinstance(column, str) else column
    raise ValueError(f"{name} has {found} at row {row}, column {where}")


def describe_non_finite(value: float) -> str:
    return "NaN (a missing value)" if np.isnan(value) else "infinity"


def check_finite(numbers: np.ndarray, name: str, labels: Any = None) -> None:
    """Refuse NaN and infinity in a 2-D float64 array in C order."""
    if math.isnan(largest_magnitude(numbers)):
        finite = np.isfinite(numbers)
        row, column = map(int, np.unravel_index(finite.argmin(), finite.shape))
        label = column if labels is None else labels[column]
        refuse_entry(name, row, label, describe_non_finite(numbers[row, column]))


def check_real(dtype: Any, name: str) -> None:
    if dtype.kind == "c":
        raise TypeError(f"{name} holds complex numbers; give real and imaginary parts as columns")
    if dtype.kind not in "biuf":
        raise TypeError(f"{name} has dtype {dtype}; convert it to numbers or to class labels")


def check_shape(shape: tuple[int, ...], name: str, least_rows: int) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} must be 1-D or 2-D, with a row per sample; its shape is {shape}")
    if shape[0] < least_rows:
        raise ValueError(f"{name} needs at least {least_rows} rows; it has {shape[0]}")
    if shape[-1] == 0:
        raise ValueError(f"{name} has no columns")


def check_same_length(**lengths: int) -> None:
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"the arguments must have the same number of rows: {counts}")


def as_array(values: Any, name: str) -> np.ndarray:
    """Anything but a data frame as an array, without masked entries."""
    if is_instance(values, "scipy.sparse", "sparray", "spmatrix"):
        require_memory(8.0 * np.prod(values.shape, dtype=float), f"{name} as a dense array")
        return values.toarray()
    if is_instance(values, "numpy.ma", "MaskedArray") and values.ndim and np.any(values.mask):
        row, column = np.argwhere(values.mask.reshape(len(values), -1))[0]
        refuse_entry(name, row, int(column), "a masked (missing) value")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from error
    if array.dtype.kind in "US" and isinstance(values, list | tuple):
        return np.array(values, dtype=object)  # NumPy would turn numbers and NaN into text
    return array


def read_column(column: Any, name: str, label: object) -> tuple[np.ndarray, bool]:
    """A Series or 1-D array of any dtype as numbers or class codes, and whether it is classes."""
    if not isinstance(column, np.ndarray):
        missing = column.isna().to_numpy()
        if missing.any():
            refuse_entry(name, missing.argmax(), label, describe_non_finite(np.nan))
        if column.dtype.name == "category":
            return class_codes(column.cat.codes.to_numpy()), True
        if column.dtype.kind in "mM":
            check_real(column.dtype, f"column {label!r} of {name}")
        column = column.to_numpy()
    if column.dtype.kind in "US":
        return class_codes(column), True
    if column.dtype.kind in "OT":
        return _read_objects(column.tolist(), name, label)
    check_real(column.dtype, name)
    return column, False


def _read_objects(items: list[Any], name: str, label: object) -> tuple[np.ndarray, bool]:
    try:
        first_rows = dict(zip(reversed(items), range(len(items) - 1, -1, -1), strict=True))
    except TypeError as error:
        raise TypeError(f"{name} must hold numbers or class labels: {error}") from error
    # Of None, NaN, NaT and pandas.NA, only the first equals itself.
    missing = [
        row for item, row in first_rows.items() if item is None or str(item == item) != "True"
    ]
    if missing:
        refuse_entry(name, min(missing), label, describe_non_finite(np.nan))
    numeric = [isinstance(item, Complex | Decimal | np.bool_) for item in first_rows]
    if all(numeric):
        if not all(isinstance(item, Real | Decimal | np.bool_) for item in first_rows):
            check_real(np.dtype(complex), name)
        return np.array(items, dtype=np.float64), False
    if any(isinstance(item, float) for item in first_rows):
        row = min(
            row for row, number in zip(first_rows.values(), numeric, strict=True) if not number
        )
        refuse_entry(name, row, label, f"the text {items[row]!r} among numbers")
    codes = {item: code for code, item in enumerate(sorted(first_rows, key=str))}
    return np.array([codes[item] for item in items], dtype=np.intp), True


def read_table(values: Any, name: str, least_rows: int = 2) -> Table:
    """Check one argument. Text and pandas categoricals are classes; all else must be numbers."""
    labels = None
    plain = type(values) is np.ndarray
    if not plain and is_instance(values, "pandas", "Series", "Index", "Categorical"):
        import pandas

        values = pandas.Series(values).to_frame()
    if not plain and is_instance(values, "pandas", "DataFrame"):
        check_shape(values.shape, name, least_rows)
        labels = values.columns
        dtypes = set(values.dtypes.tolist())
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return _read_columns(list(values.items()), name)
        values = values.to_numpy(np.float64)
    array = values if plain else as_array(values, name)
    check_shape(array.shape, name, least_rows)
    if array.ndim == 1:
        array = array[:, None]
    if array.dtype.kind not in "biuf":
        return _read_columns(list(enumerate(array.T)), name)
    numbers = np.ascontiguousarray(array, dtype=np.float64)
    check_finite(numbers, name, labels)
    return Table(name, numbers, np.empty((len(numbers), 0), np.intp))


def _read_columns(columns: list[tuple[Any, Any]], name: str) -> Table:
    numeric, labels, classes = [], [], []
    for label, column in columns:
        values, is_classes = read_column(column, name, label)
        if is_classes:
            classes.append(values)
        else:
            numeric.append(values)
            labels.append(label)
    n = len(columns[0][1])
    numbers = np.ascontiguousarray(np.array(numeric, np.float64).reshape(-1, n).T)
    check_finite(numbers, name, labels)
    return Table(name, numbers, np.array(classes, np.intp).reshape(-1, n).T)
