import dense
import numpy as np
import pandas as pd
import pytest
from dense_loss import dense_loss
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import DRAWS, draw
from threadpoolctl import threadpool_limits

import fasthsic
from fasthsic._gram import gradients, routes
from fasthsic._gram.kernel import distance_kernel
from fasthsic._methods.learning.loss import LossOptions, two_sided_loss


def assert_close(found, expected, tolerance=1e-9):
    assert found[0] == pytest.approx(expected[0], rel=tolerance)
    assert np.abs(found[1] - expected[1]).max() <= tolerance * np.abs(expected[1]).max()


def check(X, residual, narrower=1, tolerance=1e-9):
    sigma_x, sigma = (fasthsic.median_sigma(A) / narrower for A in (X, residual))
    expected = dense_loss(dense.gram(X, sigma_x, dtype=float), residual, sigma)
    assert_close(fasthsic.hsic_loss(X, residual, sigma_x, sigma), expected, tolerance)


@pytest.fixture
def factors_only(monkeypatch):
    """Factors at sizes that the dense oracle can follow."""
    monkeypatch.delattr(gradients, "from_tiles")
    with routes.forced(routes.Route.FACTORS):
        yield


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("columns", [(1, 1), (20, 1), (1, 3), (3, 9), (60, 2), (2, 60)])
def test_tiles_match_the_definition(kind, columns):
    X, residual = draw(kind, 261, columns[0]), draw(kind, 261, columns[1], seed=1)
    check(X, residual, tolerance=1e-7 if kind == "clusters" else 1e-9)


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("narrower", [1, 30, 3000])
def test_grids_match_the_definition(kind, narrower, factors_only):
    narrower = min(narrower, {"ties": 2, "zeros": 100}.get(kind, narrower))  # or nothing overlaps
    check(draw(kind, 500), draw(kind, 500, seed=1), narrower, 1e-7 if kind == "clusters" else 1e-9)


@pytest.mark.parametrize("kind", ["normal", "lognormal", "ties", "offset"])
@pytest.mark.parametrize("columns", [(2, 1), (1, 2), (2, 2)])
def test_dense_factors_match_the_definition(kind, columns, factors_only):
    check(draw(kind, 500, columns[0]), draw(kind, 500, columns[1], seed=1))


@pytest.mark.parametrize("n", [100, 600])
def test_a_wide_bandwidth_loses_no_digits(n):
    X, residual = draw("normal", n), draw("normal", n, seed=1)
    expected = dense_loss(dense.gram(X, 100.0), residual, 100.0)
    expected = dense.hsic(dense.gram(X, 100.0), dense.gram(residual, 100.0)), expected[1]
    assert_close(fasthsic.hsic_loss(X, residual, 100.0, 100.0), expected)


@pytest.mark.parametrize(
    ("n", "x_columns", "columns", "n_basis"),
    [(40, 3, 1, None), (150, 2, 8, None), (700, 1, 1, None), (700, 6, 1, 20), (150, 6, 3, 20)],
)
def test_gradient_matches_central_differences(n, x_columns, columns, n_basis):
    X = draw("normal", n, x_columns)
    residual = draw("normal", n, columns, seed=1) + X[:, :1] ** 2
    gradient = fasthsic.hsic_loss(X, residual, 1.5, 2.0, n_basis=n_basis)[1]
    for row in range(0, n, n // 8):
        step = np.zeros_like(residual)
        step[row, row % columns] = 1e-4
        above, below = (
            fasthsic.hsic_loss(X, residual + s, 1.5, 2.0, n_basis=n_basis)[0] for s in (step, -step)
        )
        error = (above - below) / 2e-4 - gradient[row, row % columns]
        assert abs(error) < 1e-6 * np.abs(gradient).max()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(2, 450), st.sampled_from([1, 2, 7, 45]), st.sampled_from([1, 2, 7, 45]))
def test_both_gradients_match_the_definition(n, p, q):
    x, y = draw("normal", n, p, seed=n), draw("lognormal", n, q)
    value, in_x, in_y = two_sided_loss(x, y, LossOptions((p**0.5, 2 * q**0.5)), True, True)
    assert_close((value, in_y), dense_loss(dense.gram(x, p**0.5, dtype=float), y, 2 * q**0.5))
    assert_close((value, in_x), dense_loss(dense.gram(y, 2 * q**0.5, dtype=float), x, p**0.5))


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_a_small_batch_takes_the_same_default_bandwidths(kind, scale):
    x, y = draw(kind, 60, 3) * scale, draw(kind, 60, seed=1) * scale
    assert_close(two_sided_loss(x, y, LossOptions(), False, True)[::2], fasthsic.hsic_loss(x, y), 0)


@pytest.mark.parametrize("kind", ["normal", "lognormal", "offset"])
@pytest.mark.parametrize(("n", "columns"), [(60, 3), (600, 1), (130, 50)])
def test_a_default_bandwidth_takes_the_scale_out_of_the_gradient(kind, n, columns):
    X, residual = draw("normal", n, 2), draw(kind, n, columns, seed=1)
    sigmas = fasthsic.median_sigma(X), fasthsic.median_sigma(residual)
    value, gradient = dense_loss(dense.gram(X, sigmas[0], dtype=float), residual, sigmas[1])
    centred = residual - residual[0] - (residual - residual[0]).mean(axis=0)
    expected = value, gradient - centred * np.vdot(gradient, centred) / np.vdot(centred, centred)
    assert_close(fasthsic.hsic_loss(X, residual), expected)
    _, in_residual, in_x = two_sided_loss(residual, X, LossOptions((None, sigmas[0])), True, True)
    assert_close((value, in_residual), expected)
    assert_close(
        (value, in_x), dense_loss(dense.gram(residual, sigmas[1], dtype=float), X, sigmas[0])
    )


@pytest.mark.parametrize(("n", "columns"), [(200, 1), (200, 50), (600, 1)])
def test_a_prepared_input_serves_many_residuals(n, columns):
    X = draw("normal", n, columns)
    prepared = gradients.LossKernel(distance_kernel("gaussian", X, 3.0))
    for seed in (1, 2, 3):
        residual = draw("normal", n, seed=seed)
        moving = gradients.LossKernel(distance_kernel("gaussian", residual, 1.0))
        found = gradients.hsic_and_gradients(prepared, moving)[::2]
        assert_close(found, fasthsic.hsic_loss(X, residual, 3.0, 1.0), 1e-12)


@pytest.mark.parametrize("n", [90, 600])
def test_class_labels_take_the_delta_kernel(n):
    labels = np.array(list("abc"))[np.arange(n) ** 2 % 5 % 3]
    residual = draw("normal", n)
    expected = dense_loss(dense.gram(labels, kernel="delta", dtype=float), residual, 1.0)
    assert_close(fasthsic.hsic_loss(labels, residual, sigma_residual=1.0, n_basis=1), expected)


@pytest.mark.parametrize("n", [200, 600])
def test_n_basis_replaces_the_kernel_of_x_alone(n):
    X, residual = draw("normal", n, 4), draw("normal", n, seed=1)
    F = fasthsic.nystrom_factor(X, 2.0, n_basis=10)
    value, gradient = fasthsic.hsic_loss(X, residual, 2.0, 1.0, n_basis=10)
    expected = dense_loss(F @ F.T, residual, 1.0)
    assert_close((1, gradient / value), (1, expected[1] / expected[0]))


def test_defaults_are_those_of_hsic_and_the_shape_is_the_residuals():
    X, residual = draw("normal", 80, 2), draw("zeros", 80)
    for given_residual in (residual, residual[:, 0], pd.Series(residual[:, 0]), list(residual)):
        value, gradient = fasthsic.hsic_loss(pd.DataFrame(X), given_residual)
        assert value == pytest.approx(fasthsic.hsic(X, residual), rel=1e-12)
        assert gradient.shape == np.shape(given_residual)


@pytest.mark.parametrize("n", [80, 600])
@pytest.mark.parametrize("scale", [1e-200, 1e-4, 1e4, 1e200])
def test_units_only_scale_the_gradient(n, scale):
    x, residual = draw("normal", n), draw("normal", n, seed=1)
    value, gradient = fasthsic.hsic_loss(x / scale, residual * scale)
    assert_close((value, gradient * scale), fasthsic.hsic_loss(x, residual))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, bool, np.float32])
def test_narrow_dtypes_count_as_their_values(dtype):
    X, residual = ((draw("ties", 50, 2, seed) * 40).astype(dtype) for seed in (0, 1))
    expected = fasthsic.hsic_loss(X.astype(float), residual.astype(float))
    assert_close(fasthsic.hsic_loss(X, residual), expected, 0)


def test_a_constant_has_no_loss_and_no_gradient():
    varied, constant = draw("normal", 30, 2), np.full((30, 2), 5.0)
    for pair in ((varied, constant), (constant, varied)):
        value, gradient = fasthsic.hsic_loss(*pair)
        assert value == 0 and gradient.shape == (30, 2) and not gradient.any()


@pytest.mark.parametrize(("n", "p", "q"), [(900, 5, 2), (900, 50, 9), (9000, 1, 1), (6000, 2, 2)])
def test_the_same_bits_at_any_thread_count(n, p, q):
    X, residual = draw("normal", n, p), draw("normal", n, q, seed=1)
    with threadpool_limits(1):
        expected = fasthsic.hsic_loss(X, residual, 3.0, 3.0)
    with threadpool_limits(3):
        assert_close(fasthsic.hsic_loss(X, residual, 3.0, 3.0), expected, 0)


def test_bad_input_is_named():
    x = np.arange(4.0)
    with pytest.raises(ValueError, match=r"residual has NaN .* row 2"):
        fasthsic.hsic_loss(x, [0, 1, np.nan, 3])
    with pytest.raises(TypeError, match="residual must hold numbers"):
        fasthsic.hsic_loss(x, list("abab"))
    with pytest.raises(ValueError, match="X has 4, residual has 3"):
        fasthsic.hsic_loss(x, x[:3])
    with pytest.raises(ValueError, match="sigma_residual must be positive"):
        fasthsic.hsic_loss(x, x, sigma_residual=0)
    with pytest.raises(ValueError, match="n_basis must be at least 1"):
        fasthsic.hsic_loss(x, x, n_basis=0)
