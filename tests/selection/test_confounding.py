"""A screen with covariates holds its level and its power on the kinds of data that studies have."""

import sys

import numpy as np
import pandas as pd
import pytest
from examples import CHECKOUT
from scipy import optimize, special

from fasthsic import hsic_interactions, hsic_lasso, hsic_screen, hsic_select
from fasthsic._input.tables import read_table
from fasthsic._smoothing import covariates
from fasthsic._smoothing.likelihoods import TwoClasses
from fasthsic._smoothing.regression import predictive


def rate(draw, runs, level=0.05):
    rng = np.random.default_rng(0)
    return np.mean([draw(rng).pvalue < level for _ in range(runs)])


KINDS = {
    "counts": lambda rng, z: rng.poisson(np.exp(z - 1)),
    "cut off at 0": lambda rng, z: np.maximum(z + rng.normal(size=len(z)) - 1, 0),
    "zero-inflated noise": lambda rng, z: (
        0.4 * z + (rng.random(len(z)) < 0.2) * rng.exponential(2, len(z))
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_target_that_is_far_from_normal(kind):
    def draw(rng):
        z = rng.normal(size=3000)
        X = z[:, None] + 0.3 * rng.normal(size=(3000, 100))
        return hsic_screen(X, KINDS[kind](rng, z), covariates=z, task="regression")

    assert 0.025 < rate(draw, 8) < 0.08


def test_a_confounder_that_is_weak_in_y():
    def draw(rng):
        wave = np.cos(2 * (z := rng.normal(size=500)))
        X = wave[:, None] + 0.3 * rng.normal(size=(500, 100))
        return hsic_screen(X, 0.2 * wave + rng.normal(size=500), covariates=z)

    assert 0.025 < rate(draw, 15) < 0.08


def test_covariates_that_act_through_a_link():
    def draw(rng):
        Z = rng.normal(size=(3000, 2))
        scale = np.exp(np.sin(1.5 * Z[:, 0]) + 0.5 * Z[:, 1])
        y = np.minimum(scale * rng.lognormal(0, 0.4, 3000), 2.5)
        return hsic_screen(rng.poisson(scale[:, None], (3000, 100)), y, covariates=Z)

    assert rate(draw, 6) < 0.1


def test_many_lines_with_columns_that_bend_along_their_sum():
    def draw(rng):
        Z = rng.normal(size=(600, 50))
        common = Z.sum(axis=1) / 50**0.5
        X = np.exp(2 * common[:, None] + rng.normal(size=(600, 100)))
        return hsic_screen(X, 2.5 * common + rng.normal(size=600), covariates=Z)

    assert rate(draw, 6) < 0.09


def test_batch_times_depth():
    def draw(rng):
        cell = rng.integers(6, size=3000)
        batch = np.where(rng.random(3000) < 0.7, cell % 3, rng.integers(3, size=3000))
        depth = rng.lognormal(0.4 * batch + 0.3 * (cell == 2), 0.5)
        counts = rng.poisson(depth[:, None] * rng.lognormal(-1, 1.3, (3, 300))[batch])
        given = pd.DataFrame({"batch": batch.astype(str), "depth": np.log(depth)})
        return hsic_screen(counts, cell.astype(str), covariates=given, separately=True)

    assert rate(draw, 8, 0.001) <= 0.002


@pytest.mark.parametrize("dtype", [int, str])
def test_domains_as_integers_or_as_text(dtype):
    rng = np.random.default_rng(0)
    position = rng.random((2000, 2))
    domain = np.digitize(np.hypot(*(position - 0.5).T), [0.15, 0.28, 0.4, 0.5])
    counts = rng.poisson(rng.lognormal(0, 0.5, (5, 300))[domain])
    screen = hsic_screen(counts, position, covariates=domain.astype(dtype))
    assert (screen.to_frame()["qvalue"] < 0.05).sum() <= 2


def test_half_as_many_covariates_as_rows():
    def draw(rng):
        Z = rng.normal(size=(20, 10))
        common = Z.sum(axis=1)[:, None] / 10**0.5 + 0.5 * rng.normal(size=(20, 101))
        return hsic_screen(common[:, 1:], common[:, 0], covariates=Z)

    assert 0.005 < rate(draw, 20) < 0.08


@pytest.mark.parametrize("slope", [0.5, 2, 20, 500])
def test_a_column_that_follows_a_covariate_is_judged_by_the_rest_of_it(slope):
    rng = np.random.default_rng(0)
    z, own, noise = rng.normal(size=(3, 500))
    X, y = np.c_[slope * z + own, rng.normal(size=(500, 20)), 3 * z], own + 0.3 * noise
    screen = hsic_screen(X, y, covariates=z)
    assert screen.pvalue[0] < 1e-50 and (screen.pvalue[-1], screen.statistic[-1]) == (1, 0)
    assert hsic_lasso(X, y, 1, covariates=z).selected.tolist() == [0]
    assert hsic_select(X, y, covariates=z).selected.tolist() == [0]


def test_stripes_given_a_depth_that_follows_the_position():
    rng = np.random.default_rng(0)
    position = rng.random((1000, 2))
    depth = np.exp(position[:, 0] - 0.5 + 0.3 * rng.normal(size=1000))
    rates = 3 * depth * np.exp(0.25 * np.sin(20 * position[:, 0]))
    counts = rng.poisson(rates[:, None], (1000, 100))
    assert np.mean(hsic_screen(counts, position, covariates=np.log(depth)).pvalue < 0.001) >= 0.8


def test_selection_and_pairs_take_the_same_model():
    rng = np.random.default_rng(0)
    z = rng.normal(size=2000)
    X, y = z[:, None] + 0.3 * rng.normal(size=(2000, 12)), KINDS["counts"](rng, z)
    options = {"covariates": z, "task": "regression"}
    assert not len(hsic_select(X, y, **options).selected)
    assert not len(hsic_lasso(X, y, "auto", **options).selected)
    assert hsic_interactions(X, y, **options).pvalue.min() > 0.01 / 66


@pytest.mark.parametrize("as_classes", [False, True])
def test_plane_waves_in_four_covariates(as_classes):
    rng, rates = np.random.default_rng(0), []
    for _ in range(20):
        Z, axes = rng.normal(size=(500, 4)), np.linalg.qr(rng.normal(size=(4, 2)))[0]
        effect = np.sin(1.5 * Z @ axes + rng.uniform(0, 7, 2)).sum(axis=1)
        y, *X = effect + 0.7 * rng.normal(size=(31, 500))
        screen = hsic_screen(np.transpose(X), y > 0 if as_classes else y, covariates=Z)
        rates.append(np.mean(screen.pvalue < 0.05))
    assert np.mean(rates) < 0.15


@pytest.mark.parametrize(
    ("effect", "n", "count"),
    [
        (lambda z: 2 * np.sin(3 * z), 500, 1),
        (lambda z: 2.0 * (z > 0.3), 2000, 1),
        (lambda z: 2 * np.sin(3 * z), 1500, 12),
    ],
    ids=["a fast wave", "a step", "a wave in one of twelve"],
)
def test_an_effect_that_polynomials_follow_slowly(effect, n, count):
    def draw(rng):
        Z = rng.normal(size=(n, count))
        y, *X = effect(Z[:, 0]) + 0.7 * rng.normal(size=(41, n))
        return hsic_screen(np.transpose(X), y, covariates=Z)

    assert rate(draw, 12) < 0.12


@pytest.mark.parametrize(("count", "slope", "fits"), [(1, 1, 1), (8, 1, 1), (9, 1, 0), (8, 0, 0)])
def test_a_few_covariates_that_predict_y_get_the_adaptive_regression(
    count, slope, fits, monkeypatch
):
    rng, calls = np.random.default_rng(0), []
    Z = rng.normal(size=(400, count))
    y = slope * Z.sum(axis=1) + rng.normal(size=400)
    monkeypatch.setattr(covariates, "predictive", lambda *a: calls.append(a) or predictive(*a))
    given = covariates.Covariates.of(read_table(Z, "covariates"))
    given.extended(given.model, y[None] - y.mean())
    assert len(calls) == fits


def test_the_logistic_fit_is_the_mode_of_its_posterior():
    rng = np.random.default_rng(0)
    Q = np.linalg.qr(np.c_[np.ones(300), rng.normal(size=(300, 3))])[0]
    y = 20 * Q[:, 1] + rng.logistic(size=300) > 2
    offset = special.logit(y.mean())

    def loss(b):  # with a standard normal prior on each function of variance 1
        f = offset + 300**0.5 * Q @ b
        return b @ b / 2 + np.logaddexp(0, f).sum() - y @ f

    best, model = 300**0.5 * Q @ optimize.minimize(loss, np.zeros(4)).x, TwoClasses(y)
    assert np.abs(model.fit(lambda rows: rows - rows @ Q @ Q.T) - best).mean() < 0.02
    np.testing.assert_allclose(model.residuals(best)[0], y - special.expit(offset + best))


def test_a_rare_class_that_sixty_covariates_predict():
    rng, rates = np.random.default_rng(0), []
    for _ in range(8):
        Z = rng.normal(size=(5000, 60))
        risk = Z.sum(axis=1) / 60**0.5
        y = 1.5 * risk + rng.normal(size=5000) > 4
        X = np.exp(1.5 * risk[:, None] + rng.normal(size=(5000, 40)))
        rates.append(np.mean(hsic_screen(X, y, covariates=Z).pvalue < 0.05))
    assert np.mean(rates) < 0.1


def test_a_slice_of_the_crossed_study(monkeypatch):
    """Its rates have errors of about 0.004 and 0.0005, so that three times the level fails."""
    monkeypatch.syspath_prepend(CHECKOUT / "bench" / "studies")
    import crossed_screens

    found = list(crossed_screens.run(45, seed=7, most_rows=2000, cells=60_000))
    del sys.modules["crossed_screens"], sys.modules["designs"]
    for given in False, True:
        outcomes = [o for design, o in found if (design.covariates != "none") == given]
        assert 0.035 < np.mean([o.rate for o in outcomes]) < (0.075 if given else 0.06)
        assert np.mean([o.far_rate for o in outcomes]) < 0.0025
        assert np.mean([o.power for o in outcomes]) > 0.15


@pytest.mark.parametrize(("frequency", "least"), [(30, 0.9), (45, 0.7)])
def test_fine_checkerboards_are_found(frequency, least):
    rng = np.random.default_rng(0)
    position = rng.random((3000, 2))
    rates = 0.3 * np.exp(1.2 * np.sin(frequency * position).prod(axis=1))
    screen = hsic_screen(rng.poisson(rates[:, None], (3000, 50)), position)
    assert np.mean(screen.pvalue < 0.001) >= least


@pytest.mark.parametrize("n_basis", [1, 2, 3])
def test_positions_may_be_pooled_into_very_few_leaves(n_basis):
    position = np.random.default_rng(0).random((600, 2))
    X = np.c_[position[:, 0] > 0.9, position[:, 1] > 0.98, position[::-1, 0] > 0.99]
    screen = hsic_screen(X, position, n_basis=n_basis)
    assert screen.pvalue[:2].min() < 1e-3 < screen.pvalue[2]
