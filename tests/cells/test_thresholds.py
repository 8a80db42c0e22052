"""Both sides of every size at which the column engine changes its route."""

import dense
import numpy as np
import pytest
import selection_oracle as oracle
from scipy import sparse

from fasthsic import hsic_lasso, hsic_screen, nhsic_matrix
from fasthsic._native.cells.as_target import column_coordinates, column_panels
from fasthsic._native.cells.products import PANEL_WIDTH, Targets
from fasthsic._native.reading.chunks import Chunk

STORES = [np.asarray, sparse.csc_array]


def with_values(rng, n, count):
    """n rows with exactly `count` values, from 0 on."""
    return rng.permutation(np.arange(n) % count)


def assert_all_agree(X, y, task="regression", categorical=()):
    """hsic_lasso, hsic_screen and nhsic_matrix, dense and sparse, against whole matrices."""
    kernels = oracle.design(X, categorical)
    target = dense.normalise(oracle.target_kernel(y, task)).ravel()
    relevance = oracle.relevance(kernels, target, categorical)
    options = {"task": task, "categorical": list(categorical) or None}
    screens = [hsic_screen(store(X), y, **options) for store in STORES]
    np.testing.assert_allclose(screens[0].log_pvalue, screens[1].log_pvalue, rtol=1e-3, atol=1e-4)
    for store, screen in zip(STORES, screens, strict=True):
        np.testing.assert_allclose(screen.statistic, relevance, **oracle.BINNED)
        oracle.assert_optimal(hsic_lasso(store(X), y, **options), kernels, target, relevance)
        if not categorical:
            np.testing.assert_allclose(nhsic_matrix(store(X)), kernels @ kernels.T, atol=1e-5)


def quantity(rng, X):
    return np.sin(X.astype(float)).sum(axis=1) + rng.normal(size=len(X))


@pytest.mark.parametrize(("dtype", "least"), [("i1", -128), ("i1", -2), ("u1", 0), ("u1", 243)])
@pytest.mark.parametrize("n", [191, 192, 193])
def test_bytes_within_and_past_a_range_of_twelve(dtype, least, n):
    rng = np.random.default_rng(0)
    X = np.column_stack([least + with_values(rng, n, count) for count in (2, 12, 13)]).astype(dtype)
    assert_all_agree(X, quantity(rng, X))


@pytest.mark.parametrize(("outermost", "cells"), [(4.2, 12), (5.0, 13)])
@pytest.mark.parametrize("n", [399, 400])
def test_within_and_past_twelve_cells(n, outermost, cells):
    rng = np.random.default_rng(14)
    X = np.column_stack([rng.random(n), rng.normal(size=n)])
    X[:4, 0] = np.linspace(1.5, outermost, 4)
    assert np.ceil(np.ptp(X[:, 0]) / X[:, 0].std()) == cells
    assert_all_agree(X, quantity(rng, X))


@pytest.mark.parametrize("dtype", ["u1", "f8"])
@pytest.mark.parametrize("n", [15, 16, 159, 160])
def test_sixteen_rows_a_point(dtype, n):
    rng = np.random.default_rng(1)
    X = np.column_stack([1 + with_values(rng, n, n // 16 + k) for k in (2, 3)]).astype(dtype)
    assert_all_agree(X, quantity(rng, X))


@pytest.mark.parametrize("zeros", [9, 10, 16])
@pytest.mark.parametrize("n", [63, 64])
def test_dense_columns_that_are_mostly_zero_at_a_glance(n, zeros):
    rng = np.random.default_rng(15)
    X = np.column_stack([rng.normal(size=n), rng.integers(1, 4, n), -1.0 * (rng.random(n) < 0.5)])
    X[: 4 * zeros : 4] = [0, 0, -0.0]
    assert_all_agree(X, quantity(rng, X), categorical=[1])
    for code in 0, 2:
        found = Chunk(X, np.zeros(3, bool), missing_value=code).column(1)
        np.testing.assert_array_equal(found, np.where(X[:, 1] == code, np.nan, X[:, 1]))


def test_thirty_two_values():
    rng = np.random.default_rng(2)
    # With a zero, the sparse column stores one value fewer.
    X = np.column_stack([with_values(rng, 520, count) for count in (32, 33, 34)]).astype(float)
    assert_all_agree(X, quantity(rng, X))


def repeated_design(table, counts, categorical=()):
    """As `oracle.design`, for rows that are repeated `counts` times, without repeating them."""
    share, rows = counts / counts.sum(), []
    centring = np.eye(len(table)) - share
    for k, x in enumerate(table.T.astype(float)):
        if k in categorical:
            K = (x[:, None] == x) / ((x[:, None] == x) @ counts)
        else:
            K = dense.gram(x, oracle.sigma(np.repeat(x, counts)), dtype=float)
        A = centring @ K @ centring.T * np.sqrt(np.outer(share, share))
        rows.append(A.ravel() / np.linalg.norm(A))
    return np.array(rows)


def assert_repeated_rows_agree(rng, table, n, categorical=()):
    y, rows = quantity(rng, table), with_values(rng, n, len(table))
    kernels = repeated_design(table, np.bincount(rows), categorical)
    target = repeated_design(y[:, None], np.bincount(rows))[0]
    relevance = oracle.relevance(kernels, target, categorical, n)
    options = {"categorical": list(categorical) or None}
    for store in STORES:
        X = store(table[rows])
        oracle.assert_optimal(hsic_lasso(X, y[rows], **options), kernels, target, relevance)
        screen = hsic_screen(X, y[rows], **options)
        np.testing.assert_allclose(screen.statistic, relevance, **oracle.BINNED)
        if not categorical:
            np.testing.assert_allclose(nhsic_matrix(X), kernels @ kernels.T, atol=1e-5)


@pytest.mark.parametrize("n", [254 * 16 - 1, 254 * 16, 255 * 16])
def test_a_point_for_every_byte(n):
    rng = np.random.default_rng(3)
    table = np.column_stack([with_values(rng, 256, count) for count in (255, 256)])
    assert_repeated_rows_agree(rng, table.astype(np.uint8), n)


@pytest.mark.parametrize("categorical", [(), (3,)])
@pytest.mark.parametrize("n", [4_999, 5_000, 8_192, 8_193, 29_999, 30_000])
def test_long_columns(n, categorical):
    rng = np.random.default_rng(4)
    table = rng.standard_t(2, size=(150, 4))
    table[:90, 1], table[:, 2], table[:, 3] = 0, rng.integers(0, 3, 150), rng.integers(0, 20, 150)
    assert_repeated_rows_agree(rng, table, n, categorical)


@pytest.mark.parametrize("classes", [9, 10, 40])
@pytest.mark.parametrize("categorical", [(), (0, 1, 2, 3)])
def test_more_classes_than_rows_in_a_group_or_entries_in_a_column(classes, categorical):
    rng, n = np.random.default_rng(5), 130
    X = np.zeros((n, 7))
    for k, entries in enumerate([1, classes - 1, classes, classes + 1]):
        X[rng.permutation(n)[:entries], k] = 1
    for k, entries in enumerate([classes - 1, classes, n], start=4):
        X[rng.permutation(n)[:entries], k] = 5 + rng.random(entries) / 10
    assert_all_agree(X, with_values(rng, n, classes), "classification", categorical)


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize(("n", "most"), [(8, 5), (12, 6), (13, 6), (600, 300)])
def test_the_most_categories(store, n, most):
    rng = np.random.default_rng(6)
    X, y = np.column_stack([with_values(rng, n, most + k) for k in (0, 1)]), rng.normal(size=n)
    y += 3 * np.sin(X[:, 0])
    target = dense.normalise(oracle.target_kernel(y, "regression")).ravel()
    (expected,) = oracle.relevance(oracle.design(X[:, :1], [0]), target, [0])
    screen = hsic_screen(store(X[:, :1]), y, categorical=True)
    np.testing.assert_allclose(screen.statistic[0], expected, **oracle.BINNED)
    for function in (hsic_screen, hsic_lasso):
        with pytest.raises(ValueError, match=f"{most + 1} categories"):
            function(store(X), y, categorical=True)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "i1"])
@pytest.mark.parametrize(("n", "d"), [(7, 1), (8, 40), (25, 2_113)])
def test_columns_gathered_together(dtype, n, d):
    """Up to the most at once, with a last task that is short, and rows past a multiple of eight."""
    rng = np.random.default_rng(8)
    X, y = rng.normal(0, 20, size=(n, d)).astype(dtype), rng.normal(size=n)
    alone = hsic_screen(np.asfortranarray(X), y).statistic
    np.testing.assert_array_equal(hsic_screen(X, y).statistic, alone)
    np.testing.assert_array_equal(hsic_screen(X[:, ::-3], y).statistic, alone[::-3])
    relevance = hsic_lasso(X, y, 1).relevance
    np.testing.assert_allclose(alone, relevance, **oracle.BINNED)
    target = dense.normalise(oracle.target_kernel(y, "regression")).ravel()
    np.testing.assert_allclose(
        relevance[-40:], oracle.design(X[:, -40:]) @ target, rtol=0, atol=1e-5
    )


@pytest.mark.parametrize("d", [31, 32, 33])
def test_columns_taken_together(d):
    X, order = np.random.default_rng(9).normal(size=(19, d)), np.arange(d)[::-1].copy()
    np.testing.assert_array_equal(Chunk(X, np.zeros(d, bool)).take(order), X[:, order])


def mixed_chunk(rng, n):
    X = np.column_stack([rng.standard_cauchy(n), with_values(rng, n, 3), with_values(rng, n, 7)])
    return X, Chunk(X, np.array([False, False, True]))


@pytest.mark.parametrize("panels", [1, 3, 4, 5, 8, 9])
def test_panels_taken_together(panels):
    rng, n = np.random.default_rng(10), 90
    (X, chunk), G = mixed_chunk(rng, n), rng.normal(size=(n, panels * PANEL_WIDTH))
    G -= G.mean(axis=0)
    G /= np.sqrt(np.linalg.norm(G.T @ G))
    targets = Targets()
    targets.append(np.ascontiguousarray(G.reshape(n, panels, -1).transpose(1, 0, 2)))
    whole, bound, rest = (targets.compare(chunk, np.arange(3), 0, t)[:, 0] for t in (None, 0, 1))
    expected = oracle.design(X, [2]) @ (G @ G.T).ravel()
    np.testing.assert_allclose([whole, bound + rest], [expected] * 2, rtol=0, atol=1e-6)


@pytest.mark.parametrize("column", [0, 1])
def test_a_column_as_panels_and_on_cells(column):
    (X, chunk), targets = mixed_chunk(np.random.default_rng(11), 90), Targets()
    targets.append(column_panels(chunk, column, 0, 1e-7))
    targets.append(column_coordinates(chunk, column))
    kernels = oracle.design(X, [2])
    for scores in targets.compare(chunk, np.arange(3), 0).T:
        np.testing.assert_allclose(scores, kernels @ kernels[column], rtol=0, atol=1e-6)


def test_as_many_landmarks_as_features_give_the_full_kernel():
    (X, chunk), targets = mixed_chunk(np.random.default_rng(12), 90), Targets()
    targets.append(column_panels(chunk, 0, 0, 1e-7))
    kernels = oracle.design(X[:, :2])
    for n_basis in (19, 20, 21, 500):  # three evenly spaced values have 20 features
        score = targets.compare(chunk, np.array([1]), n_basis)[0, 0]
        assert score == pytest.approx(kernels[0] @ kernels[1], abs=1e-6)


@pytest.mark.parametrize("n", [7, 50, 1_000])
def test_values_spread_for_the_most_cells_and_features(n):
    rng = np.random.default_rng(13)
    table = np.zeros((min(n, 50), 2))
    table[:2, 0], table[:7, 1] = [-1, 1], np.arange(-3, 4)
    table += 1e-3 * rng.normal(size=table.shape)
    rows = np.concatenate([np.arange(len(table)), rng.integers(7, 50, n - len(table))])
    kernels = repeated_design(table, np.bincount(rows))
    np.testing.assert_allclose(nhsic_matrix(table[rows]), kernels @ kernels.T, atol=1e-5)
