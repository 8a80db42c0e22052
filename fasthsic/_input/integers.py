"""Integers that float64 cannot hold, such as hashes and times in nanoseconds."""

import numpy as np

EXACT_LIMIT = 2**53  # float64 holds every integer up to this
# Fractions of the way down a column, in golden-ratio steps, which no period of the rows follows.
PROBES = np.arange(8) * 0.6180339887498949 % 1


def is_wide(dtype: np.dtype) -> bool:
    """Whether this is a type of integers that can pass the limit."""
    return dtype.kind in "iu" and dtype.itemsize == 8


def _passes_limit(matrix: np.ndarray) -> np.ndarray:
    highest, lowest = np.fmax.reduce(matrix), np.fmin.reduce(matrix)
    return (highest >= float(EXACT_LIMIT)) | (lowest <= -float(EXACT_LIMIT))


def large_columns(matrix: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """A mask of the columns that, if they hold integers, need `shifted`.

    Any two labels may round to one, so all of theirs are read. Numbers lose digits that matter only
    to an offset, which nearly all rows share, so a few rows tell.
    """
    if matrix.itemsize < 8:
        return np.zeros(matrix.shape[1], bool)
    if categorical.all():
        return _passes_limit(matrix)
    large = _passes_limit(matrix[(PROBES * len(matrix)).astype(np.intp)])
    for column in np.flatnonzero(categorical):
        large[column] = _passes_limit(matrix[:, column])
    return large


def shifted(integers: np.ndarray) -> tuple[np.ndarray, int]:
    """Integers, NumPy's or Python's, as distinct floats in the same order, less an offset.

    The offset is 0 if all are exact as they are. Otherwise it is the median, which a wild value
    cannot move. Differences from it that would round to one float get successive floats.
    """
    if not len(integers) or max(int(integers.max()), -int(integers.min())) <= EXACT_LIMIT:
        return integers.astype(np.float64), 0
    offset = np.partition(integers, len(integers) // 2)[len(integers) // 2]
    below = integers < offset
    sizes = np.where(below, offset - integers, integers - offset)
    if sizes.dtype != object:
        sizes = sizes.astype(np.uint64)  # undoes any wrapping round
    distinct, inverse = np.unique(sizes, return_inverse=True)
    # Positive floats are in the order of their bits, and the next float is one more.
    bits, steps = distinct.astype(np.float64).view(np.int64), np.arange(len(distinct))
    floats = (np.maximum.accumulate(bits - steps) + steps).view(np.float64)[inverse]
    return np.where(below, -floats, floats), int(offset)
