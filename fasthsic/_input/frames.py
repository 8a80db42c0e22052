"""Tables whose columns each have a type of their own, whichever library holds them.

A frame only hands out cells; `columns.py` decides what they mean.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fasthsic._input.arrays import is_sparse
from fasthsic._input.columns import Cells, array_cells
from fasthsic._system.extras import is_instance

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw
    import pandas


class Frame(ABC):
    """What tables and sources need of a data frame.

    Attributes
    ----------
    data : the library's own object.
    labels, index : those of the columns and of the rows, or None.
    plain : a mask of the columns that NumPy can take together: numbers, with no mask or nulls.
    """

    data: Any
    shape: tuple[int, int]
    plain: np.ndarray
    labels: Sequence[Hashable] | None = None
    index: "pandas.Index | None" = None

    @abstractmethod
    def numbers(self, columns: slice | np.ndarray) -> np.ndarray:
        """Some plain columns, in the dtype that they share or else in float64."""

    @abstractmethod
    def cells(self, column: int) -> Cells: ...

    def views(self) -> Iterator[np.ndarray]:
        """The columns that may lie in memory that is not the frame's own, without reading them."""
        return iter(())


class ArrayFrame(Frame):
    """A 2-D array, masked or not, that is read a column at a time."""

    def __init__(self, data: np.ndarray) -> None:
        self.data, self.shape = data, (len(data), data.shape[1])
        self.plain = np.zeros(data.shape[1], bool)

    def numbers(self, columns: slice | np.ndarray) -> np.ndarray:
        return self.data[:, columns]

    def cells(self, column: int) -> Cells:
        return array_cells(self.data[:, column])


class PandasFrame(Frame):
    """Read directly: narwhals is slow on wide frames, and refuses labels that repeat."""

    def __init__(self, data: "pandas.DataFrame", has_index: bool) -> None:
        self.data, self.shape, self.labels = data, data.shape, data.columns
        self.index = data.index if has_index else None
        dtypes = data.dtypes.tolist()
        plain = {t: isinstance(t, np.dtype) and t.kind in "biuf" for t in set(dtypes)}
        self.plain = np.array([plain[dtype] for dtype in dtypes], bool)
        self._is_uniform = len(plain) == 1

    def views(self) -> Iterator[np.ndarray]:
        columns = zip(self.data.items(), self.plain, strict=True)
        return (series.to_numpy() for (_, series), plain in columns if plain)

    def numbers(self, columns: slice | np.ndarray) -> np.ndarray:
        is_all = isinstance(columns, slice) and columns == slice(None)
        part = self.data if is_all else self.data.iloc[:, columns]
        return part.to_numpy(None if self._is_uniform or part.dtypes.nunique() == 1 else np.float64)

    def cells(self, column: int) -> Cells:
        series = self.data.iloc[:, column]
        if series.dtype.name == "category":
            codes = series.array.codes
            return Cells(codes[codes >= 0], codes < 0, True, np.asarray(series.array.categories))
        missing = np.asarray(series.array.isna())
        present = series[~missing] if missing.any() else series
        return Cells(present.to_numpy(), missing, series.dtype.name.startswith("dictionary"))


class NarwhalsFrame(Frame):
    """Polars, Arrow and whatever else narwhals reads."""

    def __init__(self, frame: "nw.DataFrame[Any]") -> None:
        import narwhals.stable.v2 as nw

        self.data, self.shape = frame.to_native(), frame.shape
        self.labels = frame.columns
        self._dtypes = frame.schema.dtypes()
        self._label_dtypes = nw.Categorical, nw.Enum
        numeric = {
            dtype: (dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean)
            and dtype not in (nw.Int128, nw.UInt128)
            for dtype in set(self._dtypes)
        }
        self._numeric = np.array([numeric[dtype] for dtype in self._dtypes], bool)
        self._series = list(frame.iter_columns())
        self.plain = self._numeric & np.array([not s.null_count() for s in self._series], bool)

    def numbers(self, columns: slice | np.ndarray) -> np.ndarray:
        parts = [self._series[k].to_numpy() for k in np.arange(self.shape[1])[columns].tolist()]
        is_uniform = len({part.dtype for part in parts}) == 1
        return np.array(parts, None if is_uniform else np.float64).T

    def cells(self, column: int) -> Cells:
        series = self._series[column]
        missing, present = series.is_null().to_numpy(), series.drop_nulls()
        if self._numeric[column]:
            return Cells(present.to_numpy(), missing)
        items = np.fromiter(present.to_list(), object, len(present))
        return Cells(items, missing, self._dtypes[column] in self._label_dtypes)


def as_frame(values: Any, name: str) -> Frame | None:
    """A data frame or a series of any library as a `Frame`, computed if it is lazy; else None."""
    if isinstance(values, Frame):
        return values
    if is_instance(values, "dask.dataframe", "DataFrame", "Series"):
        values = values.compute()  # to pandas; narwhals leaves Dask to a plugin
    elif is_instance(values, "pyarrow", "Array", "ChunkedArray", "RecordBatch"):
        import pyarrow

        values = pyarrow.table(values if hasattr(values, "schema") else {name: values})
    if is_instance(values, "pandas", "DataFrame", "Series"):
        return PandasFrame(values if values.ndim == 2 else values.to_frame(), True)
    if is_instance(values, "pandas", "Index") or is_instance(
        values, "pandas.api.extensions", "ExtensionArray"
    ):
        import pandas

        return PandasFrame(pandas.Series(values).to_frame(), False)
    if isinstance(values, np.ndarray | list | tuple | range) or is_sparse(values):
        return None
    import narwhals.stable.v2 as nw

    frame = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return as_frame(frame.collect().to_native(), name)
    if isinstance(frame, nw.Series):
        frame = frame.to_frame()
    return NarwhalsFrame(frame) if isinstance(frame, nw.DataFrame) else None


def frame_like(like: Frame, matrix: np.ndarray, labels: Sequence[Hashable] | None) -> object:
    """A matrix with these column labels, as a frame of the library of `like`."""
    import narwhals.stable.v2 as nw

    names = [f"x{k}" for k in range(matrix.shape[1])] if labels is None else [*map(str, labels)]
    return nw.from_numpy(matrix, names, backend=nw.get_native_namespace(like.data)).to_native()
