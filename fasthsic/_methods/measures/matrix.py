"""NHSIC between every pair of columns: tr(KHLH) / (|HKH| |HLH|), by the engine of `hsic_lasso`."""

from functools import partial
from typing import Any

import numpy as np

from fasthsic._columns.comparisons import Comparison, KernelComparison, Stopping, validator
from fasthsic._input.frame_source import FrameSource
from fasthsic._input.frames import NarwhalsFrame, frame_like
from fasthsic._input.opening import Categorical, unchecked_source
from fasthsic._input.paired import read_tables
from fasthsic._input.sources import Chunk, Source
from fasthsic._system.memory import require_memory
from fasthsic._system.threads import serial_blas

TOLERANCE = 2e-6
BATCH_BYTES = 16 << 20  # of factors, which are read once for each column


def _from_first(
    comparison: Comparison, chunk: Chunk, places: np.ndarray, first: np.ndarray
) -> np.ndarray:
    return comparison(chunk, places, stopping=Stopping(first.copy()))


def _fill(matrix: np.ndarray, left: Source, right: Source) -> None:
    """All entries or, if the two are one source, those on and above the diagonal."""
    width = int(np.clip(BATCH_BYTES // (128 * left.n), 8, 256))
    for start in range(0, right.d, width):
        stop = min(start + width, right.d)
        comparison, chunk = KernelComparison(), right.fetch(np.arange(start, stop))
        for place in range(stop - start):
            comparison.add_column(chunk, place, TOLERANCE)
        rows = np.arange(stop if left is right else left.d)
        first = np.maximum(rows - start, 0) if left is right else np.zeros_like(rows)
        parts = left.map(partial(_from_first, comparison), rows, first)
        matrix[: len(rows), start:stop] = np.concatenate(parts)


def _labelled(matrix: np.ndarray, left: Source, right: Source) -> object:
    named = [source for source in (left, right) if source.labels is not None]
    if not named:
        return matrix
    frames = [source.frame for source in named if isinstance(source, FrameSource)]
    if sum(isinstance(frame, NarwhalsFrame) for frame in frames) == len(named):
        return frame_like(frames[0], matrix, right.labels)
    import pandas

    return pandas.DataFrame(matrix, index=left.labels, columns=right.labels, copy=False)


@serial_blas
def nhsic_matrix(
    X: object,
    Y: object = None,
    *,
    categorical: Categorical = None,
    nan_policy: str = "raise",
    missing_value: float | None = None,
) -> Any:
    """Normalised HSIC between each column of X and each column of Y.

    The kernels are those of `hsic_lasso`'s features: Gaussian with the column's standard deviation,
    without wild values, as its bandwidth, or delta for categories. Entries are within 1e-5 of the
    definition.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Anything that `hsic_lasso` takes.
    Y : array_like of shape (n, e), optional
        By default X, and then the result is symmetric.
    categorical : bool, or a mask, indices or names of columns, optional
        Columns of X to treat as categories, besides those of text or of a categorical dtype. True
        marks every column, also of Y.
    nan_policy : {"raise", "omit"}
        With "omit" a column's centred kernel is 0 in the rows that it lacks, so an entry shrinks
        with the share of rows that only one of its two columns has.
    missing_value : number, optional
        A code, such as -127, that counts as NaN in X and Y.

    Returns
    -------
    ndarray of shape (d, e)
        A labelled data frame if X or Y is one: pandas' if either has an index, and otherwise one of
        their own library, whose rows are X's columns in order. A constant column has 0 throughout.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> x = np.linspace(-1, 1, 200)
    >>> fasthsic.nhsic_matrix(np.column_stack([x, x**2])).round(2)
    array([[1.  , 0.34],
           [0.34, 1.  ]])
    """
    left = right = unchecked_source(X, "X", categorical, 2, missing_value)
    if Y is not None:
        is_flag = isinstance(categorical, bool | np.bool_)
        right = unchecked_source(Y, "Y", categorical if is_flag else None, 2, missing_value)
    sources = [left] if left is right else [left, right]
    read_tables({}, 2, nan_policy, sources=sources)
    require_memory(8.0 * left.d * right.d, f"a result of {left.d:,} x {right.d:,}")
    for source in sources:
        validator(source.n).stream(source)
    matrix = np.zeros((left.d, right.d))
    # The side with fewer columns is the one to hold as factors.
    if right.d <= left.d:
        _fill(matrix, left, right)
    else:
        _fill(matrix.T, right, left)
    np.minimum(matrix, 1, out=matrix)
    if left is right:
        for row in range(left.d):
            matrix[row, :row], matrix[row, row] = matrix[:row, row], matrix[row, row].round()
    return _labelled(matrix, left, right)
