"""n_features="auto" stops at noise."""

import numpy as np
import pytest

from fasthsic import hsic_lasso


def three_features(seed, d=1000):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, d))
    return X, X[:, 0] * np.exp(X[:, 1]) + X[:, 2] + 0.1 * rng.normal(size=500)


def test_selects_nothing_from_noise_of_any_shape():
    rng = np.random.default_rng(0)
    X = rng.standard_cauchy((200, 600)) * (rng.random((200, 600)) < rng.random(600) ** 2)
    X[:, :50] = rng.integers(0, 60, (200, 50))
    results = [
        hsic_lasso(X, rng.normal(size=200), "auto", categorical=range(50)) for _ in range(30)
    ]
    empty = [result for result in results if not len(result.selected)]
    assert len(empty) >= 27
    assert empty[0].penalty == empty[0].relevance.max() and empty[0].neighbors.shape == (0, 10)


@pytest.mark.parametrize("options", [{}, {"n_basis": 10}, {"block_size": 100}])
def test_finds_three_features_and_few_others(options):
    found = [hsic_lasso(*three_features(seed), "auto", **options).selected for seed in range(6)]
    assert all({0, 1, 2} <= set(selected) for selected in found)
    assert np.mean([len(selected) - 3 for selected in found]) <= 1


def test_keeps_every_relevance_and_drops_copies():
    X, y = three_features(0, d=20)
    X[:, 3] = X[:, 2]
    result = hsic_lasso(X, y, "auto")
    np.testing.assert_allclose(result.relevance, hsic_lasso(X, y, 3).relevance, atol=1e-12)
    assert len({2, 3} & set(result.selected)) == 1


def test_is_not_limited_to_ten_features():
    X = np.random.default_rng(1).normal(size=(3000, 60))
    assert set(range(15)) <= set(hsic_lasso(X, X[:, :15].sum(axis=1), "auto").selected)


def test_with_a_penalty_and_with_covariates():
    X, y = three_features(2)
    assert hsic_lasso(X, y, "auto", penalty=0.1).penalty == 0.1
    selected = set(hsic_lasso(X, y, "auto", covariates=X[:, 2]).selected)
    assert {0, 1} <= selected and 2 not in selected


def test_other_text_is_refused():
    with pytest.raises(ValueError, match="n_features must be an integer or 'auto'; got 'all'"):
        hsic_lasso(*three_features(0, d=5), "all")
