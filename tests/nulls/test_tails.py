"""Tail probabilities against SciPy, closed forms and simulation."""

import numpy as np
import pytest
from scipy import stats

from fasthsic._nulls.distributions import (
    Cantelli,
    ChiSquareSum,
    FarTail,
    Gamma,
    Resampled,
    Spectral,
)


@pytest.mark.parametrize("skewness", [0.01, 0.5, 2.8, 20.0])
def test_pearson3_matches_scipy(skewness):
    z = np.linspace(-3, 12, 31)
    shape = 4 / skewness**2
    expected = stats.gamma.logsf(shape + z * shape**0.5, shape)
    np.testing.assert_allclose(
        Gamma.from_moments(0.0, 1.0, skewness).log_tail(z), expected, 1e-9, 1e-12
    )
    assert Gamma.from_moments(0.0, 1.0, skewness).log_tail(12.0) == pytest.approx(expected[-1])


@pytest.mark.parametrize("shape", [1e-5, 0.03, 0.5, 7, 999, 1001])
def test_gamma_on_both_sides_of_each_change_of_method(shape):
    x = (shape + 4 + 2 * shape**0.5) * np.array([0, 1e-9, 0.01, 0.5, 0.999, 1.001, 2])
    expected = stats.gamma.logsf(x, shape)
    np.testing.assert_allclose(Gamma(shape, 1.0).log_tail(x), expected, 1e-8, 1e-12)


def test_gamma_past_underflow_matches_closed_forms():
    x = np.geomspace(1, 1e12, 200)
    np.testing.assert_allclose(Gamma(2.0, 1.0).log_tail(x), np.log1p(x) - x, 1e-12)
    half = np.log(2) + stats.norm.logsf(np.sqrt(2 * x))
    np.testing.assert_allclose(Gamma(0.5, 1.0).log_tail(x), half, 1e-12)
    assert Gamma(0.5, 1.0).log_tail(1e12) == pytest.approx(half[-1])


@pytest.mark.parametrize("skewness", [-1.0, 0.0, 0.1, 3.0, 100.0])
def test_pearson3_is_finite_and_ordered(skewness):
    log_p = Gamma.from_moments(0.0, 1.0, skewness).log_tail(np.geomspace(0.1, 1e9, 3000))
    assert np.isfinite(log_p).all() and (np.diff(log_p) < 0).all()


@pytest.mark.parametrize("degrees", [1, 3, 50])
def test_saddlepoint_is_near_one_chi_square(degrees):
    x = degrees * np.append(np.geomspace(0.01, 25, 40), [1, 1.0001])
    found = ChiSquareSum(np.full(degrees, 3.0)).log_tail(3 * x)
    # Far out, the error tends to that of Stirling's formula for Gamma(degrees / 2).
    np.testing.assert_allclose(found, stats.chi2.logsf(x, degrees), atol=1 / (6 * degrees))
    np.testing.assert_allclose(ChiSquareSum([3.0], degrees).log_tail(3 * x), found, 1e-6)


def test_saddlepoint_matches_a_sum_of_two_exponentials():
    x = np.geomspace(0.1, 1e9, 300)
    exact = -x / 2 + np.log((1 - 0.25 * np.exp(-1.5 * x)) / 0.75)
    found = ChiSquareSum([1, 1, 0.25, 0.25, 0]).log_tail(x)
    np.testing.assert_allclose(found, exact, atol=0.09)
    assert (np.diff(found) < 0).all()
    assert ChiSquareSum([1, 2]).log_tail(-1.0) == pytest.approx(0)


@pytest.mark.parametrize("seed", range(3))
def test_a_spectral_null_is_its_sum_of_chi_squares(seed):
    spectra = np.sort(np.random.default_rng(seed).random((2, 3)))[:, ::-1]
    a, b = spectra / np.linalg.norm(spectra, axis=1, keepdims=True)
    null = Spectral(2.0, (a**3).sum() * (b**3).sum(), tuple(a), tuple(b))
    values, weights = np.arange(1.0, 6) ** 3, np.outer(a, b).ravel() * 2**0.5
    expected = ChiSquareSum(weights, 1.0, -weights.sum()).log_tail(values)
    np.testing.assert_allclose(null.log_tail(values), expected, rtol=1e-9)
    assert null.log_tail(values).tolist() == [*map(null.log_tail, values.tolist())]


def test_the_rest_of_a_spectrum_keeps_its_variance_and_skewness():
    a = np.full(4, 0.5)  # sixteen equal weights, of which nine are listed
    z = np.array([-1.0, 0.5, 3, 30, 3000])
    found = Spectral(1.0, (a**3).sum() ** 2, tuple(a[:3]), tuple(a[:3])).log_tail(z)
    expected = Gamma(8.0, 2.0).log_tail(16 + z * 32**0.5)
    np.testing.assert_allclose(found, expected, atol=1 / (6 * 16))


def test_permutation_tail_counts_ties_and_the_observation():
    found = Resampled(np.array([0.5, 0.1, 0.3])).log_tail(np.array([0.0, 0.3, 0.6]))
    np.testing.assert_allclose(np.exp(found), [1, 0.75, 0.25])


def test_the_saddlepoint_tail_falls_steadily_through_the_mean():
    weights, degrees = np.array([1.0, 0.5, 0.025]), np.array([1.0, 2.0, 170.0])
    values = weights @ degrees + np.linspace(-0.01, 0.01, 201)
    assert (np.diff(ChiSquareSum(weights, degrees).log_tail(values)) < 0).all()


def test_the_rest_of_a_spectrum_is_no_heavier_than_one_chi_square():
    z, none = np.array([1.0, 5, 20]), (0.0, 0.0, 0.0)
    found = Spectral(1.0, 5.0, none, none).log_tail(z)  # a sample's triangles can exceed 1
    np.testing.assert_allclose(found, stats.chi2.logsf(1 + z * 2**0.5, 1), atol=1 / 6)


def test_the_far_tail_is_the_heavier_of_two_but_leaves_a_safe_bulk_alone():
    light, heavy = Gamma(1.0, 1.0), Gamma(1.0, 2.0)  # whose log tails are -x and -x / 2
    x = np.array([1.0, 4, 6, 20])
    np.testing.assert_allclose(FarTail(heavy, light, 1e6, True).log_tail(x), -x / 2)
    np.testing.assert_allclose(FarTail(light, heavy, 1e6, False).log_tail(x), -x / 2)
    expected = [-1, -4, np.log(0.01), -10]
    np.testing.assert_allclose(FarTail(light, heavy, 1e6, True).log_tail(x), expected)


@pytest.mark.parametrize("chance", [0.3, 0.001])
def test_cantellis_bound_is_reached_by_a_coin(chance):
    bound = Cantelli(chance, (chance * (1 - chance)) ** 0.5)
    np.testing.assert_allclose(np.exp(bound.log_tail(np.array([0.0, 1.0]))), [1, chance])
