"""Both sides of each size at which the selection takes another route, by each way to call it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fasthsic import hsic_lasso
from fasthsic._columns import blocks
from fasthsic._input import sources
from fasthsic._methods.selection import lasso, lookahead, working_set
from fasthsic._system import memory
from fasthsic.compat import HSICLasso
from fasthsic.sklearn import HSICLassoSelector


def by_function(X, y, count, size=None, rounds=1):
    result = hsic_lasso(X, y, count, block_size=size, n_rounds=rounds)
    return result.selected.tolist(), result.coef


def by_selector(X, y, count, size=None, rounds=1):
    selector = HSICLassoSelector(count, block_size=size, n_rounds=rounds).fit(X, y)
    return selector.selected_.tolist(), selector.coef_[selector.selected_]


def by_compat(X, y, count, size=None, rounds=1):
    model = HSICLasso()
    model.input(X, y)
    model.regression(count, B=size, M=rounds)
    return model.A, model.get_index_score()


each_call = pytest.mark.parametrize("select", [by_function, by_selector, by_compat])


def problem(n, d, shared=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    X += shared * X[:, :1]
    return X, X[:, 1] ** 2 + X[:, -1] + rng.normal(size=n)


def calls_of(owner, name, monkeypatch):
    """A list that gains the arguments of each call."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


def assert_same(found, expected):
    assert found[0] == expected[0]
    assert_allclose(found[1], expected[1], atol=1e-7)


@each_call
@pytest.mark.parametrize(
    ("d", "blocks", "count", "looks_ahead"),
    [(500, 64, 12, True), (499, 64, 12, False), (500, 63, 12, False), (500, 64, 13, False)],
)
def test_looking_ahead(d, blocks, count, looks_ahead, select, monkeypatch):
    X, y = problem(4 * blocks, d)
    calls = calls_of(lookahead, "_solve_in_one_pass", monkeypatch)
    found = select(X, y, count, 4)
    assert bool(calls) == looks_ahead
    monkeypatch.setattr(lookahead, "_pays_to_look_ahead", lambda *args: not looks_ahead)
    assert_same(found, select(X, y, count, 4))


TWO_PASSES = ["no path", "noise"]  # the penalty stays above most columns' relevance


@pytest.mark.filterwarnings("ignore:.*features were asked for")
@pytest.mark.parametrize("n", [161, 164])
@pytest.mark.parametrize("kind", ["plain", "covariates", "penalty", "ties", "copies", *TWO_PASSES])
def test_looking_ahead_with_blocks_of_two_sizes(kind, n, monkeypatch):
    X, y = problem(n, 600, 0.5)
    count = 2 if kind == "noise" else 8
    options = {
        "covariates": {"covariates": X[:, -2]},
        "penalty": {"penalty": 0.2},
        "no path": {"penalty": 2},
    }.get(kind, {})
    if kind == "ties":
        X, y = sparse.csr_array(np.eye(n)[:, np.arange(600) * 7 % n]), y > 1
        guess = lookahead._guess  # as if the penalty were below most columns' relevance
        monkeypatch.setattr(lookahead, "_guess", lambda *args: (*guess(*args)[:2], np.inf))
    if kind == "noise":
        X, y = problem(n, 600)[0], np.random.default_rng(1).normal(size=n)
    if kind == "copies":
        X = np.hstack([X[:, :300], -X[:, :300]])
    calls = calls_of(lookahead, "_solve_in_one_pass", monkeypatch)
    result = hsic_lasso(X, y, count, block_size=5, n_rounds=2, **options)
    monkeypatch.setattr(lookahead, "MOST_FEATURES", 0)
    expected = hsic_lasso(X, y, count, block_size=5, n_rounds=2, **options)
    assert [len(call[2].groups) for call in calls] == ([] if kind in TWO_PASSES else [2])
    assert_same((result.selected.tolist(), result.coef), (list(expected.selected), expected.coef))
    assert_allclose(result.relevance, expected.relevance, atol=1e-12)
    assert_allclose(result.neighbor_scores, expected.neighbor_scores, atol=1e-9)


@each_call
@pytest.mark.parametrize(
    ("d", "count", "held"), [(32, 3, 32), (33, 3, 32), (40, 10, 40), (41, 10, 40)]
)
def test_the_capacity_of_the_working_set(d, count, held, select, monkeypatch):
    X, y = problem(100, d, 0.3)
    expected = select(X, y, count)
    monkeypatch.setattr(sources, "WORKING_COLUMNS", 1)
    calls = calls_of(working_set, "lars_path", monkeypatch)
    assert_same(select(X, y, count), expected)
    assert len(calls[0][0]) == held


@each_call
@pytest.mark.parametrize("store", [sparse.csc_array, sparse.csr_array])
@pytest.mark.parametrize(("d", "fetches"), [(128, 1), (129, 2)])
def test_fetching_more_columns(d, fetches, store, select, monkeypatch):
    X, y = problem(100, d, 3.0)
    expected = select(store(X), y + 3 * X[:, 0], 3)
    monkeypatch.setattr(working_set, "FIRST_FETCH_BYTES", 0)
    calls = calls_of(working_set.WorkingSet, "_fetch", monkeypatch)
    assert_same(select(store(X), y + 3 * X[:, 0], 3), expected)
    assert len(calls) == fetches


@each_call
@pytest.mark.parametrize("count", [32, 33, 64, 65])
def test_the_matrices_grow_with_the_path(count, select):
    X, y = problem(60, 400)
    y = np.column_stack([y, X[:, 2:8]])
    selected, weights = select(X, y, count)
    assert len(selected) == count and weights.min() > 0


@pytest.mark.parametrize("select", [by_function, by_selector])
@pytest.mark.parametrize(("n", "is_full"), [(39, True), (40, False)])
def test_two_blocks_are_the_least(n, is_full, select):
    X, y = problem(n, 20)
    assert np.array_equal(select(X, y, 3, 20)[1], select(X, y, 3)[1]) == is_full


@each_call
def test_the_most_rounds(select, monkeypatch):
    X, y = problem(8, 3)
    with pytest.raises(ValueError, match=r"(n_rounds|M) must be at most 10,000; got 10,001"):
        select(X, y, 1, 4, 10_001)
    monkeypatch.setattr(lasso, "MOST_ROUNDS", 50)
    assert len(select(X, y, 1, 4, 50)[0]) == 1


def test_rounds_that_cannot_fit_are_refused_before_any_shuffle(monkeypatch):
    X, y = problem(100, 3)
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**7)
    hsic_lasso(X, y, 1, block_size=10, n_rounds=600)
    rng = np.random.default_rng(0)
    with pytest.raises(MemoryError, match=r"with n_rounds=700, .* the limit is"):
        hsic_lasso(X, y, 1, block_size=10, n_rounds=700, rng=rng)
    assert rng.random() == np.random.default_rng(0).random()


def test_blocks_count_the_scratch_of_each_thread_that_has_a_column(monkeypatch):
    X, y = problem(100, 40)
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**7)
    monkeypatch.setattr(blocks, "max_threads", lambda: 32)
    hsic_lasso(X[:, :3], y, 1, block_size=10, n_rounds=100)
    with pytest.raises(MemoryError, match=r"in blocks of 10 rows, on 32 threads, needs"):
        hsic_lasso(X, y, 1, block_size=10, n_rounds=100)
