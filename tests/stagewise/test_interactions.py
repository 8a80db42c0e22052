"""hsic_interactions finds pairs, and only those that act beyond their separate effects."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from samples import correlated_columns
from threadpoolctl import threadpool_limits

from fasthsic import hsic_interactions


def significant(result, alpha=0.01):
    return result.pairs[result.pvalue < alpha / result.n_tested].tolist()


def test_a_pair_beside_strong_separate_effects():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 300))).add_prefix("g")
    y = 10 * X["g1"] + 10 * np.sin(2 * X["g2"]) + X["g250"] * X["g7"] + rng.normal(size=500)
    with threadpool_limits(1):
        result = hsic_interactions(X, y, 20)
    assert significant(result) == [[7, 250]]
    assert (result.names[0], result.n_tested, result.pairs.shape) == (
        ("g7", "g250"),
        44_850,
        (20, 2),
    )
    assert (np.diff(result.log_pvalue) >= 0).all()
    assert_allclose(np.log(result.pvalue), result.log_pvalue)
    assert 0.2 < result.statistic[0] < 0.5  # of which the product is a half
    assert repr(result).splitlines()[2].split()[:2] == ["g7", "g250"]
    with threadpool_limits(3):
        assert_equal(vars(pickle.loads(pickle.dumps(hsic_interactions(X, y, 20)))), vars(result))


def test_genotypes_without_separate_effects_among_linked_ones():
    rng = np.random.default_rng(0)
    X = sum(correlated_columns(rng, 1200, 150, 0.95) > 0.5 for _ in range(2)).astype(np.int8)
    a, b = (X[:, k] - X[:, k].mean() for k in (20, 110))
    result = hsic_interactions(X, a * b + rng.normal(size=1200))
    assert result.pairs[0].tolist() == [20, 110]
    assert np.abs(np.array(significant(result)) - [20, 110]).max() < 20


def test_categories_and_one_of_several_classes():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice(list("abcde"), (600, 12)))
    y = np.where(X[3] == X[8], "same", rng.choice(["one", "other"], 600))
    assert significant(hsic_interactions(X, y)) == [[3, 8]]


def test_a_column_does_not_borrow_the_interaction_of_a_covariate():
    rng = np.random.default_rng(0)
    z, X = rng.normal(size=800), rng.normal(size=(800, 8))
    X[:, 1] += z
    y = X[:, 0] * z + X[:, 4] * X[:, 5] + 0.5 * rng.normal(size=800)
    assert sorted(significant(hsic_interactions(X, y))) == [[0, 1], [4, 5]]
    assert significant(hsic_interactions(X, y, covariates=z)) == [[4, 5]]


def rare_on_rare(rng):
    return rng.random((600, 120)) < 0.04, rng.random(600) < 0.05


def skewed(rng):
    return rng.lognormal(size=(300, 60)), rng.lognormal(sigma=2, size=300)


def spread_follows_a_column(rng):
    X = rng.normal(size=(1000, 30))
    return X, np.exp(np.abs(X[:, 0])) * rng.normal(size=1000)


def curves_of_correlated_columns(rng):
    X = correlated_columns(rng, 800, 30, 0.9)
    return X, X[:, 5] ** 2 + np.sin(2 * X[:, 7]) + 0.3 * rng.normal(size=800)


def counts(rng):
    X = rng.random((2000, 10))
    return X, rng.poisson(0.1 + X[:, 0] + 2 * X[:, 1]) / 2


@pytest.mark.parametrize(
    "model", [rare_on_rare, skewed, spread_follows_a_column, curves_of_correlated_columns, counts]
)
def test_the_level_holds(model):
    results = [hsic_interactions(*model(np.random.default_rng(seed)), 10) for seed in range(6)]
    least = np.sort([result.pvalue[0] * result.n_tested for result in results])
    # Each is under t with a chance of at most t, however the pairs depend on each other.
    assert least[0] > 0.003
    assert least[3] > 0.15


def test_nothing_to_find():
    X = np.random.default_rng(0).normal(size=(100, 5))
    exact = hsic_interactions(X, X[:, 0] + X[:, 1])
    assert_equal((exact.pvalue, exact.statistic), (np.ones(10), np.zeros(10)))
    assert hsic_interactions(np.column_stack([X[:, 0], np.ones(100)]), X[:, 1]).pairs.shape == (
        0,
        2,
    )


def test_the_progress_bar_counts_every_pair(capsys):
    X = np.random.default_rng(0).normal(size=(50, 30))
    hsic_interactions(X, X[:, 0] * X[:, 1], progress=True)
    assert "435/435" in capsys.readouterr().err


def test_the_progress_bar_counts_the_second_looks(capsys):
    z, *X = np.random.default_rng(0).normal(size=(5, 300))
    hsic_interactions(np.transpose(X), X[0] * X[1] + z, covariates=z, progress=True)
    shown = capsys.readouterr().err
    assert "test/s" in shown
    assert "3/3" in shown.strip().splitlines()[-1]


def test_bad_arguments():
    X = np.random.default_rng(0).normal(size=(20, 3))
    with pytest.raises(ValueError, match="at least 2 columns"):
        hsic_interactions(X[:, 0], X[:, 1])
    with pytest.raises(ValueError, match="n_pairs must be at least 1"):
        hsic_interactions(X, X[:, 1], 0)
    with pytest.raises(ValueError, match=r"NaN .* at row 4, column 2"):
        hsic_interactions(np.where(np.arange(60).reshape(20, 3) == 14, np.nan, X), X[:, 0])
    with pytest.raises(MemoryError, match=r"n_pairs=1,000,000,000,000 needs .* the limit is"):
        hsic_interactions(np.broadcast_to(X[:, :1], (20, 2_000_000)), X[:, 1], 10**12)
