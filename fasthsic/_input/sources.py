"""The columns of X, read a chunk at a time from wherever they lie, and never copied whole."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from fasthsic._input.arrays import Sliceable, checked_sparse, is_sparse
from fasthsic._input.chunks import (
    ReadOptions,
    as_chunk,
    as_numbers,
    is_native,
    native_dtype,
    sparse_chunk,
)
from fasthsic._input.integers import is_wide, large_columns
from fasthsic._input.refusals import NAN, Fault, Gaps, entry, quoted, refuse_gaps
from fasthsic._native.reading.chunks import Chunk
from fasthsic._native.reading.sparse import RowMajor

if TYPE_CHECKING:
    from pandas import Index
    from scipy.sparse import sparray

CHUNK_BYTES = 64 << 20
CHUNK_COLUMNS = 8192
WORKING_BYTES = 48 << 20
WORKING_COLUMNS = 20_000
# Where each chunk costs a look at every entry, chunks grow so that there are only about this many.
MOST_SCANS = 12

Result = TypeVar("Result")
# Called with a chunk, the places of the wanted columns in it, and their share of any extra arrays.
ChunkFunction = Callable[..., Result]
Advance = Callable[[int], object]


class Origin(NamedTuple):
    """What opens a source again. Unlike the source, it holds nothing that X's owner can outdate."""

    X: object
    name: str
    shape: tuple[int, int]
    categorical: np.ndarray
    options: ReadOptions


class Source:
    """An (n, d) array in memory, memory-mapped or masked or not; subclasses read other kinds.

    A source lasts for one call, since it may point into X; its `origin` can be kept. Every missing
    cell, be it masked, null or a label, reaches the core as NaN.

    Attributes
    ----------
    given : the user's own object.
    labels, index : those of the columns and of the rows, or None.
    categorical : a mask of the columns that hold categories.
    faults : what is ambiguous in it.
    options : those of the call. Its rows are the ones that n counts.
    cheap_fetches : how many fetches of a few columns cost less than one of many.
    is_remote : whether what `map` returns may cross a network.
    """

    cheap_fetches = math.inf
    is_remote = False

    def __init__(self, data: Sliceable, name: str) -> None:
        self.data: Any = data  # each subclass uses more of its own library
        self.given: object = data
        self.name = name
        self.n, self.d = self.shape = int(data.shape[0]), int(data.shape[1])
        self.labels: Sequence[Hashable] | None = None
        self.index: Index | None = None
        self.categorical = np.zeros(self.d, bool)
        self.faults: list[Fault] = []
        self.options = ReadOptions()

    def find_categories(self, declared: np.ndarray) -> None:
        """Mark the categorical columns, given a mask of those that the user says are."""
        self.categorical |= declared

    def check_memory(self) -> None:
        """Look, further than opening does, for memory that has gone since an earlier call."""

    def set_options(self, options: ReadOptions) -> None:
        self.options, self.n = options, self.shape[0] if options.rows is None else len(options.rows)

    @property
    def allows_missing(self) -> bool:
        """Whether NaN is a missing cell, rather than a reason to refuse its column."""
        return self.options.allows_missing

    @property
    def origin(self) -> Origin:
        return Origin(self.given, self.name, self.shape, self.categorical, self.options)

    @property
    def column_bytes(self) -> float:
        return self.shape[0] * self.data.dtype.itemsize

    @property
    def working_capacity(self) -> int:
        """How many columns may be held at once."""
        if self.in_place:
            return WORKING_COLUMNS
        return int(min(WORKING_COLUMNS, WORKING_BYTES / self.column_bytes))

    @property
    def in_place(self) -> bool:
        """Whether the core can read any column where it lies, so that none needs fetching."""
        return self.options.rows is None and self._is_exact

    @cached_property
    def _is_exact(self) -> bool:
        data = self.data
        return (
            type(data) is np.ndarray
            and is_native(data)
            and not (is_wide(data.dtype) and large_columns(data, self.categorical).any())
        )

    def boundaries(self) -> Sequence[int]:
        """Where the chunks start, and d."""
        width = int(np.clip(CHUNK_BYTES // self.column_bytes, 8, CHUNK_COLUMNS))
        return [*range(0, self.d, width), self.d]

    def read(self, span: slice) -> Chunk:
        if self.in_place:
            return self.options.chunk(native_dtype(self.data[:, span]), self.categorical[span])
        return as_chunk(self.data[:, span], self.categorical[span], self.options)

    def fetch(self, columns: np.ndarray) -> Chunk:
        """A compact copy of some distinct columns."""
        if self.in_place:
            return self.options.chunk(
                self.read(slice(None)).take(columns), self.categorical[columns]
            )
        return as_chunk(self.data[:, columns], self.categorical[columns], self.options)

    def chunks_of(self, columns: np.ndarray) -> Iterator[tuple[int, slice, slice]]:
        """For each chunk with some of the sorted `columns`: its number, its span, and which."""
        boundaries = self.boundaries()
        cuts = np.searchsorted(columns, boundaries).tolist()
        for number, (span, part) in enumerate(
            zip(pairwise(boundaries), pairwise(cuts), strict=True)
        ):
            if part[0] < part[1]:
                yield number, slice(*span), slice(*part)

    def map(
        self,
        function: ChunkFunction[Result],
        columns: np.ndarray,
        *extras: np.ndarray,
        advance: Advance = lambda count: None,
    ) -> list[Result]:
        """Apply `function` to the sorted `columns`, chunk by chunk; `extras` align with them."""
        results = []
        for _, span, part in self.chunks_of(columns):
            shares = [extra[part] for extra in extras]
            results.append(function(self.read(span), columns[part] - span.start, *shares))
            advance(part.stop - part.start)
        return results

    def label(self, column: int) -> Hashable:
        return int(column) if self.labels is None else self.labels[column]

    def refuse_any(self, invalid: np.ndarray) -> None:
        """Given a mask of the columns."""
        if invalid.any():
            self.refuse(int(invalid.argmax()))

    def refuse(self, column: int) -> NoReturn:
        """Say why the core found a column invalid."""
        values, label = self.fetch(np.array([column])).column(0), self.label(column)
        rows, nan_policy, code, _ = self.options
        rows, missing = np.arange(self.n) if rows is None else rows, np.isnan(values)
        if (infinite := np.isinf(values)).any():
            raise ValueError(entry(self.name, "infinity", int(rows[infinite.argmax()]), label))
        if missing.any() and not self.allows_missing:
            cells = sum(map(np.sum, self.map(Chunk.count_missing, np.arange(self.d))))
            found = NAN if code is None else f"NaN or its missing_value, {code},"
            first = entry(self.name, found, int(rows[missing.argmax()]), label)
            refuse_gaps([Gaps(self.name, int(cells), first)], can_omit=nan_policy is not None)
        raise ValueError(
            f"column {quoted(label)} of {self.name} has {len(np.unique(values[~missing]))} "
            f"categories in {self.n} rows; like an ID, it has too few rows in each, so leave it out"
        )


class StoredSource(Source):
    """An array that is read by slicing, such as an h5py, Zarr or netCDF array."""

    cheap_fetches = 0

    @property
    def column_bytes(self) -> float:
        # A packed netCDF variable has the dtype of its file, and slices of floats.
        return 8 * self.shape[0] if hasattr(self.data, "scale_factor") else super().column_bytes

    def boundaries(self) -> Sequence[int]:
        width = super().boundaries()[1]
        stored = int(np.max((getattr(self.data, "chunks", None) or (1, 1))[1]))
        # Whole stored chunks, so that none is decompressed twice, unless they are very wide.
        width = max(1, width // stored) * stored if stored <= 4 * width else 4 * width
        return [*range(0, self.d, width), self.d]

    def fetch(self, columns: np.ndarray) -> Chunk:
        order = np.argsort(columns)
        wanted, parts = columns[order], []
        for _, _, part in self.chunks_of(wanted):
            first, last = int(wanted[part.start]), int(wanted[part.stop - 1])
            parts.append((order[part], self._take(slice(first, last + 1), wanted[part] - first)))
        dtype = np.result_type(*{numbers.dtype for _, numbers in parts})
        result = np.empty((self.n, len(columns)), dtype, "F")
        for positions, numbers in parts:
            result[:, positions] = numbers
        return self.options.chunk(result, self.categorical[columns])

    def _take(self, span: slice, columns: np.ndarray) -> np.ndarray:
        return take_dense(self.data[:, span], columns, self.categorical[span], self.options)


def take_dense(
    part: "np.ndarray | sparray",
    columns: np.ndarray,
    categorical: np.ndarray,
    options: ReadOptions,
) -> np.ndarray:
    """Some columns of a slice of X, as dense numbers."""
    if is_sparse(part):
        taken = part.tocsc()[:, columns].toarray()
    else:
        taken = np.asanyarray(part)[:, columns]
    taken = taken if options.rows is None else taken[options.rows]
    return as_numbers(taken, categorical[columns], options.missing_value)


class SparseSource(Source):
    """A SciPy sparse matrix, at a cost that follows its stored entries."""

    def __init__(self, data: "sparray", name: str) -> None:
        data = checked_sparse(data, name, scan_csr=False)
        super().__init__(data, name)
        self.row_major = None
        if data.format == "csr":
            values = data.data if data.dtype.itemsize <= 8 else data.data.astype(np.float64)
            values, indices = np.ascontiguousarray(values), np.ascontiguousarray(data.indices)
            self.row_major = RowMajor(values, indices, data.indptr, self.d)
            self.cheap_fetches = 1
            if self.row_major.column_counts.sum() != data.nnz:
                raise ValueError(f"{name} is a sparse matrix with indices outside its shape")

    @property
    def column_bytes(self) -> float:
        return 1 + (4 + self.data.dtype.itemsize) * self.data.nnz / self.d

    def boundaries(self) -> Sequence[int]:
        counts = self.row_major.column_counts if self.row_major else np.diff(self.data.indptr)
        step, most_columns = CHUNK_BYTES // 128, CHUNK_COLUMNS  # entries: they stay in cache
        if self.row_major:  # each chunk costs a look at every row or, if unsorted, at every entry
            step = max(
                step, 16 * self.n if self.row_major.is_sorted else self.data.nnz // MOST_SCANS
            )
            most_columns *= 4
        load = np.cumsum(counts + step / most_columns) // step
        return [0, *(np.flatnonzero(np.diff(load)) + 1).tolist(), self.d]

    def _chunk(
        self, data: np.ndarray, starts: np.ndarray, rows: np.ndarray, categorical: np.ndarray
    ) -> Chunk:
        if self.options.rows is None:
            return sparse_chunk(self.n, data, starts, rows, categorical, self.options)
        from scipy.sparse import csc_array

        whole = csc_array((data, rows, starts), shape=(self.shape[0], len(categorical)))
        return as_chunk(whole, categorical, self.options)

    def read(self, span: slice) -> Chunk:
        if self.row_major:
            return self.fetch(np.arange(span.start, span.stop))
        starts = self.data.indptr[span.start : span.stop + 1]
        stored = slice(starts[0], starts[-1])
        data, rows = self.data.data[stored], self.data.indices[stored]
        return self._chunk(data, starts - starts[0], rows, self.categorical[span])

    def fetch(self, columns: np.ndarray) -> Chunk:
        if self.row_major:
            return self._chunk(*self.row_major.take(columns), self.categorical[columns])
        return super().fetch(columns)


class BackedSparseSource(Source):
    """The CSR or CSC matrix of an AnnData file, read from its three stored arrays.

    anndata's own slicing loads a whole CSR matrix to take some columns of it.
    """

    cheap_fetches = 0

    @cached_property
    def column_bytes(self) -> float:
        return 1 + (4 + self.data.dtype.itemsize) * self.data.group["data"].shape[0] / self.d

    def boundaries(self) -> Sequence[int]:
        width = super().boundaries()[1]
        if self.data.format == "csr":
            width = max(width, math.ceil(self.d / MOST_SCANS))
        return [*range(0, self.d, width), self.d]

    def read(self, span: slice) -> Chunk:
        return self.fetch(np.arange(self.d)[span])

    def _lines(self, span: slice) -> "sparray":
        """Some rows of a CSR matrix, or columns of a CSC one, as the rows of a matrix."""
        from scipy.sparse import csr_array

        group, length = self.data.group, self.d if self.data.format == "csr" else self.shape[0]
        starts = group["indptr"][span.start : span.stop + 1]
        stored = slice(int(starts[0]), int(starts[-1]))
        arrays = group["data"][stored], group["indices"][stored], starts - starts[0]
        return checked_sparse(csr_array(arrays, shape=(len(starts) - 1, length)), self.name)

    def fetch(self, columns: np.ndarray) -> Chunk:
        from scipy.sparse import vstack

        if self.data.format == "csr":
            height = math.ceil(self.shape[0] * CHUNK_BYTES / (self.column_bytes * self.d))
            spans = [slice(top, top + height) for top in range(0, self.shape[0], height)]
            taken = vstack([self._lines(span)[:, columns] for span in spans], "csr")
        else:
            order = np.argsort(columns)
            wanted = columns[order]
            parts = [
                self._lines(span)[wanted[part] - span.start]
                for _, span, part in self.chunks_of(wanted)
            ]
            taken = vstack(parts, "csr")[np.argsort(order)].T
        return as_chunk(taken, self.categorical[columns], self.options)
