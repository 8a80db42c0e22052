"""Choosing the source for whatever the user passed as X, and marking its categorical columns."""

import math
import sys
from collections.abc import Collection, Hashable, Sequence, Set
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._input.arrays import (
    check_real,
    check_shape,
    in_memory,
    is_backed_sparse,
    is_sparse,
)
from fasthsic._input.chunks import ReadOptions
from fasthsic._input.dask_source import DaskSource
from fasthsic._input.frame_source import FrameSource
from fasthsic._input.frames import ArrayFrame, Frame
from fasthsic._input.refusals import refuse_faults
from fasthsic._input.sources import (
    BackedSparseSource,
    Origin,
    Source,
    SparseSource,
    StoredSource,
)
from fasthsic._input.stores import MISSING_CALL, Genotypes
from fasthsic._input.tables import with_labels
from fasthsic._system.extras import is_instance

MOST_ROWS = 2**30  # the core indexes rows, with padding, in 32 bits

# True for all columns; or a mask, indices or labels.
Categorical = ArrayLike | Collection[Hashable] | None


def open_source(
    X: object,
    name: str = "X",
    categorical: Categorical = None,
    least_rows: int = 3,
    as_published: bool = False,
) -> Source:
    """Check X's shape and types. Its numbers are checked as the core reads them."""
    source = unchecked_source(X, name, categorical, least_rows)
    refuse_faults(source.faults)
    source.set_options(source.options._replace(as_published=as_published))
    return source


def unchecked_source(
    X: object,
    name: str = "X",
    categorical: Categorical = None,
    least_rows: int = 3,
    missing_value: float | None = None,
) -> Source:
    """A source for `read_tables`, which refuses what is ambiguous in it along with the rest."""
    code = _check_code(missing_value)
    matrix, labels, index = with_labels(X, name)
    if isinstance(matrix, Genotypes) and code in (None, MISSING_CALL):  # the core takes one code
        matrix.dtype, code = np.dtype(np.int8), MISSING_CALL
    if isinstance(matrix, Frame):
        _check_size(matrix.shape, name, least_rows)
        source: Source = FrameSource(matrix, name)
    else:
        source = _matrix_source(matrix, name, least_rows)
        source.labels, source.index = labels, index
    source.given = X
    source.set_options(ReadOptions(missing_value=code))
    source.find_categories(_categorical_mask(categorical, source))
    return source


def reopen(origin: Origin) -> Source:
    """A source as it was in an earlier call, with X checked anew."""
    source = unchecked_source(origin.X, origin.name, None, 1, origin.options.missing_value)
    if source.shape != origin.shape:
        raise ValueError(f"the shape of {origin.name} was {origin.shape}, and is {source.shape}")
    source.check_memory()
    source.categorical = origin.categorical
    source.set_options(origin.options)
    return source


def _check_code(code: float | None) -> float | None:
    """As a Python number, which NumPy compares in each column's own type."""
    if code is None:
        return None
    if isinstance(code, bool) or not isinstance(code, Real):
        raise TypeError(f"missing_value must be a number, such as -127; got {code!r}")
    if abs(code) > sys.float_info.max:
        raise ValueError(f"missing_value must be finite; got {code}")
    return None if math.isnan(code) else int(code) if isinstance(code, Integral) else float(code)


def _check_size(shape: tuple[int, ...], name: str, least_rows: int) -> None:
    check_shape(shape, name, least_rows)
    if shape[0] > MOST_ROWS:
        raise ValueError(f"{name} has {shape[0]:,} rows; the limit is {MOST_ROWS:,}")


def _matrix_source(X: Any, name: str, least_rows: int) -> Source:
    kind: type[Source]
    if is_sparse(X):
        kind = SparseSource
    elif is_backed_sparse(X):
        kind = BackedSparseSource
    elif is_instance(X, "dask.array", "Array"):
        X, kind = X.copy().compute_chunk_sizes() if np.isnan(sum(X.shape)) else X, DaskSource
    elif isinstance(X, Genotypes):
        kind = Source  # any of its columns can be read alone
    elif _is_sliceable(X):
        kind = StoredSource
    else:
        X, kind = in_memory(X, name), Source
    _check_size(X.shape, name, least_rows)
    if len(X.shape) == 1 and kind is not SparseSource:
        X = X.reshape((-1, 1))
    if kind is Source and X.dtype.kind not in "biufc":
        return FrameSource(ArrayFrame(X), name)
    check_real(X.dtype, name)
    return kind(X, name)


def _is_sliceable(X: object) -> bool:
    return (
        not isinstance(X, np.ndarray)
        and isinstance(getattr(X, "dtype", None), np.dtype)
        and len(getattr(X, "shape", ())) == 2
    )


def _categorical_mask(categorical: Categorical, source: Source) -> np.ndarray:
    if categorical is None or isinstance(categorical, bool | np.bool_):
        return np.full(source.d, bool(categorical))
    labels = [] if source.labels is None else list(source.labels)
    given: Any = (
        np.asarray(categorical).tolist() if hasattr(categorical, "__array__") else categorical
    )
    is_label = isinstance(given, str | bytes) or (isinstance(given, tuple) and given in labels)
    chosen = list(given) if isinstance(given, Sequence | Set) and not is_label else [given]
    mask = np.zeros(source.d, bool)
    if chosen and all(isinstance(item, bool | np.bool_) for item in chosen):
        if len(chosen) != source.d:
            raise ValueError(f"categorical has {len(chosen)} flags for {source.d} columns")
        mask[:] = chosen
    elif all(isinstance(item, Integral) for item in chosen):
        if outside := [index for index in chosen if not -source.d <= index < source.d]:
            raise ValueError(
                f"categorical has index {outside[0]}, but {source.name} has {source.d} columns"
            )
        mask[chosen] = True
    else:
        known = set(labels)
        if unknown := [k for k in chosen if not isinstance(k, Hashable) or k not in known]:
            raise ValueError(
                f"categorical names {unknown[0]!r}, which is not a column of {source.name}"
            )
        wanted = set(chosen)
        mask[:] = [label in wanted for label in labels]
    return mask
