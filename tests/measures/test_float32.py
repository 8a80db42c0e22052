"""Wide float32 input is multiplied in float32, and keeps 1e-6 on the scale of NHSIC."""

import dense
import numpy as np
import pytest
from dense_loss import dense_estimate
from samples import draw

from fasthsic import hsic, hsic_loss, median_sigma, nhsic, nystrom_factor
from fasthsic._gram import routes
from fasthsic._gram.kernel import make_kernel_pair

CHANGES = {
    "plain": lambda X: X,
    "offset": lambda X: X + 1e4,
    "rectified": lambda X: np.maximum(X, 0),
    "binary": lambda X: X > 1,
    "heavy tails": np.tan,
    "one direction": lambda X: X + 30 * X[:, :1],
    "clusters": lambda X: X + 1e3 * (X[:, :1] > 0.5),
    "one far row": lambda X: X * np.where(np.arange(len(X)) == 7, 1e5, 1)[:, None],
    "a fairly far row": lambda X: X * np.where(np.arange(len(X)) == 7, 90, 1)[:, None],
    "repeats": lambda X: X[np.arange(len(X)) % 50],
    "tiny": lambda X: X * 1e-25,
    "huge": lambda X: X * 1e25,
}


def pair(n, d, change="plain"):
    X = draw("normal", n, d)
    Y = np.sin(X) + draw("normal", n, d, seed=1)
    return [CHANGES[change](A).astype(np.float32) for A in (X, Y)]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
@pytest.mark.parametrize(("n", "d"), [(400, 41), (60, 2100)])
def test_agrees_with_the_definition(change, kernel, n, d):
    X, Y = pair(n, d, change)
    K, L = dense.wide_gram(X, kernel), dense.wide_gram(Y, kernel)
    for unbiased in (False, True):
        found = nhsic(X, Y, kernel_x=kernel, kernel_y=kernel, unbiased=unbiased)
        assert found == pytest.approx(dense.nhsic(K, L, unbiased), abs=1e-6)
    scale = np.sqrt(dense.hsic(K, K, True)) * np.sqrt(dense.hsic(L, L, True))
    found = hsic(X, Y, kernel_x=kernel, kernel_y=kernel, unbiased=True)
    assert abs(found - dense.hsic(K, L, True)) < 1e-6 * scale


@pytest.mark.parametrize("change", ["plain", "offset", "one direction", "clusters"])
@pytest.mark.parametrize("factor", [0.1, 0.18, 0.25, 100])
def test_any_bandwidth(change, factor):
    X, Y = pair(150, 100, change)
    sigmas = factor * median_sigma(X), factor * median_sigma(Y)
    K, L = dense.wide_gram(X, sigma=sigmas[0]), dense.wide_gram(Y, sigma=sigmas[1])
    assert nhsic(X, Y, *sigmas, unbiased=True) == pytest.approx(dense.nhsic(K, L, True), abs=1e-6)


@pytest.mark.parametrize("change", CHANGES)
def test_median(change):
    X = pair(300, 70, change)[0]
    assert median_sigma(X) == pytest.approx(median_sigma(X.astype(float)), rel=1e-6)


@pytest.mark.parametrize("change", ["plain", "offset", "heavy tails", "clusters"])
@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_gradients(change, kernel):
    X, Y = pair(270, 200, change)
    sigma = median_sigma(Y) if kernel == "gaussian" else None
    value, gradient = hsic_loss(X, Y, None, sigma, kernel_residual=kernel, normalize=True)
    expected = dense_estimate(dense.wide_gram(X), Y, sigma, normalize=True)
    assert value == pytest.approx(expected[0], abs=1e-6) and gradient.dtype == np.float64
    assert np.linalg.norm(gradient - expected[1]) < 1e-4 * np.linalg.norm(expected[1])


@pytest.mark.parametrize("change", ["plain", "offset", "heavy tails", "a fairly far row"])
@pytest.mark.parametrize("unbiased", [False, True])
def test_gradients_from_columns(change, unbiased):
    X, Y = pair(400, 50, change)
    options = {"kernel_x": "linear", "kernel_residual": "linear", "unbiased": unbiased}
    value, gradient = hsic_loss(X, Y, normalize=True, **options)
    expected = dense_estimate(dense.wide_gram(X, "linear"), Y, None, True, unbiased)
    assert value == pytest.approx(expected[0], abs=1e-6)
    assert np.linalg.norm(gradient - expected[1]) < 1e-4 * np.linalg.norm(expected[1])


@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_only_wide_float32_is_multiplied_so_and_it_is_not_copied(kernel):
    X = pair(120, 41)[0]
    wide, narrow = make_kernel_pair(X, X[:, :40], (None, None), (kernel, kernel))
    assert wide.gram.single and wide.gram.rows is X and not narrow.gram.single
    half, double = make_kernel_pair(X.astype("f2"), X.astype("f8"), (None, None), (kernel, kernel))
    assert half.gram.single and not double.gram.single


def test_factors_are_as_exact_as_ever():
    plane = draw("normal", 300, 2)
    X = (plane @ draw("normal", 2, 50, seed=1)).astype(np.float32)
    sigma, y = 3 * median_sigma(X), plane[:, 0] ** 2
    F = nystrom_factor(X, sigma)
    assert np.abs(F @ F.T - dense.normalise(dense.wide_gram(X, sigma=sigma))).max() < 1e-10
    with routes.forced(routes.Route.FACTORS):
        found, expected = (hsic_loss(y, A, None, sigma) for A in (X, X.astype(float)))
    np.testing.assert_allclose(found[1], expected[1], rtol=0, atol=1e-9 * np.abs(expected[1]).max())


def test_what_is_not_finite_is_named():
    X, Y = pair(10, 50)
    for value, name in ((np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")):
        Y[3, 44] = value
        with pytest.raises(ValueError, match=rf"Y has {name} .*row 3, column 44"):
            hsic(X, Y)
