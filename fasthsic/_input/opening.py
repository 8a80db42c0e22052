"""Choosing the source for whatever the user passed as X, and marking its categorical columns."""

from typing import Any

import numpy as np

from fasthsic._input.dask_source import DaskSource
from fasthsic._input.sources import MixedSource, Source, SparseSource, StoredSource
from fasthsic._input.tables import as_array, check_real, check_shape
from fasthsic._system.extras import is_instance

MOST_ROWS = 2**30  # the core indexes rows, with padding, in 32 bits


def open_source(X: Any, name: str = "X", categorical: Any = None, least_rows: int = 3) -> Source:
    """Check X's shape and type. Its values are checked as the core reads them."""
    kind: type[Source]
    if is_instance(X, "pandas", "Series", "DataFrame"):
        X, kind = X if X.ndim == 2 else X.to_frame(), MixedSource
    elif is_instance(X, "scipy.sparse", "sparray", "spmatrix"):
        kind = SparseSource
    elif is_instance(X, "dask.array", "Array"):
        X, kind = X.copy().compute_chunk_sizes() if np.isnan(sum(X.shape)) else X, DaskSource
    elif _is_sliceable(X):
        kind = StoredSource
    else:
        X = as_array(X, name)
        kind = MixedSource if X.dtype.kind in "OUST" else Source
    check_shape(X.shape, name, least_rows)
    if X.shape[0] > MOST_ROWS:
        raise ValueError(f"{name} has {X.shape[0]:,} rows; the limit is {MOST_ROWS:,}")
    if kind is not MixedSource:
        check_real(X.dtype, name)
    source = kind(X if len(X.shape) == 2 else X.reshape((-1, 1)), name)
    if categorical is not None:
        source.categorical |= _categorical_mask(categorical, source)
    return source


def _is_sliceable(X: Any) -> bool:
    return (
        not isinstance(X, np.ndarray)
        and isinstance(getattr(X, "dtype", None), np.dtype)
        and len(getattr(X, "shape", ())) == 2
    )


def _categorical_mask(categorical: Any, source: Source) -> np.ndarray:
    if isinstance(categorical, bool | np.bool_):
        return np.full(source.d, categorical)
    chosen = np.atleast_1d(list(categorical) if isinstance(categorical, set) else categorical)
    if chosen.dtype == bool:
        if chosen.shape != (source.d,):
            raise ValueError(f"categorical has {chosen.size} flags for {source.d} columns")
        return chosen
    mask = np.zeros(source.d, bool)
    if chosen.dtype.kind in "iu":
        if outside := [int(i) for i in chosen.flat if not -source.d <= i < source.d]:
            raise ValueError(f"categorical has index {outside[0]}, but X has {source.d} columns")
        mask[chosen] = True
    elif chosen.size:
        labels = [] if source.labels is None else list(source.labels)
        if unknown := set(chosen.tolist()) - set(labels):
            raise ValueError(f"categorical names {unknown.pop()!r}, which is not a column of X")
        wanted = set(chosen.tolist())
        mask[:] = [label in wanted for label in labels]
    return mask
