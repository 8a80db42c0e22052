"""Other libraries' frames and stored arrays give what the same values give in NumPy or pandas."""

import datetime

import anndata
import dask.array as da
import dask.dataframe as dd
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dask.callbacks import Callback
from input.test_sources import assert_same, counts, small_chunks  # noqa: F401
from numpy.testing import assert_allclose, assert_equal
from scipy import sparse

from fasthsic import hsic, hsic_lasso, hsic_screen, nhsic_matrix
from fasthsic._input.paired import read_tables
from fasthsic.compat import HSICLasso

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "dose": rng.normal(size=90),
        "age": rng.integers(20, 80, 90),
        "smokes": rng.random(90) < 0.4,
        "site": rng.choice(["north", "south", "east"], 90),
        "batch": pd.Categorical([f"b{min(k, 40)}" for k in range(90)]),
        "stamp": 2**60 + rng.integers(9, size=90),
    }
)
TARGET = (FRAME["age"] / 20 + (FRAME["site"] == "east") + FRAME["stamp"] % 2**60 / 3).to_numpy()
FRAMES = {
    "Polars": pl.from_pandas,
    "lazy Polars": lambda frame: pl.from_pandas(frame).lazy(),
    "Arrow": pa.Table.from_pandas,
    "Arrow batch": pa.RecordBatch.from_pandas,
    "pandas on Arrow": lambda f: pa.Table.from_pandas(f).to_pandas(types_mapper=pd.ArrowDtype),
    "Dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


@pytest.mark.parametrize("library", FRAMES)
def test_frames_keep_their_names_and_categories(library):
    frame = FRAMES[library](FRAME)
    result, expected = hsic_lasso(frame, TARGET, 3), hsic_lasso(FRAME, TARGET, 3)
    assert_same(result, expected)
    assert set(result.names) == {"age", "site", "stamp"}
    assert_equal(result.neighbors, expected.neighbors)
    assert hsic(frame, TARGET) == pytest.approx(hsic(FRAME, TARGET), rel=1e-10)
    matrix = nhsic_matrix(frame, categorical=["stamp"])
    assert list(getattr(matrix, "column_names", matrix.columns)) == list(FRAME)
    assert_allclose(np.asarray(matrix), nhsic_matrix(FRAME, categorical=["stamp"]), atol=1e-6)


@pytest.mark.parametrize("library", FRAMES)
def test_nulls_and_dates(library):
    frame = FRAME.astype({"age": "Int64", "smokes": "boolean", "stamp": "Int64"})
    for k in range(6):
        frame.iloc[10 + k, k] = None
    (table,), kept = read_tables({"X": FRAMES[library](frame)}, 2, "omit")
    assert_equal(kept, np.delete(np.arange(90), range(10, 16)))
    assert_equal(table.numbers[:, :3], FRAME.iloc[kept, :3].to_numpy(float))
    assert_equal(np.diff(table.numbers[:, 3]), np.diff(FRAME["stamp"].iloc[kept]))
    with pytest.raises(ValueError, match=r"row 10, column 'dose'. Missing cells: 6 of X"):
        hsic_screen(FRAMES[library](frame), TARGET)
    dated = FRAME.assign(day=datetime.datetime(2020, 1, 1))
    with pytest.raises(ValueError, match="dates or times in column 'day' of X"):
        hsic_screen(FRAMES[library](dated), TARGET)


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.array, lambda s: pa.chunked_array([s]), lambda s: dd.from_pandas(s, 2)],
)
@pytest.mark.parametrize("name", FRAME)
def test_series(convert, name):
    assert hsic(convert(FRAME[name]), TARGET) == pytest.approx(hsic(FRAME[name], TARGET), rel=1e-10)


def test_other_types_of_polars():
    codes = np.arange(90) % 3
    series = pl.Series(codes)
    assert hsic(series.cast(pl.Decimal(9, 2)), TARGET) == hsic(codes, TARGET)
    assert hsic((series + 2**62).cast(pl.Int128), TARGET) == pytest.approx(hsic(codes, TARGET))
    enum = series.cast(pl.String).cast(pl.Enum(["2", "1", "0"]))
    assert hsic(enum, TARGET) == pytest.approx(hsic(codes, TARGET, kernel_x="delta"))


def test_pandas_labels_may_repeat_or_have_levels():
    for labels in (["a"] * 6, pd.MultiIndex.from_product([[1, 2], ["a", "b", "c"]])):
        screen = hsic_screen(FRAME.set_axis(labels, axis=1), TARGET)
        assert screen.names == list(labels)
        assert_equal(screen.statistic, hsic_screen(FRAME, TARGET).statistic)


@pytest.mark.parametrize("backed", [False, True])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata(store, backed, tmp_path):
    X, y = counts()
    genes = pd.Index([f"g{k}" for k in range(300)], dtype=object)
    cells = pd.Index([f"c{k}" for k in range(150)], dtype=object)
    data = anndata.AnnData(store(X), pd.DataFrame(index=cells), pd.DataFrame(index=genes))
    if backed:
        data.write_h5ad(tmp_path / "cells.h5ad")
        data = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    result, expected = hsic_lasso(data, y, 12), hsic_lasso(X, y, 12)
    assert_same(result, expected)
    assert result.names == list(genes[expected.selected])
    assert_allclose(result.neighbor_scores, expected.neighbor_scores, atol=1e-5)
    assert_same(hsic_lasso(data.X, y, 12), expected)
    assert hsic(data, y) == hsic(X, y)
    assert list(nhsic_matrix(data, y).index) == list(genes)
    with pytest.raises(ValueError, match="different orders"):
        nhsic_matrix(data, pd.Series(y, cells).sort_values())


def test_packed_and_masked_netcdf(tmp_path):
    X, y = counts()
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        file.createDimension("time", 150)
        file.createDimension("station", 300)
        packed = file.createVariable("packed", "i2", ("time", "station"), fill_value=-32768)
        packed.scale_factor, packed.add_offset = 0.001, 0.5
        packed[:] = X / 100
        values = np.asarray(packed[:])
        assert_allclose(nhsic_matrix(y, packed), nhsic_matrix(y, values), atol=1e-6)
        assert_allclose(nhsic_matrix(packed), nhsic_matrix(values), atol=1e-6)
        assert_same(hsic_lasso(packed, y), hsic_lasso(values, y))
        assert hsic(packed, y) == hsic(values, y)
        packed[7, 211] = np.ma.masked
        series = file.createVariable("series", "f4", ("time",))
        series[:] = np.ma.array(y, mask=np.arange(150) == 7)
        # Without the lock, Dask's threads would read at once, which crashes netCDF.
        for masked in (packed, series, da.from_array(packed, chunks=(40, 70), lock=True)):
            assert_gap_in_row_7(masked, y)


def assert_gap_in_row_7(masked, y):
    for function in (hsic, hsic_screen):
        with pytest.raises(ValueError, match=r"missing.* at row 7, .* Missing cells: 1 of X"):
            function(masked, y)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, float])
def test_masked_dask_arrays(dtype):
    X, y = counts()
    X[7, 211] = 111
    array = da.from_array(X.astype(dtype), chunks=(40, 70))
    assert_same(hsic_lasso(da.ma.masked_equal(array, 112), y), hsic_lasso(X, y))
    assert_gap_in_row_7(da.ma.masked_equal(array, 111), y)
    assert_gap_in_row_7(da.ma.masked_equal(array, 111)[:, 211], y)


def test_the_users_dask_callbacks_see_each_pass():
    X, y = counts()
    finished = []
    with Callback(finish=lambda *_: finished.append(True)):
        hsic_lasso(da.from_array(X, chunks=(150, 70)), y, 2)
    assert finished and not Callback.active


def test_printed_names_show_their_control_characters(capsys):
    frame = FRAME[["age", "dose"]].set_axis(["é\nb", "\x1b[2J"], axis=1)
    model = HSICLasso()
    assert model.input(frame, TARGET) and model.regression(1, B=0)
    model.dump()
    for text in (str(hsic_screen(frame, TARGET)), capsys.readouterr().out):
        assert r"é\nb" in text and r"\x1b[2J" in text and "\x1b" not in text
