"""Tables whose columns each have a type of their own, whichever library holds them.

A frame only hands out cells; `columns.py` decides what they mean.
"""

import sys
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
    import pyarrow


class Frame(ABC):
    """What tables and sources need of a data frame.

    Attributes
    ----------
    data : the library's own object.
    labels, index : those of the columns and of the rows, or None.
    is_series : whether it was given with one axis.
    plain : a mask of the columns that NumPy can take together: numbers, with no mask or nulls.
    """

    data: Any
    shape: tuple[int, int]
    plain: np.ndarray
    labels: Sequence[Hashable] | None = None
    index: "pandas.Index | None" = None
    is_series = False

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

    def __init__(self, data: "pandas.DataFrame | pandas.Series", has_index: bool) -> None:
        self.is_series = data.ndim == 1
        data = data.to_frame() if self.is_series else data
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

    def __init__(self, frame: "nw.DataFrame[Any] | nw.Series[Any]") -> None:
        import narwhals.stable.v2 as nw

        if isinstance(frame, nw.Series):
            frame, self.is_series = frame.to_frame(), True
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
        if self._numeric[column]:
            return Cells(series.drop_nulls().to_numpy(), series.is_null().to_numpy())
        # Not `drop_nulls`, which keeps the nulls that an Arrow dictionary has among its entries.
        items, missing = np.fromiter(series.to_list(), object), series.is_null().to_numpy()
        return Cells(items[~missing], missing, self._dtypes[column] in self._label_dtypes)


def _arrow_frame(table: "pyarrow.Table") -> Frame:
    """Columns that the schema calls pandas' index are the rows' labels."""
    import narwhals.stable.v2 as nw

    listed = (table.schema.pandas_metadata or {}).get("index_columns", ())
    levels = [level for level in listed if level in table.column_names]
    frame = NarwhalsFrame(nw.from_native(table.drop_columns(levels)))
    if levels and "pandas" in sys.modules:  # without it, no other argument has row labels
        frame.index = table.select(levels).to_pandas().index
    return frame


def as_frame(values: Any, name: str) -> Frame | None:
    """A data frame or a series of any library as a `Frame`, computed if it is lazy; else None."""
    if isinstance(values, Frame):
        return values
    if is_instance(values, "dask.dataframe", "DataFrame", "Series"):
        values = values.compute()  # to pandas; narwhals leaves Dask to a plugin
    elif is_instance(values, "anndata.experimental.backed", "Dataset2D"):
        values = values.to_memory()
    elif is_instance(values, "pyarrow", "Array", "Table", "RecordBatch"):
        import pyarrow

        if not isinstance(values, pyarrow.Array):
            return _arrow_frame(pyarrow.table(values))
        values = pyarrow.chunked_array([values])
    if is_instance(values, "pandas", "DataFrame", "Series"):
        return PandasFrame(values, True)
    if is_instance(values, "pandas", "Index") or is_instance(
        values, "pandas.api.extensions", "ExtensionArray"
    ):
        import pandas

        return PandasFrame(pandas.Series(values), False)
    if isinstance(values, np.ndarray | list | tuple | range) or is_sparse(values):
        return None
    import narwhals.stable.v2 as nw

    frame = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return as_frame(frame.collect().to_native(), name)
    if isinstance(frame, nw.Series) and not frame.name:
        frame = frame.alias(name)
    return NarwhalsFrame(frame) if isinstance(frame, nw.DataFrame | nw.Series) else None


def frame_like(like: Frame, matrix: np.ndarray, labels: Sequence[Hashable] | None) -> object:
    """A matrix with these column labels, as a frame of the library of `like`."""
    import narwhals.stable.v2 as nw

    names = [f"x{k}" for k in range(matrix.shape[1])] if labels is None else [*map(str, labels)]
    return nw.from_numpy(matrix, names, backend=nw.get_native_namespace(like.data)).to_native()
