"""hsic_select on tables as they come: tall, correlated, with gaps, and with effects of three."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from samples import correlated_columns
from threadpoolctl import threadpool_limits

from fasthsic import hsic_interactions, hsic_select
from fasthsic._methods.stagewise import copies, pair_search
from fasthsic.sklearn import HSICSelector


def found(*arguments, **options):
    return sorted(hsic_select(*arguments, alpha=0.01, **options).selected.tolist())


def rough_table(n, seed=0):
    """A noisy copy of each of six columns, and then those. Their effects are too rough and too many
    for the model: some are in a long tail, and every pair has one.
    """
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.lognormal(size=n), rng.integers(100, size=n) / 30, rng.random((n, 4))])
    scores = (X - X.mean(axis=0)) / X.std(axis=0)
    y = 2 * np.sin(X[:, 0]) + rng.normal(size=100)[(30 * X[:, 1]).astype(int)] + scores.sum(axis=1)
    soft = np.tanh(scores)
    y += np.square(soft.sum(axis=1)) / 6 + np.square(soft @ [1, -1, 1, -1, 1, 1]) / 8
    return np.hstack([scores + 0.3 * rng.normal(size=X.shape), X]), y + rng.normal(size=n)


def test_noisy_copies_stay_out_of_many_rows():
    X, y = rough_table(30_000)
    tracemalloc.start()
    with threadpool_limits(1):
        result = hsic_select(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted(result.selected) == list(range(6, 12))
    assert result.stand_ins == [[f"x{column - 6}"] for column in result.selected]
    assert peak < 8 * 200 * len(X)  # the model has more functions than that
    with threadpool_limits(3):
        assert_equal(vars(hsic_select(X, y)), vars(result))


@pytest.mark.parametrize("interactions", [False, True])
def test_stand_ins_beyond_the_pool(interactions, monkeypatch):
    monkeypatch.setattr(copies, "POOL", 4)
    X = np.random.default_rng(0).normal(size=(400, 30))
    X[:, 27:] = X[:, :3] + X[:, 27:] / 2
    result = hsic_select(X, X[:, 0] + np.sign(X[:, 1] * X[:, 2]), interactions=interactions)
    assert result.stand_ins == [["x27"], ["x28"], ["x29"]][: 3 if interactions else 1]


def test_channels_of_a_spectrum():
    rng = np.random.default_rng(0)
    channels, amounts = np.linspace(0, 1, 100), rng.normal(size=(200, 5))
    peaks = np.exp(-np.square((channels - np.linspace(0.1, 0.9, 5)[:, None]) / 0.15))
    X = 30 * rng.normal(size=(200, 1)) + amounts @ peaks + rng.normal(size=(200, 100)) / 100
    y = amounts[:, 2] + rng.normal(size=200) / 10
    columns = found(X, y, interactions=False)
    design = np.column_stack([X[:, columns], np.ones(200)])
    assert np.linalg.lstsq(design, y)[1][0] / 200 < 0.05 * y.var()
    assert len(columns) < 10


def test_a_difference_that_neither_column_shows():
    rng = np.random.default_rng(0)
    X = correlated_columns(rng, 500, 30, 0.9995)
    assert found(X, 30 * (X[:, 10] - X[:, 11]) + rng.normal(size=500)) == [10, 11]
    assert found(X, rng.normal(size=500)) == []


@pytest.mark.parametrize("kind", ["genotypes", "numbers", "categories"])
def test_three_that_act_together(kind):
    rng = np.random.default_rng(0)
    if kind == "numbers":
        X = rng.normal(size=(800, 20))
        y = X[:, [3, 9, 17]].prod(axis=1) + rng.normal(size=800) / 2 > 0
    else:
        X = rng.binomial(2, 0.5, (800, 20))
        y = (X[:, [3, 9, 17]].sum(axis=1) % 2 == 1) ^ (rng.random(800) < 0.2)
    result = hsic_select(X, y, categorical=kind == "categories")
    assert (result.terms, result.partners, len(result.pairs)) == ([(3, 9, 17)], [None] * 3, 0)
    assert repr(result).splitlines()[2].endswith("x9, x17")


@pytest.mark.parametrize(("features", "expected"), [(6.01, [0, 1, 2]), (5.99, [])])
def test_the_budget_for_triples(features, expected, monkeypatch):
    monkeypatch.setattr(pair_search, "TRIPLES_BUDGET", 500 * features**3 / 6)
    X = np.random.default_rng(0).normal(size=(500, 3))
    assert found(X, X.prod(axis=1) > 0) == expected


@pytest.mark.parametrize(("share", "terms"), [(0.6, 5), (1.6, 6)])
def test_selected_columns_make_a_term_only_if_it_lowers_the_noise(share, terms):
    rng = np.random.default_rng(0)
    a, b, *_ = X = rng.choice([-1, 1], (5, 20_000))
    product = np.sqrt(share * pair_search.LEAST_INNER_GAIN) * a * b
    y = [1, 1, 2, 3, 4] @ X + product + rng.normal(size=20_000)
    assert len(hsic_select(X.T, y).terms) == terms


def test_the_budget_covers_ten_thousand_columns():
    assert pair_search.BUDGET >= 1600 * 10_000 * 9_999 / 2


def test_untested_pairs_are_a_warning_or_can_be_asked_for(monkeypatch):
    monkeypatch.setattr(pair_search, "BUDGET", 1)
    monkeypatch.setattr(pair_search, "TRIPLES_BUDGET", 1)
    X = np.random.default_rng(2).integers(2, size=(300, 200), dtype=np.int8)
    y = X[:, -2] ^ X[:, -1]
    with pytest.warns(UserWarning, match="only 397 pairs .* interactions='all'") as caught:
        assert found(X, y) == []
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="interactions='all'"):
        HSICSelector().fit(X, y)
    result = HSICSelector(interactions="all").fit(X, y).result_
    assert (result.terms, result.all_pairs_tested) == ([(198, 199)], True)


@pytest.mark.parametrize("kind", ["numbers", "categories", "one value"])
def test_gaps_that_predict_y(kind):
    rng = np.random.default_rng(0)
    X, gone = rng.normal(size=(2000, 10)), rng.random(2000) < 0.3
    y = 3 * gone + 0.5 * X[:, 1] + rng.logistic(size=2000) > 1
    X[:, 0] = {"numbers": X[:, 0], "categories": rng.integers(4, size=2000), "one value": 1}[kind]
    X[gone, 0], options = np.nan, {"categorical": [0] * (kind == "categories")}
    assert found(X, y, nan_policy="keep", **options) == [0, 1]
    assert found(X, y, nan_policy="omit", **options) == [1]
    assert HSICSelector(nan_policy="keep", **options).fit_transform(X, y).shape == (2000, 2)


@pytest.mark.parametrize("categorical", [False, True])
def test_gaps_in_a_pair(categorical):
    rng = np.random.default_rng(0)
    X, gone = 1.0 * rng.integers(20, size=(1000, 10)), rng.random(1000) < 0.5
    y = np.where(gone, 1, -1) * (X[:, 4] - 9.5) / 6 + rng.normal(size=1000) > 0
    X[gone, 7], options = np.nan, {"nan_policy": "keep", "categorical": [7] * categorical}
    assert hsic_select(X, y, **options).terms == [(4, 7)]
    assert hsic_interactions(X, y, **options).pairs[0].tolist() == [4, 7]


@pytest.mark.parametrize(("missing", "product"), [(0.5, 0), (0.5, 0.3), (1, 0)])
def test_gaps_that_follow_y_make_no_pair_and_hide_none(missing, product):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 4))
    y = X[:, 0] + X[:, 1] + product * X[:, 0] * X[:, 1] + rng.normal(size=20_000)
    X[:, :2][(y > 0)[:, None] & (rng.random((20_000, 2)) < missing)] = np.nan
    expected, pairs = [(0, 1)] * (product > 0), hsic_interactions(X, y, nan_policy="omit")
    assert list(map(tuple, pairs.pairs[pairs.pvalue < 0.01 / pairs.n_tested])) == expected
    terms = hsic_select(X, y, nan_policy="omit").terms
    assert sorted(terms) == sorted([(0,), (1,), *expected])


def test_the_result_explains_itself():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 8)), columns=list("abcdefgh"))
    X["b"], X["h"] = X["a"] + 0.6 * X["b"], X["c"] + 0.2 * X["h"]
    X[["d", "e"]] = np.sign(X[["d", "e"]])
    y = 2 * X["a"] + X["b"] + 1.5 * X["c"] + X["d"] * X["e"] + rng.normal(size=2000) / 2
    result = hsic_select(X, y)
    assert result.terms == [(0,), (2,), (1,), (3, 4)]
    assert result.stand_ins == [["b"], ["h"], ["a"], [], []]
    fitted = np.column_stack([np.ones(2000), X[["a", "c", "b"]], X["d"] * X["e"]])
    left = [np.linalg.lstsq(fitted[:, :k], y)[1][0] / 2000 / y.var() for k in range(1, 6)]
    assert_allclose(result.gain, -np.diff(left)[[0, 1, 2, 3, 3]] / [1, 1, 1, 2, 2], atol=0.005)
    frame = result.to_frame()
    assert (list(frame.index), list(frame["locus"])) == (list("acbde"), [1, 2, 1, 4, 5])
    assert frame.loc["d", "acts_with"] == ["e"]
    assert_equal(frame["gain"].to_numpy(), result.gain)
    assert repr(result).splitlines()[4].split()[-3:] == [f"{result.gain[2]:.3f}", "1", "a"]
    assert hsic_select(X, y, 4).terms == [(0,), (2,), (1,), (3,)]
    pairs = hsic_interactions(X, y, 3).to_frame()
    assert (pairs.shape, list(pairs.loc[0, ["first", "second"]])) == ((3, 5), ["d", "e"])
    assert hsic_select(X[["f", "g"]], y).to_frame().shape == (0, 7)
