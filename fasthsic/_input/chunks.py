"""Some columns in memory, dense, masked or sparse, in a form that the core reads exactly."""

from typing import TYPE_CHECKING

import numpy as np

from fasthsic._input.arrays import is_masked, is_sparse
from fasthsic._input.columns import array_cells, read_cells
from fasthsic._input.integers import EXACT_LIMIT, is_wide, large_columns, shifted
from fasthsic._native.reading.chunks import DTYPES, Chunk

if TYPE_CHECKING:
    from scipy.sparse import sparray


def is_native(array: np.ndarray) -> bool:
    return array.dtype == bool or (array.dtype in DTYPES and array.flags.aligned)


def native_dtype(array: np.ndarray) -> np.ndarray:
    """The array itself if the core reads it, else a copy that it does."""
    if array.dtype == bool:
        return array.view(np.uint8)
    return array if is_native(array) else array.astype(np.float64)


def as_numbers(part: np.ndarray, categorical: np.ndarray) -> np.ndarray:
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
        numbers[:, column] = read_cells(cells, "X", column).values
    return native_dtype(numbers)


def as_chunk(
    part: "np.ndarray | sparray", categorical: np.ndarray, rows: np.ndarray | None = None
) -> Chunk:
    """Columns of numbers for the core, in all their rows or in some."""
    if is_sparse(part):
        part = (part if rows is None else part.tocsc()[rows]).tocsc()
        return sparse_chunk(part.shape[0], part.data, part.indptr, part.indices, categorical)
    if rows is not None:
        part = (part if is_masked(part) else np.asarray(part))[rows]
    return Chunk(as_numbers(part, categorical), categorical)


def sparse_chunk(
    n: int, data: np.ndarray, starts: np.ndarray, rows: np.ndarray, categorical: np.ndarray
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
        merged = _shift_sparse(merged) if has_large else merged
        data, starts, rows = merged.data, merged.indptr, merged.indices.astype(np.int32)
    return Chunk(native_dtype(data), categorical, n, starts.astype(np.int64), rows)


def _shift_sparse(matrix: "sparray") -> "sparray":
    """The offset is a median, so a column that is mostly zeros stays so."""
    from scipy.sparse import csc_array, hstack

    entries = np.flatnonzero(np.abs(matrix.data.astype(np.float64)) >= EXACT_LIMIT)
    large = np.unique(np.searchsorted(matrix.indptr, entries, "right") - 1)
    parts = [csc_array(shifted(matrix[:, [k]].toarray()[:, 0])[0][:, None]) for k in large]
    order = np.arange(matrix.shape[1])
    order[large] = len(order) + np.arange(len(large))
    return hstack([matrix.astype(np.float64), *parts], "csc")[:, order]
