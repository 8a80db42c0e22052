"""A U-statistic of a linear kernel keeps its digits however far out a row lies."""

import dense
import numpy as np
import pytest
from samples import draw

from fasthsic import cka, hsic, hsic_loss, hsic_test, nhsic
from fasthsic._gram.far_rows import for_u_statistic
from fasthsic._gram.kernel import linear_kernel

LINEAR = {"kernel_x": "linear", "kernel_y": "linear"}


def one_row(X, size):
    X[7] *= size


def a_column_of_its_own(X, size):
    X[:, 0] = 0
    X[7, 0] = size


def rows_in_different_columns(X, size):
    X[:, :2] = 0
    X[7, 0], X[20, 1] = size, -size


def pair(n, d, spoil, size, dtype=float):
    X = draw("normal", n, d)
    Y = np.sin(X) + draw("normal", n, d, seed=1)
    for A in (X, Y):
        spoil(A, size)
    return X.astype(dtype), Y.astype(dtype)


def uncentred(X):
    return dense.columns(X) @ dense.columns(X).T


@pytest.mark.parametrize("spoil", [one_row, a_column_of_its_own, rows_in_different_columns])
@pytest.mark.parametrize("size", [30, 1e3, 1e5, 1e9, 9.97e36])
@pytest.mark.parametrize(("n", "d", "dtype"), [(40, 300, "f4"), (40, 3, "f8"), (420, 12, "f8")])
def test_every_estimate_agrees_with_the_definition(spoil, size, n, d, dtype):
    X, Y = pair(n, d, spoil, size, dtype)
    K, L = uncentred(X), uncentred(Y)
    A, B = dense.u_centre(K), dense.u_centre(L)
    norms = np.linalg.norm(A) * np.linalg.norm(B)
    expected, tolerance = float((A * B).sum() / norms), 1e-6 if dtype == "f4" else 1e-9
    scale = float(n * (n - 3) / norms)
    value, gradient = hsic_loss(X, Y, kernel_x="linear", kernel_residual="linear", unbiased=True)
    found = [
        nhsic(X, Y, unbiased=True, **LINEAR),
        hsic(X, Y, unbiased=True, **LINEAR) * scale,
        cka(X, Y, unbiased=True),
        cka([X, Y], unbiased=True)[0, 1],
        hsic_test(X, Y, **LINEAR, null="pearson3").statistic * scale,
        value * scale,
    ]
    assert found == pytest.approx([expected] * len(found), abs=tolerance)
    slopes = 2 * A @ dense.columns(Y) / (n * (n - 3))
    assert np.abs(gradient - slopes).max() < 10 * tolerance * np.abs(slopes).max()


def test_a_batch_with_a_far_row():
    X, Y = pair(120, 50, one_row, 1e9)
    sums = sum(
        np.array([dense.hsic(K, L, True), dense.hsic(K, K, True), dense.hsic(L, L, True)])
        for K, L in zip(*(map(uncentred, np.split(A, 4)) for A in (X, Y)), strict=True)
    )
    expected = sums[0] / np.sqrt(sums[1] * sums[2])
    assert cka(X, Y, unbiased=True, batch_size=30) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("kernel_y", ["linear", "gaussian"])
@pytest.mark.parametrize("n", [100, 600])
def test_the_pvalue_settles_as_the_row_recedes(kernel_y, n):
    X, Y = pair(n, 4, one_row, 1)
    X[7], Y[7], logs = 1e3, 1, []
    for factor in (1, 1e6, 1e27):
        one_row(X, factor)
        logs.append(hsic_test(X, Y, kernel_x="linear", kernel_y=kernel_y).log_pvalue)
    assert logs[0] < np.log(0.05)
    assert logs == pytest.approx([logs[0]] * 3, rel=0.1)


def test_only_a_swamped_kernel_gives_up_linear_time():
    def needs_tiles(X):
        return for_u_statistic(linear_kernel(X)).needs_tiles

    assert needs_tiles(pair(5000, 2, one_row, 1e6)[0])
    assert not needs_tiles(pair(5000, 2, one_row, 1e3)[0])
    for count in (1, 2, 30):
        assert not needs_tiles(1.0 * (np.arange(5000) < count)[:, None])
