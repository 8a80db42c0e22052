"""hsic_screen against whole matrices, full enumeration and plain permutations."""

import itertools
import pickle

import dense
import numpy as np
import pandas as pd
import pytest
import selection_oracle as oracle
from hypothesis import given, settings
from hypothesis import strategies as st
from input.test_sources import STORES, counts
from scipy import sparse, stats

from fasthsic import hsic_lasso, hsic_screen, hsic_test
from fasthsic._input import sources
from fasthsic._methods.selection import significance

CATEGORICAL = [5, 6]
TARGETS = {
    "quantity": lambda rng, n: (rng.normal(size=n), "regression"),
    "two quantities": lambda rng, n: (rng.normal(size=(n, 2)), "regression"),
    "two classes": lambda rng, n: (rng.random(n) < 0.2, "classification"),
    "many classes": lambda rng, n: (rng.integers(0, 40, n), "classification"),
    "a table of classes": lambda rng, n: (rng.permutation(n) % (n // 2 + 5), "classification"),
}


def mixed_columns(rng, n):
    return np.column_stack(
        [
            rng.normal(size=n),
            rng.standard_cauchy(n),
            rng.lognormal(size=n) * (np.arange(n) % 15 == 0),
            rng.binomial(2, 0.2, n),
            rng.poisson(5, n),
            rng.integers(0, 30, n),
            rng.integers(0, 4, n),
        ]
    )


def u_centred(K):
    return dense.u_centre(dense.normalise(K))


@pytest.mark.parametrize("target", TARGETS)
def test_statistic_is_the_relevance_of_the_binned_column(target):
    rng = np.random.default_rng(1)
    X, (y, task) = mixed_columns(rng, 150), TARGETS[target](rng, 150)
    options = {"task": task, "categorical": CATEGORICAL}
    screen, lasso = hsic_screen(X, y, **options), hsic_lasso(X, y, 1, **options)
    np.testing.assert_allclose(screen.statistic, lasso.relevance, **oracle.BINNED)
    np.testing.assert_array_equal(screen.pvalue, np.exp(screen.log_pvalue))


@pytest.mark.parametrize("strength", [0, 0.2, 0.4, 1, 100])
def test_agrees_with_hsic_test_on_the_same_kernels(strength):
    x, noise = np.random.default_rng(2).normal(size=(2, 250))
    x = (4 * x).round() / 4  # so that its values are its bins
    y = strength * x + noise
    expected = hsic_test(x, y, x.std(), y.std()).log_pvalue
    assert hsic_screen(x, y, multiscale=False).log_pvalue[0] == pytest.approx(expected, rel=0.02)


def every_table(rows, marked, n):
    """A column for each way to share `rows[v - 1]` rows of value v between two classes."""
    shares = np.array(list(itertools.product(*(range(count + 1) for count in rows))))
    shares = shares[shares.sum(axis=1) <= marked]
    X, values = np.zeros((n, len(shares)), np.int8, order="F"), 1 + np.arange(len(rows))
    for column, inside in zip(X.T, shares, strict=True):
        column[: inside.sum()] = np.repeat(values, inside)
        column[marked : marked + sum(rows) - inside.sum()] = np.repeat(values, rows - inside)
    table = np.column_stack([marked - shares.sum(axis=1), shares])
    chances = stats.multivariate_hypergeom.pmf(table, [n - sum(rows), *rows], marked)
    return X, np.arange(n) < marked, chances


@pytest.mark.parametrize("most_tables", [significance.MOST_TABLES, 0])
@pytest.mark.parametrize(
    ("rows", "marked"), [([40], 200), ([38, 2], 200), ([100], 40), ([85, 12, 3], 40)]
)
def test_genome_wide_level_by_enumeration(rows, marked, most_tables, monkeypatch):
    monkeypatch.setattr(significance, "MOST_TABLES", most_tables)
    X, y, chances = every_table(rows, marked, 2000)
    pvalue = hsic_screen(X, y).pvalue
    for level in (0.05, 1e-3, 2.5e-6, 5e-8):
        assert level / 50 < chances[pvalue <= level].sum() <= level


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 6), min_size=1, max_size=3), st.integers(3, 15), st.booleans())
def test_exact_pvalues_are_sums_over_tables(rows, marked, categorical):
    X, y, chances = every_table(rows, marked, 40)
    B = u_centred(oracle.target_kernel(y, "classification"))
    products = np.array([(u_centred(oracle.column_kernel(x, categorical)) * B).sum() for x in X.T])
    screen = hsic_screen(X, y, categorical=categorical, multiscale=False)
    exact = screen.null == "exact"
    assert exact[products.argmax()]
    for pvalue, product in zip(screen.pvalue[exact], products[exact], strict=True):
        least, most = (chances[products >= product - slack].sum() for slack in (1e-12, 2e-5))
        assert least * (1 - 1e-9) <= pvalue <= most * (1 + 1e-9)


@pytest.mark.parametrize("target", ["quantity", "many classes"])
def test_resampled_pvalues_match_plain_permutations(target, monkeypatch):
    rng, n = np.random.default_rng(3), 80
    X, (y, task) = np.zeros((n, 600)), TARGETS[target](rng, n)
    X[:6] = rng.uniform(1, 2, (6, 1))
    X = rng.permuted(X, axis=0)  # so the columns are themselves draws from one null
    B = u_centred(oracle.target_kernel(y, task))
    products = np.array([(u_centred(oracle.column_kernel(x)) * B).sum() for x in X.T])
    screen = hsic_screen(X, y, task=task, multiscale=False)
    drawn = screen.null == "permutation"
    shares = (products >= products[drawn, None] - 1e-9).mean(axis=1)
    assert drawn.sum() > 30 and np.median(screen.pvalue[drawn] / shares) == pytest.approx(
        1, abs=0.3
    )
    monkeypatch.setattr(significance, "SHUFFLED_ENTRIES", 5000)
    np.testing.assert_array_equal(
        hsic_screen(X, y, task=task, multiscale=False).pvalue, screen.pvalue
    )


@pytest.mark.parametrize("n", [4, 5, 8, 30, 300])
@pytest.mark.parametrize("target", ["quantity", "two classes"])
def test_level_on_noise(n, target):
    rng = np.random.default_rng(4)
    X = rng.standard_t(2, (n, 3000)) * (rng.random((n, 3000)) < rng.random(3000))
    y = rng.normal(size=n) if target == "quantity" else np.arange(n) % 3 == 0
    pvalue = hsic_screen(X, y).pvalue
    assert (pvalue <= 0.05).mean() < 0.062 and (pvalue <= 0.005).mean() < 0.009
    assert n < 30 or (pvalue <= 0.05).mean() > 0.03


@pytest.mark.parametrize("store", STORES)
def test_same_pvalues_from_every_store(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 80_000)
    X, y = counts()
    stored = STORES[store](X, tmp_path)
    for target in (y, y > np.quantile(y, 0.9)):
        result, expected = hsic_screen(stored, target), hsic_screen(X, target)
        np.testing.assert_allclose(result.statistic, expected.statistic, rtol=0, atol=1e-6)
        np.testing.assert_allclose(result.log_pvalue, expected.log_pvalue, rtol=1e-3, atol=1e-4)


def test_runs_on_workers_in_other_processes():
    import dask

    X, y = counts()
    with dask.config.set(scheduler="processes", num_workers=1):
        result = hsic_screen(STORES["dask"](X, None), y > 60)
    np.testing.assert_allclose(result.log_pvalue, hsic_screen(X, y > 60).log_pvalue, rtol=1e-9)


def test_units_offsets_and_row_order_do_not_matter():
    rng = np.random.default_rng(5)
    X = mixed_columns(rng, 400)
    y, order = X[:, 0] ** 2 + X[:, 3] + rng.normal(size=400), rng.permutation(400)
    moved = hsic_screen(X[order] * 1e-4 + 100, y[order] * 1e4 + 1e8)
    np.testing.assert_allclose(moved.log_pvalue, hsic_screen(X, y).log_pvalue, rtol=1e-3)


def test_log_pvalue_is_finite_and_ordered_past_underflow():
    y, noise = np.random.default_rng(6).normal(size=(2, 10_000))
    screen = hsic_screen(y[:, None] + noise[:, None] * [0, 0.1, 0.3], y)
    assert not screen.pvalue.any() and np.isfinite(screen.log_pvalue).all()
    assert (np.diff(screen.log_pvalue) > 0).all()


def test_columns_and_targets_without_evidence():
    y, lone = np.random.default_rng(7).normal(size=50), np.arange(50) == 3
    screen = hsic_screen(np.column_stack([np.full(50, 5.0), lone, y]), y)
    assert screen.statistic[0] == 0 and screen.pvalue[:2].tolist() == [1, 1]
    assert hsic_screen(np.column_stack([lone, y]), lone).pvalue.tolist() == [1, 1]


@pytest.mark.parametrize("wild", [-9999, 999_999])
def test_one_wild_value_in_each_column(wild):
    rng = np.random.default_rng(9)
    X, y = rng.normal(size=(400, 2000)), rng.normal(size=400)
    X[:, 0] += y
    X[0] = wild
    pvalue = hsic_screen(X, y).pvalue
    assert pvalue[0] < 1e-15 and 0.03 < (pvalue < 0.05).mean() < 0.065


def test_data_frame_result_prints_and_pickles(capsys):
    rng = np.random.default_rng(8)
    frame = pd.DataFrame({"age": rng.normal(size=90), "site": rng.choice(list("abc"), 90)})
    screen = hsic_screen(frame, (frame.site == "b") + rng.normal(size=90) / 2, progress=True)
    assert "2/2" in capsys.readouterr().err
    assert screen.names == ["age", "site"] and repr(screen).splitlines()[2].split()[1] == "site"
    assert repr(pickle.loads(pickle.dumps(screen))) == repr(screen)


def test_bad_input():
    X, y = counts()
    with pytest.raises(ValueError, match="X needs at least 4 rows"):
        hsic_screen(X[:3], y[:3])
    with pytest.raises(ValueError, match="y is constant"):
        hsic_screen(X, 0 * y)
    with pytest.raises(ValueError, match="like an ID"):
        hsic_screen(y, y, categorical=True)
    X[77, 211] = np.nan
    with pytest.raises(ValueError, match=r"X has NaN.* at row 77, column 211"):
        hsic_screen(sparse.csr_array(X), y)
