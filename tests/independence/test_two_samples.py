"""mmd_test joins a test of the pooled rows with a screen of their columns."""

import dense
import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import draw

from fasthsic import hsic_screen, hsic_test, mmd_test
from fasthsic._gram.bandwidths import RUNGS
from fasthsic._nulls import ladder

A, B = draw("normal", 70, 3), draw("normal", 45, 3, seed=1) * [1, 1, 1.5]
SAMPLE = np.repeat(["A", "B"], [70, 45])


def test_it_joins_the_rungs_of_the_rows_and_the_columns():
    X = np.vstack([A, B])
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    sigmas = hsic_test(X, SAMPLE, multiscale=False).sigma_x * np.array(RUNGS[:3])
    rungs = np.array([hsic_test(X, SAMPLE, sigma).log_pvalue for sigma in sigmas])
    means = np.array(
        [dense.gram(X, s, dtype=float)[np.triu_indices(115, 1)].mean() for s in sigmas]
    )
    rows = ladder.join(rungs, np.r_[0.3, (1 - means[1:] / means[:-1]) ** 2])
    p, weights = np.exp([rows, *hsic_screen(X, SAMPLE).log_pvalue]), np.array([27, 1, 1, 1]) / 30
    result = mmd_test(A, B)
    assert result.pvalue == pytest.approx(min(each / weights[p <= each].sum() for each in p))
    assert result.n == 115 and result.columns.pvalue == pytest.approx(p[1:])
    assert mmd_test(B, A).pvalue == pytest.approx(result.pvalue)


def test_one_column_is_the_test_against_the_sample():
    assert mmd_test(A[:, 2], B[:, 2].tolist()) == hsic_test(np.r_[A[:, 2], B[:, 2]], SAMPLE)


def test_one_column_of_many_is_found_and_constants_cost_nothing():
    before, after = draw("normal", 500, 100), draw("normal", 500, 100, seed=1)
    after[:, 7] *= 2
    result = mmd_test(before, after)
    assert result.pvalue < 1e-8 and np.flatnonzero(result.columns.pvalue < 1e-4).tolist() == [7]
    padded = mmd_test(*(np.c_[sample, np.ones((500, 200))] for sample in (before, after)))
    assert padded.log_pvalue == pytest.approx(result.log_pvalue)


def test_a_new_label_is_found():
    rng = np.random.default_rng(0)
    before, after = (
        pd.DataFrame(rng.normal(size=(n, 8))).assign(site=rng.choice(list("abc"), n))
        for n in (2000, 500)
    )
    after.loc[:24, "site"] = "new"
    result = mmd_test(before, after)
    assert result.pvalue < 0.01 and result.columns.to_frame().pvalue.idxmin() == "site"


@pytest.mark.parametrize("n", [800, 1000, 3000, 10_000])
def test_one_wider_cluster_is_found_at_any_size(n):
    centres, noise = 20 * np.sign(draw("normal", 2 * n, 2)), draw("normal", 2 * n, 2, seed=1)
    noise[n:][(centres[n:] < 0).all(axis=1)] *= 2
    assert mmd_test(*np.split(centres + noise, 2)).pvalue < 1e-4


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_table_has_not_drifted_from_its_rounded_copy(wrap, dtype):
    X = np.c_[A, np.where(A[:, 0] > 0, 0.7, -0.3), np.full(70, 0.1)]
    if wrap is pl.DataFrame:
        dtype = np.float32  # its narrowest in most versions
    assert mmd_test(wrap(X), wrap(X.astype(dtype))).pvalue > 0.9


def test_only_the_coarser_column_is_rounded_and_nothing_overflows():
    first = pd.DataFrame({"coarse": np.float32(A[:, 0]), "fine": 1e9 + A[:, 1]})
    second = pd.DataFrame({"coarse": 1e300 * B[:, 0], "fine": 1e9 + 3 + B[:, 1]})
    assert (mmd_test(first, second).columns.pvalue < 1e-6).all()


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_columns_match_by_name_and_labels_by_value(library):
    first = {"x": A[:, 0], "y": A[:, 1], "site": np.where(A[:, 2] > 0, "north", "south")}
    second = {"site": np.where(B[:, 2] > 0, "south", "west"), "y": B[:, 1], "x": B[:, 0]}
    pooled = pd.concat([pd.DataFrame(first), pd.DataFrame(second)], ignore_index=True)
    result = mmd_test(library(first), library(second))
    assert result == mmd_test(pooled[:70].to_numpy(), pooled[70:].to_numpy())
    assert result.columns.names == ["x", "y", "site"]
    np.testing.assert_allclose(result.columns.log_pvalue, hsic_screen(pooled, SAMPLE).log_pvalue)
    numbers = mmd_test(library(first)[["x", "y"]], library(second)[["y", "x"]])
    assert numbers == mmd_test(A[:, :2], B[:, :2])


def test_categories_and_large_integers_keep_their_values():
    a, b = (
        pd.Series(list("ab") * 20, dtype="category"),
        pd.Series(list("bc") * 20, dtype="category"),
    )
    assert mmd_test(a, b).pvalue < 1e-3 and mmd_test(a, a[::-1]).pvalue > 0.5
    steps = np.arange(40)
    assert mmd_test(2**62 + steps, 2**62 + steps + 30) == mmd_test(steps, steps + 30)


def test_a_gap_costs_only_its_own_column():
    samples = draw("normal", 2000, 100)
    samples[1000:, 0] += 1
    samples[np.random.default_rng(1).random(samples.shape) < 0.08] = np.nan
    result = mmd_test(samples[:1000], samples[1000:], nan_policy="omit")
    assert result.pvalue < 1e-20 and result.n == 2000 and result.columns.pvalue.argmin() == 0


def test_a_column_that_one_sample_lacks_leaves_the_others_whole():
    first, second = A.copy(), B.copy()
    second[:, 1], second[:, 2] = second[:, 0], np.nan
    result, without = mmd_test(first, second, nan_policy="omit"), mmd_test(A[:, :2], second[:, :2])
    assert result.statistic == without.statistic and result.columns.pvalue[2] == 1


def test_missing_cells():
    gapped = np.vstack([B, [np.nan] * 3])
    omitted = mmd_test(A, gapped, nan_policy="omit")
    assert omitted.n == 115 and omitted.pvalue == pytest.approx(mmd_test(A, B).pvalue, rel=0.05)
    with pytest.raises(ValueError, match="B needs at least 2 rows with a value; got 1"):
        mmd_test(A, gapped[-2:], nan_policy="omit")
    with pytest.raises(ValueError, match=r"B has NaN.*row 45"):
        mmd_test(A, gapped)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (A, B[:, :2], "A has 3, B has 2"),
        (A, B[:1], "B needs at least 2 rows"),
        (pd.DataFrame(A), pd.DataFrame(B, columns=[0, 1, "z"]), "the same columns, each once"),
        (A[:, 0], ["low", "high"], "column 0 has numbers in A and text in B"),
        (pd.DataFrame({"k": ["1", "2"]}), pd.DataFrame({"k": [1, 2]}), "'k' has text in A and num"),
        (pd.Series([1, 2], dtype="category"), pd.Series(["1", "2"], dtype="category"), "same kind"),
    ],
)
def test_bad_input_is_named(first, second, message):
    with pytest.raises(ValueError, match=message):
        mmd_test(first, second)


def test_level_and_power_on_a_fine_difference():
    rng = np.random.default_rng(0)
    null = [mmd_test(rng.normal(size=80), rng.normal(size=30)).pvalue for _ in range(1000)]
    assert 0.03 < np.mean(np.less(null, 0.05)) < 0.075
    a, b = rng.normal(size=(2, 400))
    assert mmd_test(a, (4 * b).round() / 4).pvalue < 1e-4


@pytest.mark.parametrize("column", ["x", "site"])
def test_a_change_in_gaps_is_drift_only_when_they_are_kept(column):
    rng = np.random.default_rng(0)
    before, after = (
        pd.DataFrame({"x": rng.normal(size=400), "site": rng.choice(list("ab"), 400), "k": 1.0})
        for _ in range(2)
    )
    before.loc[:7, column] = after.loc[:99, column] = None
    kept, omitted = (mmd_test(before, after, nan_policy=policy) for policy in ("keep", "omit"))
    assert kept.pvalue < 1e-8 and kept.columns.to_frame().pvalue.idxmin() == column
    assert kept.null_tail(kept.statistic) < 1e-4 and omitted.pvalue > 0.05
