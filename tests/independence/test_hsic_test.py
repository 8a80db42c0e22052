"""hsic_test as a user meets it: its rule, its inputs, and its level and power."""

import math
import pickle
import tracemalloc

import dense
import numpy as np
import pandas as pd
import pytest
from samples import DRAWS, draw

from fasthsic import hsic, hsic_test
from fasthsic._gram import routes
from fasthsic._system.threads import thread_limit

NULLS = ["auto", "pearson3", "spectral", "gamma", "permutation"]


def related(n, columns=1, strength=0.3, kind="normal"):
    X = draw(kind, n, columns)
    return X, strength * np.sin(X) + draw(kind, n, columns, seed=1)


@pytest.mark.parametrize(
    ("data", "null"),
    [
        (related(200, strength=0), "pearson3"),
        (related(200, strength=1), "spectral"),
        (related(6), "exact"),
        ([V > 0 for V in related(200)], "exact"),
        (related(200, strength=0, kind="zeros"), "permutation"),
        (related(200, strength=100, kind="zeros"), "spectral"),
        ((draw("ties", 40) > 1, draw("ties", 40, seed=1) % 3), "permutation"),
        ([(V > 0) + 1e-3 * V for V in related(60, strength=0)], "permutation"),
    ],
)
def test_auto_chooses_by_its_rule_and_is_deterministic(data, null):
    result, joined = hsic_test(*data, multiscale=False), hsic_test(*data)
    assert result.null == null and result == hsic_test(*data, multiscale=False)
    assert joined == hsic_test(*data) == pickle.loads(pickle.dumps(joined))
    assert result.null_tail(result.statistic) == pytest.approx(result.pvalue)
    grid = np.linspace(-3, 3, 200) * abs(result.statistic)
    assert (np.diff(result.null_tail(grid)) <= 0).all()


@pytest.mark.parametrize("name", [*dense.RADIAL, "linear", "delta", "precomputed"])
@pytest.mark.parametrize("n", [60, 500])
def test_nulls_agree_for_every_kernel(name, n):
    X, Y = related(n, 2, strength=2 / n**0.5)
    X = {"delta": np.round(X[:, 0]), "precomputed": dense.gram(X, 1.0, dtype=float)}.get(name, X)
    options = {"sigma_y": 1.0, "kernel_x": name}
    if name in dense.RADIAL:
        options["sigma_x"] = 1.5
    p = hsic_test(X, Y, **options, null="permutation", n_resamples=3999, rng=0).pvalue
    for null in ["auto", "pearson3", "spectral"]:
        result = hsic_test(X, Y, **options, null=null)
        assert result.statistic == pytest.approx(hsic(X, Y, **options, unbiased=True), rel=1e-9)
        assert result.pvalue == pytest.approx(p, abs=4 * math.sqrt(p * (1 - p) / 999))


def test_default_bandwidth_is_that_of_standardised_columns():
    for n, tolerance in [(300, 1e-12), (2500, 0.01)]:
        X = draw("lognormal", n, 3) * [1, 1e4, 1e-3]
        gaps = dense.distances(X / X.std(axis=0), float)[np.triu_indices(n, 1)]
        expected = max(np.median(gaps), np.quantile(gaps, 0.9) / 4)
        assert hsic_test(X, X[:, 0], multiscale=False).sigma_x == pytest.approx(
            expected, rel=tolerance
        )


@pytest.mark.parametrize("kind", ["normal", "cauchy", "ties", "zeros"])
@pytest.mark.parametrize(("n", "columns"), [(40, 1), (40, 3), (600, 1), (2100, 3)])
def test_units_offsets_and_row_order_change_nothing(kind, n, columns):
    X, Y = related(n, columns, 1 / n**0.5, kind)
    expected, order = hsic_test(X, Y).log_pvalue, np.random.default_rng(0).permutation(n)
    units = np.geomspace(1e-4, 1e4, columns)
    assert hsic_test(X * units, Y / units).log_pvalue == pytest.approx(expected, abs=1e-6)
    assert hsic_test(X + 1e8, Y).log_pvalue == pytest.approx(expected, abs=1e-4)
    assert hsic_test(X[order], Y[order]).log_pvalue == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("null", NULLS)
@pytest.mark.parametrize("n", [30, 500])
def test_a_constant_is_no_evidence(null, n):
    result = hsic_test(np.full(n, 5.0), draw("normal", n), null=null)
    assert (result.statistic, result.pvalue, result.log_pvalue) == (0, 1, 0)


@pytest.mark.parametrize("n", [5, 30, 500])
@pytest.mark.parametrize("columns", [1, 4])
def test_one_odd_row_or_all_distinct_labels_are_no_evidence(n, columns):
    Y = draw("normal", n, columns)
    for X in (np.arange(n) == 2, pd.Categorical(np.arange(n))):
        assert hsic_test(X, Y).pvalue == hsic_test(X, Y > 0).pvalue == 1


@pytest.mark.parametrize("null", NULLS[:3])
def test_log_pvalue_is_finite_and_ordered_past_underflow(null):
    x, noise = draw("normal", 6000), draw("normal", 6000, seed=1)
    results = [hsic_test(x, x + size * noise, null=null) for size in (0.5, 0.2, 0)]
    assert results[0].pvalue == 0
    assert results[0].log_pvalue > results[1].log_pvalue > results[2].log_pvalue > -math.inf
    # Gamma's variance grows with the dependence, so it is finite but has no such order.
    assert -math.inf < hsic_test(x, x, null="gamma").log_pvalue < -745


@pytest.mark.parametrize(("n", "columns"), [(50, 1), (900, 1), (400, 5)])
def test_permutations_follow_rng_alone(n, columns):
    X, Y = related(n, columns, 0.05)
    before = np.random.get_state()[1].copy()

    def statistics(threads, rng):
        with thread_limit(threads):
            return hsic_test(X, Y, null="permutation", rng=rng).distribution.statistics

    first = statistics(1, 3)
    assert len(first) == 999 and (first != statistics(1, 4)).any()
    np.testing.assert_array_equal(first, statistics(2, np.random.default_rng(3)))
    np.testing.assert_array_equal(before, np.random.get_state()[1])
    assert hsic_test(X, X, null="permutation", n_resamples=99).pvalue == 0.01


def test_progress_counts_permutations(capsys):
    hsic_test(*related(50), null="permutation", n_resamples=123, progress=True)
    assert "123/123" in capsys.readouterr().err


def test_dtypes_frames_and_labels():
    X, Y = draw("ties", 80, 2) * 40, draw("normal", 80)
    expected = hsic_test(X, Y)
    for same in (X.astype(np.int8), X.astype(np.float32), pd.DataFrame(X), X.tolist()):
        assert hsic_test(same, Y[:, 0]) == expected
    labels = X[:, 0].astype(str)
    assert hsic_test(labels, Y).sigma_x is None
    assert hsic_test(pd.DataFrame({"label": labels, "y": Y[:, 0]}), Y).pvalue < 1e-6


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"X": [1, 2, 3], "Y": [1, 2, 3]}, ValueError, "X needs at least 4 rows"),
        ({"X": range(5), "Y": range(5), "null": "gamma"}, ValueError, "at least 6 rows"),
        ({"Y": np.append(np.ones(9), np.nan)}, ValueError, "Y has NaN.*row 9"),
        ({"Y": range(9)}, ValueError, "X has 10, Y has 9"),
        ({"null": "normal"}, ValueError, "null must be one of"),
        ({"n_resamples": 0}, ValueError, "n_resamples"),
        ({"n_resamples": 10**14, "null": "permutation"}, MemoryError, "n_resamples"),
        ({"n_basis": 1.5}, TypeError, "n_basis"),
        ({"rng": "seed"}, TypeError, "rng must be"),
        ({"sigma_y": -1}, ValueError, "sigma_y"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        hsic_test(**{"X": np.arange(10), "Y": np.arange(10) ** 2, **options})


@pytest.mark.parametrize(("columns", "n_basis"), [(1, None), (6, 100)])
@pytest.mark.parametrize(("multiscale", "row_bytes"), [(False, 3000), (True, 5500)])
def test_many_rows_take_linear_memory_and_say_how(columns, n_basis, multiscale, row_bytes):
    n = routes.TEST.most_rows_on_tiles + 1
    X, Y = related(n, columns, 0.1)
    tracemalloc.start()
    result = hsic_test(X, Y, multiscale=multiscale)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.n_basis == n_basis and result.pvalue < 1e-6 and peak < row_bytes * n


@pytest.mark.parametrize("kind", [*list(DRAWS)[:5], "columns", "binary", "nystrom"])
def test_level(kind):
    """Of 1,500 true nulls at n = 40, the share rejected is within four standard errors."""
    shape = (1500, 2, 40, 5 if kind in ("columns", "nystrom") else 1)
    data = DRAWS.get(kind, DRAWS["normal"])(np.random.default_rng(0), shape)
    data = data > 0 if kind == "binary" else data
    n_basis = 3 if kind == "nystrom" else None
    p = np.array([hsic_test(X, Y, n_basis=n_basis).pvalue for X, Y in data])
    assert (0 if kind in ("zeros", "binary") else 0.0275) < np.mean(p <= 0.05) < 0.0725
    assert np.mean(p <= 0.005) < 0.0123


def test_power_is_the_permutation_tests_and_has_no_dip_with_zeros():
    rng = np.random.default_rng(0)
    for zeros in (0.5, 0.7, 0.9):
        x = rng.lognormal(size=(100, 200)) * (rng.random((100, 200)) > zeros)
        pairs = list(zip(x, np.sign(x) + rng.normal(size=x.shape), strict=True))
        auto, permuted = (
            np.mean(
                [
                    hsic_test(*pair, null=null, rng=0, multiscale=False).pvalue <= 0.05
                    for pair in pairs
                ]
            )
            for null in ("auto", "permutation")
        )
        assert auto > 0.85 and abs(auto - permuted) <= 0.02
