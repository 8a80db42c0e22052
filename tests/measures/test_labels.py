"""Tables with several columns of labels, against the definition and for their power."""

import dense
import numpy as np
import pandas as pd
import pytest

import fasthsic as fh
from fasthsic._gram import routes
from fasthsic._gram.routes import Route


def table(n, numbers, labels, classes=4, seed=0):
    rng = np.random.default_rng(seed)
    values, codes = rng.normal(size=(n, numbers)), rng.integers(classes, size=(n, labels))
    parts = pd.DataFrame(values), pd.DataFrame(codes).astype("category")
    return pd.concat(parts, axis=1), values, codes


def mismatches(codes):
    return (codes[:, None] != codes).sum(axis=2)


@pytest.mark.parametrize("n", [30, 300])
@pytest.mark.parametrize(("numbers", "labels"), [(0, 2), (0, 9), (1, 1), (2, 3), (45, 2)])
def test_a_mismatch_multiplies_the_kernel(n, numbers, labels):
    X, values, codes = table(n, numbers, labels)
    y = codes[:, 0] + np.sin(np.arange(n))
    K = (dense.gram(values) if numbers else 1) * (1 - 1 / labels) ** (2 * mismatches(codes))
    for route in (Route.TILES, Route.FACTORS):
        with routes.forced(route):
            assert fh.nhsic(X, y) == pytest.approx(dense.nhsic(K, dense.gram(y)), rel=1e-8)
    assert fh.hsic_loss(X, y)[0] == pytest.approx(dense.hsic(K, dense.gram(y)), rel=1e-8)


def test_the_laplacian_kernel_takes_the_same_distance():
    X, values, codes = table(150, 2, 3)
    squares = (dense.distances(values) / 2) ** 2 - 4 * np.log(2 / 3) * mismatches(codes)
    expected = dense.hsic(np.exp(-np.sqrt(squares)), dense.gram(values[:, 0]))
    assert fh.hsic(X, values[:, 0], 2, kernel_x="laplacian") == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("numbers", "labels"), [(1, 1), (3, 5)])
def test_in_a_test_all_columns_share_the_bandwidth(numbers, labels):
    X, values, codes = table(150, numbers, labels)
    columns, y = numbers + labels, pd.Categorical(codes[:, 0])
    result, alone = (fh.hsic_test(V, y, null="pearson3") for V in (X, values))
    assert result.sigma_x == pytest.approx(alone.sigma_x * (columns / numbers) ** 0.5)
    K = dense.gram(values / values.std(axis=0), result.sigma_x)
    K *= (1 - 1 / columns) ** (2 * mismatches(codes))
    expected = dense.hsic(K, dense.gram(codes[:, 0], kernel="delta"), unbiased=True)
    assert result.statistic == pytest.approx(expected, rel=1e-9)


def test_constant_columns_and_the_names_of_classes_change_nothing():
    X, values, codes = table(100, 1, 3)
    renamed = pd.DataFrame((3 - codes).astype(str)).assign(v=values[:, 0], same="a", one=1.0)
    for function in (fh.hsic, lambda *pair: fh.hsic_test(*pair).statistic):
        assert function(renamed, values**2) == pytest.approx(function(X, values**2), rel=1e-10)
    lone = renamed[[0, "same"]]
    assert fh.hsic(lone, values) == fh.hsic(lone[0], values, kernel_x="delta")


def test_the_delta_kernel_still_takes_each_distinct_row_as_a_class():
    X, _, codes = table(100, 0, 2)
    assert fh.nhsic(X, codes @ [1, 4], kernel_x="delta", kernel_y="delta") == pytest.approx(1)


@pytest.mark.parametrize("test", [fh.hsic_test, fh.joint_hsic_test])
def test_a_table_depends_on_each_of_its_columns(test):
    X, values, codes = table(400, 1, 8, classes=5)
    assert test(X, values).pvalue < 1e-10
    assert test(X, codes[:, 3]).pvalue < 1e-10
    assert test(X.iloc[:, 1:], codes[:, 3]).pvalue < 1e-10


def test_the_level_holds():
    draws = (table(60, 1, 8, seed=seed)[0] for seed in range(100))
    noise = np.random.default_rng(100).normal(size=(100, 60))
    pvalues = np.array([fh.hsic_test(X, y).pvalue for X, y in zip(draws, noise, strict=True)])
    assert (pvalues < 0.05).sum() <= 10 and (pvalues < 0.5).sum() >= 35
