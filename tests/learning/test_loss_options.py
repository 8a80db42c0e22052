"""The loss under each kernel and estimator, on each route."""

import dense
import numpy as np
import pytest
from dense_loss import dense_estimate
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import draw
from threadpoolctl import threadpool_limits

import fasthsic
from fasthsic._gram import gradients, routes
from fasthsic._methods.learning.loss import LossOptions, two_sided_loss

ESTIMATORS = [(False, False), (False, True), (True, False), (True, True)]


def assert_close(found, expected, tolerance=1e-9):
    assert found[0] == pytest.approx(expected[0], rel=tolerance)
    assert np.abs(found[1] - expected[1]).max() <= tolerance * np.abs(expected[1]).max()


def check(n, widths, kernels, estimator):
    x = draw("normal", n, widths[0]) + 5
    y = draw("normal", n, widths[1], seed=1) + np.cos(x[:, :1])
    x, y = (A[:, 0].round() if k == "delta" else A for A, k in zip((x, y), kernels, strict=True))
    sigmas = [2 * d**0.5 if k == "gaussian" else None for d, k in zip(widths, kernels, strict=True)]
    options = LossOptions(tuple(sigmas), kernels, *estimator)
    value, *found = two_sided_loss(x, y, options, True, True)
    for k, (own, other) in enumerate([(x, y), (y, x)]):
        if kernels[k] == "delta":
            assert found[k] is None
            continue
        K = (
            dense.gram(other, kernel="delta", dtype=float)
            if kernels[1 - k] == "delta"
            else dense.wide_gram(other, kernels[1 - k], sigmas[1 - k])
        )
        expected = dense_estimate(K, own, sigmas[k], *estimator)
        assert_close((value, found[k]), expected)
        alone = two_sided_loss(x, y, options, k == 0, k == 1)
        assert_close((alone[0], alone[1 + k]), expected)
    assert two_sided_loss(x, y, options, False, False) == (pytest.approx(value), None, None)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from([6, 127, 128, 129, 257, 385]),
    st.tuples(*[st.sampled_from([1, 6, 7, 40, 41, 193])] * 2),
    st.tuples(*[st.sampled_from(["gaussian", "linear", "gaussian", "delta"])] * 2),
    st.sampled_from(ESTIMATORS),
)
def test_tiles_match_the_definition(n, widths, kernels, estimator):
    with routes.forced(routes.Route.TILES):
        check(n, widths, kernels, estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("widths", "kernels"),
    [
        ((1, 1), ("gaussian", "gaussian")),
        ((2, 1), ("gaussian", "delta")),
        ((1, 9), ("gaussian", "linear")),
        ((3, 45), ("linear", "linear")),
        ((1, 5), ("delta", "linear")),
    ],
)
def test_factors_match_the_definition(widths, kernels, estimator, monkeypatch):
    monkeypatch.delattr(gradients, "from_tiles")
    with routes.forced(routes.Route.FACTORS):
        check(200, widths, kernels, estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("n", "widths"), [(5, (1, 2)), (129, (3, 129)), (128, (257, 17))])
def test_columns_match_the_definition(n, widths, estimator, monkeypatch):
    monkeypatch.delattr(gradients, "from_tiles")
    with routes.forced(routes.Route.COLUMNS):
        check(n, widths, ("linear", "linear"), estimator)


def test_a_round_of_more_tiles_than_are_kept_at_once():
    X, residual = draw("normal", 32 * 128 + 1, 3), draw("normal", 32 * 128 + 1, 7, seed=1)
    residual[:, 6] = 0  # so that the other columns, which take loops alone, have the same kernel
    results = []
    for threads in (1, 3):
        with threadpool_limits(threads), routes.forced(routes.Route.TILES):
            results.append(fasthsic.hsic_loss(X, residual, 2.0, 3.0))
    assert_close(*results, 0)
    value, gradient = fasthsic.hsic_loss(X, residual[:, :6], 2.0, 3.0)
    assert_close(results[0], (value, np.pad(gradient, ((0, 0), (0, 1)))))


@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
@pytest.mark.parametrize(("normalize", "unbiased"), ESTIMATORS)
def test_the_gradient_is_the_derivative_of_the_measure(kernel, normalize, unbiased):
    X, residual, step = (draw("normal", 30, 2, seed) for seed in range(3))
    sigma, measure = (
        1.5 if kernel == "gaussian" else None,
        (fasthsic.hsic, fasthsic.nhsic)[normalize],
    )
    options = {"kernel_x": "laplacian", "unbiased": unbiased}
    value, gradient = fasthsic.hsic_loss(
        X, residual, None, sigma, kernel_residual=kernel, normalize=normalize, **options
    )
    below, middle, above = (
        measure(X, residual + size * step, None, sigma, kernel_y=kernel, **options)
        for size in (-1e-5, 0, 1e-5)
    )
    assert value == pytest.approx(middle, rel=1e-12)
    assert np.vdot(gradient, step) == pytest.approx((above - below) / 2e-5, rel=1e-6)


@pytest.mark.parametrize("scale", [1e-120, 1e120])
@pytest.mark.parametrize("normalize", [False, True])
def test_units_only_scale_a_linear_loss(scale, normalize):
    X, residual = draw("normal", 50, 2), draw("normal", 50, 3, seed=1)
    options = {"kernel_x": "linear", "kernel_residual": "linear", "normalize": normalize}
    value, gradient = fasthsic.hsic_loss(X / scale, residual * scale, **options)
    assert_close((value, gradient * scale), fasthsic.hsic_loss(X, residual, **options))


@pytest.mark.parametrize("n", [20, 600])
def test_a_norm_of_zero_gives_no_loss_and_no_gradient(n):
    residual = draw("normal", n)
    lone = np.arange(n) == 3  # U-centring leaves nothing of a single odd row
    for X, kernel in ((np.arange(n), "delta"), (lone, "linear"), (lone, "gaussian")):
        value, gradient = fasthsic.hsic_loss(
            X, residual, kernel_x=kernel, normalize=True, unbiased=True
        )
        assert value == 0 and not gradient.any()


def test_bad_options_are_named():
    x = np.arange(5.0)
    with pytest.raises(ValueError, match="kernel_residual must be one of 'gaussian', 'linear'"):
        fasthsic.hsic_loss(x, x, kernel_residual="delta")
    with pytest.raises(ValueError, match="sigma_residual is given, but the linear kernel"):
        fasthsic.hsic_loss(x, x, None, 1.0, kernel_residual="linear")
    with pytest.raises(TypeError, match="normalize must be True or False"):
        fasthsic.hsic_loss(x, x, normalize="yes")
    with pytest.raises(ValueError, match="X needs at least 4 rows"):
        fasthsic.hsic_loss(x[:3], x[:3], unbiased=True)
