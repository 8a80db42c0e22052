import pickle

import dense
import numpy as np
import pandas as pd
import pytest
import selection_oracle as oracle
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import DRAWS, draw
from scipy import sparse
from threadpoolctl import threadpool_limits

from fasthsic import hsic_lasso, nhsic, nhsic_matrix
from fasthsic._columns.blocks import random_blocks
from fasthsic._gram import routes
from fasthsic._input import sources
from fasthsic._methods.selection import neighbors

pytestmark = pytest.mark.filterwarnings("ignore:.*features were asked for")


def problem(kind="normal", n=120, d=60, seed=0):
    X = draw(kind, n, d, seed)
    ranks = X[:, :3].argsort(axis=0).argsort(axis=0) / n
    return X, np.sin(6 * ranks[:, 0]) + 2 * ranks[:, 1] + 0.3 * draw("normal", n, 1, 99)[:, 0]


TARGETS = {
    "quantity": lambda y: y,
    "wild value": lambda y: np.append(-9999, y[1:]),
    "heavy tails": lambda y: y + draw("cauchy", len(y))[:, 0],
    "three quantities": lambda y: np.column_stack([y, y**2, draw("normal", len(y), 1, 5)]),
    "two classes": lambda y: y > 1,
    "many classes": lambda y: (y * 8).round().astype(str),
}


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("target", TARGETS)
def test_solves_the_dense_problem(kind, target):
    X, y = problem(kind)
    y = TARGETS[target](y)
    oracle.assert_solves(hsic_lasso(X, y, 15), X, y)


@pytest.mark.parametrize("target", ["quantity", "wild value", "heavy tails", "many classes"])
@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])
def test_long_columns_are_compared_on_their_cells(target, store):
    X, y = problem(d=3)
    X = np.hstack([X, X[:, :2].round(), X > 1, *(draw(kind, 120, 4, 1) for kind in DRAWS)])
    X, y = np.hstack([X, X + 1e-6 * draw("normal", 120, X.shape[1])]), TARGETS[target](y)
    with routes.forced(routes.Route.CELLS):
        oracle.assert_solves(hsic_lasso(store(X), y, penalty=0, categorical=[3]), X, y, {3})


@pytest.mark.parametrize("kind", ["normal", "cauchy", "ties"])
def test_long_columns_agree_with_nhsic(kind):
    X = draw(kind, 40_000, 3)
    y = np.column_stack([np.sin(X[:, 0]), np.cos(X[:, 1])]) + draw("normal", 40_000, 2, 1) / 3
    for Y in (y[:, :1], y):
        scaled = Y / Y.std(axis=0)
        expected = [nhsic(x, scaled, x.std(), np.sqrt(Y.shape[1])) for x in X.T]
        np.testing.assert_allclose(hsic_lasso(X, Y, 1).relevance, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("size", [10, 1e3, 1e9])
def test_outliers(size):
    X, y = problem(n=400, d=12)
    X[np.arange(12), np.arange(12)] = size * np.logspace(0, 1, 12)
    X[0, 5:8] = -size
    y[0] = 30
    oracle.assert_solves(hsic_lasso(X, y, penalty=0), X, y)


@pytest.mark.parametrize("noise", [0, 1e-12, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2])
def test_near_duplicates(noise):
    X, y = problem(d=10)
    X = np.tile(X, 5) + noise * draw("normal", 120, 50, seed=3)
    result = hsic_lasso(X, y, penalty=0)
    oracle.assert_solves(result, X, y)
    if noise == 0:
        assert (result.selected < 10).all()
        assert (result.neighbors[:, 0] == result.selected + 10).all()


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.integers(4, 25), st.integers(1, 40), st.integers(2, 6), st.integers(0, 10**6))
def test_small_discrete_problems_full_of_ties(n, d, levels, seed):
    X = np.random.default_rng(seed).integers(0, levels, (n, d))
    y = np.arange(n) % 2
    oracle.assert_solves(hsic_lasso(X, y, penalty=0), X, y)


def test_the_path_drops_features():
    X, y = problem(n=30, d=300)
    X += 2 * X[:, :1]
    result = hsic_lasso(X, y, penalty=0)
    assert len(result.path.features) > len(result.selected)
    oracle.assert_solves(result, X, y)


def test_a_small_working_set_gives_the_same_path(monkeypatch):
    X, y = problem(n=80, d=1200)
    X += X[:, :1]  # a shared factor, so that the bound rules out little
    X[:, 100:200] = X[:, :1] + 0.1 * draw("normal", 80, 100, seed=1)
    whole = hsic_lasso(X, y, 8)
    monkeypatch.setattr(sources, "WORKING_COLUMNS", 1)
    monkeypatch.setattr(sources, "CHUNK_COLUMNS", 100)
    streamed = hsic_lasso(X, y, 8)
    oracle.assert_solves(streamed, X, y)
    assert streamed.selected.tolist() == whole.selected.tolist()
    assert not set(streamed.selected) <= set(np.argsort(-whole.relevance)[:32])


def test_stopping_rules():
    X, y = problem()
    five, six = hsic_lasso(X, y, 5), hsic_lasso(X, y, 6)
    assert len(five.selected) == 5 and len(hsic_lasso(X, y).selected) == 10
    assert five.penalty in six.path.penalties
    assert len(hsic_lasso(X, y, penalty=five.penalty * 0.999).selected) == 6
    assert hsic_lasso(X, y, penalty=0.05).penalty == 0.05
    assert len(hsic_lasso(X, y, 1, penalty=1e-4).selected) == 1
    nothing = hsic_lasso(X, y, penalty=2)
    assert nothing.neighbors.shape == (0, 10) and "0 of 60" in repr(nothing)


@pytest.mark.parametrize("d", [1, 5])
def test_a_path_that_ends_early_warns(d):
    X, y = problem()
    with pytest.warns(UserWarning, match=r"50 features were asked for, but the path ends with"):
        result = hsic_lasso(X[:, :d], y, 50)
    oracle.assert_solves(result, X[:, :d], y)
    assert result.neighbors.shape == (len(result.selected), d - 1)


def test_a_feature_equal_to_the_target_is_alone():
    X, _ = problem()
    assert hsic_lasso(X, X[:, 4]).selected.tolist() == [4]


def test_constant_columns_offsets_units_and_row_order():
    X, y = problem()
    X[:, 7] = 5.0
    result = hsic_lasso(X, y, penalty=0)
    assert result.relevance[7] == 0 and 7 not in result.selected
    assert not len(hsic_lasso(np.ones((120, 3)), y).selected)
    for other in [(X + 1e4, y), (X * 1e-200, y * 1e200), (X[::-1], y[::-1])]:
        moved = hsic_lasso(*other, penalty=0)
        assert moved.selected.tolist() == result.selected.tolist()
        np.testing.assert_allclose(moved.coef, result.coef, atol=1e-7)


@pytest.mark.parametrize("target", ["quantity", "two classes", "many classes"])
def test_categorical_features(target):
    X, y = problem(d=12)
    X[:, 0], X[:, 1], X[:, 2] = (X[:, 0] * 6 + 50).round() / 7, X[:, 1].round(), 3
    y = TARGETS[target](y)
    result = hsic_lasso(X, y, penalty=0, categorical=[0, 1, 2])
    oracle.assert_solves(result, X, y, {0, 1, 2})
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    for other in [
        hsic_lasso(X, y, penalty=0, categorical=np.arange(12) < 3),
        hsic_lasso(frame, y, penalty=0, categorical=["a", "b", "c"]),
        hsic_lasso(frame.astype({"a": str, "b": "category", "c": str}), y, penalty=0),
    ]:
        np.testing.assert_allclose(other.coef, result.coef, atol=1e-9)
    assert other.names == [frame.columns[k] for k in result.selected]


def test_thousands_of_categories_and_classes():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 1500, (4000, 2)), rng.integers(0, 1000, 4000)
    y[::2] = X[::2, 0] % 1000
    table = pd.crosstab(X[:, 0], y).to_numpy()
    inertia = (table**2 / np.outer(table.sum(axis=1), table.sum(axis=0))).sum() - 1
    result = hsic_lasso(X, y, 1, task="classification", categorical=True)
    own, other = np.sqrt(np.array(table.shape) - 1)
    assert result.relevance[0] == pytest.approx(inertia / own / other - (own - 1.56) * other / 3999)


@pytest.mark.parametrize("target", ["quantity", "many classes"])
def test_land_approaches_the_full_kernel(target):
    X, y = problem("lognormal")
    y = TARGETS[target](y)
    exact = hsic_lasso(X, y, 5)
    errors = [
        np.abs(hsic_lasso(X, y, 5, n_basis=b).relevance - exact.relevance).max() for b in (3, 8, 20)
    ]
    assert errors[0] > errors[1] > 1e-5 and errors[2] < errors[1] / 10
    oracle.assert_solves(hsic_lasso(X, y, 5, n_basis=200), X, y)
    coarse = hsic_lasso(np.tile(X, 2), y, 5, n_basis=4)
    np.testing.assert_allclose(coarse.neighbor_scores[:, 0], 1, atol=1e-5)


@pytest.mark.parametrize("target", ["quantity", "three quantities", "many classes"])
@pytest.mark.parametrize(("n", "missing"), [(120, 0), (47, 0), (47, 0.3)])
def test_block_estimator(target, n, missing):
    X, y = problem("zeros", n, 25)
    X[:, 0], X[:, 1], X[:2, 2] = draw("normal", n)[:, 0], draw("ties", n)[:, 0], -9999
    X[np.random.default_rng(0).random(X.shape) < missing] = np.nan
    y, options = TARGETS[target](y), {"categorical": [1], "nan_policy": "omit"}
    result = hsic_lasso(X, y, 8, block_size=10, n_rounds=2, rng=5, **options)
    blocks = [rows for group in random_blocks(n, 10, 2, np.random.default_rng(5)) for rows in group]
    assert (np.bincount(np.concatenate(blocks)) == 2).all()

    def stacked(parts):
        return np.concatenate([part.ravel() for part in parts]) / len(blocks) ** 0.5

    K = [[oracle.normalised(x, k == 1, b) for b in blocks] for k, x in enumerate(X.T)]
    if target == "many classes":
        L = [oracle.normalised(y, True, b) for b in blocks]
    else:
        L = [dense.normalise(oracle.target_kernel(y, result.task)[np.ix_(b, b)]) for b in blocks]
    kernels = np.array([*map(stacked, K)])
    relevance, chance = kernels @ stacked(L), np.mean([P.trace() / (len(P) - 1) for P in L])
    relevance[1] -= max(np.mean([P.trace() for P in K[1]]) - 1.56, 0) * chance
    oracle.assert_optimal(result, kernels, stacked(L), np.maximum(relevance, 0))
    Q = kernels[result.selected] @ kernels.T
    np.testing.assert_allclose(
        result.neighbor_scores, np.take_along_axis(Q, result.neighbors, 1), atol=1e-5
    )


def test_too_few_rows_for_two_blocks_is_the_full_kernel():
    X, y = problem(n=39)
    oracle.assert_solves(hsic_lasso(X, y, block_size=20), X, y)


def test_neighbours_are_lazy_and_survive_pickling(monkeypatch):
    X, y = problem()
    with monkeypatch.context() as patch:
        patch.setattr(neighbors, "_search", None)
        result = hsic_lasso(X, y, 4)
        assert "x1" in repr(result)
    Q = oracle.design(X)[result.selected] @ oracle.design(X).T
    restored = pickle.loads(pickle.dumps(result))
    assert (restored.neighbors == np.argsort(-Q, axis=1)[:, 1:11]).all()
    np.testing.assert_allclose(restored.neighbor_scores, -np.sort(-Q)[:, 1:11], atol=1e-5)
    assert len(pickle.dumps(result)) < X.nbytes / 5


def test_neighbours_of_changed_data_are_refused():
    X, y = problem()
    result = hsic_lasso(X, y, 4)
    X[:, 20] = X[:, 1]
    with pytest.raises(RuntimeError, match="X has changed"):
        _ = result.neighbors
    restored = pickle.loads(pickle.dumps(result))
    assert restored.names == result.names
    with pytest.raises(RuntimeError, match="X was closed or changed"):
        _ = restored.neighbors


@pytest.mark.parametrize("options", [{}, {"n_basis": 8}, {"block_size": 20}])
def test_same_bits_at_any_thread_count(options):
    X, y = problem(n=300, d=400)
    results = set()
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            result = hsic_lasso(X + X[:, :1], y, 20, **options)
        results.add(result.relevance.tobytes() + result.path.coef.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(120) % 2 + 0.5, "classification"),
        (np.arange(120) % 10, "classification"),
        (np.arange(120) % 3 + 0.5, "regression"),
        (np.arange(120) % 41, "regression"),
    ],
)
def test_task_inference(y, task):
    assert hsic_lasso(problem()[0], y, 1).task == task


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"y": np.ones(120)}, ValueError, "y is constant"),
        ({"y": np.arange(120) % 20}, ValueError, "pass task="),
        ({"y": np.ones(7)}, ValueError, "X has 120, y has 7"),
        ({"y": ["a", "b"] * 60, "task": "regression"}, TypeError, "y holds class labels"),
        ({"task": "classification"}, ValueError, "a class of its own"),
        ({"task": "ranking"}, ValueError, "task must be one of"),
        ({"X": np.ones((120, 2), complex)}, TypeError, "X holds complex"),
        ({"X": np.ones((120, 2, 2))}, ValueError, "X must be 1-D or 2-D"),
        ({"X": np.ones((2, 2))}, ValueError, "X needs at least 3 rows"),
        ({"X": pd.DataFrame({"id": map(str, range(120))})}, ValueError, "own in column 'id' of X"),
        ({"categorical": [3], "block_size": 20}, ValueError, "column 3 of X has 120 categories"),
        ({"categorical": [60]}, ValueError, "categorical has index 60"),
        ({"categorical": ["age"]}, ValueError, "categorical names 'age'"),
        ({"categorical": [True, False]}, ValueError, "2 flags for 60 columns"),
        ({"n_features": 0}, ValueError, "n_features must be at least 1"),
        ({"block_size": 20, "rng": "a"}, TypeError, "rng must be"),
        ({"penalty": -1}, ValueError, "penalty must be non-negative"),
        ({"block_size": 20, "n_basis": 5}, ValueError, "give one"),
    ],
)
def test_bad_input(change, error, message):
    X, y = problem()
    with pytest.raises(error, match=message):
        hsic_lasso(**{"X": X, "y": y} | change)


def test_nhsic_matrix():
    X = np.hstack([draw(kind, 90, 40) for kind in DRAWS])
    X[:, 3] = 1
    kernels = oracle.design(X)
    matrix = nhsic_matrix(X)
    np.testing.assert_allclose(matrix, kernels @ kernels.T, atol=1e-5)
    assert (matrix == matrix.T).all()
    np.testing.assert_allclose(nhsic_matrix(X[:, :5], X), matrix[:5], atol=1e-5)
    np.testing.assert_allclose(nhsic_matrix(X, X[:, 0]), matrix[:, :1], atol=1e-5)


def test_nhsic_matrix_of_a_frame():
    x = draw("normal", 90)[:, 0]
    frame = pd.DataFrame({"x": x, "sign": np.where(x > 0, "up", "down"), "same": "a"})
    matrix = nhsic_matrix(frame)
    assert list(matrix.index) == list(matrix.columns) == ["x", "sign", "same"]
    kernels = oracle.design(frame.to_numpy(), {1, 2})
    np.testing.assert_allclose(matrix, kernels @ kernels.T, atol=1e-5)
    with pytest.raises(ValueError, match=r"Y has NaN.* row 89, column 1"):
        nhsic_matrix(frame, np.column_stack([x, np.append(x[1:], np.nan)]))


def test_more_classes_than_a_sparse_column_has_entries():
    X = draw("zeros", 120, 20)
    y = np.arange(120) % 50
    result = hsic_lasso(sparse.csc_array(X), y, 5, task="classification")
    oracle.assert_solves(result, X, y)
