"""Other libraries' arrays as NumPy's or SciPy's, and the checks that make them safe to read."""

import copy
import math
import mmap
import sys
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

import numpy as np

from fasthsic._input.integers import EXACT_LIMIT
from fasthsic._input.stores import Decoded, Genotypes, decoded
from fasthsic._native.reading.inspection import lies_within
from fasthsic._system.extras import is_instance
from fasthsic._system.memory import require_memory

if TYPE_CHECKING:
    from pandas import Index
    from scipy.sparse import sparray
    from torch import Tensor

Labels = Sequence[Hashable] | None


class Sliceable(Protocol):
    """A matrix of any library, whose slices are arrays, masked arrays or sparse matrices."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, key: Any, /) -> Any: ...


def is_sparse(values: object) -> TypeGuard["sparray"]:
    return is_instance(values, "scipy.sparse", "sparray", "spmatrix")


def is_backed_sparse(values: object) -> bool:
    return is_instance(values, "anndata.abc", "CSRDataset", "CSCDataset")


def is_masked(values: object) -> TypeGuard[np.ma.MaskedArray]:
    return is_instance(values, "numpy.ma", "MaskedArray")


def check_real(dtype: np.dtype, name: str) -> None:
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


def flattened(array: np.ndarray) -> np.ndarray:
    """With any axes after the first as one."""
    return array.reshape(len(array), math.prod(array.shape[1:])) if array.ndim > 2 else array


def check_memory(array: np.ndarray, name: str) -> None:
    """Refuse a view of memory that has gone, which NumPy would read all the same."""
    owner: object = array
    while isinstance(owner, np.ndarray) and owner.base is not None:
        owner = owner.base
    if isinstance(owner, mmap.mmap):
        if owner.closed:
            raise ValueError(f"{name} is a memory map that has been closed")
        owner = np.frombuffer(owner, np.uint8)
    is_view = owner is not array and array.size
    if is_view and isinstance(owner, np.ndarray) and not (owner.size and lies_within(array, owner)):
        raise ValueError(f"{name} is a view of an array that has since been resized")


def checked_sparse(matrix: "sparray", name: str, scan_csr: bool = True) -> "sparray":
    """The matrix as CSR or CSC. Users may write to its index arrays, and SciPy trusts them.

    Without `scan_csr`, the column indices of a CSR matrix are left for the caller to check.
    """
    try:
        if matrix.ndim == 1:
            matrix = matrix.tocoo().reshape((-1, 1))
        if matrix.format == "coo":  # whose constructor checks
            return type(matrix)((matrix.data, (matrix.row, matrix.col)), matrix.shape).tocsc()
        if matrix.format == "bsr":
            copy.copy(matrix).check_format()
        if matrix.format not in ("csr", "csc"):
            return checked_sparse(matrix.tocsr(), name).tocsc()
    except ValueError as error:
        raise ValueError(f"{name} is a sparse matrix with a broken structure: {error}") from error
    data, indices, starts = matrix.data, matrix.indices, matrix.indptr
    for array in (data, indices, starts):
        check_memory(array, name)
    lines, length = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    if not (
        data.ndim == indices.ndim == 1
        and {indices.dtype, starts.dtype} <= {np.dtype(np.int32), np.dtype(np.int64)}
        and starts.shape == (lines + 1,)
        and starts[0] == 0
        and starts[-1] <= min(len(data), len(indices))
        and (starts[1:] >= starts[:-1]).all()
    ):
        raise ValueError(f"{name} is a sparse matrix whose indptr, indices and data do not agree")
    unsigned = indices[: starts[-1]].view(f"u{indices.itemsize}")
    if (scan_csr or matrix.format == "csc") and len(unsigned) and unsigned.max() >= length:
        raise ValueError(f"{name} is a sparse matrix with indices outside its shape")
    return matrix


def from_tensor(tensor: "Tensor", name: str) -> np.ndarray:
    import torch

    if not tensor.is_cpu:
        raise TypeError(f"{name} is a tensor on {tensor.device}; pass {name}.cpu()")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} is a sparse tensor; pass a dense one, or a SciPy sparse matrix")
    # Such a class keeps its values elsewhere. Tensor.numpy() refuses it too, but DLPack does not.
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(
            f"{name} is a {type(tensor).__name__}, whose values are not in its own memory; pass a "
            "plain tensor, such as a DTensor's full_tensor() or a MaskedTensor's to_tensor(nan)"
        )
    if tensor.numel() and not tensor.untyped_storage().data_ptr():
        raise ValueError(f"{name} is a tensor whose storage has been freed")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != torch.float16:
        tensor = tensor.float()  # NumPy has no bfloat16 or float8
    return np.from_dlpack(tensor)  # Tensor.numpy() would forbid resizing the tensor for good


def unwrap(values: Any, name: str) -> tuple[Any, Labels, "Index | None"]:
    """The matrix in another library's object, else `values`; its columns' and rows' labels."""
    if is_instance(values, "torch", "Tensor"):
        return from_tensor(values, name), None, None
    if is_instance(values, "anndata", "AnnData", "Raw"):
        if (matrix := values.X) is None:
            raise ValueError(f"{name} is an AnnData without an X; pass one of its layers")
        return matrix, values.var_names, values.obs_names
    if is_instance(values, "xarray", "DataArray") and values.ndim:
        index, *others = map(values.indexes.get, values.dims)
        # pandas' types, such as categories, are lost in all but `data`, which loads the rest.
        matrix = values.variable if isinstance(values.dtype, np.dtype) else values.data
        return decoded(matrix, name), others[0] if len(others) == 1 else None, index
    if is_instance(values, "bed_reader", "open_bed"):
        pandas = sys.modules.get("pandas")  # without it, no other argument has row labels
        return (
            Genotypes(values, values.shape, np.dtype(np.float32)),
            None if values.sid is None else values.sid.tolist(),
            None if pandas is None or values.iid is None else pandas.Index(values.iid),
        )
    return decoded(values, name), None, None


def in_memory(values: Any, name: str) -> np.ndarray:
    """An array, a list or a stored array as a dense array, which is masked if any cell is."""
    if is_backed_sparse(values):
        values = values.to_memory()
    elif is_instance(values, "dask.array", "Array"):
        values = values.compute()
    elif isinstance(values, Decoded | Genotypes) or is_instance(values, "netCDF4", "Variable"):
        values = values[...]
    if is_sparse(values):
        require_memory(8.0 * np.prod(values.shape, dtype=float), f"{name} as a dense array")
        return checked_sparse(values, name).toarray().reshape(values.shape)
    if isinstance(values, np.ndarray):
        check_memory(values, name)
    if is_masked(values) and values.ndim and not values.dtype.names and np.any(values.mask):
        return values
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from error
    # NumPy turns the numbers and NaN of a list into text beside text, and rounds large integers
    # beside floats.
    if isinstance(values, list | tuple) and (
        array.dtype.kind in "US" or (array.dtype == float and (np.abs(array) >= EXACT_LIMIT).any())
    ):
        return np.array(values, dtype=object)
    return array
