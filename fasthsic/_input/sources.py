"""The columns of X, read a chunk at a time from wherever they lie, and never copied whole."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NoReturn, TypeVar

import numpy as np

from fasthsic._input.tables import check_finite, read_column
from fasthsic._native.reading.chunks import DTYPES, Chunk
from fasthsic._native.reading.sparse import RowMajor
from fasthsic._system.extras import is_instance

CHUNK_BYTES = 64 << 20
CHUNK_COLUMNS = 8192
WORKING_BYTES = 48 << 20
WORKING_COLUMNS = 20_000

Result = TypeVar("Result")
# Called with a chunk, the places of the wanted columns in it, and their share of any extra arrays.
ChunkFunction = Callable[..., Result]
Advance = Callable[[int], object]


def _is_native(array: np.ndarray) -> bool:
    return array.dtype == bool or (array.dtype in DTYPES and array.flags.aligned)


def native_dtype(array: np.ndarray) -> np.ndarray:
    """The array itself if the core reads it, else a copy that it does."""
    if array.dtype == bool:
        return array.view(np.uint8)
    return array if _is_native(array) else array.astype(np.float64)


def as_chunk(chunk: Any, categorical: np.ndarray) -> Chunk:
    """An in-memory chunk of numbers, dense or sparse, for the core."""
    if not is_instance(chunk, "scipy.sparse", "sparray", "spmatrix"):
        if is_instance(chunk, "numpy.ma", "MaskedArray"):
            chunk = chunk.astype(np.float64).filled(np.nan)
        return Chunk(native_dtype(np.asarray(chunk)), categorical)
    chunk = chunk.tocsc()
    return _sparse_chunk(chunk.shape[0], chunk.data, chunk.indptr, chunk.indices, categorical)


def _sparse_chunk(
    n: int, data: np.ndarray, starts: np.ndarray, rows: np.ndarray, categorical: np.ndarray
) -> Chunk:
    data, rows = np.ascontiguousarray(data), np.ascontiguousarray(rows, np.int32)
    # Repeated entries of a boolean matrix do not add up.
    if data.dtype == bool and len(rows):
        from scipy.sparse import csc_array

        merged = csc_array((data, rows, starts), shape=(n, len(categorical)), copy=True)
        merged.sum_duplicates()
        data, starts, rows = merged.data, merged.indptr, merged.indices.astype(np.int32)
    return Chunk(native_dtype(data), categorical, n, starts.astype(np.int64), rows)


class Source:
    """An (n, d) matrix in memory, memory-mapped or not; subclasses read other kinds.

    Attributes
    ----------
    labels : the columns' labels, or None.
    categorical : a mask of the columns that hold categories.
    cheap_fetches : how many fetches of a few columns cost less than one of many.
    """

    cheap_fetches = math.inf

    def __init__(self, data: Any, name: str) -> None:
        self.data, self.name = data, name
        self.n, self.d = map(int, data.shape)
        self.labels: Sequence[Any] | None = None
        self.categorical = np.zeros(self.d, bool)

    @property
    def column_bytes(self) -> float:
        return self.n * self.data.dtype.itemsize

    @property
    def working_capacity(self) -> int:
        """How many columns may be held at once."""
        if self.in_place:
            return WORKING_COLUMNS
        return int(min(WORKING_COLUMNS, WORKING_BYTES / self.column_bytes))

    @property
    def in_place(self) -> bool:
        """Whether the core can read any column where it lies, so that none needs fetching."""
        return isinstance(self.data, np.ndarray) and _is_native(self.data)

    def boundaries(self) -> Sequence[int]:
        """Where the chunks start, and d."""
        width = int(np.clip(CHUNK_BYTES // self.column_bytes, 8, CHUNK_COLUMNS))
        return [*range(0, self.d, width), self.d]

    def read(self, span: slice) -> Chunk:
        return as_chunk(self.data[:, span], self.categorical[span])

    def fetch(self, columns: np.ndarray) -> Chunk:
        """A compact copy of some distinct columns."""
        if not self.in_place:
            return as_chunk(self.data[:, columns], self.categorical[columns])
        return as_chunk(self.read(slice(None)).take(columns), self.categorical[columns])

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

    def label(self, column: int) -> Any:
        return int(column) if self.labels is None else self.labels[column]

    def refuse(self, column: int) -> NoReturn:
        """Say why the core found a column invalid."""
        values, label = self.fetch(np.array([column])).column(0), self.label(column)
        check_finite(values[:, None], self.name, [label])
        if self.categorical[column]:
            raise ValueError(
                f"column {label!r} of {self.name} has {len(np.unique(values))} categories in "
                f"{self.n} rows; like an ID, it would outscore every real feature, so leave it out"
            )
        raise ValueError(f"the range of column {label!r} of {self.name} overflows float64")


class StoredSource(Source):
    """An array that is read by slicing, such as an h5py dataset or a Zarr array."""

    cheap_fetches = 0

    def boundaries(self) -> Sequence[int]:
        width = super().boundaries()[1]
        stored = int(np.max((getattr(self.data, "chunks", None) or (1, 1))[1]))
        # Whole stored chunks, so that none is decompressed twice, unless they are very wide.
        width = max(1, width // stored) * stored if stored <= 4 * width else 4 * width
        return [*range(0, self.d, width), self.d]

    def fetch(self, columns: np.ndarray) -> Chunk:
        order = np.argsort(columns)
        wanted, result = columns[order], np.empty((self.n, len(columns)), self.data.dtype, "F")
        for _, _, part in self.chunks_of(wanted):
            first, last = int(wanted[part.start]), int(wanted[part.stop - 1])
            stretch = self.read(slice(first, last + 1)).data
            result[:, order[part]] = stretch[:, wanted[part] - first]
        return as_chunk(result, self.categorical[columns])


class MixedSource(Source):
    """A data frame, or an array of text or objects: each column has a type of its own."""

    def __init__(self, data: Any, name: str) -> None:
        super().__init__(data, name)
        self.is_frame = not isinstance(data, np.ndarray)
        if self.is_frame:
            self.labels = data.columns
            dtypes = data.dtypes.tolist()
            plain = {t: isinstance(t, np.dtype) and t.kind in "biuf" for t in set(dtypes)}
            self.plain = np.array([plain[dtype] for dtype in dtypes])
        else:
            self.plain = np.zeros(self.d, bool)
        for column in np.flatnonzero(~self.plain).tolist():
            self.categorical[column] = self._read_column(column)[1]

    @property
    def column_bytes(self) -> float:
        return 8 * self.n

    def _read_column(self, column: int) -> tuple[np.ndarray, bool]:
        values = self.data.iloc[:, column] if self.is_frame else self.data[:, column]
        return read_column(values, self.name, self.label(column))

    def _plain_array(self, columns: slice | np.ndarray) -> np.ndarray:
        part = self.data.iloc[:, columns]
        return part.to_numpy(None if part.dtypes.nunique() == 1 else np.float64)

    def read(self, span: slice) -> Chunk:
        if self.plain[span].all():
            return as_chunk(self._plain_array(span), self.categorical[span])
        return self.fetch(np.arange(span.start, span.stop))

    def fetch(self, columns: np.ndarray) -> Chunk:
        plain, result = self.plain[columns], np.empty((len(columns), self.n))
        if plain.any():
            result[plain] = self._plain_array(columns[plain]).T
        for place in np.flatnonzero(~plain):
            result[place] = self._read_column(columns[place])[0]
        return as_chunk(result.T, self.categorical[columns])


class SparseSource(Source):
    """A SciPy sparse matrix, at a cost that follows its stored entries."""

    def __init__(self, data: Any, name: str) -> None:
        super().__init__(data if data.format in ("csr", "csc") else data.tocsc(), name)
        data, self.row_major = self.data, None
        if data.format == "csr":
            values = data.data if data.dtype.itemsize <= 8 else data.data.astype(np.float64)
            values, indices = np.ascontiguousarray(values), np.ascontiguousarray(data.indices)
            self.row_major = RowMajor(values, indices, data.indptr, self.d)
            inside = self.row_major.column_counts.sum() == data.nnz
            self.cheap_fetches = 1
        else:
            inside = (
                data.indices[: data.nnz].view(f"u{data.indices.itemsize}").max(initial=0) < self.n
            )
        if not inside:
            raise ValueError(f"{name} is a sparse matrix with indices outside its shape")

    @property
    def column_bytes(self) -> float:
        return 1 + (4 + self.data.dtype.itemsize) * self.data.nnz / self.d

    def boundaries(self) -> Sequence[int]:
        counts = self.row_major.column_counts if self.row_major else np.diff(self.data.indptr)
        step, most_columns = CHUNK_BYTES // 128, CHUNK_COLUMNS  # entries: they stay in cache
        if self.row_major:  # each chunk costs a look at every row or, if unsorted, at every entry
            step = max(step, 16 * self.n if self.row_major.is_sorted else self.data.nnz // 12)
            most_columns *= 4
        load = np.cumsum(counts + step / most_columns) // step
        return [0, *(np.flatnonzero(np.diff(load)) + 1).tolist(), self.d]

    def read(self, span: slice) -> Chunk:
        if self.row_major:
            return self.fetch(np.arange(span.start, span.stop))
        starts = self.data.indptr[span.start : span.stop + 1]
        stored = slice(starts[0], starts[-1])
        data, rows = self.data.data[stored], self.data.indices[stored]
        return _sparse_chunk(self.n, data, starts - starts[0], rows, self.categorical[span])

    def fetch(self, columns: np.ndarray) -> Chunk:
        if self.row_major:
            return _sparse_chunk(self.n, *self.row_major.take(columns), self.categorical[columns])
        return as_chunk(self.data[:, columns], self.categorical[columns])
