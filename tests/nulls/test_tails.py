"""Tail probabilities against SciPy, closed forms and simulation."""

import numpy as np
import pytest
from scipy import stats

from fasthsic._nulls import tails


@pytest.mark.parametrize("skewness", [0.01, 0.5, 2.8, 20.0])
def test_pearson3_matches_scipy(skewness):
    z = np.linspace(-3, 12, 31)
    shape = 4 / skewness**2
    expected = stats.gamma.logsf(shape + z * shape**0.5, shape)
    np.testing.assert_allclose(tails.log_pearson3_tail(z, skewness), expected, 1e-9, 1e-12)
    assert tails.log_pearson3_tail(12.0, skewness) == pytest.approx(expected[-1])


def test_gamma_past_underflow_matches_closed_forms():
    x = np.geomspace(1, 1e12, 200)
    np.testing.assert_allclose(tails.log_gamma_tail(x, 2.0), np.log1p(x) - x, 1e-12)
    half = np.log(2) + stats.norm.logsf(np.sqrt(2 * x))
    np.testing.assert_allclose(tails.log_gamma_tail(x, 0.5), half, 1e-12)
    assert tails.log_gamma_tail(1e12, 0.5) == pytest.approx(half[-1])


@pytest.mark.parametrize("skewness", [-1.0, 0.0, 0.1, 3.0, 100.0])
def test_pearson3_is_finite_and_ordered(skewness):
    log_p = tails.log_pearson3_tail(np.geomspace(0.1, 1e9, 3000), skewness)
    assert np.isfinite(log_p).all() and (np.diff(log_p) < 0).all()


@pytest.mark.parametrize("degrees", [1, 3, 50])
def test_saddlepoint_is_near_one_chi_square(degrees):
    x = degrees * np.append(np.geomspace(0.01, 25, 40), [1, 1.0001])
    found = tails.log_chi_square_sum_tail(3 * x, np.full(degrees, 3.0))
    # Far out, the error tends to that of Stirling's formula for Gamma(degrees / 2).
    np.testing.assert_allclose(found, stats.chi2.logsf(x, degrees), atol=1 / (6 * degrees))
    np.testing.assert_allclose(tails.log_chi_square_sum_tail(3 * x, [3.0], degrees), found, 1e-6)


def test_saddlepoint_matches_a_sum_of_two_exponentials():
    x = np.geomspace(0.1, 1e9, 300)
    exact = -x / 2 + np.log((1 - 0.25 * np.exp(-1.5 * x)) / 0.75)
    found = tails.log_chi_square_sum_tail(x, [1, 1, 0.25, 0.25, 0])
    np.testing.assert_allclose(found, exact, atol=0.09)
    assert (np.diff(found) < 0).all()
    assert tails.log_chi_square_sum_tail(-1.0, [1, 2]) == pytest.approx(0)


def test_saddlepoint_takes_a_sum_per_row():
    weights = np.random.default_rng(0).random((5, 7))
    values = np.arange(1.0, 6) ** 3
    each = list(map(tails.log_chi_square_sum_tail, values, weights))
    np.testing.assert_allclose(tails.log_chi_square_sum_tail(values, weights), each, 1e-9)


def test_permutation_tail_counts_ties_and_the_observation():
    resampled = np.array([0.1, 0.3, 0.5])
    found = tails.log_permutation_tail([0.0, 0.1 + 0.2, 0.6], resampled)
    np.testing.assert_allclose(np.exp(found), [1, 0.75, 0.25])


def test_the_saddlepoint_tail_falls_steadily_through_the_mean():
    weights, degrees = np.array([1.0, 0.5, 0.025]), np.array([1.0, 2.0, 170.0])
    values = weights @ degrees + np.linspace(-0.01, 0.01, 201)
    assert (np.diff(tails.log_chi_square_sum_tail(values, weights, degrees)) < 0).all()
