"""The screen's ladder of bandwidths, its options for y, and what its result offers."""

import dense
import numpy as np
import pandas as pd
import pytest
import selection_oracle as oracle
from scipy import sparse, stats
from selection.test_screen import mixed_columns

from fasthsic import hsic_screen, hsic_test


def power(draw, runs=30, **options):
    return np.mean([hsic_screen(*draw(), **options).pvalue[0] < 0.05 for _ in range(runs)])


def test_ishigamis_second_input_and_a_sine_against_classes():
    rng = np.random.default_rng(1)

    def ishigami():
        a, b, c = rng.uniform(-np.pi, np.pi, (3, 200))
        return b, np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2

    def sine():
        x = 4 * rng.normal(size=100)
        return x, np.sin(x) + 0.2 * rng.normal(size=100) > 0

    for draw in (ishigami, sine):
        assert power(draw) >= 0.9 and power(draw, multiscale=False) < 0.6


@pytest.mark.parametrize("adjusted", [False, True])
def test_weak_lines_and_fine_patterns_of_the_target(adjusted):
    rng, n = np.random.default_rng(2), 300
    y, noise = rng.normal(size=n), rng.normal(size=(n, 300))
    options = {"covariates": rng.normal(size=n)} if adjusted else {}
    for X, gain in [(0.18 * y[:, None] + noise, 1.1), (0.6 * np.sin(7 * y)[:, None] + noise, 5)]:
        ladder, one = (hsic_screen(X, y, multiscale=m, **options).pvalue for m in (True, False))
        assert (ladder < 0.01).mean() > gain * (one < 0.01).mean()


@pytest.mark.parametrize("slope", [0.4, 0.6])  # the covariate leaves over and under 80% of y
def test_narrow_rungs_beside_a_covariate_that_drives_both_sides(slope):
    rng, n = np.random.default_rng(13), 500
    age, noise = rng.normal(size=n), rng.normal(size=(n, 1500))
    y, X = slope * age + rng.normal(size=n), np.sin(3 * age)[:, None] + age[:, None] + noise
    X[:, :10] = np.sin(7 * y)[:, None] + noise[:, :10]
    pvalue = hsic_screen(X, y, covariates=age).pvalue
    assert (pvalue[10:] < 0.05).mean() < 0.08 and (slope > 0.5 or pvalue[:10].max() < 1e-6)


def test_a_pattern_on_a_plane():
    rng = np.random.default_rng(3)
    place = rng.random((300, 2))
    X = np.prod(np.sin(12 * place), axis=1)[:, None] * 1.4 + rng.normal(size=(300, 50))
    assert (hsic_screen(X, place).pvalue < 0.01).mean() > 0.9
    assert (hsic_screen(X, place, multiscale=False).pvalue < 0.01).mean() < 0.3


def test_mirror_images_have_one_pvalue_and_two_values_have_one_scale():
    rng = np.random.default_rng(4)
    X, y = mixed_columns(rng, 200), rng.normal(size=200)
    np.testing.assert_allclose(hsic_screen(-X, y).pvalue, hsic_screen(X, y).pvalue, rtol=0.02)
    ladder, one = (hsic_screen(X > 1, y > 0, multiscale=m) for m in (True, False))
    np.testing.assert_array_equal(ladder.pvalue, one.pvalue)


@pytest.mark.parametrize("sigma", [0.3, 2, 1e3])
def test_a_given_bandwidth_of_y(sigma):
    rng = np.random.default_rng(6)
    x = rng.binomial(20, 0.5, 200)  # whose values are its bins
    y = 1e6 + x + 4 * rng.normal(size=200)
    screen = hsic_screen(x, y, sigma_y=sigma)
    expected = dense.nhsic(oracle.column_kernel(x), dense.gram(y, sigma))
    assert screen.statistic[0] == pytest.approx(expected, abs=2e-4)
    test = hsic_test(x, y, x.std(), sigma)
    assert screen.log_pvalue[0] == pytest.approx(test.log_pvalue, rel=0.03)


def test_a_given_bandwidth_is_that_of_the_residual():
    rng = np.random.default_rng(7)
    x, noise, age = rng.normal(size=(3, 400))
    y = 10 * (np.sin(2 * x) + noise)
    for sigma in (3, 100):
        adjusted = hsic_screen(x, y + 500 * age, covariates=age, sigma_y=sigma).statistic
        assert adjusted == pytest.approx(hsic_screen(x, y, sigma_y=sigma).statistic, rel=0.05)


@pytest.mark.parametrize("n_basis", [None, 20])
def test_a_target_of_bounded_rank_keeps_its_level_and_its_power(n_basis):
    rng, n = np.random.default_rng(8), 400
    X, y = rng.normal(size=(n, 1000)), rng.normal(size=(n, 8))
    X[:, 0] += y[:, 3]
    screen = hsic_screen(X, y, n_basis=n_basis)
    exact = dense.nhsic(oracle.column_kernel(X[:, 0]), oracle.target_kernel(y, "regression"))
    assert screen.statistic[0] == pytest.approx(exact, rel=0.2 if n_basis else 0.03)
    assert screen.pvalue[0] < 1e-10 and 0.03 < (screen.pvalue < 0.05).mean() < 0.07


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])
def test_the_correlation_its_rows_and_its_sign(store):
    rng, n = np.random.default_rng(9), 150
    y = rng.normal(size=n)
    X = np.hstack([mixed_columns(rng, n)[:, [0, 2, 3, 4]] for _ in range(20)])
    X[:, 4::8] += np.linspace(-0.6, 0.6, 10) * y[:, None]
    X[rng.random(X.shape) < 0.1] = np.nan
    X[y > 1.5, ::4] = -9999
    for target in (y, np.where(y > 0, "b", "a")):
        numbers = (target == "b") * 1.0 if target.dtype.kind == "U" else y
        screen = hsic_screen(store(X), target, nan_policy="omit")
        assert screen.n.tolist() == (X == X).sum(axis=0).tolist()
        for x, correlation, sign in zip(X.T, screen.correlation, screen.sign, strict=True):
            rows = np.flatnonzero(x == x)[dense.tame(x[x == x])]
            u, line = x[rows] - x[rows].mean(), stats.linregress(x[rows], numbers[rows])
            errors = numbers[rows] - line.intercept - line.slope * x[rows]
            sandwich = np.linalg.norm(u * errors) / (u @ u) * (1 - 2 / len(rows)) ** -0.5
            score = line.slope / max(sandwich, line.stderr) / stats.t.isf(0.025, len(rows) - 2)
            assert correlation == pytest.approx(line.rvalue, abs=1e-5)
            assert sign == np.sign(score) * (abs(score) > 1) or abs(abs(score) - 1) < 0.03
        assert set(screen.sign) == {-1, 0, 1}


def test_a_column_that_moves_only_the_spread_has_no_sign():
    rng = np.random.default_rng(14)
    draws = (rng.normal(size=(2, 500)) for _ in range(100))
    screens = [hsic_screen(x, np.exp(0.6 * x) * noise, multiscale=False) for x, noise in draws]
    assert np.mean([s.sign[0] != 0 for s in screens]) < 0.12
    assert max(s.pvalue[0] for s in screens) < 1e-3


def test_where_there_is_no_sign_and_after_covariates():
    rng, x = np.random.default_rng(10), np.linspace(-1, 1, 101)
    X = np.column_stack([x, 0 * x, x > 0, -(x**2)])
    assert hsic_screen(X, x**2, categorical=[2]).sign.tolist() == [0, 0, 0, -1]
    assert not hsic_screen(X, np.c_[x, x**3]).sign.any()
    assert not hsic_screen(X, np.arange(101) // 40).sign.any()
    age, dose = rng.normal(size=(2, 101))
    x, y = 3 * age + dose, 3 * age - dose
    assert [hsic_screen(x, y, covariates=C).sign[0] for C in (None, age)] == [1, -1]
    age, a, b = rng.normal(size=(3, 2000))
    for slope in (0.5, 30):  # under which the column is binned as it is, and as its residual
        found = hsic_screen(slope * age + a, age + a + b, covariates=age).correlation[0]
        assert found == pytest.approx(np.corrcoef(a, a + b)[0, 1], abs=0.01)


def test_to_frame():
    rng = np.random.default_rng(11)
    X = pd.DataFrame(rng.normal(size=(80, 30))).add_prefix("gene")
    screen = hsic_screen(X, rng.normal(size=80) - X["gene4"])
    frame = screen.to_frame()
    assert frame["qvalue"].idxmin() == "gene4" and frame.loc["gene4", "sign"] == -1
    np.testing.assert_array_equal(frame["qvalue"], stats.false_discovery_control(screen.pvalue))
    np.testing.assert_allclose(frame["sigma"], X.std(ddof=0))
    assert hsic_screen(X.to_numpy(), X["gene4"]).to_frame()["pvalue"].idxmin() == 4


def test_pvalues_do_not_tie_at_the_floor_of_the_permutations():
    rng, n = np.random.default_rng(12), 500
    y = np.arange(n) < 10
    X = rng.lognormal(size=(n, 600)) * (rng.random((n, 600)) < np.where(y, 0.4, 0.02)[:, None])
    screen = hsic_screen(X, y)
    floor = screen.pvalue[(screen.null == "permutation") & (screen.pvalue < 0.002)]
    assert len(set(floor)) == len(floor) > 10 and floor.min() > 0.001


def test_bad_options():
    x = np.arange(30.0)
    for y, options, error, message in [
        (x, {"sigma_y": 0}, ValueError, "sigma_y must be positive"),
        (np.repeat(["a", "b"], 15), {"sigma_y": 1}, ValueError, "sigma_y is given, but y is class"),
        (x, {"n_basis": 0}, ValueError, "n_basis must be at least 1"),
        (x, {"multiscale": "yes"}, TypeError, "multiscale must be True or False"),
        (x, {"separately": 2}, TypeError, "separately must be True or False"),
    ]:
        with pytest.raises(error, match=message):
            hsic_screen(x, y, **options)
