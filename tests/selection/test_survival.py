"""Censored times: Cox's regression against its definition, and what is built on it."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, stats

from fasthsic import hsic_interactions, hsic_lasso, hsic_screen, hsic_select
from fasthsic._smoothing.likelihoods import Times
from fasthsic.sklearn import HSICLassoSelector, HSICSelector

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def censored(rng, log_hazard, follow_up=1.0):
    event = rng.exponential(np.exp(-log_hazard))
    end = rng.exponential(1.5, len(log_hazard)) * follow_up
    return np.c_[np.minimum(event, end), event < end]


def screen(X, y, **options):
    return hsic_screen(X, y, task="survival", **options)


@pytest.mark.parametrize("digits", [12, 1], ids=["distinct", "tied"])
def test_the_fit_and_its_residuals_are_those_of_breslows_likelihood(digits):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(200, 3))
    times, events = censored(rng, Z @ [0.8, -0.5, 0]).T
    times = times.round(digits)
    Q = np.linalg.qr(Z - Z.mean(axis=0))[0]
    at_risk = times[None] >= times[:, None]

    def loss(b):  # with a standard normal prior on each function of variance 1
        f = 200**0.5 * Q @ b
        return b @ b / 2 - events @ (f - np.log(at_risk @ np.exp(f)))

    best = 200**0.5 * Q @ optimize.minimize(loss, np.zeros(3)).x
    model = Times(times, events)
    assert np.std(model.fit(lambda rows: rows - rows @ Q @ Q.T) - best) < 0.01
    cumulative = np.exp(best) * (at_risk.T @ (events / (at_risk @ np.exp(best))))
    np.testing.assert_allclose(model.residuals(best)[0], events - cumulative, atol=1e-12)
    np.testing.assert_allclose(model.residuals(best).sum(axis=1), 0, atol=1e-10)


def test_two_arms_get_about_the_log_rank_test():
    rng = np.random.default_rng(1)
    arm = rng.integers(2, size=600)
    y = censored(rng, 0.45 * arm)
    arms = [stats.CensoredData.right_censored(y[arm == k, 0], y[arm == k, 1] == 0) for k in (0, 1)]
    result = screen(arm, y)
    assert result.log_pvalue[0] == pytest.approx(np.log(stats.logrank(*arms).pvalue), rel=0.2)
    assert result.sign[0] == 1 and screen(-arm, y).sign[0] == -1


@pytest.mark.parametrize("follow_up", [10, 1, 0.1], ids=["few", "half", "most are censored"])
@pytest.mark.parametrize("given", [False, True])
def test_columns_that_move_only_the_censoring_are_null(follow_up, given):
    rng, pvalues = np.random.default_rng(2), []
    for _ in range(60):
        hidden, age = rng.normal(size=(2, 400))
        X = (hidden + given * age)[:, None] + rng.normal(size=(400, 40))
        y = censored(rng, given * (0.7 * age + 0.2 * age**2), follow_up * np.exp(hidden))
        pvalues.append(screen(X, y, covariates=age if given else None).pvalue)
    assert np.mean(np.less(pvalues, 0.05)) < 0.065


@pytest.mark.parametrize("effect", [lambda x: 0.2 * x, lambda x: 0.25 * x**2], ids=["line", "U"])
def test_power_at_one_percent(effect):
    rng = np.random.default_rng(3)
    pvalues = [screen(x, censored(rng, effect(x))).pvalue for x in rng.normal(size=(200, 400))]
    assert np.mean(np.less(pvalues, 0.01)) >= 0.5


def test_hazards_that_cross_are_found():
    rng = np.random.default_rng(4)
    x = rng.normal(size=1000)
    y = np.c_[rng.exponential(size=1000) ** np.exp(0.3 * x), np.ones(1000)]
    assert screen(x, y).pvalue[0] < 1e-6


def test_patients_of_one_centre_share_a_frailty():
    rng, centre = np.random.default_rng(5), np.repeat(np.arange(30), 20)
    X = rng.normal(size=(30, 1000))[centre] + rng.normal(size=(600, 1000))
    y = censored(rng, rng.normal(size=30)[centre] + 0.5 * X[:, 0])
    assert np.mean(screen(X, y).pvalue < 0.05) > 0.3
    pvalues = screen(X, y, groups=centre).pvalue
    assert np.mean(pvalues < 0.05) < 0.065 and pvalues.argmin() == 0


@pytest.fixture
def cohort():
    rng = np.random.default_rng(6)
    X, age = rng.normal(size=(1000, 30)), rng.normal(size=1000)
    X[:, 5] += 2 * age
    log_hazard = age + 0.6 * X[:, 0] + 0.4 * X[:, 1] ** 2 + 0.6 * X[:, 2] * X[:, 3]
    return X, censored(rng, log_hazard, np.exp(X[:, 4])), age


def test_selection_follows_the_hazard_and_not_the_censoring(cohort):
    X, y, age = cohort
    options = {"task": "survival", "covariates": age}
    assert hsic_lasso(X, y, 1, task="survival").selected[0] == 5
    assert set(hsic_lasso(X, y, 2, **options).selected) == {0, 1}
    assert set(hsic_lasso(X, y, "auto", **options).selected) == {0, 1}
    assert set(hsic_select(X, y, **options).terms) == {(0,), (1,), (2, 3)}
    pairs = hsic_interactions(X, y, 2, **options)
    assert pairs.pairs[0].tolist() == [2, 3]
    assert pairs.pvalue[0] < 0.05 / pairs.n_tested < pairs.pvalue[1]


def test_every_form_of_the_times_gives_one_answer(cohort):
    X, y, _ = cohort
    record = np.rec.fromarrays([y[:, 1] > 0, y[:, 0]], names="died,days")
    expected = screen(X, y).log_pvalue
    for result in [
        hsic_screen(X, record),
        hsic_screen(X, record[["days", "died"]]),
        screen(X, pd.DataFrame({"days": 365 * y[:, 0], "died": y[:, 1] > 0})),
        screen(sparse.csc_array(X), y),
    ]:
        np.testing.assert_allclose(result.log_pvalue, expected, rtol=1e-4, atol=1e-4)
    assert set(HSICLassoSelector(3).fit(X, record).get_support(indices=True)) == {0, 1, 5}
    assert set(HSICSelector().fit(X, record).get_support(indices=True)) == {0, 1, 2, 3, 5}


def test_a_missing_time_costs_its_row(cohort):
    X, y, _ = cohort
    y[0, 0] = y[1, 1] = np.nan
    np.testing.assert_allclose(
        screen(X, y, nan_policy="omit").pvalue, screen(X[2:], y[2:]).pvalue, rtol=1e-4
    )


def test_a_time_beside_a_flag_is_ambiguous(cohort):
    X, y, _ = cohort
    for columns in y, y[:, ::-1]:
        with pytest.raises(ValueError, match=r"task='survival'.*task='regression'"):
            hsic_screen(X, columns)
    assert hsic_screen(X, y, separately=True).pvalue.shape == (30, 2)
    np.testing.assert_allclose(
        hsic_screen(X, y - [1, 0]).pvalue, hsic_screen(X, y, task="regression").pvalue, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda y: y[:, 0], {}, "two columns of numbers"),
        (lambda y: y - [1, 0], {}, "times from 0 on"),
        (lambda y: y + np.array([0, 1]), {}, "1 or True for an event.*holds 2"),
        (lambda y: y * [1, 0], {}, "0 events"),
        (lambda y: y, {"sigma_y": 1.0}, "no bandwidth"),
        (lambda y: y, {"separately": True}, "separately"),
    ],
)
def test_errors_name_the_cause(cohort, change, options, message):
    with pytest.raises(ValueError, match=message):
        screen(cohort[0], change(cohort[1]), **options)
