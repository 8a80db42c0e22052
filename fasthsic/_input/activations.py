"""A network's activations: one array (rows, ...), or a list or dict of them, one for each layer."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fasthsic._input.arrays import check_shape, flattened
from fasthsic._input.integers import is_wide
from fasthsic._input.paired import read_tables
from fasthsic._input.tables import as_array, check_same_length
from fasthsic._system.extras import is_instance


class Layer(NamedTuple):
    name: str
    array: np.ndarray  # (n, ...) of real numbers, which are not yet known to be finite
    is_copy: bool  # whether reading the argument made it

    def rows(self, batch: slice) -> np.ndarray:
        """As a matrix in C order, of float32 if that holds their dtype and else of float64.

        The order of the columns means nothing, so it is that in memory: images need no copy,
        whether their channels come first or last.
        """
        part = self.array[batch]
        axes = sorted(range(1, part.ndim), key=lambda axis: -part.strides[axis])
        dtype = np.float32 if np.can_cast(part.dtype, np.float32) else np.float64
        return np.ascontiguousarray(part.transpose(0, *axes), dtype).reshape(len(part), -1)

    def check_finite(self) -> None:
        read_tables({self.name: flattened(self.array)})


def _has_rows(values: object) -> bool:
    return len(getattr(values, "shape", ())) > 0


def named_layers(values: object, name: str) -> dict[str, object] | None:
    """Each layer under the name that messages give it; None if `values` is a single one."""
    if isinstance(values, Mapping):
        layers = {f"{name}[{key!r}]": layer for key, layer in values.items()}
    elif isinstance(values, list | tuple) and (not values or _has_rows(values[0])):
        layers = {f"{name}[{index}]": layer for index, layer in enumerate(values)}
    else:  # a list of numbers, or of lists, is an array
        return None
    if not layers:
        raise ValueError(f"{name} has no layers")
    return layers


def read_layers(arguments: Mapping[str, object], least_rows: int) -> list[Layer]:
    """Arrays and tensors stay as they are, and anything else is read as a table."""
    arrays, others = {}, {}
    for name, values in arguments.items():
        is_array = isinstance(values, np.ndarray | list | tuple)
        is_array = is_array or is_instance(values, "torch", "Tensor")
        if is_array or len(getattr(values, "shape", ())) > 2:
            array = as_array(values, name)
            if array.dtype.kind in "biuf" and not is_wide(array.dtype) and array.ndim:
                check_shape((len(array), math.prod(array.shape[1:])), name, least_rows)
                arrays[name] = array
                continue
            values = flattened(array)
        others[name] = values
    for table in read_tables(others, least_rows)[0] if others else ():
        arrays[table.name] = table.only_numbers()
    first = next(iter(arguments))
    for name, array in arrays.items():
        check_same_length(**{first: len(arrays[first]), name: len(array)})
    return [
        Layer(name, arrays[name], getattr(values, "itemsize", 0) != arrays[name].itemsize)
        for name, values in arguments.items()
    ]
