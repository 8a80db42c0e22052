"""Labels and attributes that other libraries keep beside their numbers are read, not ignored."""

import tracemalloc

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from bed_reader import open_bed, to_bed
from input.test_sources import assert_same
from numpy.testing import assert_allclose, assert_equal
from scipy import sparse

from fasthsic import hsic, hsic_lasso, hsic_screen, hsic_select, nhsic_matrix
from fasthsic._input import sources
from fasthsic.sklearn import HSICLassoSelector

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 4))
Y = X[:, 1] + 0.1 * rng.normal(size=80)
ROWS, NAMES = pd.Index([f"c{k}" for k in range(80)], object), pd.Index([*"abcd"], object)
CLASSES = pd.Categorical(np.array([1, 50, 2])[np.digitize(Y, [-0.5, 0.5])])
ENCODINGS = {
    "packed": {"dtype": "i2", "scale_factor": 0.001, "add_offset": 0.5, "_FillValue": -32768},
    "unsigned": {"dtype": "i1", "scale_factor": 0.03, "add_offset": -4.0, "_FillValue": -1}
    | {"_Unsigned": "true"},
    "filled": {"dtype": "f4", "_FillValue": -999.9},
    "marked": {"missing_value": -99.0, "_FillValue": None},
    "plain": {},
}


def assert_rows_are_paired_by_label(values):
    hsic(values, pd.Series(Y, ROWS))
    for function in (hsic, hsic_screen):
        with pytest.raises(ValueError, match="different orders in X and"):
            function(values, pd.Series(Y, ROWS).sort_values())


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("store", ["h5py", "Zarr 2", "Zarr 3", "undecoded xarray"])
def test_what_xarray_packs_is_read_as_xarray_reads_it(store, tmp_path):
    gappy = np.where(rng.random(X.shape) < 0.05, np.nan, X)
    data = xr.Dataset(dict.fromkeys(ENCODINGS, (("row", "column"), gappy)))
    path = tmp_path / "stored"
    if store.startswith("Zarr"):
        data.to_zarr(path, encoding=ENCODINGS, zarr_format=int(store[-1]))
        decoded, raw = xr.open_zarr(path).load(), zarr.open(path)
    else:
        data.to_netcdf(path, encoding=ENCODINGS)
        decoded = xr.load_dataset(path)
        raw = h5py.File(path) if store == "h5py" else xr.load_dataset(path, mask_and_scale=False)
    for name in ENCODINGS:
        values = decoded[name].to_numpy()
        assert_allclose(values, gappy, atol=0.02)
        found, expected = (hsic(A, Y, 1.0, nan_policy="omit") for A in (raw[name], values))
        assert found == pytest.approx(expected, rel=1e-12)
        selector = HSICLassoSelector(1, nan_policy="omit").fit(raw[name], Y)
        assert_allclose(selector.relevance_, hsic_lasso(values, Y, 1, nan_policy="omit").relevance)
        assert_allclose(selector.transform(raw[name]), values[:, [1]], rtol=1e-12)


@pytest.mark.parametrize("attribute", [{"scale_factor": [1, 2, 3, 4]}, {"missing_value": "n/a"}])
def test_attributes_that_cannot_be_applied_are_refused(attribute):
    with pytest.raises(ValueError, match="missing_value of X must be numbers"):
        hsic_screen(xr.DataArray(X, attrs=attribute), Y)


def test_a_data_array_has_labels_and_may_hold_categories():
    array = xr.DataArray(X, {"cell": ROWS, "gene": NAMES})
    assert hsic_lasso(array, Y, 1).names == ["b"]
    classes = xr.DataArray(CLASSES, {"cell": ROWS})
    assert hsic(classes, Y) == hsic(CLASSES, Y) != hsic(np.asarray(CLASSES), Y)
    for values in (array, array[:, 0], classes):
        assert_rows_are_paired_by_label(values)
    assert hsic(xr.DataArray(X), pd.Series(Y, range(80)[::-1])) == hsic(X, Y)  # it has no labels


@pytest.mark.filterwarnings("ignore:Writing zarr v2", "ignore:Consolidated metadata")
def test_a_lazy_anndata_and_a_raw_one(tmp_path):
    obs = pd.DataFrame({"kind": CLASSES, "depth": X[:, 0]}, ROWS)
    data = anndata.AnnData(sparse.csr_matrix(X), obs, pd.DataFrame(index=NAMES))
    data.raw = data
    data.write_zarr(tmp_path / "cells")
    lazy = anndata.experimental.read_lazy(tmp_path / "cells")
    for values in (lazy, data[:, :1].raw):
        selector = HSICLassoSelector(1).fit(values, lazy.obs["kind"])
        assert selector.task_ == "classification" and selector.get_feature_names_out() == ["b"]
        kept = sparse.csr_array(selector.transform(values))
        assert_equal(kept.toarray(), X[:, [1]])
        assert_rows_are_paired_by_label(values)
    assert hsic(lazy.obs[["kind", "depth"]], Y) == hsic(obs, Y)


@pytest.mark.parametrize("kind", [pa.Table, pa.RecordBatch])
def test_an_arrow_tables_pandas_index_labels_its_rows(kind):
    frame = pd.DataFrame(X, ROWS, NAMES)
    for indexed in (frame, frame.set_index("a", append=True), frame.reset_index(drop=True)):
        assert hsic_screen(kind.from_pandas(indexed), Y).names == list(indexed)
    table = kind.from_pandas(frame)
    assert_rows_are_paired_by_label(table)
    assert hsic(table.select(["b"]), Y) == hsic(X[:, 1], Y)
    assert_equal(HSICLassoSelector(1).fit_transform(table, Y), X[:, [1]])


@pytest.mark.parametrize("nulls", ["mask", "encode"])
def test_an_arrow_dictionarys_nulls_are_missing(nulls):
    labels = pa.array([None, *CLASSES.astype(str)[1:]]).dictionary_encode(nulls)
    assert hsic(labels, Y, nan_policy="omit") == pytest.approx(hsic(CLASSES[1:], Y[1:]), rel=1e-12)
    with pytest.raises(ValueError, match=r"at row 0, .* Missing cells: 1 of X"):
        hsic_screen(labels, Y)


def test_categorical_takes_any_collection_of_any_labels():
    frame = pd.DataFrame(X.round(), columns=pd.MultiIndex.from_product([[*"ab"], [1, 2]]))
    label = ("b", 1)
    chosen = [label, [label], (label,), {label}, {label: 0}.keys(), frame.columns[2:3]]
    for categorical in [*chosen, 2, (2,), frozenset([-2]), range(2, 3), pa.array([2])]:
        sigma = hsic_screen(frame, Y, categorical=categorical).sigma
        assert np.isnan(sigma).tolist() == [False, False, True, False]
    for categorical in ([("b", 3)], {label: False}, [[2]]):
        with pytest.raises(ValueError, match="which is not a column of X"):
            hsic_screen(frame, Y, categorical=categorical)


@pytest.fixture
def bed(tmp_path):
    """With its calls, of which a few are NaN."""
    calls = np.random.default_rng(1).binomial(2, 0.3, (80, 300)).astype(np.float32)
    calls[:, 250] = np.digitize(Y, [-0.5, 0.5])
    calls[7::20, 250:] = np.nan
    to_bed(tmp_path / "calls.bed", calls, {"iid": ROWS, "sid": [f"rs{k}" for k in range(300)]})
    return open_bed(tmp_path / "calls.bed"), calls


@pytest.mark.parametrize("code", [None, -127, -9, 0])
def test_an_open_bed_gives_what_its_calls_give(bed, code, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_COLUMNS", 64)
    (file, calls), options = bed, {"nan_policy": "omit", "missing_value": code}
    result, expected = (hsic_lasso(A, Y, 4, **options) for A in bed)
    assert_same(result, expected)
    assert result.names == [f"rs{k}" for k in expected.selected]
    assert_allclose(result.neighbor_scores, expected.neighbor_scores, atol=1e-5)
    assert_equal(*(hsic_select(A, Y, **options).selected for A in bed))
    assert_allclose(*(nhsic_matrix(A, Y, **options) for A in bed), atol=1e-6)
    selector = HSICLassoSelector(4, **options).fit(file, Y)
    assert_equal(selector.transform(file), calls[:, np.sort(expected.selected)])


def test_an_open_beds_missing_calls_and_samples(bed):
    file, calls = bed
    assert hsic(file, Y, nan_policy="omit") == hsic(calls, Y, nan_policy="omit")
    for function in (hsic, hsic_screen):
        with pytest.raises(ValueError, match=r"row 7, column 'rs250'. Missing cells: 200 of X"):
            function(file, Y)
        with pytest.raises(ValueError, match="different orders"):
            function(file, pd.Series(Y, ROWS).sort_values(), nan_policy="omit")


def test_an_open_bed_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 1 << 18)
    monkeypatch.setattr(sources, "WORKING_BYTES", 1 << 18)
    calls = np.random.default_rng(2).integers(3, size=(2000, 10_000), dtype=np.int8)
    to_bed(tmp_path / "calls.bed", calls)
    tracemalloc.start()
    try:
        assert hsic_lasso(open_bed(tmp_path / "calls.bed"), calls[:, 9] > 0, 1).names == ["sid10"]
        assert tracemalloc.get_traced_memory()[1] < calls.nbytes / 3
    finally:
        tracemalloc.stop()
