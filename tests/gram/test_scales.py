"""Results are right at any scale that float64 holds."""

import dense
import numpy as np
import pandas as pd
import pytest

import fasthsic as fh

# Powers of two, which change no digit of the data: down to denormals, and up to sums that overflow.
SCALES = [2.0**power for power in (1023, 600, 266, -300, -600, -1020, -1060)]
CALLS = {
    "hsic": lambda X, y, s: fh.hsic(X, y),
    "given sigma": lambda X, y, s: fh.hsic(X, y, s / 2),
    "laplacian": lambda X, y, s: fh.nhsic(X, y, kernel_x="laplacian"),
    "linear": lambda X, y, s: fh.nhsic(X, y, kernel_x="linear"),
    "linear twice": lambda X, y, s: fh.nhsic(X, X[::-1], kernel_x="linear", kernel_y="linear"),
    "with labels": lambda X, y, s: fh.nhsic(pd.DataFrame(X).assign(k=(y > 0).astype(str)), y),
    "test": lambda X, y, s: fh.hsic_test(X, y).log_pvalue,
    "linear test": lambda X, y, s: fh.hsic_test(X, y, kernel_x="linear").log_pvalue,
    "gamma test": lambda X, y, s: fh.hsic_test(X, y, kernel_x="linear", null="gamma").log_pvalue,
    "joint test": lambda X, y, s: fh.joint_hsic_test(X, y, y[::-1], null="gamma").statistic,
    "loss": lambda X, y, s: fh.hsic_loss(X, y)[1],
    "linear factor": lambda X, y, s: np.abs(fh.nystrom_factor(X, kernel="linear")),
    "target": lambda X, y, s: fh.hsic_screen(y, X[:, :3], task="regression").statistic,
}


def sample(n, columns):
    rng = np.random.default_rng(0)
    X = rng.integers(-1024, 1024, (n, columns)) / 1024
    return X, X[:, 0] + X[:, 0] ** 2 + 0.3 * rng.normal(size=n)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("n", "columns"), [(40, 3), (400, 1), (60, 45)])
def test_the_scale_changes_nothing(call, n, columns):
    X, y = sample(n, columns)
    expected = CALLS[call](X, y, 1.0)
    for scale in SCALES:
        np.testing.assert_allclose(CALLS[call](X * scale, y, scale), expected, 1e-7, 1e-12)


@pytest.mark.parametrize("scale", [1e80, 1e16, 1e14, 1e-14, 1e-16, 1e-90])
def test_a_linear_statistic_carries_the_square_of_the_scale(scale):
    X, y = sample(50, 3)
    K, L = dense.gram(X, kernel="linear"), dense.gram(y, 1.0)
    options = {"sigma_y": 1.0, "kernel_x": "linear"}
    assert fh.hsic(scale * X, y, **options) / scale**2 == pytest.approx(dense.hsic(K, L), 1e-9)
    assert fh.nhsic(scale * X, X, kernel_x="linear", kernel_y="linear") == pytest.approx(1)
    result = fh.hsic_test(scale * X, y, **options)
    assert result.statistic / scale**2 == pytest.approx(dense.hsic(K, L, unbiased=True), 1e-9)
    assert result.null_tail(result.statistic) == pytest.approx(result.pvalue)


@pytest.mark.parametrize("scale", [1e300, 1e31, 1e29, 1e-29, 1e-31, 1e-300])
def test_a_precomputed_kernel_at_any_scale(scale):
    X, y = sample(50, 3)
    K, options = dense.gram(X, dtype=float), {"kernel_x": "precomputed"}
    assert fh.hsic(scale * K, y, **options) / scale == pytest.approx(fh.hsic(X, y), 1e-9)
    expected = fh.hsic_test(K, y, **options).log_pvalue
    assert fh.hsic_test(scale * K, y, **options).log_pvalue == pytest.approx(expected, 1e-7)


def test_a_value_that_float64_cannot_hold_is_refused():
    X = 1e200 * sample(50, 3)[0]
    with pytest.raises(ValueError, match="HSIC overflows"):
        fh.hsic(X, X, kernel_x="linear", kernel_y="linear")
