"""Selection where only groups of rows are independent."""

import numpy as np
import pytest
import sklearn
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline

from fasthsic import hsic_interactions, hsic_select
from fasthsic._methods.stagewise.clusters import decorrelated, moulton_variance, sandwich
from fasthsic._smoothing.groups import Groups
from fasthsic.sklearn import HSICSelector

SUBJECT = np.repeat(np.arange(100), 20)


def subjects(rng):
    """Columns of the subjects, and noise of which they hold half."""
    noise = rng.normal(size=100)[SUBJECT] + rng.normal(size=2000)
    return rng.normal(size=(100, 30))[SUBJECT], noise


def test_the_sandwich_is_bell_and_mccaffreys():
    rng = np.random.default_rng(0)
    codes = np.sort(np.r_[:7, rng.integers(7, size=53)])
    x, y = rng.normal(size=(2, 60))
    left, variance = y - x * (x @ y) / (x @ x), 0
    for own in codes == np.arange(7)[:, None]:
        values, axes = np.linalg.eigh(np.eye(own.sum()) - np.outer(x[own], x[own]) / (x @ x))
        variance += (x[own] @ axes / values**0.5 @ axes.T @ left[own]) ** 2
    assert sandwich(Groups(codes), x[None], y[None]).variance == pytest.approx(variance)


def test_moultons_variance_is_that_of_a_score_under_random_intercepts():
    rng = np.random.default_rng(5)
    codes = np.repeat(np.arange(400), rng.integers(1, 8, 400))
    d = rng.normal(size=400)[codes] + rng.normal(size=len(codes))
    covariance = 4 * np.eye(len(codes)) + 9 * (codes == codes[:, None])
    draws = 2 * rng.normal(size=(200, len(codes))) + 3 * rng.normal(size=(200, 400))[:, codes]
    found = [moulton_variance(Groups(codes), d[None], row[None]) for row in draws]
    assert np.mean(found) == pytest.approx(d @ covariance @ d, rel=0.02)


@pytest.mark.parametrize("donors", [6, 8, 12])
def test_a_pair_that_fits_a_few_donors_by_chance_is_not_significant(donors):
    rng, donor = np.random.default_rng(donors), np.repeat(np.arange(donors), 40)
    genotypes = rng.binomial(2, 0.3, (40, donors, 10))[:, donor]
    pairs = [hsic_interactions(X, donor % 2 == 0, 1, groups=donor) for X in genotypes]
    assert sum(best.pvalue[0] * best.n_tested < 0.05 for best in pairs) <= 2


def test_random_intercepts_are_decorrelated():
    rng, codes = np.random.default_rng(1), np.repeat(np.arange(5000), 4)
    row = rng.normal(size=5000)[codes] + rng.normal(size=20_000)
    visits = decorrelated(Groups(codes), row[None] - row.mean()).reshape(-1, 4)
    np.testing.assert_allclose(np.cov(visits.T), np.eye(4), atol=0.06)


def test_noise_of_the_subjects_is_seldom_selected():
    rng = np.random.default_rng(2)
    draws = [subjects(rng) for _ in range(12)]
    assert len(hsic_select(*draws[0], interactions=False).selected)
    assert sum(len(hsic_select(*draw, groups=SUBJECT).selected) > 0 for draw in draws) <= 2
    pairs = [hsic_interactions(*draw, 1, groups=SUBJECT) for draw in draws]
    assert sum(best.pvalue[0] * best.n_tested < 0.05 for best in pairs) <= 2


def test_effects_between_and_within_subjects_are_found():
    rng = np.random.default_rng(3)
    X, noise = subjects(rng)
    X[:, 1:10] += rng.normal(size=(2000, 9))
    y = X[:, 0] + 0.2 * X[:, 1] ** 2 + 0.3 * X[:, 2] * X[:, 3] + noise
    assert set(hsic_select(X, y, groups=SUBJECT).terms) == {(0,), (1,), (2, 3)}
    pairs = hsic_interactions(X, y, 2, groups=SUBJECT)
    assert pairs.pairs[0].tolist() == [2, 3]
    assert pairs.pvalue[0] < 0.05 / pairs.n_tested < pairs.pvalue[1]


def test_groups_are_routed_to_the_selector_and_the_folds():
    X, noise = subjects(np.random.default_rng(4))
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(HSICSelector().set_fit_request(groups=True), Ridge())
        options = {"cv": GroupKFold(2), "params": {"groups": SUBJECT}, "return_estimator": True}
        fitted = cross_validate(model, X, 2 * X[:, 0] + noise, **options)["estimator"]
    assert [fold[0].get_support(indices=True).tolist() for fold in fitted] == [[0], [0]]
