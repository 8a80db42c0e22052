"""What is refused as ambiguous and what is not, missing cells, and large integers."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from input.test_sources import STORES, counts, small_chunks  # noqa: F401
from numpy.testing import assert_allclose, assert_equal
from scipy import sparse

from fasthsic import (
    hsic,
    hsic_lasso,
    hsic_loss,
    hsic_screen,
    hsic_test,
    joint_hsic_test,
    median_sigma,
    nhsic,
    nhsic_matrix,
)
from fasthsic._input.integers import shifted
from fasthsic._input.opening import open_source, reopen, unchecked_source
from fasthsic._input.paired import read_tables
from fasthsic._input.tables import read_table
from fasthsic.compat import hsic_gam

N = 120
x = np.random.default_rng(0).normal(size=N)
DAYS = pd.Series(pd.date_range("2020-01-01", periods=N))
MARKED = ["?", *x[1:].round(4).astype(str)]
SURVIVAL = np.array(list(zip(x > 0, x**2, strict=True)), [("event", bool), ("time", float)])
AMBIGUOUS = {
    "question mark": (pd.Series(MARKED), r"numbers are mixed .*'\?'\), from row 0"),
    "limit of detection": (np.where(x < -0.7, "<0.5", (x + 1.2).round(2).astype(str)), "'<0.5'"),
    "whole numbers": ([*(np.arange(N - 1) % 30).tolist(), "n/a"], "'n/a'.*from row 119"),
    "all numbers": (x.astype(str), "most rows have a text of their own"),
    "IDs": ([f"s{k}" for k in range(N)], "text of their own .*'s0'"),
    "datetime64": (DAYS, "dates"),
    "date objects": (DAYS.dt.date, "dates"),
    "time zones": (DAYS.dt.tz_localize("UTC"), "dates"),
    "periods": (DAYS.dt.to_period("M"), "dates"),
    "durations": (list((DAYS - DAYS[0]).to_numpy()), "dates"),
    "times": ([datetime.time(k % 3) for k in range(N)], "dates"),
    "survival": (SURVIVAL, "survival record.*censoring"),
}


@pytest.mark.parametrize("kind", AMBIGUOUS)
def test_what_is_ambiguous_is_refused_on_either_side(kind):
    values, message = AMBIGUOUS[kind]
    functions = [hsic, nhsic, nhsic_matrix, hsic_test, joint_hsic_test, hsic_loss, hsic_gam]
    if "text of their own" not in message:
        functions += [hsic_screen]
    for function in functions:
        for arguments in ((values, x), (x, values)):
            if function is hsic_screen and arguments[1] is SURVIVAL:  # which it takes as y
                continue
            with pytest.raises(ValueError, match=message):
                function(*arguments)


@pytest.mark.parametrize("kind", sorted(AMBIGUOUS.keys() - {"survival"}))
def test_what_is_said_to_be_labels_is_not_judged(kind):
    values = AMBIGUOUS[kind][0]
    classes = len(set(values))
    (table,), _ = read_tables({"groups": values}, labels=["groups"])
    assert table.codes.max() + 1 == classes and not table.numbers.size
    assert nhsic(values, pd.Categorical(values), kernel_x="delta") == pytest.approx(1)
    assert read_table(pd.Categorical(values), "X").codes.max() + 1 == classes
    assert len(set(open_source(values, categorical=True).read(slice(0, 1)).column(0))) == classes


def numbers_and_marks(distinct, marks):
    return [*(str(k % distinct) for k in range(N - marks)), *["X"] * marks]


@pytest.mark.parametrize(
    ("labels", "refused"),
    [
        (numbers_and_marks(23, 5), numbers_and_marks(24, 5)),  # chromosomes
        (numbers_and_marks(30, 41), numbers_and_marks(30, 40)),
        (numbers_and_marks(30, 0), numbers_and_marks(30, 1)),  # postcodes
        ([f"s{k}" for k in range(19)], [f"s{k}" for k in range(20)]),
        ([f"s{min(k, 10)}" for k in range(20)], [f"s{min(k, 11)}" for k in range(20)]),
        (["None", "Mild", "Severe"] * 9, [0.5, "Mild", "Severe"] * 9),
    ],
)
def test_each_side_of_the_rules_for_text(labels, refused):
    assert read_tables({"X": labels})[0][0].codes.max() + 1 == len(set(labels))
    with pytest.raises(ValueError, match="text"):
        read_tables({"X": refused})


def test_one_message_lists_every_fault():
    X = pd.DataFrame({"fine": x, "dose": MARKED, "day": DAYS, "age": MARKED[::-1]})
    arguments = {"y": pd.Series(x).sort_values(), "Z": pd.DataFrame({"id": x.astype(str)})}
    for call in (
        lambda: read_tables({"X": X, **arguments}),
        lambda: read_tables(arguments, sources=[unchecked_source(X)]),
    ):
        with pytest.raises(ValueError) as caught:
            call()
        for part in ("'dose' of X", "'age' of X", "'day' of X", "'id' of Z", "X and y; y and Z"):
            assert part in str(caught.value)
        assert "fine" not in str(caught.value) and ".to_numpy()" in str(caught.value)


def test_only_the_same_unique_labels_in_another_order_are_refused():
    series = pd.Series(x)
    with pytest.raises(ValueError, match="index labels come in different orders in X and Y"):
        nhsic_matrix(series, (series**2).sort_values())
    twice = np.arange(N) // 2
    for first, second in [
        (series.index, series.index[::-1] + 1),
        (twice, twice[::-1]),
        (series.index, series.index.astype("Int64")),
        (series.index, series.index.astype(str)),
        (series.index, pd.MultiIndex.from_arrays([twice, twice])),
    ]:
        tables, _ = read_tables({"X": series.set_axis(first), "Y": series.set_axis(second)})
        assert_equal(tables[0].numbers, tables[1].numbers)


GAP = np.arange(N) == 7
CLASSES = np.where(GAP, "a", np.where(x > 0, "b", "c"))
WITH_A_GAP = {
    "NaN": np.where(GAP, np.nan, x),
    "None": np.where(GAP, None, x),
    "masked": np.ma.array(x, mask=GAP),
    "masked text": np.ma.array(CLASSES, mask=GAP),
    "Int64": pd.Series(np.arange(N), dtype="Int64").mask(GAP),
    "boolean": pd.Series(x > 0, dtype="boolean").mask(GAP),
    "text": pd.Series(CLASSES).mask(GAP),
    "category": pd.Series(CLASSES, dtype="category").mask(GAP),
    "NaT": np.where(GAP, pd.NaT, CLASSES.astype(object)),
}


@pytest.mark.parametrize("kind", WITH_A_GAP)
def test_missing_cells(kind):
    values, other = WITH_A_GAP[kind], np.column_stack([x, x])
    other[[3, 9], 1] = np.nan
    arguments = {"X": values, "Y": other}
    with pytest.raises(ValueError, match=r'row 7, column 0.* 1 of X and 2 of Y.*policy="omit"'):
        read_tables(arguments, 2, "raise")
    with pytest.raises(ValueError, match=r"fill them in$"):
        read_tables(arguments)
    (left, right), kept = read_tables(arguments, N - 3, "omit")
    assert_equal(kept, np.delete(np.arange(N), [3, 7, 9]))
    expected = read_table(values[kept], "X")
    assert_equal((left.numbers, left.codes), (expected.numbers, expected.codes))
    assert_equal(right.numbers, other[kept])
    with pytest.raises(ValueError, match=r"only 117 of 120 rows .* at least 118"):
        read_tables(arguments, N - 2, "omit")
    assert_equal(np.isnan(open_source(values).read(slice(0, 1)).column(0)), GAP)
    with pytest.raises(ValueError, match=r"X has NaN .* row 7, column 0. Missing cells: 1 of X"):
        hsic_screen(values, x)


@pytest.mark.parametrize("function", [hsic, nhsic, hsic_test, joint_hsic_test])
@pytest.mark.parametrize("kind", ["NaN", "masked", "category"])
def test_omitting_gives_the_result_of_the_complete_rows(function, kind):
    values, y = WITH_A_GAP[kind], np.where(np.arange(N) == 3, np.nan, x**2)
    kept = np.delete(np.arange(N), [3, 7])
    assert function(values, y, nan_policy="omit") == function(values[kept], y[kept])
    with pytest.raises(ValueError, match=r'Missing cells: 1 of .* and 1 of .*policy="omit"'):
        function(values, y)


def test_omitting_from_a_precomputed_kernel_and_from_a_bandwidth():
    y = WITH_A_GAP["NaN"]
    found = hsic(np.outer(x, x), y, kernel_x="precomputed", nan_policy="omit")
    assert found == pytest.approx(hsic(x[~GAP], x[~GAP], kernel_x="linear"), rel=1e-10)
    assert median_sigma(y, nan_policy="omit") == median_sigma(x[~GAP])


def test_omitting_recodes_classes_and_cuts_a_kernel_both_ways():
    kernel = np.outer(x, x)
    kernel[2] = kernel[:, 2] = kernel[4, 5] = np.nan
    arguments = {"K": kernel, "y": WITH_A_GAP["NaN"], "classes": CLASSES}
    (gram, _, classes), kept = read_tables(arguments, 2, "omit", kernels=["K"])
    assert_equal(kept, np.delete(np.arange(N), [2, 4, 5, 7]))
    assert_equal(gram.numbers, np.outer(x[kept], x[kept]))
    assert_equal(classes.codes[:, 0], x[kept] <= 0)


def test_other_rules_of_pairing():
    assert read_tables({"X": x, "Y": x}, 2, "omit")[1] is None
    for labels in ([], ["X"]):
        with pytest.raises(ValueError, match="X has infinity at row 7"):
            arguments = {"X": np.where(GAP, np.inf, x), "Y": WITH_A_GAP["NaN"]}
            read_tables(arguments, 2, "omit", labels=labels)
    with pytest.raises(ValueError, match="kernel_x must be one of"):
        hsic(x, x, kernel_x=np.eye(N))
    with pytest.raises(ValueError, match="nan_policy must be one of"):
        read_tables({"X": x}, 2, "propagate")
    with pytest.raises(ValueError, match="X has 120, y has 119"):
        read_tables({"y": x[1:]}, sources=[unchecked_source(x)])


@pytest.mark.parametrize("store", ["f4", "frame", "objects", "csr", "csc", "hdf5", "dask"])
def test_a_source_beside_tables_with_missing_cells(store, tmp_path):
    X, y = counts()
    X[[20, 30, 40], [211, 211, 3]], X[50, 9], y[[0, 77]] = np.nan, np.inf, np.nan
    stored = STORES[store](X, tmp_path)
    with pytest.raises(ValueError, match=r"row 40, column 3\. Missing cells: 3 of X"):
        hsic_lasso(stored, np.nan_to_num(y))
    opened = unchecked_source(stored)
    _, kept = read_tables({"y": y}, 3, "omit", sources=[opened])
    for source in (opened, reopen(opened.origin)):
        assert source.allows_missing and source.n == 148
        assert_equal(source.fetch(np.array([211, 3])).column(0), X[kept, 211])
        read = source.map(lambda chunk, places: chunk.column(places[0]), np.array([3]))
        assert_equal(read, [X[kept, 3]])
        with pytest.raises(ValueError, match="infinity at row 50, column 9"):
            source.refuse(9)


SMALL = np.arange(N) % 4
LARGE = {
    "int64": SMALL + 2**60,
    "negative": SMALL + np.iinfo(np.int64).min,
    "uint64": SMALL.astype(np.uint64) + np.uint64(2**64 - 4),
    "Python": [int(k) + 10**30 for k in SMALL],
    "Int64": pd.Series(SMALL + 2**60, dtype="Int64"),
    "Arrow": pd.Series(SMALL + 2**60, dtype="int64[pyarrow]"),
    "beside floats": pd.DataFrame({"a": SMALL + 2**60, "b": 0.5}),
    "rows beside floats": [[int(k) + 2**60, 0.5] for k in SMALL],
    "sparse": sparse.csr_array((SMALL + 2**60)[:, None]),
}


@pytest.mark.parametrize("kind", LARGE)
def test_large_integers(kind):
    large, target = LARGE[kind], SMALL + x
    assert nhsic(large, SMALL, kernel_x="delta", kernel_y="delta") == pytest.approx(1)
    for kernel in ("gaussian", "linear"):
        expected = hsic(SMALL, target, kernel_x=kernel)
        assert hsic(large, target, kernel_x=kernel) == pytest.approx(expected, rel=1e-10)
    for categorical in (False, True):
        expected = hsic_screen(SMALL, target, categorical=categorical).statistic[0]
        found = hsic_screen(large, target, categorical=categorical).statistic[0]
        assert found == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("store", ["fortran", "csr", "csc", "hdf5", "dask"])
def test_large_integers_among_other_columns(store, tmp_path):
    X, y = counts()
    X = X.astype(np.int64)
    X[:, 200] = np.where(np.arange(150) == 1, 7, np.where(np.arange(150) == 2, 8, 0))
    large = X.copy()
    large[:, [1, 250]] += 2**62
    large[1:3, 200] += 2**62  # two rare labels that round to one
    result = hsic_lasso(STORES[store](large, tmp_path), y, 5, categorical=[200])
    expected = hsic_lasso(X, y, 5, categorical=[200])
    assert_allclose(result.relevance, expected.relevance, atol=1e-6)
    assert_allclose(result.neighbor_scores, expected.neighbor_scores, atol=1e-5)
    assert_equal(result.selected, expected.selected)


def test_the_offset_is_reported_and_no_wild_value_moves_it():
    assert read_table([2**53, 2**53 - 1], "X").offsets is None
    table = read_table([2**53 + 1, 2**53, 2**53 + 2], "X")
    assert_equal((table.numbers[:, 0], table.offsets), ([0, -1, 1], [2.0**53]))
    assert_equal(read_table([-(2**63), 0, 1, 2, 3], "X").numbers[1:, 0], [-1, 0, 1, 2])
    kernel = np.array([[2, 1], [1, 4]]) * 2**60
    assert_equal(read_tables({"K": kernel}, kernels=["K"])[0][0].numbers, kernel)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(-(2**63), 2**63 - 2), min_size=1), st.sampled_from([np.int64, object]))
def test_shifted_integers_keep_their_order_and_their_size(starts, dtype):
    integers = sorted({start + step for start in starts for step in (0, 1)})
    floats, offset = shifted(np.array(integers, dtype))
    assert (np.diff(floats) > 0).all()
    assert_allclose(floats, [float(k - offset) for k in integers], rtol=1e-13)


def test_categorical_columns_of_nhsic_matrix():
    frame = pd.DataFrame({"code": SMALL, "x": x + SMALL})
    expected = nhsic_matrix(frame.astype({"code": "category"}))
    assert abs(expected - nhsic_matrix(frame)).max().max() > 0.01
    for categorical in (["code"], [0], [True, False]):
        assert_allclose(nhsic_matrix(frame, categorical=categorical), expected, atol=1e-12)
    assert nhsic_matrix(SMALL, SMALL * 3 % 4, categorical=True) == pytest.approx(1)
