"""Codes and slips in a column leave the default tests their power and their level."""

import numpy as np
import pytest
from samples import draw

from fasthsic import conditional_hsic_test, hsic_screen, hsic_test, joint_hsic_test

CODES = [-9999, -127, 1e36]


def related(n, columns):
    X = draw("normal", n, columns).reshape(n, columns)
    return X, X[:, 0] + 0.3 * draw("normal", n, 1, seed=1).ravel()


@pytest.mark.parametrize("test", [hsic_test, joint_hsic_test])
@pytest.mark.parametrize("code", CODES)
def test_one_cell_among_two_columns(test, code):
    X, y = related(1000, 2)
    clean = test(X, y).log_pvalue
    X[0, 0] = code
    assert test(X, y).log_pvalue == pytest.approx(clean, rel=0.05)
    assert test(y, X).pvalue < 1e-20


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("rows", [slice(0, 12, 2), slice(0, None, 10), slice(0, None, 3)])
def test_one_column_has_the_bandwidth_of_its_rest_in_either_order(code, rows):
    x, y = related(200, 1)
    expected = hsic_test(np.delete(x, rows), np.delete(y, rows), null="pearson3").sigma_x
    x[rows] = code
    assert hsic_test(x, y, null="pearson3").sigma_x == pytest.approx(expected)
    forwards, backwards = hsic_test(x, y), hsic_test(x[::-1], y[::-1])
    assert forwards.pvalue < 1e-10
    assert forwards.log_pvalue == pytest.approx(backwards.log_pvalue, rel=1e-6)


def genotypes(seed, n=400):
    rng = np.random.default_rng(seed)
    calls = rng.binomial(2, 0.3, (n, 50)).astype(np.int8)
    return calls, np.where(rng.random(calls.shape) < 0.02, -127, calls), rng.normal(size=n)


def test_a_wide_table_in_which_most_rows_have_a_code():
    calls, coded, noise = genotypes(0)
    y = 2 * calls[:, 0] + noise
    assert hsic_test(coded, y).log_pvalue < 0.7 * hsic_test(calls, y).log_pvalue < -20


@pytest.mark.parametrize("columns", [1, 3])
def test_rows_with_a_code_can_themselves_be_the_signal(columns):
    X, _ = related(400, columns)
    X[::10, 0] = -9999
    assert hsic_test(X, 3 * (X[:, 0] == -9999) + np.sin(np.arange(400) ** 2)).pvalue < 1e-6


def test_the_level_holds():
    pvalues = np.array([hsic_test(*genotypes(seed, 100)[1:]).pvalue for seed in range(100)])
    assert (pvalues < 0.05).sum() <= 10 and (pvalues < 0.5).sum() >= 35


def test_a_varied_far_minority_costs_the_rest_no_digits():
    X, y = related(400, 1)
    X[::20, 0] = 1e36 * (1 + np.arange(20))
    assert hsic_test(X, y).pvalue < 1e-10


def test_dosages_are_nearly_hard_calls():
    rng = np.random.default_rng(0)
    cases, hard = np.arange(20_000) < 200, np.zeros(20_000)
    hard[:8] = hard[200:208] = 1
    unsure = (hard == 0) & (rng.random(20_000) < 0.05)
    dosage, rounded = (
        (hard + unsure * rng.exponential(0.01, 20_000)).round(3),
        hard + unsure * 5e-17,
    )
    logs = hsic_screen(np.c_[hard, dosage, rounded], cases).log_pvalue
    assert logs[1] < 0.5 * logs[0] and logs[2] < 0.95 * logs[0] < -20
    for x in (rounded, hard + 1e-16 * rng.normal(size=20_000), 0.3 + hard / 2 + unsure * 5e-17):
        assert hsic_test(x, cases, serial=False).log_pvalue == pytest.approx(logs[0])


@pytest.mark.parametrize("shift", [100, -100, 1e9])
def test_cases_that_are_shifted_further_are_found_no_less_surely(shift):
    (x, z), cases = draw("normal", 500, 2).T, np.arange(500) < 5
    near, far = (conditional_hsic_test(x + s * cases, cases, z, serial=False) for s in (10, shift))
    assert far.pvalue <= 3 * near.pvalue < 0.05
