"""compat.HSICLasso against the definition, and on the inputs that break pyHSICLasso."""

import csv
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_equal
from selection_oracle import design

import fasthsic
from fasthsic._methods.selection import lookahead
from fasthsic._system import memory
from fasthsic.compat import HSICLasso

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 14))
Y = X[:, 3] ** 2 + np.sin(2 * X[:, 5]) + X[:, 8]
each_estimator = pytest.mark.parametrize("B", [0, 20])


def fit(*data, task="regression", num_feat=3, **options):
    model = HSICLasso()
    model.input(*data)
    getattr(model, task)(num_feat, **options)
    return model


def assert_same(model, reference):
    assert model.A == reference.A
    assert_allclose(model.get_index_score(), reference.get_index_score(), atol=1e-5)


def block_design(columns, size, rounds):
    """Each column's normalised kernels in the documented blocks, end to end, with norm 1."""
    scaled, order, parts = columns / columns.std(axis=0), np.arange(len(columns)), []
    H = np.eye(size) - 1 / size
    for seed in range(rounds if len(order) >= 2 * size else 1):
        order = np.random.RandomState(seed).permutation(order)
        for rows in order[: len(order) // size * size].reshape(-1, size):
            K = H @ np.exp(-0.5 * (scaled[rows].T[:, None] - scaled[rows].T[..., None]) ** 2) @ H
            parts.append((K / np.linalg.norm(K, axis=(1, 2), keepdims=True)).reshape(len(K), -1))
    return np.hstack(parts) / np.sqrt(len(parts))


@pytest.mark.filterwarnings("ignore:(B = |.*features were asked for)")
@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(25, 80), st.integers(4, 25), st.integers(1, 3), st.booleans())
def test_it_solves_the_block_problem(n, B, M, adjusted):
    covariate = X[:n, 8] + X[:n, 0]
    model = fit(X[:n], Y[:n], B=B, M=M, covars=covariate if adjusted else None)
    *kernels, target, confounder = block_design(np.column_stack([X[:n], Y[:n], covariate]), B, M)
    kernels = np.array(kernels)
    relevance = kernels @ (target - adjusted * (target @ confounder) * confounder)
    assert_allclose(model.Xty[:, 0], relevance, atol=1e-5)
    excess = relevance[:, None] - kernels @ kernels.T @ model.path
    excess -= model.lam[0, : model.path.shape[1]]
    assert excess.max() < 1e-5 and np.abs(excess[model.path > 0]).max() < 1e-5
    assert_allclose(model.A_neighbors_score[0], -np.sort(-kernels @ kernels[model.A[0]])[:11], 1e-4)


@each_estimator
@pytest.mark.parametrize(
    "data",
    [
        (X + 1e4, Y + 1e8),
        (X * 1e-4, Y * 1e4),
        (X * 1e-30, Y * 1e-30),
        (X.tolist(), Y.tolist()),
        (X, Y[:, None]),
        (X, np.column_stack([Y, Y])),
        (pd.DataFrame(X), pd.Series(Y)),
        (scipy.sparse.csr_array(X), Y),
        (scipy.sparse.coo_matrix(X), Y),
        (np.column_stack([X, np.full(80, 5.0)]), Y),
    ],
)
def test_other_forms_of_the_same_data(data, B):
    assert_same(fit(*data, B=B), fit(X, Y, B=B))


@each_estimator
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, bool, np.float32])
def test_narrow_dtypes(dtype, B):
    narrow, y = (100 * (X > 0) + 20 * (X > 1)).astype(dtype), (100 * (Y > 1)).astype(dtype)
    assert_same(fit(narrow, y, B=B), fit(narrow.astype(float), y.astype(float), B=B))


@each_estimator
def test_a_constant_column_and_a_duplicate(B):
    model = fit(np.column_stack([np.full(80, 5.0), X, X[:, 3]]), Y, B=B)
    assert model.Xty[0] == 0 and sorted(model.A) == [4, 6, 9]
    assert model.get_index_neighbors(model.A.index(4), 1) == [15]
    assert model.get_index_neighbors_score(model.A.index(4), 1) == pytest.approx([1], abs=1e-5)


@each_estimator
@pytest.mark.parametrize("constant", [np.ones(80), np.full((80, 2), [1.0, 7.0])])
def test_constant_covariates_change_nothing(constant, B):
    assert_same(fit(X, Y, B=B, covars=constant), fit(X, Y, B=B))


def test_text_labels_and_several_columns_of_classes():
    a, b = X[:, 1] > 0, X[:, 2] > 0
    reference = fit(X, 2 * a + b, task="classification")
    for labels in np.array(list("wxyz"))[2 * a + b], np.column_stack([a, b]):
        assert_same(fit(X, labels, task="classification"), reference)


def test_fewer_rows_than_a_block_get_the_full_kernel():
    assert_same(fit(X[:15], Y[:15]), fit(X[:15], Y[:15], B=0))


def test_unused_rows_are_reported_to_the_caller():
    with pytest.warns(RuntimeWarning, match="leaves out 19") as caught:
        fit(X[:39], Y[:39])
    assert caught[0].filename == __file__


@each_estimator
@pytest.mark.parametrize("columns", [3, [3], [3, 5], list(range(9))])
def test_every_output_works_with_few_features(columns, B, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match="the path ends with") as caught:
        model = fit(X[:, columns], Y, num_feat=50, B=B)
    d = np.size(columns)
    assert caught[0].filename == __file__ and (model.get_index_score() > 0).all()
    model.dump()
    assert len(capsys.readouterr().out.splitlines()) == 2 + len(model.A)
    model.save_param()
    assert pd.read_csv("param.csv").shape == (len(model.A), 2 * d)
    model.save_score()
    assert len(pd.read_csv("aggregated_score.csv").dropna()) == d
    assert model.linkage() and len(model.linkage_dist) == d - 1


@pytest.mark.parametrize("data", [X[:, :1], X, scipy.sparse.coo_array(X)])
def test_pictures_are_saved_without_pyplot(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [rf"$\bad{k}$" for k in range(data.shape[1])]
    model, figures = fit(data, Y, names, num_feat=1), pyplot.get_fignums()
    assert model.linkage() and model.plot_heatmap() and model.plot_dendrogram()
    assert model.plot_path()
    assert all(imread(f"{name}.png").std() > 0.02 for name in ("path", "heatmap", "dendrogram"))
    assert pyplot.get_fignums() == figures


def test_the_saved_matrix(tmp_path):
    model = HSICLasso()
    model.input(X, Y)
    model.save_HSICmatrix(tmp_path / "Q.csv")
    assert_allclose(
        np.loadtxt(tmp_path / "Q.csv", delimiter=","), design(X) @ design(X).T, atol=1e-5
    )


@pytest.mark.parametrize("method", ["save_param", "save_score"])
def test_names_stay_text_in_a_spreadsheet(method, tmp_path):
    names = ['=A1,"x"', "+a", "-2+3", "@b", "\tc", "-1", "é\nf"]
    getattr(fit(X[:, 2:9], Y, names), method)(tmp_path / "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    assert len(set(map(len, rows))) == 1
    cells = {cell for row in rows for cell in row}
    assert {f"'{name}" for name in names[:5]} | set(names[5:]) <= cells


@pytest.mark.parametrize(("labels", "is_known"), [("ab", True), ("abc", False)])
def test_correlation_with_text_labels(labels, is_known, tmp_path):
    codes = np.digitize(X[:, 0], [0, 1][: len(labels) - 1])
    model = fit(X, np.array(list(labels))[codes], task="classification", num_feat=1)
    model.save_score(tmp_path / "out.csv")
    expected = np.corrcoef(X[:, 0], codes)[0, 1] if is_known else np.nan
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["Pearson Corr"][0], expected)


def with_entry(array, where, value):
    array = array.copy()
    array[where] = value
    return array


@each_estimator
@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((with_entry(X, (7, 2), np.nan), Y), {}, "X has NaN .* row 7, column 2"),
        ((with_entry(X, (7, 2), np.inf), Y, list("abcdefghijklmn")), {}, "row 7, column 'c'"),
        ((with_entry(X.round(), (7, 2), np.nan), Y), {"discrete_x": True}, "row 7, column 2"),
        ((np.ma.masked_equal(X, X[7, 2]), Y), {}, "masked .* row 7, column 2"),
        ((X, with_entry(Y, 9, np.nan)), {}, "y has NaN .* row 9"),
        ((X, Y), {"covars": with_entry(Y, 9, np.inf)}, "covars has infinity at row 9"),
        ((X, Y), {"covars": Y[:50]}, "X has 80, covars has 50"),
        ((X, Y[:50]), {}, "X has 80, y has 50"),
        ((X, np.ones(80)), {}, "y is constant"),
        ((X, Y, ["a"]), {}, "1 names for 14 features"),
        ((X, Y), {"num_feat": 0}, "num_feat must be at least 1"),
        ((X, Y), {"M": 0}, "M must be at least 1"),
        ((X, Y), {"M": 10**12}, "M must be at most 10,000"),
        ((X, Y), {"covars_kernel": "gaussian"}, "covars_kernel must be one of"),
    ],
)
def test_bad_input(data, options, message, B):
    with pytest.raises(ValueError, match=message):
        fit(*data, B=B, **options)


def test_rounds_that_cannot_fit_are_refused_before_any_shuffle(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**7)
    assert len(fit(X, Y, M=30).A) == 3
    monkeypatch.setattr(np.random, "RandomState", None)
    with pytest.raises(MemoryError, match=r"with M=10,000, .* the limit is"):
        fit(X, Y, M=10_000)


@each_estimator
@pytest.mark.parametrize("discrete_x", [False, True])
@pytest.mark.parametrize("num_feat", [1, 4, 9])
def test_ties_cost_no_features(num_feat, discrete_x, B):
    markers, labels = np.eye(80)[:, :40], np.arange(80) < 40
    options = {"num_feat": num_feat, "discrete_x": discrete_x, "B": B, "M": 1}
    model = fit(markers, labels, task="classification", **options)
    assert len(model.A) == np.count_nonzero(model.beta > 0) == num_feat
    for column in model.A:  # no earlier column that is as good is left out
        equals = np.isclose(model.Xty[:column, 0], model.Xty[column, 0], rtol=1e-9)
        assert set(np.flatnonzero(equals)) <= set(model.A)


def test_calls_out_of_order():
    for call, first in [(HSICLasso().regression, "input"), (HSICLasso().dump, "regression")]:
        with pytest.raises(UnboundLocalError, match=f"call {first}"):
            call()
    with pytest.raises(UnboundLocalError, match="call linkage"):
        fit(X, Y).plot_heatmap()
    with pytest.raises(IndexError, match="3 features were selected"):
        fit(X, Y).get_index_neighbors(3)
    assert HSICLasso().A_neighbors is None


def test_a_second_fit_sees_edited_data_and_replaces_the_neighbors():
    model = fit(X, Y)
    assert len(model.A_neighbors) == 3
    model.X_in = model.X_in[4:]
    model.regression(2, max_neighbors=4)
    assert model.A_neighbors == fit(X[:, 4:], Y, num_feat=2, max_neighbors=4).A_neighbors


@each_estimator
def test_state_threads_and_pickling(B):
    state, data = np.random.get_state(), (X.copy(), Y.copy())
    model = pickle.loads(pickle.dumps(fit(*data, B=B)))
    serial = fit(*data, B=B, n_jobs=1)
    assert_equal((model.beta, model.A_neighbors), (serial.beta, serial.A_neighbors))
    assert_equal((np.random.get_state(), data), (state, (X, Y)))


def test_the_native_calls_that_the_manual_gives():
    for task, y in ("regression", Y), ("classification", np.digitize(Y, [0, 2])):
        model, result = fit(X, y, task=task, B=0), fasthsic.hsic_lasso(X, y, 3, task=task)
        assert result.selected.tolist() == model.A
        assert_allclose(model.get_index_score(), result.coef, atol=1e-6)
        assert model.get_index_neighbors(1, 10) == result.neighbors[1].tolist()


@pytest.mark.filterwarnings("ignore:.*features were asked for")
@pytest.mark.parametrize("kind", ["plain", "noise", "factor", "copies", "covariate", "constant"])
def test_guessing_the_features_leaves_the_path_as_it_was(kind, monkeypatch):
    wide = np.random.default_rng(1).normal(size=(160, 600))
    y = Y.repeat(2) if kind == "noise" else wide[:, 5] ** 2 + wide[:, 400] + wide[:, 77]
    wide = {
        "factor": wide + wide[:, [400]],
        "copies": np.tile(wide[:, 200:500], 2),
        "constant": np.ones_like(wide),
    }.get(kind, wide)
    options = {"num_feat": 8, "B": 5, "covars": wide[:, 77] if kind == "covariate" else None}
    model = fit(wide, y, **options)
    monkeypatch.setattr(lookahead, "MOST_FEATURES", 0)
    reference = fit(wide, y, **options)
    assert (model.A, model.A_neighbors) == (reference.A, reference.A_neighbors)
    assert_allclose(model.path, reference.path, atol=1e-6)
