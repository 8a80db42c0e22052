"""Every way of storing X gives the dense array's answer."""

import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import selection_oracle as oracle
import zarr
from scipy import sparse

from fasthsic import hsic_lasso
from fasthsic._input import sources


def counts(n=150, d=300):
    """Small whole numbers: sparse and full columns, few- and many-valued, and a constant one."""
    rng = np.random.default_rng(0)
    X = rng.poisson(rng.choice([0.7, 30], d), (n, d)) * (rng.random((n, d)) < rng.random(d) * 1.3)
    X[:, 5] = 0
    return X.astype(float), X[:, :4].sum(axis=1) + rng.normal(size=n)


def scrambled(X, kind):
    """Unsorted indices, each value split in two, and explicit zeros."""
    major = X if kind is sparse.csr_array else X.T
    rng, data, indices, starts = np.random.default_rng(1), [], [], [0]
    for line in major:
        at = np.append(np.flatnonzero(line), np.flatnonzero(line == 0)[:2])
        order = rng.permutation(2 * len(at))
        data.append(np.append(line[at] + 1, -np.ones(len(at)))[order])
        indices.append(np.tile(at, 2)[order])
        starts.append(starts[-1] + len(order))
    return kind((np.concatenate(data), np.concatenate(indices), starts), shape=X.shape)


def memory_map(X, folder):
    np.save(folder / "x.npy", X.astype(np.int8))
    return np.load(folder / "x.npy", mmap_mode="r")


def hdf5(X, folder, chunks):
    return h5py.File(folder / "x.h5", "w").create_dataset("x", data=X, chunks=chunks)


STORES = {
    **{
        code: lambda X, _, code=code: X.astype(code)
        for code in ["f4", "f2", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">f8"]
    },
    "negative bytes": lambda X, _: (X - 100).astype(np.int8),
    "fortran": lambda X, _: np.asfortranarray(X),
    "fortran bytes": lambda X, _: np.asfortranarray(X, np.int8),
    "strided": lambda X, _: np.repeat(X[::-1], 3, axis=1)[::-1, ::3],
    "list": lambda X, _: X.tolist(),
    "objects": lambda X, _: X.astype(object),
    "frame": lambda X, _: pd.DataFrame(X).astype({1: int, 2: np.float32, 200: "Int64"}),
    "csr": lambda X, _: sparse.csr_matrix(X),
    "csc": lambda X, _: sparse.csc_array(X),
    "coo": lambda X, _: sparse.coo_array(X),
    "csr bytes": lambda X, _: sparse.csr_array(X.astype(np.int8)),
    "csc float32": lambda X, _: sparse.csc_matrix(X.astype(np.float32)),
    "scrambled csr": lambda X, _: scrambled(X, sparse.csr_array),
    "scrambled csc": lambda X, _: scrambled(X, sparse.csc_array),
    "memory map": memory_map,
    "hdf5": lambda X, folder: hdf5(X, folder, None),
    "hdf5 by rows": lambda X, folder: hdf5(X, folder, (10, 300)),
    "zarr": lambda X, folder: zarr.create_array(folder / "x.zarr", data=X, chunks=(100, 90)),
    "dask": lambda X, _: da.from_array(X, chunks=(40, 70)),
    "dask by rows": lambda X, _: da.from_array(X.astype(np.int8), chunks=(40, -1)),
    "dask of csr": lambda X, _: da.from_array(X, chunks=(-1, 70)).map_blocks(sparse.csr_matrix),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 80_000)
    monkeypatch.setattr(sources, "WORKING_COLUMNS", 1)


def assert_same(result, expected):
    assert result.selected.tolist() == expected.selected.tolist()
    np.testing.assert_allclose(result.coef, expected.coef, rtol=0, atol=1e-6)
    np.testing.assert_allclose(result.relevance, expected.relevance, rtol=0, atol=1e-6)


@pytest.mark.parametrize("store", STORES)
def test_same_selection_from_every_store(store, tmp_path):
    X, y = counts()
    stored = STORES[store](X, tmp_path)
    result, expected = hsic_lasso(stored, y, 12), hsic_lasso(X, y, 12)
    assert_same(result, expected)
    np.testing.assert_allclose(result.neighbor_scores, expected.neighbor_scores, atol=1e-5)


@pytest.mark.parametrize("store", ["i1", "scrambled csr", "csc", "dask"])
@pytest.mark.parametrize("options", [{}, {"categorical": True}, {"n_basis": 6}, {"block_size": 15}])
def test_options_with_many_classes(store, options, tmp_path):
    X, y = counts()
    labels = (y // 4).astype(str)
    expected = hsic_lasso(X, labels, 6, **options)
    assert_same(hsic_lasso(STORES[store](X, tmp_path), labels, 6, **options), expected)


def test_sparse_and_boolean_input_solve_the_dense_problem():
    X, y = counts(d=80)
    stored = scrambled(X, sparse.csr_array)
    before = stored.data.copy(), stored.indices.copy()
    oracle.assert_solves(hsic_lasso(stored, y), X, y)
    assert (stored.data == before[0]).all() and (stored.indices == before[1]).all()
    oracle.assert_solves(hsic_lasso(X > 1, y), X > 1, y)
    repeated = sparse.csc_array((stored.tocsc().data > 2, *_pattern(stored.tocsc())), X.shape)
    oracle.assert_solves(hsic_lasso(repeated, y), X > 1, y)


def _pattern(matrix):
    return matrix.indices, matrix.indptr


@pytest.mark.parametrize(
    "store", ["f4", "fortran", "objects", "csr", "csc", "hdf5", "zarr", "dask"]
)
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("options", [{}, {"block_size": 20}])
def test_bad_values_are_located(store, value, options, tmp_path):
    X, y = counts()
    X[77, 211] = value
    with pytest.raises(ValueError, match=r"X has (NaN|inf).* at row 77, column 211"):
        hsic_lasso(STORES[store](X, tmp_path), y, **options)


@pytest.mark.parametrize("store", ["f4", "i1", "frame", "csr", "memory map", "hdf5"])
def test_input_is_never_copied_whole(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 1_000_000)
    X = np.tile(counts(n=2000)[0], 10)
    y, stored = X[:, 1] + np.arange(2000) / 1e4, STORES[store](X, tmp_path)
    tracemalloc.start()
    try:
        hsic_lasso(stored, y, 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.size  # less than one byte an entry


def test_more_than_two_billion_entries(monkeypatch):
    monkeypatch.undo()
    n, d = 2**15, 2**16 + 8
    X = np.zeros((n, d), np.int8, order="F")  # untouched pages take no memory
    y = np.arange(n) % 2
    X[:, -3] = y
    assert hsic_lasso(X, y, 1).selected.tolist() == [d - 3]


def test_progress(capsys):
    X, y = counts()
    for stored in (X, da.from_array(X, chunks=50)):
        hsic_lasso(stored, y, progress=True)
        assert "300/300" in capsys.readouterr().err
