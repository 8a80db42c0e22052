import pickle

import numpy as np
import pandas as pd
import pytest

from fasthsic import causal_direction
from fasthsic._methods.learning.changing_spread import _left_out, scaled_residuals
from fasthsic._methods.learning.regression import held_out_residuals
from fasthsic._smoothing.expansion import Features, gaussian_bases


def pair(function=np.square, n=300, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return x, function(x) + 0.4 * function(x).std() * rng.uniform(-1.7, 1.7, n)


@pytest.mark.parametrize("function", [np.square, np.tanh, np.exp, lambda x: x + np.sin(3 * x)])
def test_the_true_model_fits_and_the_reverse_does_not(function):
    result = causal_direction(*pair(function, n=800))
    assert result.cause == "x" and result.score > 0
    assert result.x_to_y.pvalue > 0.01 > result.y_to_x.pvalue


@pytest.mark.parametrize(
    "effect",
    [
        lambda x, noise: x + 0.5 * np.exp(0.4 * x) * noise,
        lambda x, noise: np.tanh(x) + (0.3 + np.abs(x)) * noise,
        lambda x, noise: (1.1 + np.sin(x)) * np.exp(0.4 * noise),
    ],
)
def test_noise_whose_spread_follows_the_cause(effect):
    for seed in range(2):
        x, noise = np.random.default_rng(seed).normal(size=(2, 1000)) * [[1.4], [1]]
        result = causal_direction(x, effect(x, noise))
        assert result.cause == "x" and result.x_to_y.pvalue > 0.01


def test_rows_with_a_wild_value_are_left_out():
    x, y = pair()
    x[:30], y[30] = -9999, 1e36
    assert causal_direction(x, y) == causal_direction(x[31:], y[31:])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("values", [2, 4, 1000])
def test_swapping_the_arguments_swaps_the_answer(values, seed):
    x, y = np.random.default_rng(seed).integers(0, values, (2, 24))
    for other in (y, x[::-1], 2 * x):  # the last two tie, or nearly
        there, back = causal_direction(x, other), causal_direction(other, x)
        assert {there.cause, back.cause} == {"x", "y"}
        assert (there.x_to_y, there.y_to_x, there.score) == (back.y_to_x, back.x_to_y, -back.score)


def test_units_and_row_order_do_not_matter():
    x, y = pair()
    expected = causal_direction(x, y)
    assert causal_direction(pd.Series(x[::-1]), list(y[::-1])) == expected
    assert causal_direction(1e-4 * x + 1e3, 1e4 * y).score == pytest.approx(expected.score, 1e-3)
    assert pickle.loads(pickle.dumps(expected)) == expected


def test_a_fit_that_could_memorise_a_row_does_not_see_it():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (60, 1))
    Y = np.sin(4 * X) + 0.01 * rng.normal(size=(60, 1))
    X[7], Y[7] = 4, 1  # alone out there, so a fit with it would leave it no residual
    residuals = held_out_residuals(X, Y)
    assert np.median(np.abs(residuals)) < 0.05 and residuals[7] > 0.5


def test_the_true_model_fits_under_heavy_tailed_noise():
    rng, rejected = np.random.default_rng(0), 0
    for _ in range(20):
        x = rng.normal(size=300)
        rejected += causal_direction(x, x + x**3 + rng.standard_t(1.5, 300)).x_to_y.pvalue < 0.05
    assert rejected <= 3


def test_scaled_residuals_recover_noise_whose_spread_varies_fiftyfold():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-2, 2, (1000, 1)), rng.normal(size=(1000, 1))
    found = scaled_residuals(x, np.sin(5 * x) + 0.2 * np.exp(x) * noise)
    assert np.corrcoef(found[:, 0], noise[:, 0])[0, 1] > 0.98


def test_a_changing_spread_is_fitted_without_the_row_in_question():
    rng = np.random.default_rng(0)
    X, spread = rng.uniform(-2, 2, (40, 1)), rng.uniform(0.1, 0.4, 40)
    y, basis = np.sin(2 * X[:, 0]) + spread * rng.normal(size=40), list(gaussian_bases(X, 1, 8))[2]
    weights = spread**-2 / np.mean(spread**-2)
    target = weights**0.5 * (y - np.average(y, weights=weights))
    alpha = Features(basis.features.centred, weights).likeliest(target, None)[1]
    F, expected = np.c_[np.ones(40), basis.features.centred], []
    penalty = alpha * np.diag([0] + [1] * (F.shape[1] - 1))
    for row, others in enumerate(weights * (1 - np.eye(40))):
        fitted = F[row] @ np.linalg.solve(F.T * others @ F + penalty, F.T * others @ y)
        expected.append(y[row] - fitted)
    np.testing.assert_allclose(_left_out([basis], y, spread), expected, atol=1e-7)


def test_several_columns():
    (a, b), (c, d) = pair(), pair(np.tanh, seed=1)
    assert causal_direction(np.column_stack([b, d]), np.column_stack([a, c])).cause == "y"


def test_rows_with_a_missing_cell_are_omitted_on_request():
    x, y = pair(n=60)
    x[0], y[1] = np.nan, np.nan
    assert causal_direction(x, y, nan_policy="omit") == causal_direction(x[2:], y[2:])


def test_bad_input_is_named():
    x, y = pair(n=20)
    for arguments, message in [
        ((x, 0 * y), "y is constant"),
        ((x, x), "the same"),
        ((x[:9], y[:9]), "x needs at least 10 rows"),
        ((x, y[:19]), "x has 20, y has 19"),
        ((x, np.append(y[1:], np.nan)), "y has NaN .* row 19"),
    ]:
        with pytest.raises(ValueError, match=message):
            causal_direction(*arguments)
    with pytest.raises(TypeError, match="x must hold numbers"):
        causal_direction(list("ab") * 10, y)
