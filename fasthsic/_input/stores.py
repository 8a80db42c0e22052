"""Stored matrices whose own slices are not their values, as arrays whose slices are."""

import math
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fasthsic._native import runtime

MISSING_CALL = -127  # bed-reader's, in int8


@dataclass
class Genotypes:
    """A bed-reader `open_bed`. A missing call is NaN in float32, and `MISSING_CALL` in int8."""

    bed: Any
    shape: tuple[int, int]
    dtype: np.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        index = None if key is ... else key
        return self.bed.read(index, self.dtype, num_threads=runtime.max_threads())


class Decoded:
    """By the CF conventions: value = stored * scale + offset, masked where a code is stored."""

    def __init__(self, store: Any, scale: float, offset: float, codes: list[float]) -> None:
        self.store, self.scale, self.offset, self.codes = store, scale, offset, codes
        self.shape, self.chunks = store.shape, getattr(store, "chunks", None)
        self.dtype = store.dtype if (scale, offset) == (1, 0) else np.dtype(np.float64)

    def __getitem__(self, key: Any) -> np.ndarray:
        values = stored = np.asarray(self.store[key])
        if self.store.attrs.get("_Unsigned") in ("true", b"true"):
            values = stored.view(stored.dtype.str.replace("i", "u"))
        if (self.scale, self.offset) != (1, 0):
            values = values.astype(np.float64) * self.scale + self.offset
        return np.ma.array(values, mask=np.any([stored == code for code in self.codes], axis=0))


def decoded(store: Any, name: str) -> Any:
    """The store itself, unless it is an array with attributes that say how to read its numbers."""
    attributes, dtype = getattr(store, "attrs", None), getattr(store, "dtype", None)
    is_array = isinstance(dtype, np.dtype) and dtype.kind in "iuf" and not hasattr(store, "iloc")
    if not (is_array and isinstance(attributes, Mapping)):
        return store
    try:
        fill = attributes.get("_FillValue")
        if "_ARRAY_DIMENSIONS" in attributes:  # xarray's Zarr 2 keeps it with the array
            fill = getattr(store, "fill_value", fill)
        elif isinstance(fill, str):  # and its Zarr 3 writes a float as its bytes
            fill = np.frombuffer(b64decode(fill), "<f8")
        given: list[Any] = [fill, attributes.get("missing_value")]
        codes = np.hstack(given).astype(float).tolist()
        scale = np.asarray(attributes.get("scale_factor", 1), float).item()
        offset = np.asarray(attributes.get("add_offset", 0), float).item()
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the attributes scale_factor, add_offset, _FillValue and missing_value of {name} must "
            f"be numbers ({error}); decode it yourself, and pass the values"
        ) from error
    codes = [code for code in codes if not math.isnan(code)]  # as None has become
    is_coded = codes or (scale, offset) != (1, 0) or "_Unsigned" in attributes
    return Decoded(store, scale, offset, codes) if is_coded else store
