"""Every route gives the same answer, and each threshold is crossed through what reaches it."""

import dense
import numpy as np
import pytest
import selection_oracle as oracle
from samples import draw

import fasthsic as fh
from fasthsic._columns import prepared
from fasthsic._columns.targets import make_target
from fasthsic._gram import kernel, routes
from fasthsic._gram.routes import Route
from fasthsic._input.tables import read_table


@pytest.fixture
def plans(monkeypatch):
    """The plans that the choosers return, as they come."""
    made = []

    def watch(choose):
        def watched(*arguments):
            made.append(choose(*arguments))
            return made[-1]

        return watched

    for name in ("choose", "choose_for_target"):
        monkeypatch.setattr(routes, name, watch(getattr(routes, name)))
    return made


def related(n, columns=1):
    X = draw("normal", n, columns)
    return X, np.sin(X) * 3 / n**0.5 + draw("normal", n, columns, seed=1)


def permuted(X, Y):
    return fh.hsic_test(X, Y, null="permutation", n_resamples=19, rng=0)


CALLS = {
    "hsic": lambda X, Y: fh.hsic(X, Y, unbiased=True),
    "nhsic": fh.nhsic,
    "test": lambda X, Y: fh.hsic_test(X, Y, multiscale=False).statistic,
    "gamma": lambda X, Y: fh.hsic_test(X, Y, null="gamma").pvalue,
    "permutations": lambda X, Y: permuted(X, Y).distribution.statistics,
    "loss": lambda X, Y: fh.hsic_loss(X, Y)[1],
}


def assert_close(found, expected, tolerance=1e-8):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("columns", [1, 2])
def test_forced_routes_agree(call, columns, plans):
    X, Y = related(300, columns)
    results = []
    for route in (Route.TILES, Route.FACTORS):
        with routes.forced(route):
            results.append(CALLS[call](X, Y))
        assert plans[-1].route is route
    assert_close(*results)


@pytest.mark.parametrize(
    ("call", "columns", "n", "below", "above"),
    [
        ("hsic", 1, routes.MEASURE.least_rows_for_factors, Route.TILES, Route.FACTORS),
        ("nhsic", 1, routes.MEASURE.least_rows_for_factors, Route.TILES, Route.FACTORS),
        ("test", 1, routes.TEST.most_rows_whole + 1, Route.WHOLE, Route.TILES),
        ("test", 1, routes.TEST.least_rows_for_factors, Route.TILES, Route.FACTORS),
        ("gamma", 1, routes.TEST.least_rows_for_factors, Route.TILES, Route.FACTORS),
        ("permutations", 1, routes.TEST.most_rows_whole + 1, Route.WHOLE, Route.TILES),
        ("loss", 1, routes.GRADIENT.least_rows_for_factors, Route.TILES, Route.FACTORS),
        *(
            (call, 2, routes.MEASURE.least_rows_for_pivoting, Route.TILES, Route.FACTORS)
            for call in ("hsic", "test", "gamma", "loss")
        ),
    ],
)
def test_both_sides_of_a_threshold_of_cost(call, columns, n, below, above, plans):
    for rows, route in ((n - 1, below), (n, above)):
        X, Y = related(rows, columns)
        X, Y = (X, Y) if columns == 1 else (np.sign(X), np.sign(Y))  # of low rank
        plans.clear()
        found = CALLS[call](X, Y)
        assert (plans[0].route if plans else Route.TILES) is route  # short arrays need no plan
        with routes.forced(Route.TILES):
            assert_close(found, CALLS[call](X, Y))


@pytest.mark.parametrize("null", ["auto", "gamma", "permutation"])
@pytest.mark.parametrize("limit", ["rows", "columns"])
def test_both_sides_of_the_size_at_which_nystrom_kernels_stand_in(null, limit, monkeypatch):
    if limit == "rows":
        for job in ("TEST", "RESAMPLED_TEST", "SUMS_OF_TEST"):
            monkeypatch.setattr(routes, job, getattr(routes, job)._replace(most_rows_on_tiles=600))
    else:
        monkeypatch.setattr(routes, "MOST_ROWS_TIMES_ROOT_COLUMNS", 600 * 8**0.5)
    X, Y = related(601, 4)
    options = {"null": null, "rng": 0, "n_resamples": 199, "multiscale": False}
    exact, large = (fh.hsic_test(X[:n], Y[:n], **options) for n in (600, 601))
    assert (exact.n_basis, large.n_basis) == (None, routes.NYSTROM_RANK)
    assert large.statistic == pytest.approx(exact.statistic, rel=0.1)
    assert large.pvalue == pytest.approx(exact.pvalue, abs=0.08)
    K = dense.gram(X, dtype=float)
    assert fh.hsic_test(K, Y, kernel_x="precomputed", **options).n_basis is None


def test_both_sides_of_the_size_at_which_a_test_takes_its_bandwidth_from_a_subset():
    n = kernel.MOST_ROWS_FOR_BANDWIDTH
    X, Y = related(n + 1, 2)
    whole, subset = (fh.hsic_test(X[:rows], Y[:rows, 0]).sigma_x for rows in (n, n + 1))
    gaps = dense.distances(X[:n] / X[:n].std(axis=0), float)[np.triu_indices(n, 1)]
    assert whole == pytest.approx(np.median(gaps), 1e-12) and subset == pytest.approx(whole, 0.01)


@pytest.mark.parametrize("sigma", [7, 11])
def test_a_flat_kernel_gets_a_dense_factor(sigma, plans):
    X, Y = related(400)
    expected = dense.hsic(dense.gram(X, sigma), dense.gram(Y, 1.0))
    assert fh.hsic(X, Y, sigma, 1.0) == pytest.approx(expected, 1e-9)
    assert isinstance(plans[0].factors[0], np.ndarray) == (sigma == 11)


@pytest.mark.parametrize("shorter", [1, 0])
def test_both_sides_of_the_length_at_which_a_target_is_held_on_cells(shorter, plans):
    X = draw("normal", routes.LEAST_ROWS_FOR_TARGET_CELLS - shorter, 5)
    y = X[:, 0] + draw("normal", len(X), seed=1)[:, 0]
    expected = [fh.nhsic(x, y, x.std(), y.std()) for x in X.T]
    plans.clear()
    selection, screen = fh.hsic_lasso(X, y, "auto"), fh.hsic_screen(X, y, multiscale=False)
    assert plans[0].route is (Route.FACTORS if shorter else Route.CELLS)
    assert selection.selected.tolist() == [0] and selection.neighbors.shape == (1, 4)
    for found in (selection.relevance, fh.hsic_lasso(X, y, 1).relevance):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    np.testing.assert_allclose(screen.statistic, expected, **oracle.BINNED)


@pytest.mark.parametrize("shorter", [1, 0])
def test_both_sides_of_the_length_at_which_a_feature_is_held_on_cells(shorter):
    X = draw("lognormal", routes.LEAST_ROWS_FOR_FEATURE_CELLS - shorter, 2).cumsum(axis=1)
    expected = fh.nhsic(*X.T, *X.std(axis=0))
    assert fh.nhsic_matrix(X)[0, 1] == pytest.approx(expected, abs=1e-5)
    nearest = fh.hsic_lasso(X, X[:, 0] > 1, 1).neighbor_scores
    assert nearest[0, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("route", "columns"), [(Route.TILES, 1), (Route.TILES, 10), (Route.FACTORS, 10)]
)
def test_every_form_of_a_target_solves_the_dense_problem(route, columns, plans, monkeypatch):
    monkeypatch.setattr(prepared, "COLUMNS_A_PASS", 4)
    kinds = ("normal", "cauchy", "ties", "zeros")
    X = np.hstack([*(draw(kind, 270, 2, seed=2) for kind in kinds), np.ones((270, 2))])
    Y = draw("normal", 270, columns) + X[:, :1] + X[:, 4:5] % 2
    with routes.forced(route):
        result = fh.hsic_lasso(X, Y, 3, categorical=[4, 9])
    assert plans[0].route is route
    oracle.assert_solves(result, X, Y, {4, 9})


@pytest.mark.parametrize(("features", "route"), [(3, Route.TILES), (600, Route.FACTORS)])
def test_a_target_of_full_rank_is_factored_only_for_many_features(features, route, plans):
    X, Y = draw("normal", 400, features), draw("normal", 400, 10, seed=1)
    relevance = fh.hsic_lasso(X, Y, 1).relevance
    assert next(plan for plan in plans if plan.route in (Route.TILES, route)).route is route
    expected = fh.nhsic(X[:, 0], Y / Y.std(axis=0), X[:, 0].std(), 10**0.5)
    assert relevance[0] == pytest.approx(expected, abs=1e-5)


def test_a_screen_bounds_the_rank_of_its_target_and_keeps_its_level():
    X, Y = draw("normal", 500, 2000), draw("normal", 500, 30, seed=1)
    X[:, 0] += Y[:, 0]
    screen, selection = fh.hsic_screen(X, Y), fh.hsic_lasso(X[:, :50], Y, "auto")
    assert screen.pvalue[0] < 1e-15 and 0.035 < np.mean(screen.pvalue < 0.05) < 0.065
    exact = fh.hsic_lasso(X[:, :50], Y, 1).relevance
    np.testing.assert_allclose(selection.relevance, exact, rtol=0, atol=1e-5)
    factor = prepared.prepare(make_target(read_table(Y, "y"), "auto")[0], None).matrix
    assert factor.shape[1] == routes.TARGET_RANK
    expected = fh.nhsic(X[:, 1], factor, X[:, 1].std(), kernel_y="linear")
    np.testing.assert_allclose(screen.statistic[1], expected, **oracle.BINNED)
