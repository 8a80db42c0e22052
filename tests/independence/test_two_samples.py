"""mmd_test is hsic_test on the pooled rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import draw

from fasthsic import hsic_test, mmd_test

A, B = draw("normal", 70, 3), draw("normal", 45, 3, seed=1) * [1, 1, 1.5]
SAMPLE = np.repeat(["A", "B"], [70, 45])


def test_it_is_the_test_of_the_pooled_rows_against_their_sample():
    assert mmd_test(A, B) == hsic_test(np.vstack([A, B]), SAMPLE)
    assert mmd_test(A[:, 2], B[:, 2].tolist()) == hsic_test(np.r_[A[:, 2], B[:, 2]], SAMPLE)
    assert mmd_test(B, A).pvalue == pytest.approx(mmd_test(A, B).pvalue)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_columns_match_by_name_and_labels_by_value(library):
    first = {"x": A[:, 0], "y": A[:, 1], "site": np.where(A[:, 2] > 0, "north", "south")}
    second = {"site": np.where(B[:, 2] > 0, "south", "west"), "y": B[:, 1], "x": B[:, 0]}
    pooled = pd.concat([pd.DataFrame(first), pd.DataFrame(second)], ignore_index=True)
    assert mmd_test(library(first), library(second)) == hsic_test(pooled, SAMPLE)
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


def test_missing_cells():
    gapped = np.vstack([B, [np.nan, 0, 0]])
    assert mmd_test(A, gapped, nan_policy="omit") == mmd_test(A, B)
    with pytest.raises(ValueError, match=r"B has NaN.*row 45"):
        mmd_test(A, gapped)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (A, B[:, :2], "A has 3, B has 2"),
        (A, B[:1], "B needs at least 2 rows"),
        (pd.DataFrame(A), pd.DataFrame(B, columns=[0, 1, "z"]), "the same columns, each once"),
        (A[:, 0], ["low", "high"], "A and B"),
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
