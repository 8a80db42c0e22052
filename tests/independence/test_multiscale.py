"""The default test joins a ladder of bandwidths."""

import dense
import numpy as np
import pandas as pd
import pytest
from samples import draw

from fasthsic import hsic, hsic_test
from fasthsic._gram import routes
from fasthsic._gram.bandwidths import RUNGS
from fasthsic._nulls import ladder
from fasthsic._system.threads import thread_limit


def standardised(V):
    return (V - V.mean(axis=0)) / V.std(axis=0)


def wavy(n, columns=1, frequency=6):
    X = standardised(draw("normal", n, columns))
    return X, standardised(
        np.sin(frequency * X) + draw("normal", n, columns, seed=1) * (n / 300) ** 0.75
    )


@pytest.mark.parametrize("frequency", [0, 6])
def test_it_joins_the_tests_of_all_pairs_of_rungs(frequency):
    X, Y = np.random.default_rng(0).uniform(size=(2, 110))
    X, Y = standardised(X), standardised(Y + np.sin(frequency * standardised(X)) / 3)
    base, result = hsic_test(X, Y, multiscale=False), hsic_test(X, Y)
    each = [hsic_test(X, Y, a * base.sigma_x, b * base.sigma_y) for a in RUNGS for b in RUNGS]
    log_pvalues = np.array([test.log_pvalue for test in each])
    weights = np.pad([[12, 2], [2, 6]], (0, 3), constant_values=1).ravel()
    weights *= [test.null != "permutation" for test in each]
    strongest = each[np.where(weights > 0, log_pvalues, 1).argmin()]
    assert result.log_pvalue == pytest.approx(ladder.join(log_pvalues, weights), rel=1e-8)
    assert result.pvalue == np.exp(result.log_pvalue) and result.null == strongest.null
    assert result.statistic == pytest.approx(strongest.statistic, rel=1e-9)
    assert (result.sigma_x, result.sigma_y) == pytest.approx((strongest.sigma_x, strongest.sigma_y))
    assert result.sigma_x == pytest.approx(result.rung[0] * base.sigma_x)
    assert result.null_tail(result.statistic) == pytest.approx(strongest.pvalue, rel=1e-6)


@pytest.mark.parametrize(("n", "columns"), [(111, 1), (400, 1), (2500, 1), (200, 2), (400, 2)])
def test_the_statistic_is_exact_on_every_route(n, columns):
    X, Y = wavy(n, columns)
    result = hsic_test(X, Y)
    expected = hsic(X, Y, result.sigma_x, result.sigma_y, unbiased=True)
    assert result.statistic == pytest.approx(expected, rel=1e-8) and result.n_basis is None
    with thread_limit(1):
        assert hsic_test(X, Y) == result


@pytest.mark.parametrize(
    "n", [routes.MOST_ROWS_UNBINNED + 1, 600, routes.MOST_ROWS_FOR_FEW_BINS + 1]
)
def test_pooling_keeps_the_evidence(n):
    X, Y = wavy(n)
    binned = hsic_test(X, Y)
    with routes.forced(routes.Route.TILES):
        exact = hsic_test(X, Y)
    assert exact.log_pvalue < -2 and binned.log_pvalue == pytest.approx(exact.log_pvalue, rel=0.2)


@pytest.mark.parametrize("options", [{"multiscale": False}, {"sigma_y": 1.0}, {"null": "spectral"}])
def test_an_option_gives_one_bandwidth(options):
    X, Y = wavy(100)
    result = hsic_test(X, Y, **options)
    assert result.rung is None and result.pvalue > 0.01 > 1e-4 > hsic_test(X, Y).pvalue
    assert result.sigma_x == pytest.approx(np.median(dense.distances(X)[np.triu_indices(100, 1)]))


def test_two_values_labels_and_rough_data_have_one_rung():
    X, Y = wavy(100)
    sparse = draw("zeros", 100), draw("zeros", 100, seed=1)
    for pair in [(X > 0, Y > 0), (X.round().astype(str), Y > 0), sparse]:
        assert hsic_test(*pair) == hsic_test(*pair, multiscale=False)
    assert hsic_test(X, Y > 0).rung == (RUNGS[3], 1)


def test_a_rough_base_is_permuted_while_the_other_rungs_count():
    rng = np.random.default_rng(0)
    pairs = [(x, x + noise) for x, noise in rng.normal(size=(60, 2, 13))]
    mixed = [
        p
        for p in pairs
        if hsic_test(*p, multiscale=False).null == "permutation" and hsic_test(*p).rung
    ]
    assert mixed and all(0 < hsic_test(*pair).pvalue < 1 for pair in mixed)


@pytest.mark.parametrize("columns_y", [1, 2])
def test_on_factors_a_narrow_rung_says_its_bins(columns_y, monkeypatch):
    monkeypatch.setattr(routes, "LEAVES", 200)
    X, Y = wavy(700, 2, 4)
    with routes.forced(routes.Route.FACTORS):
        fine = hsic_test(X, np.sin(9 * X[:, :columns_y]) + Y[:, :columns_y] / 2)
        smooth = hsic_test(X, 0.2 * X[:, :columns_y] + Y[::-1, :columns_y])
    assert fine.rung[0] < 1 and fine.n_basis == 200 and fine.pvalue < 1e-9
    assert smooth.rung[0] >= 1 and smooth.n_basis is None and smooth.pvalue < 1e-3


@pytest.mark.parametrize(
    ("n", "n_basis"),
    [
        (1000, None),
        (routes.MOST_ROWS_OF_UNBINNED_COLUMNS, None),
        (routes.MOST_ROWS_OF_UNBINNED_COLUMNS + 1, routes.LEAVES),
        (30_000, routes.LEAVES),
    ],
)
def test_two_columns_keep_their_fine_scales_at_any_size(n, n_basis):
    rng = np.random.default_rng(n)
    X = rng.uniform(-1.7, 1.7, (n, 2))
    result = hsic_test(X, np.sin(6 * X).prod(axis=1) + 0.3 * rng.normal(size=n))
    assert result.pvalue < 1e-20 and result.rung[0] < 1 / 3 and result.n_basis == n_basis


@pytest.mark.parametrize(("columns", "n_basis"), [(3, routes.LEAVES), (4, None)])
def test_bins_hold_the_wide_rungs_only_while_they_are_near_their_rows(columns, n_basis):
    X = standardised(draw("normal", routes.MOST_ROWS_OF_UNBINNED_COLUMNS + 1, columns))
    y = np.where(X[:, 0] + 10 * draw("normal", len(X), seed=1)[:, 0] > 0, "high", "low")
    result = hsic_test(X, y)
    exact = hsic(X, y, result.sigma_x, unbiased=True)
    assert result.n_basis == n_basis and result.statistic == pytest.approx(exact, rel=0.05)


def test_many_columns_keep_a_narrow_rung_past_the_size_for_tiles():
    X = draw("normal", 50_001, 10)
    result = hsic_test(X, X[:, 0] ** 2 + 10 * draw("normal", len(X), seed=1)[:, 0] > 1)
    assert result.pvalue < 1e-6 and (result.rung[0], result.n_basis) == (1 / 3, routes.NYSTROM_RANK)


@pytest.mark.parametrize("route", [routes.Route.TILES, routes.Route.TABLE])
def test_the_ladder_goes_on_into_tight_clusters(route, monkeypatch):
    monkeypatch.setattr(routes, "LEAVES", 200)
    noise, wider = draw("normal", 600, 2), np.arange(600) % 2 == 0
    X = 300 * np.sign(draw("normal", 600, 2, seed=1)) + noise * (1 + wider[:, None])
    with routes.forced(route):
        result = hsic_test(X, wider, serial=False)
    assert result.pvalue < 1e-6 and result.rung[0] < RUNGS[-1] / 3


@pytest.mark.parametrize("n", [3000, 60_000])
@pytest.mark.parametrize("distinct", [routes.NYSTROM_RANK, routes.NYSTROM_RANK + 1])
def test_a_lattice_beside_a_binned_column_is_exact_while_a_factor_can_be(n, distinct):
    rng = np.random.default_rng(0)
    X = np.column_stack(np.divmod(rng.integers(distinct, size=n), 10))
    result = hsic_test(X, X.sum(axis=1) % 2 + n**0.5 / 30 * rng.normal(size=n))
    stands_in = distinct > routes.NYSTROM_RANK and n > routes.MOST_ROWS_OF_UNBINNED_COLUMNS
    assert result.pvalue < 1e-4 and (result.n_basis is not None) == stands_in


def test_labels_are_binned_with_the_numbers(monkeypatch):
    monkeypatch.setattr(routes, "LEAVES", 200)
    X, Y = wavy(600)
    site = np.arange(600) % 3
    frame, y = pd.DataFrame({"x": X[:, 0], "site": site.astype(str)}), Y[:, 0] * (site - 1)
    exact = hsic_test(frame, y, serial=False)
    with routes.forced(routes.Route.TABLE):
        binned = hsic_test(frame, y, serial=False)
    assert binned.n_basis == 200 and binned.log_pvalue == pytest.approx(exact.log_pvalue, rel=0.2)


def test_power_on_a_sine_a_spiral_and_a_weak_line():
    rng = np.random.default_rng(0)

    def power(model, draws):
        return np.mean(
            [hsic_test(*model(*rng.normal(size=(3, 100)))).pvalue < 0.05 for _ in range(draws)]
        )

    def spiral(a, b, c):
        t = rng.uniform(0, 5, 100)
        return t * np.cos(np.pi * t), t * np.sin(np.pi * t) + 0.4 * a

    assert power(lambda x, a, b: (x, np.sin(4 * x) + 0.2 * a), 100) >= 0.9
    assert power(spiral, 100) >= 0.9
    assert power(lambda x, a, b: (x, 0.3 * x + a), 600) >= 0.65
