"""Some columns in memory, dense, masked or sparse, in a form that the core reads exactly."""

from collections.abc import Hashable
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fasthsic._input.arrays import is_masked, is_sparse
from fasthsic._input.columns import Cells, Column, array_cells, read_cells
from fasthsic._input.integers import EXACT_LIMIT, is_wide, large_columns
from fasthsic._native.reading.chunks import DTYPES, Chunk

if TYPE_CHECKING:
    from scipy.sparse import sparray


class ReadOptions(NamedTuple):
    """How a call reads the columns of a source."""

    rows: np.ndarray | None = None  # those that are read, or None for all
    nan_policy: str | None = None  # None if the function has no such option
    missing_value: float | None = None
    as_published: bool = False  # for compat: wild values count towards a column's scale

    @property
    def allows_missing(self) -> bool:
        return self.nan_policy in ("omit", "keep")

    def chunk(
        self,
        data: np.ndarray,
        categorical: np.ndarray,
        n: int | None = None,
        starts: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> Chunk:
        """Of numbers that the core reads, and that hold just the rows that are read."""
        return Chunk(
            data,
            categorical,
            n,
            starts,
            rows,
            allows_missing=self.allows_missing,
            missing_value=self.missing_value,
            robust=not self.as_published,
        )


def is_code(cells: Cells, code: float) -> np.ndarray:
    """A mask of the cells that are present."""
    items = cells.present if cells.categories is None else cells.categories
    if items.dtype == object:
        coded = np.array([isinstance(item, Real) and item == code for item in items], bool)
    else:
        coded = items == code if items.dtype.kind in "biuf" else np.zeros(len(items), bool)
    return coded if cells.categories is None else coded[cells.present]


def read_recoded(
    cells: Cells, name: str, label: Hashable, as_labels: bool, missing_value: float | None
) -> Column:
    """As `read_cells`, for a column that may get new numbers before the core sees the code."""
    if missing_value is None:
        return read_cells(cells, name, label, as_labels)
    coded = is_code(cells, missing_value)
    missing = np.zeros(len(coded), bool) if cells.missing is None else cells.missing.copy()
    missing[~missing] = coded
    cells = cells._replace(present=cells.present[~coded], missing=missing)
    column = read_cells(cells, name, label, as_labels)
    # Class codes and shifted integers are whole, and mean the same with any offset.
    is_taken = (column.values == missing_value).any()
    return column._replace(values=column.values + 0.5) if is_taken else column


def is_native(array: np.ndarray) -> bool:
    return array.dtype == bool or (array.dtype in DTYPES and array.flags.aligned)


def native_dtype(array: np.ndarray) -> np.ndarray:
    """The array itself if the core reads it, else a copy that it does."""
    if array.dtype == bool:
        return array.view(np.uint8)
    return array if is_native(array) else array.astype(np.float64)


def as_numbers(
    part: np.ndarray, categorical: np.ndarray, missing_value: float | None
) -> np.ndarray:
    """Dense columns with NaN for masked cells, and with large integers shifted."""
    numbers = np.asarray(part)
    large = np.flatnonzero(is_wide(numbers.dtype) and large_columns(numbers, categorical))
    if is_masked(part) and np.any(part.mask):
        exact = np.float32 if numbers.itemsize <= 2 or numbers.dtype == np.float32 else np.float64
        numbers = numbers.astype(exact)
        numbers[part.mask] = np.nan
    elif len(large):
        numbers = numbers.astype(np.float64)
    for column in large:
        cells = array_cells(part[:, column] if is_masked(part) else np.asarray(part)[:, column])
        numbers[:, column] = read_recoded(cells, "X", column, False, missing_value).values
    return native_dtype(numbers)


def as_chunk(part: "np.ndarray | sparray", categorical: np.ndarray, options: ReadOptions) -> Chunk:
    """Columns of numbers for the core, given with all their rows."""
    rows = options.rows
    if is_sparse(part):
        part = (part if rows is None else part.tocsc()[rows]).tocsc()
        return sparse_chunk(
            part.shape[0], part.data, part.indptr, part.indices, categorical, options
        )
    if rows is not None:
        part = (part if is_masked(part) else np.asarray(part))[rows]
    return options.chunk(as_numbers(part, categorical, options.missing_value), categorical)


def sparse_chunk(
    n: int,
    data: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    categorical: np.ndarray,
    options: ReadOptions,
) -> Chunk:
    """Compressed sparse columns for the core."""
    data, rows = np.ascontiguousarray(data), np.ascontiguousarray(rows, np.int32)
    has_large = (
        is_wide(data.dtype)
        and max(int(data.max(initial=0)), -int(data.min(initial=0))) > EXACT_LIMIT
    )
    if has_large or (data.dtype == bool and len(rows)):
        from scipy.sparse import csc_array

        # The core adds repeated entries up as floats, which is wrong for both of these.
        merged = csc_array((data, rows, starts), shape=(n, len(categorical)), copy=True)
        merged.sum_duplicates()
        merged = _shift_sparse(merged, options.missing_value) if has_large else merged
        data, starts, rows = merged.data, merged.indptr, merged.indices.astype(np.int32)
    return options.chunk(native_dtype(data), categorical, n, starts.astype(np.int64), rows)


def _shift_sparse(matrix: "sparray", missing_value: float | None) -> "sparray":
    """The offset is a median, so a column that is mostly zeros stays so."""
    from scipy.sparse import csc_array, hstack

    entries = np.flatnonzero(np.abs(matrix.data.astype(np.float64)) >= EXACT_LIMIT)
    large = np.unique(np.searchsorted(matrix.indptr, entries, "right") - 1)
    cells = (Cells(matrix[:, [k]].toarray()[:, 0]) for k in large)
    parts = [
        csc_array(read_recoded(c, "X", 0, False, missing_value).values[:, None]) for c in cells
    ]
    order = np.arange(matrix.shape[1])
    order[large] = len(order) + np.arange(len(large))
    return hstack([matrix.astype(np.float64), *parts], "csc")[:, order]
