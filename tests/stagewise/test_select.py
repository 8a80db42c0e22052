"""hsic_select finds the features that matter, and stops."""

import pickle

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from samples import correlated_columns
from scipy import sparse

from fasthsic import hsic_lasso, hsic_select
from fasthsic._methods.stagewise import model, pair_search
from fasthsic._system import memory


def normal(n, d, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)), rng.normal(size=n)


def found(*arguments, **options):
    return sorted(hsic_select(*arguments, alpha=0.01, **options).selected.tolist())


def test_weak_features_beside_strong_ones():
    X, noise = normal(600, 700)
    y = sum((np.square, np.sin, np.cos)[k % 3](X[:, k]) for k in range(12)) + 0.5 * noise
    assert found(X, y, interactions=False) == list(range(12))
    assert hsic_lasso(X, y, 12).selected.max() >= 12


def test_a_pair_and_its_table():
    X, noise = normal(400, 60)
    frame = pd.DataFrame(X).add_prefix("g")
    y = 2 * X[:, 30] + np.sign(X[:, 9] * X[:, 4]) + 0.5 * noise
    result = pickle.loads(pickle.dumps(hsic_select(frame, y)))
    assert (result.names, result.partners) == (["g30", "g4", "g9"], [None, "g9", "g4"])
    assert (result.pairs.tolist(), result.n_significant, result.task) == ([[4, 9]], 3, "regression")
    assert result.all_pairs_tested
    assert_allclose(np.log(result.pvalue), result.log_pvalue)
    assert result.log_pvalue[1] == result.log_pvalue[2] < np.log(0.05 / result.n_pairs_tested)
    title, header, _, second, _ = (line.split() for line in repr(result).splitlines())
    assert title[3:6] == ["3", "of", "60"]
    assert header == ["rank", "column", "name", "pvalue", "gain", "acts", "with"]
    assert second == ["2", "4", "g4", f"{result.pvalue[1]:.2g}", f"{result.gain[1]:.3f}", "g9"]
    alone = hsic_select(frame, y, interactions=False)
    assert (alone.names, alone.pairs.shape, alone.n_pairs_tested) == (["g30"], (0, 2), 0)


# What each makes of 40 normal columns and some noise, and how many of the first columns matter.
TARGETS = {
    "spread": (lambda X, e: np.exp(X[:, 0] / 2 + X[:, 1] / 2) * e, 2),
    "heavy tails": (lambda X, e: X[:, :4].sum(axis=1) + e / np.roll(e, 1), 4),
    "skewed": (lambda X, e: np.exp(2 * X[:, :4].sum(axis=1) + e), 4),
    "mostly zeros": (lambda X, e: np.maximum(X[:, :3].sum(axis=1) + e / 2 - 1.5, 0), 3),
    "a fine wave": (lambda X, e: np.sin(5 * X[:, 0]) + e / 2, 1),
    "exact, on three scales": (lambda X, e: 1e3 * X[:, 0] + X[:, 1] + 1e-3 * X[:, 2], 3),
    "classes": (lambda X, e: X[:, :4].argmax(axis=1), 4),
    "a pair in classes": (lambda X, e: 2 * (X[:, 0] * X[:, 1] > 0) + (X[:, 2] > 0), 3),
    "several": (lambda X, e: np.column_stack([X[:, 0] ** 2, 1e6 * X[:, 1] * X[:, 2], e]), 3),
}


@pytest.mark.parametrize("name", TARGETS)
def test_kinds_of_target(name):
    (X, noise), (make, count) = normal(500, 40), TARGETS[name]
    assert found(X, make(X, noise)) == list(range(count))


@pytest.mark.parametrize(
    "make",
    [
        lambda a, b, c, e: np.sin(2 * a) + np.abs(b) + np.sign(c),
        lambda a, b, c, e: np.where(a > 0, b > 0.5, c < 0),
        lambda a, b, c, e: a * b + c + e / 2,
    ],
    ids=["no noise", "a tree", "a product"],
)
def test_neighbours_and_copies_stay_out(make):
    rng = np.random.default_rng(0)
    X = correlated_columns(rng, 1000, 40, 0.97)
    y = make(*X[:, [5, 20, 35]].T, rng.normal(size=1000))
    assert found(np.column_stack([X, X[:, 5], -X[:, 20], np.ones(1000)]), y) == [5, 20, 35]


def test_more_targets_than_get_a_row_each():
    X, noise = normal(200, 4)[0], normal(200, 40, seed=1)[0]
    assert found(X, X[:, :2] @ noise[:2] + noise, interactions=False) == [0, 1]


def test_a_ring_whose_members_are_too_weak_alone():
    X = np.random.default_rng(0).uniform(-1, 1, (300, 60))
    y = np.abs(np.hypot(X[:, 0], X[:, 1]) - 0.7) < 0.14
    assert (found(X, y, interactions=False), found(X, y)) == ([], [0, 1])


def test_a_stand_in_is_dropped():
    X, noise = normal(500, 10)
    X[:, 9] += X[:, :3].sum(axis=1)
    y = X[:, :3].sum(axis=1) + 0.3 * noise
    assert hsic_lasso(X, y, 1).selected.tolist() == [9]
    assert found(X, y) == [0, 1, 2]


def test_the_difference_of_two_near_copies():
    rng = np.random.default_rng(0)
    X = correlated_columns(rng, 800, 20, 0.95)
    assert found(X, X[:, 10] - X[:, 11] + 0.1 * rng.normal(size=800)) == [10, 11]


def test_categories_alone_and_in_a_pair():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 5, (800, 12))
    X[:, 2] = rng.integers(0, 40, 800)
    y = 2.0 * (X[:, 0] == X[:, 1]) + rng.normal(size=40)[X[:, 2]] + rng.normal(size=800)
    result = hsic_select(X, y, categorical=True)
    assert (result.selected.tolist(), result.pairs.tolist()) == ([2, 0, 1], [[0, 1]])


def test_covariates():
    X, noise = normal(500, 20)
    z = np.random.default_rng(1).normal(size=500)
    X[:, 3:] += np.sin(2 * z)[:, None]
    y = 3 * X[:, 3] + np.sign(X[:, 0] * X[:, 1]) + 2 * np.sin(2 * z) + 0.5 * noise
    assert len(found(X, y)) > 3
    assert found(X, y, covariates=z) == [0, 1, 3]


def test_missing_cells():
    X, noise = normal(600, 30)
    y = np.sign(X[:, 0] * X[:, 1]) + X[:, 2] + 0.5 * noise
    X[np.random.default_rng(1).random(X.shape) < 0.1], X[:, 7], y[:20] = np.nan, np.nan, np.nan
    result = hsic_select(X, y, nan_policy="omit")
    assert sorted(result.selected) == [0, 1, 2]
    coded = hsic_select(np.nan_to_num(X, nan=-127), y, nan_policy="omit", missing_value=-127)
    assert_equal(vars(coded), vars(result))
    with pytest.raises(ValueError, match="nan_policy"):
        hsic_select(X, np.nan_to_num(y))


def test_every_store_gives_the_same_result(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.7, (400, 300))
    y = X[:, 280] + 2.0 * ((X[:, 3] > 0) == (X[:, 150] > 0)) + 0.5 * rng.normal(size=400)
    expected = hsic_select(X, y, 4)
    assert expected.selected[:3].tolist() == [280, 3, 150]
    with h5py.File(tmp_path / "x.h5", "w") as file:
        stored = file.create_dataset("x", data=X, chunks=(400, 50))
        for store in (
            sparse.csr_array(X),
            stored,
            da.from_array(X, (250, 170)),
        ):
            result = hsic_select(store, y, 4)
            assert_equal(result.selected, expected.selected)
            assert_allclose(result.log_pvalue, expected.log_pvalue, rtol=1e-4)


@pytest.mark.parametrize("kind", ["skewed", "rare"])
def test_noise_is_seldom_selected(kind):
    count = 0
    for seed in range(40):
        X, y = normal(200, 15, seed)
        X, y = (np.exp(2 * X), np.exp(y)) if kind == "skewed" else (X > 1.6, y > 1.3)
        count += len(hsic_select(X, y, alpha=0.1).selected) > 0
    assert count <= 7  # at a chance of 0.1, more come once in twenty-five


def test_a_count_gives_a_prefix_of_one_order():
    X, noise = normal(400, 70)
    X[:, 0], X[:, 69] = 1, X[:, 1]
    y = X[:, 1:31] @ np.linspace(2, 1, 30) + noise
    every, significant = hsic_select(X, y, 70, interactions=False), found(X, y, interactions=False)
    assert significant == list(range(1, 31)) == sorted(every.selected[:30])
    assert (sorted(every.selected), every.selected[-1]) == (list(range(70)), 0)
    assert "of which 30 are significant" in repr(every)
    for count in (3, 33):
        result = hsic_select(X, y, count, interactions=False)
        assert_equal(result.log_pvalue, every.log_pvalue[:count])
        assert_equal(result.selected, every.selected[:count])
        assert result.n_significant == min(count, 30)


@pytest.mark.parametrize(("n", "d"), [(4, 1), (4, 9), (11, 30), (200, 1), (200, 2)])
def test_few_rows_or_columns(n, d):
    X = normal(n, d)[0]
    y = np.sign(X[:, :2].prod(axis=1))
    y[:2] = -1, 1
    assert sorted(hsic_select(X, y, d).selected) == list(range(d))
    assert found(X, y) == list(range(d * (n == 200)))


@pytest.mark.parametrize(("budget", "is_exhaustive"), [(500 * 4950, True), (500 * 4949, False)])
def test_the_budget_for_pairs(budget, is_exhaustive, monkeypatch):
    monkeypatch.setattr(pair_search, "BUDGET", budget)
    X, noise = normal(500, 100)
    result = hsic_select(X, X[:, 0] + noise)
    assert result.all_pairs_tested == is_exhaustive == ("Only the" not in repr(result))
    assert 4900 < result.n_pairs_tested <= budget / 500


def test_past_the_budget_one_member_must_be_strong(monkeypatch):
    monkeypatch.setattr(pair_search, "BUDGET", 1)
    X, noise = normal(800, 200)
    y = X[:, 150] + np.sign(X[:, 150] * X[:, 60]) + np.sign(X[:, 70] * X[:, 80]) + noise
    assert found(X, y) == [60, 150]


def test_a_model_that_cannot_fit_is_refused(monkeypatch):
    X, noise = normal(5000, 3)
    monkeypatch.setattr(memory, "memory_limit", lambda: model.BYTES_A_ROW * 5000 * 2)
    with pytest.raises(MemoryError, match="regression on the selected features needs"):
        hsic_select(X, X.sum(axis=1) + noise)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_features": 4}, ValueError, "n_features is 4, but X has only 3"),
        ({"n_features": 0}, ValueError, "n_features must be at least 1"),
        ({"n_features": "auto"}, TypeError, "n_features must be an integer"),
        ({"alpha": 0}, ValueError, "alpha must be positive"),
        ({"alpha": 1}, ValueError, "alpha is a chance"),
        ({"interactions": "yes"}, TypeError, "interactions must be True or False"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        hsic_select(*normal(20, 3), **options)


def test_a_step_leaves_nothing_for_the_copies_of_its_column():
    X = normal(300, 6)[0]
    X[:, 1:4] = X[:, :1]
    assert found(X, 1.0 * (X[:, 0] > 0), task="regression") == [0]


def test_a_covariate_with_one_repeat_leaves_nothing():
    X, y = normal(13, 3)
    with pytest.raises(ValueError, match="the covariates determine y"):
        hsic_select(X, y, covariates=pd.Categorical(np.arange(13) % 12))
