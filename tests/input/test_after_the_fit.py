"""Whatever happens to X after a fit, its neighbours are right or there is a clear error."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from input.test_sources import counts, memory_map, scrambled
from scipy import sparse

from fasthsic import hsic_lasso
from fasthsic._methods.selection import neighbors

X, y = counts(d=40)
EXPECTED = hsic_lasso(X.copy(), y, 3)
COMPRESSED = [sparse.csr_array, sparse.csc_array]


def assert_right(result):
    restored = pickle.loads(pickle.dumps(result))
    assert (restored.neighbors == EXPECTED.neighbors).all()
    np.testing.assert_allclose(restored.neighbor_scores, EXPECTED.neighbor_scores, atol=1e-6)


def assert_refused(result, cause):
    with pytest.raises(RuntimeError, match=f"X has changed or been closed .*{cause}"):
        _ = result.neighbors
    assert pickle.loads(pickle.dumps(result)).names == result.names


def fit_and(data, change):
    result = hsic_lasso(data, y, 3)
    change(data)
    return result


def assign(attribute, function):
    return lambda data: setattr(data, attribute, function(getattr(data, attribute)))


def write(attribute, position, value):
    return lambda data: getattr(data, attribute).__setitem__(position, value)


@pytest.mark.parametrize("kind", COMPRESSED)
@pytest.mark.parametrize("method", ["sum_duplicates", "sort_indices", "eliminate_zeros", "max"])
def test_a_tidied_sparse_matrix(kind, method):
    assert_right(fit_and(scrambled(X, kind), lambda matrix: getattr(matrix, method)()))


@pytest.mark.parametrize("kind", COMPRESSED)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda matrix: matrix.resize(100, 40), "shape"),
        (lambda matrix: matrix.resize(150, 4000), "shape"),
        (write("indices", 5, 2**30), "outside its shape"),
        (write("indices", 5, -1), "outside its shape"),
        (write("indptr", 5, 2**30), "do not agree"),
        (write("indptr", 0, -(2**30)), "do not agree"),
        (write("indptr", -1, 2**30), "do not agree"),
        (assign("indptr", lambda starts: starts[:9]), "do not agree"),
        (assign("indices", lambda indices: indices[:9].copy()), "do not agree"),
        (assign("indices", lambda indices: indices.astype(np.int8)), "do not agree"),
        (assign("data", lambda data: data[:9].copy()), "do not agree"),
        (assign("data", lambda data: data[::-1]), "other values"),
    ],
)
def test_a_changed_sparse_matrix(kind, change, cause):
    assert_refused(fit_and(kind(X), change), cause)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (sparse.coo_array, write("col", 5, 2**30)),
        (sparse.bsr_array, write("indptr", 5, 2**30)),
        (sparse.lil_array, lambda matrix: matrix.rows[0].__setitem__(0, 2**30)),
    ],
)
def test_other_sparse_formats(kind, change):
    assert_right(fit_and(kind(X), id))
    assert_refused(fit_and(kind(X), change), "sparse matrix")


def test_a_reshaped_or_resized_array():
    assert_refused(fit_and(X.copy(), lambda a: a.resize(40, 150)), "shape")
    assert_refused(fit_and(X.copy(), lambda a: a.resize(4, 40, refcheck=False)), "shape")
    owner = X.copy()
    assert_refused(fit_and(owner[::-1][::-1], lambda _: owner.resize(4, refcheck=False)), "resized")


@pytest.mark.parametrize("wrap", [lambda a: a, np.asarray, lambda a: pd.DataFrame(a, copy=False)])
def test_a_closed_memory_map(wrap, tmp_path):
    mapped = memory_map(X, tmp_path)
    assert_right(fit_and(wrap(mapped), id))
    assert_refused(fit_and(wrap(mapped), lambda _: mapped._mmap.close()), "closed")


def test_a_closed_file(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        result = hsic_lasso(file.create_dataset("x", data=X), y, 3)
    assert_refused(result, "")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame.pop(3), "shape"),
        (lambda frame: frame.insert(0, "new", 1.0), "shape"),
        (lambda frame: frame.loc.__setitem__(150, 1.0), "shape"),
        (lambda frame: frame.insert(0, "moved", frame.pop(39)), "other values"),
        (lambda frame: frame.iloc.__setitem__(slice(None), X[::-1]), "other values"),
        (lambda frame: frame.__setitem__(20, ["a", "b"] * 75), "other values"),
        (lambda frame: frame.__setitem__(20, np.nan), "other values"),
    ],
)
def test_a_changed_frame(change, cause):
    assert_refused(fit_and(pd.DataFrame(X.copy()), change), cause)


def test_a_frame_with_the_same_values():
    assert_right(fit_and(pd.DataFrame(X), assign("columns", lambda labels: labels.astype(str))))
    assert_right(fit_and(pd.DataFrame(X), lambda frame: frame.isetitem(7, X[:, 7].astype(int))))


@pytest.mark.parametrize("n", [4999, 5000])
def test_one_changed_cell_is_told_from_another_route(n):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(n, 12))
    target = data[:, 0] + rng.normal(size=n)
    assert hsic_lasso(data, target, "auto").neighbors.shape[1] == 10
    result = hsic_lasso(data, target, 1)
    data[17, 5] += 2
    assert_refused(result, "column 5")


@pytest.mark.parametrize(("drift", "is_same"), [(0.9, True), (1.1, False)])
def test_the_drift_that_routes_are_allowed(drift, is_same):
    result = hsic_lasso(X, y, 3)
    result._search._problem.relevance[result.selected[0]] += drift * neighbors.MOST_DRIFT
    assert_right(result) if is_same else assert_refused(result, "other values")
