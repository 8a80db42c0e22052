"""How near the regression comes to functions that each need one of its parts."""

import numpy as np
import pytest

from fasthsic._input.tables import read_table
from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.regression import Undersmoothed, predictive


def a_wave_across_five_columns(rng):
    """For the metric."""
    Z = rng.normal(size=(500, 5))
    return 2 * np.sin(Z @ [1.2, -1.2, 1.2, 0, 0]), Z


def a_wave_in_each_of_eight_columns(rng):
    """For the curves."""
    Z = rng.normal(size=(500, 8))
    return np.sin(2 * Z + np.arange(8)).sum(axis=1), Z


def a_wave_under_strong_codes(rng):
    """For the second tuning."""
    code, Z = rng.integers(40, size=500), rng.normal(size=(500, 3))
    return 8 * rng.normal(size=40)[code] + 2 * np.sin(1.3 * Z.sum(axis=1)), np.c_[code, Z]


def boxes_on_a_curve(rng):
    """For the second growth of trees."""
    Z = rng.normal(size=(1000, 4))
    boxes = (Z[:, :3] > -0.5).all(axis=1) * 1.0 - (Z[:, 1:] < 0.6).all(axis=1)
    return 3 * boxes + 2 * np.sin(Z.sum(axis=1)), Z


def error(function):
    """The median over some draws of the fit's mean squared error, with noise of variance 1."""
    errors = []
    for seed in range(9):
        signal, Z = function(rng := np.random.default_rng(seed))
        y = signal + rng.normal(size=len(Z))
        fit = predictive(Conditions(read_table(Z, "Z")), y[None])
        errors.append(np.mean((y - fit.left[0] - signal) ** 2))
    return np.median(errors)


@pytest.mark.parametrize(
    ("function", "most"),
    [
        (a_wave_across_five_columns, 0.2),
        (a_wave_in_each_of_eight_columns, 0.3),
        (a_wave_under_strong_codes, 0.4),
        (boxes_on_a_curve, 0.2),
    ],
)
def test_the_fit_is_near_the_truth(function, most):
    """Each bound is about twice the error, and well under that of a fit without the part."""
    assert error(function) < most


@pytest.mark.parametrize(("columns", "nets"), [(1, 0), (2, 1)])
def test_one_column_needs_no_net(columns, nets):
    noise, *Z = np.random.default_rng(0).normal(size=(1 + columns, 600))
    y, conditions = np.sign(sum(Z)) + noise, Conditions(read_table(np.transpose(Z), "Z"))
    assert len(Undersmoothed(conditions, y[None]).missed()) == nets


@pytest.mark.parametrize(("slope", "is_taken_out"), [(2.2, True), (1.4, False)])
def test_a_line_is_taken_out_first_where_it_halves_the_spread(slope, is_taken_out):
    z, noise = np.random.default_rng(0).normal(size=(2, 2000))
    y = slope * z + noise
    found = Conditions(read_table(z, "Z")).less_line(y[None])[0]
    expected = (y - np.polyval(np.polyfit(z, y, 1), z)) / y.std() if is_taken_out else y
    np.testing.assert_allclose(found, expected, atol=2e-3)
