"""The parts of the regression on other variables, against whole matrices."""

import numpy as np
import pytest
from scipy.interpolate import BSpline

from fasthsic._native.smoothing.designs import Design
from fasthsic._native.smoothing.haar import haar_scores
from fasthsic._native.smoothing.trees import boosted_nodes
from fasthsic._smoothing import terms
from fasthsic._smoothing.expansion import Features
from fasthsic._smoothing.fit import AugmentedFit, Candidates, Fit
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.ridge import Ridge, likeliest


def gaussian(left, right):
    return np.exp(-np.square(left[:, :, None] - right[:, None]).sum(axis=0) / 2)


def terms_and_matrix(rng, n):
    points, lines, weights = rng.normal(size=(3, n)), rng.normal(size=(2, n)), rng.normal(size=n)
    codes, flags = np.arange(n) % 4 - 1, rng.random((2, n)) < 0.4
    weights = weights.astype(np.float32)
    splines = terms.splines(2 * rng.random((1, n)), 0.3)
    parts = [
        splines,
        terms.dummies(codes, 2.0, weights),
        terms.lines(lines, 0.5),
        terms.gaussians(points, points.T[:9], terms.kernel_matrix(points.T[:9])),
        terms.indicators(np.packbits(flags, axis=1, bitorder="little"), 1e-4),
    ]
    sparse = written_out(splines), weights * (codes == np.arange(3)[:, None])
    return parts, np.vstack([*sparse, lines, gaussian(points[:, :9], points), flags])


def written_out(term):
    return ((term.codes == np.arange(term.size)[:, None, None]) * term.rows).sum(1, np.float64)


def test_splines_are_the_products_that_reach_a_point():
    points = np.random.default_rng(0).random((2, 30)) * [[9], [6]]
    spline = BSpline.basis_element(np.arange(-3, 2), extrapolate=False)
    across, up = np.nan_to_num(spline(points[:, None] - np.arange(12)[:, None]))
    products = (across[:, None] * up).reshape(-1, 30)
    found = written_out(terms.splines(points, 1.0))
    np.testing.assert_allclose(found, products[products.any(axis=1)], atol=1e-6)


@pytest.mark.parametrize("n", [11, 128, 3001])
def test_design(n):
    rng = np.random.default_rng(0)
    parts, B = terms_and_matrix(rng, n)
    design, targets, groups = Design(parts, n), rng.normal(size=(4, n)), np.arange(n) % 5
    np.testing.assert_allclose(design.matrix(), B[8:], atol=1e-13)
    cross, gram = design.products(targets, True)
    np.testing.assert_allclose(cross, targets @ B.T, atol=1e-10)
    np.testing.assert_allclose(np.triu(gram), np.triu(B @ B.T), atol=1e-9)
    np.testing.assert_allclose(design.predict(cross), cross @ B, 1e-10, 1e-9)
    sums = design.group_sums(groups, 5)
    np.testing.assert_allclose(sums, np.eye(5)[groups].T @ B.T, atol=1e-10)
    lower = np.asfortranarray(np.tril(rng.normal(size=gram.shape)))
    expected = np.square(lower @ B + sums[groups].T).sum(axis=0)
    np.testing.assert_allclose(design.squared_norms(lower, groups, sums), expected, 1e-10)


@pytest.mark.parametrize(("count", "penalty"), [(1, 0.0), (7, 0.0), (7, 3.0)])
@pytest.mark.parametrize("n", [60, 600])
def test_a_fit_is_the_ridge_regression_with_the_groups_written_out(n, count, penalty):
    rng = np.random.default_rng(0)
    parts, B = terms_and_matrix(rng, n)
    targets, codes = rng.normal(size=(2, n)), np.arange(n) % count
    fit = Fit(targets, Groups(codes, penalty), parts[2:4], [0.1], [parts[4], *parts[:2]])
    whole, size = np.vstack([B, np.eye(count)[codes].T]), len(B)
    penalties = np.diag(np.full(size + count, penalty))
    penalties[:size, :size] = terms.penalty_of(parts)
    penalties[8:19, 8:19] *= 0.1
    hat = whole.T @ np.linalg.solve(whole @ whole.T + penalties, whole)
    np.testing.assert_allclose(fit.left, targets - targets @ hat, atol=1e-8)
    np.testing.assert_allclose(fit.residuals(targets**2), targets**2 - targets**2 @ hat, atol=1e-8)
    if n == 60:
        np.testing.assert_allclose(fit.leverage, hat.diagonal(), atol=1e-8)
    else:  # with many rows to a function they are taken as equal, and what matters is their mean
        assert fit.leverage.sum() == pytest.approx(hat.trace())


@pytest.mark.parametrize("count", [1, 7])
def test_an_augmented_fit_is_the_fit_with_one_more_term(count):
    rng = np.random.default_rng(0)
    parts, groups = terms_and_matrix(rng, 60)[0], Groups(np.arange(60) % count, 0.5)
    targets, more = rng.normal(size=(2, 2, 60))
    more = np.vstack([more, more[0], np.ones(60)])  # a net may repeat another, or be constant
    found = AugmentedFit(Fit(targets, groups, parts[2:4], [0.1], parts[:2]), more, 0.3)
    expected = Fit(targets, groups, parts[2:4], [0.1], [*parts[:2], terms.lines(more, 0.3)])
    np.testing.assert_allclose(found.left, expected.left, atol=1e-8)
    np.testing.assert_allclose(found.leverage, expected.leverage, atol=1e-8)
    np.testing.assert_allclose(found.residuals(more**2), expected.residuals(more**2), atol=1e-8)


@pytest.mark.parametrize(("least_rows", "kept"), [(0.0, [1, 2]), (2.0, [1])])
def test_a_fit_keeps_the_candidates_that_gain(least_rows, kept):
    points, noise = np.random.default_rng(0).normal(size=(2, 1, 300))
    flags = np.arange(300) % np.array([[2], [3], [300]]) == 0
    indicators = terms.indicators(np.packbits(flags, axis=1, bitorder="little"), 1e-4)
    target = noise + 2 * flags[1] + 9 * flags[2]
    smooth, candidates = [terms.lines(points, 1e-3)], Candidates(indicators, 16.0, least_rows)
    fit = Fit(target, Groups.single(300), smooth, [1.0], (), candidates)
    assert [term.rows.tolist() for term in fit.chosen] == [indicators.rows[kept].tolist()]
    np.testing.assert_allclose(
        fit.left, Fit(target, fit.groups, smooth, [1.0], fit.chosen).left, atol=1e-9
    )


def test_landmarks_cover_the_points_and_factor_their_kernel():
    points = np.random.default_rng(0).uniform(-1, 1, (2, 200))
    landmarks = terms.cover(points, np.arange(200), 100, 0.3)
    distances = np.linalg.norm(points.T[:, None] - landmarks, axis=2).min(axis=1)
    assert len(landmarks) < 40 and distances.max() <= 0.3
    factor = terms.gaussian_factor(points, np.arange(200), 100, 0.3)
    np.testing.assert_allclose(factor.T @ factor, gaussian(points, points), atol=1e-3)


def test_the_ridge_maximises_the_gaussian_process_likelihood():
    rng = np.random.default_rng(0)
    B, ridges = rng.normal(size=(8, 60)), 10.0 ** np.arange(3, -4, -1)
    targets = rng.normal(size=(2, 8)) * [[0.2], [5]] @ B + rng.normal(size=(2, 60))
    found = likeliest(B @ B.T, np.eye(8), targets @ B.T, (targets**2).sum(axis=1), 60, ridges)
    covariances = [np.eye(60) + B.T @ B / value for value in ridges]
    for t, solution, best, cost, _ in zip(targets, *found, strict=True):
        dense = [
            60 * np.log(t @ np.linalg.solve(C, t)) + np.linalg.slogdet(C)[1] for C in covariances
        ]
        assert (best, cost) == (ridges[np.argmin(dense)], pytest.approx(min(dense)))
        np.testing.assert_allclose(solution, np.linalg.solve(B @ B.T + best * np.eye(8), B @ t))


@pytest.mark.parametrize("weighted", [False, True])
def test_stored_features_have_the_gaussian_process_likelihood(weighted):
    rng = np.random.default_rng(0)
    F, precisions = (
        rng.normal(size=(60, 8)) + 3,
        rng.uniform(0.2, 2, 60) if weighted else np.ones(60),
    )
    precisions /= precisions.mean()
    y = F @ rng.normal(size=8) + rng.normal(size=60)
    F0, y = (((a - np.average(a, 0, precisions)).T * precisions**0.5).T for a in (F, y))

    def deviance(alpha):
        C = np.eye(60) + F0 @ F0.T / alpha
        return 59 * np.log(y @ np.linalg.solve(C, y)) + np.linalg.slogdet(C)[1]

    features = Features(F, precisions if weighted else None)
    assert features.likeliest(y, 3.0) == pytest.approx((deviance(3.0), 3.0))
    least, alpha = features.likeliest(y, None)
    assert least == pytest.approx(deviance(alpha))
    assert least < min(map(deviance, np.logspace(-3, 3, 61))) + 0.2


def test_a_failure_of_lapack_is_raised():
    with pytest.raises(np.linalg.LinAlgError, match="info = 2"):
        Ridge(np.diag([1.0, -1.0]))


def test_trees_find_a_product_of_thresholds_and_nothing_in_noise():
    rng = np.random.default_rng(0)
    columns, noise = rng.normal(size=(4, 500)), rng.normal(size=500)
    box = (columns[0] > 0.3) & (columns[2] < 0.5) & (columns[3] > -1)
    nodes = boosted_nodes(columns, columns.argsort(), 10 * box + noise, 4, 24.0, 2.0)
    indicators = np.unpackbits(nodes, 1, 500, "little")
    assert (indicators != box).sum(axis=1).min() <= 2  # greedy thresholds may be a row or so out
    assert not len(boosted_nodes(columns, columns.argsort(), noise, 4, 24.0, 2.0))


def test_a_tree_starts_with_the_split_of_least_squares():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(3, 200)).round(1)
    target = columns[1] + rng.normal(size=200)
    splits = [row > value for row in columns for value in np.unique(row)[:-1]]
    best = min(splits, key=lambda s: target[s].var() * s.sum() + target[~s].var() * (~s).sum())
    nodes = boosted_nodes(columns, columns.argsort(), target, 1, 8.0, 0.0)
    np.testing.assert_array_equal(np.unpackbits(nodes[0], count=200, bitorder="little"), best)


def test_haar_scores_against_their_definition():
    rng = np.random.default_rng(0)
    bins, residual = rng.integers(64, size=(2, 300), dtype=np.int32), rng.normal(size=300)
    scores = haar_scores(residual, bins, np.array([[0, 0], [0, 1]]), 6)
    top = [np.unpackbits(row.astype(np.uint8)[:, None], axis=1)[:, 2:] for row in bins]
    for found, bits in zip(scores, [top[0], np.stack(top, 2).reshape(300, -1)], strict=True):
        for level in range(6):
            cells, squares = bits[:, :level] @ 2 ** np.arange(level), []
            for cell in np.unique(cells):
                a, b = (residual[(cells == cell) & (bits[:, level] == side)] for side in (0, 1))
                if len(a) and len(b):
                    squares.append((a.mean() - b.mean()) ** 2 / (1 / len(a) + 1 / len(b)))
            count = len(squares)
            assert found[level] == pytest.approx((sum(squares) - count) / np.sqrt(2 * count + 16))
