"""Both sides of each size at which the tiles and the factors change their way of working."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import dense
import numpy as np
import pytest
from dense_loss import dense_loss
from samples import draw
from threadpoolctl import threadpool_limits

from fasthsic import (
    hsic,
    hsic_loss,
    hsic_test,
    joint_hsic_test,
    median_sigma,
    nhsic,
    nystrom_factor,
)
from fasthsic._gram import quantiles, routes
from fasthsic._gram.nystrom import CANDIDATES, cross_product
from fasthsic._native.nulls import permuted_sums
from fasthsic._native.tiles import distances, joint_sums, pair_sums
from fasthsic._native.tiles.gram import Gram

TILE = 128
MOST_DIRECT_COLUMNS, MOST_DIRECT_GRADIENT_COLUMNS = 40, 6
MOST_CACHED_ROWS = 27 * TILE


def exactly(value):
    return pytest.approx(value, rel=1e-10, abs=0)


def gram(X, sigma=None, kernel="gaussian"):
    return dense.gram(X, sigma, kernel, float)


def related(n, columns, y_columns=1):
    X = draw("normal", n, columns)
    return X, X[:, :1] ** 2 + draw("normal", n, y_columns, seed=1)


def fitted(X):
    """Standardised columns, and the default bandwidth of a test."""
    scores = (X - X.mean(axis=0)) / X.std(axis=0)
    gaps = dense.distances(scores, float)[np.triu_indices(len(X), 1)]
    return scores, max(np.median(gaps), np.quantile(gaps, 0.9) / 4)


def check_loss(X, Y, K, sigma_x=None, sigma_y=1.5):
    found, expected = hsic_loss(X, Y, sigma_x, sigma_y), dense_loss(K, Y, sigma_y)
    assert found[0] == exactly(expected[0])
    assert np.abs(found[1] - expected[1]).max() < 1e-10 * np.abs(expected[1]).max()


def check_every_function(X, Y):
    sigma = np.median(dense.distances(X, float))
    K, L = gram(X, sigma), gram(Y, 1.5)
    assert median_sigma(X) == exactly(sigma)
    assert hsic(X, Y, None, 1.5) == exactly(dense.hsic(K, L))
    assert nhsic(X, Y, None, 1.5, unbiased=True) == exactly(dense.nhsic(K, L, True))
    check_loss(X, Y, K)
    K, L = gram(*fitted(X)), gram(*fitted(Y))
    assert hsic_test(X, Y, null="pearson3").statistic == exactly(dense.hsic(K, L, True))
    means = K.mean(axis=0) * L.mean(axis=0) ** 2
    joint = (K * L * L).mean() + K.mean() * L.mean() ** 2 - 2 * means.mean()
    assert joint_hsic_test(X, Y, Y, null="gamma").statistic == exactly(joint)


# Two tiles a side is also the most for listed distances; three is the first to wrap around.
@pytest.mark.parametrize("n", [TILE - 1, TILE, TILE + 1, 2 * TILE, 2 * TILE + 1, 3 * TILE + 1])
@pytest.mark.parametrize("columns", [1, MOST_DIRECT_COLUMNS, MOST_DIRECT_COLUMNS + 1])
def test_edges_of_tiles_on_both_routes_to_distances(n, columns):
    assert quantiles.MOST_LISTED_ROWS == 2 * TILE
    with routes.forced(routes.Route.TILES):
        check_every_function(*related(n, columns))


@pytest.mark.parametrize("n", [TILE, TILE + 1, 2 * TILE, 2 * TILE + 1])
@pytest.mark.parametrize("route", [routes.Route.WHOLE, routes.Route.FACTORS])
@pytest.mark.parametrize("columns", [1, 2])
def test_edges_of_tiles_on_the_other_routes(n, route, columns):
    with routes.forced(route):
        check_every_function(*related(n, columns))


@pytest.mark.parametrize("n", [TILE, TILE + 1])
@pytest.mark.parametrize("columns", [MOST_DIRECT_COLUMNS, MOST_DIRECT_COLUMNS + 1])
@pytest.mark.parametrize("kernel", ["laplacian", "linear", "precomputed"])
def test_edges_of_tiles_for_the_other_kernels(n, columns, kernel):
    X, Y = related(n, columns)
    K = gram(X, kernel=kernel.replace("precomputed", "laplacian"))
    found = hsic(K if kernel == "precomputed" else X, Y, kernel_x=kernel)
    assert found == exactly(dense.hsic(K, gram(Y)))


@pytest.mark.parametrize("n", [TILE, TILE + 1, 2 * TILE + 1])
@pytest.mark.parametrize("x_columns", [1, 30])  # its row sums come before the gradient, or after
@pytest.mark.parametrize("most", [MOST_DIRECT_GRADIENT_COLUMNS, MOST_DIRECT_COLUMNS])
@pytest.mark.parametrize("more", [0, 1])
def test_gradients_with_and_without_blas(n, x_columns, most, more):
    X, Y = related(n, x_columns, most + more)
    check_loss(X, Y, gram(X, 3.0), 3.0, 5.0)


@pytest.mark.parametrize("n", [MOST_CACHED_ROWS, MOST_CACHED_ROWS + 1])
def test_distances_with_and_without_their_cache(n):
    # The oracle needs only the distinct rows, and these only in the plane that holds them.
    plane, y = related(400, 2)
    rows = np.random.default_rng(0).integers(len(y), size=n)
    X = plane @ np.linalg.qr(draw("normal", MOST_DIRECT_COLUMNS + 1, 2))[0].T
    shares, gaps = np.bincount(rows, minlength=len(y)) / n, dense.distances(plane, float)
    sigma = np.quantile(gaps, 0.5, weights=np.outer(shares, shares), method="inverted_cdf")
    K, L = gram(plane, sigma), gram(y, 1.5)
    A = K - K @ shares - (K @ shares)[:, None] + shares @ K @ shares
    W = A * L * shares * (n / (n - 1)) ** 2
    slopes = 2 * (W * (y.T - y)).sum(axis=1) / (n * 1.5**2)
    with routes.forced(routes.Route.TILES):
        assert median_sigma(X[rows]) == exactly(sigma)
        assert hsic(X[rows], y[rows], None, 1.5) == exactly(shares @ W.sum(axis=1))
        gradient = hsic_loss(X[rows], y[rows], None, 1.5)[1][:, 0]
        assert np.abs(gradient - slopes[rows]).max() < 1e-10 * np.abs(slopes).max()


def test_threads_that_share_a_gram_see_no_unfinished_cached_tile():
    X = draw("normal", 6 * TILE, 200)

    def new_gram():
        made = Gram("gaussian", X)
        made.set_bandwidth(20.0)
        made.keep_distances()
        return made

    def row_sums(shared):
        with threadpool_limits(1, "openmp"):
            return pair_sums.off_diagonal_sums(shared, shared).row_sums.tobytes()

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(2) as pool:
        expected = row_sums(new_gram())
        for _ in range(10):
            assert set(pool.map(row_sums, [new_gram()] * 2)) == {expected}


@pytest.mark.parametrize("n", [2, TILE + 1, 2 * TILE + 1, 3 * TILE + 1])
def test_distances_can_be_listed_for_any_number_of_tiles(n):
    X = draw("normal", n, 3)
    expected = dense.distances(X, float)[np.triu_indices(n, 1)] ** 2
    np.testing.assert_allclose(distances.listed(Gram("gaussian", X)), expected, rtol=1e-13)


@pytest.mark.parametrize("n", [CANDIDATES, CANDIDATES + 1])
def test_landmarks_from_all_rows_and_from_a_sample(n):
    X, Y = related(n, 3)
    F = nystrom_factor(X)
    assert np.abs(F @ F.T - dense.normalise(gram(X))).max() < 1e-10
    assert hsic(X, Y, n_basis=n) == pytest.approx(dense.hsic(gram(X), gram(Y)), rel=1e-9)


# One partial sum, two, several and the most; then with several turns for each.
@pytest.mark.parametrize(
    ("n", "rank"),
    [(1, 1), (714, 20), (1666, 20), (1667, 20), (5001, 20), (15_001, 20), (700, 1200)],
)
def test_partial_sums_miss_no_row_and_ignore_the_thread_count(n, rank):
    F, G = (np.asfortranarray(draw("ties", n, rank, seed)) for seed in (0, 1))
    assert (cross_product(F, G) == F.T @ G).all()  # sums of small integers are exact
    if rank < 100:
        results = set()
        for threads in (1, 2, 3):
            with threadpool_limits({"openmp": threads, "blas": 1}):
                results.add(cross_product(F / 7, G).tobytes())
        assert len(results) == 1


@pytest.mark.parametrize("n", [63, 64, 65, 129])
def test_one_asymmetric_entry_is_found_at_any_edge(n):
    y = draw("normal", n)
    for i, j in itertools.permutations({0, 62, n - 2, n - 1}, 2):
        K = np.eye(n)
        K[i, j] = 0.1
        with pytest.raises(ValueError, match="symmetric"):
            hsic(K, y, kernel_x="precomputed")


@pytest.mark.parametrize("n", [63, 64, 65])
@pytest.mark.parametrize("count", [15, 16, 17])
def test_permuted_sums_at_the_edges_of_their_tasks(n, count):
    orders = permuted_sums.draw_orders(n, n, 5, 0, count)
    assert (np.sort(orders) == np.arange(n)).all()
    assert (orders[-1] == permuted_sums.draw_orders(n, n, 5, count - 1, 1)).all()
    F, G = draw("normal", n, permuted_sums.LEFT_UNIT), draw("normal", n, permuted_sums.RIGHT_UNIT)
    A, B = F @ F.T, G @ G.T
    own = A.diagonal().copy(), B.diagonal().copy()
    expected = [2 * np.triu(A * B[np.ix_(order, order)], 1).sum() for order in orders]
    from_strips = np.zeros(count)
    assert permuted_sums.factor_sums(F, G, *own, orders) == pytest.approx(expected)
    for top, start in itertools.product((0, 33), repeat=2):
        left, right = A[top : top + 33], B[start : start + 33]
        permuted_sums.add_strip_sums(left, top, right, start, orders, from_strips)
    assert from_strips == pytest.approx(expected)


@pytest.mark.parametrize("variables", [2, 3, 4, 5])
@pytest.mark.parametrize("count", [3, 4, 5])
def test_joint_permuted_sums_at_the_edges_of_their_tasks(variables, count):
    n = 11
    matrices = np.array([gram(draw("normal", n, seed=seed)) for seed in range(variables)])
    orders = permuted_sums.draw_orders(n, n, 0, 1, count * (variables - 1)).reshape(count, -1, n)
    expected = []
    for each in orders:
        moved = [K[np.ix_(order, order)] for K, order in zip(matrices[1:], each, strict=True)]
        expected.append(2 * np.triu(matrices[0] * np.prod(moved, axis=0), 1).sum())
    assert joint_sums.permuted_sums(matrices, orders) == pytest.approx(expected)
