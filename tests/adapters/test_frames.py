"""The estimators keep a frame's names and types, whichever library holds it."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn import config_context
from sklearn.impute import SimpleImputer

from fasthsic.sklearn import HSICLassoSelector, HSICRegressor, HSICSelector

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "dose": rng.normal(size=200),
        "flag": rng.random(200) < 0.5,
        "site": pd.Categorical(rng.choice(["north", "south"], 200)),
        "age": rng.integers(20, 80, 200),
    }
)
Y = (FRAME["dose"] + FRAME["age"] / 20).to_numpy()
BY_SITE = (FRAME["dose"] + 2 * (FRAME["site"] == "north")).to_numpy()
LIBRARIES = {
    "pandas": pd.DataFrame,
    "Polars": pl.from_pandas,
    "lazy Polars": lambda frame: pl.from_pandas(frame).lazy(),
    "Arrow": pa.Table.from_pandas,
    "Dask": lambda frame: dd.from_pandas(frame, npartitions=2),
}
each_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)


@each_library
@pytest.mark.parametrize("selector", [HSICLassoSelector(2), HSICSelector(2)])
def test_selected_numbers_stay_numbers(selector, convert):
    kept = selector.fit_transform(convert(FRAME), Y)
    assert_equal(kept, FRAME[["dose", "age"]].to_numpy())
    assert kept.dtype == float and list(selector.get_feature_names_out()) == ["dose", "age"]


@each_library
def test_a_frame_that_is_asked_for_keeps_its_types(convert):
    selector = HSICLassoSelector(3).fit(convert(FRAME), Y + BY_SITE)
    with config_context(transform_output="pandas"):
        kept = selector.transform(convert(FRAME))
    assert kept.dtypes.astype(str).tolist() == ["float64", "category", "int64"]
    assert kept.to_dict("list") == FRAME[["dose", "site", "age"]].to_dict("list")
    kept = selector.set_output(transform="polars").transform(convert(FRAME))
    assert kept.equals(pl.from_pandas(FRAME[["dose", "site", "age"]]))
    assert kept.dtypes == [pl.Float64, pl.Categorical, pl.Int64]


@each_library
def test_a_missing_cell_is_nan_beside_numbers_and_beside_labels(convert):
    gappy = FRAME.astype({"age": "Int64"})
    gappy.loc[3, ["site", "age"]] = None
    selector = HSICLassoSelector(2, nan_policy="omit")
    numbers = selector.fit_transform(convert(gappy), Y)
    assert numbers.dtype == float
    assert_equal(numbers[:, 1], FRAME["age"].mask(FRAME.index == 3).to_numpy())
    mixed = selector.fit_transform(convert(gappy), BY_SITE)
    assert mixed[4].tolist() == FRAME.loc[4, ["dose", "site"]].tolist() and np.isnan(mixed[3, 1])


@each_library
@pytest.mark.parametrize("estimator", [HSICLassoSelector(1), HSICSelector(), HSICRegressor()])
def test_other_columns_than_the_fits_are_refused(estimator, convert):
    numbers = FRAME[["dose", "age"]]
    estimator.fit(convert(numbers), Y)
    assert estimator.feature_names_in_.tolist() == ["dose", "age"]
    apply = getattr(estimator, "transform", None) or estimator.predict
    with pytest.raises(ValueError, match="column 0 is 'age', and was 'dose'"):
        apply(convert(numbers[["age", "dose"]]))
    with pytest.raises(ValueError, match="there are 1, and were 2"):
        apply(convert(numbers[["dose"]]))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_equal(apply(numbers.to_numpy()), apply(convert(numbers)))
    assert not hasattr(estimator.fit(numbers.to_numpy(), Y), "feature_names_in_")


@each_library
def test_nothing_selected_is_no_columns(convert):
    selector = HSICSelector().fit(convert(FRAME), np.random.default_rng(1).normal(size=200))
    with pytest.warns(UserWarning, match="No features were selected"):
        assert selector.transform(convert(FRAME)).shape == (200, 0)


def test_a_list_of_numbers_and_text():
    kept = HSICLassoSelector(2).fit_transform(FRAME.to_numpy().tolist(), BY_SITE)
    assert kept.tolist() == FRAME[["dose", "site"]].to_numpy().tolist()


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float32, object])
def test_the_next_step_sees_nan_for_a_masked_cell(dtype):
    X, mask = rng.integers(50, size=(200, 4)), rng.random((200, 4)) < 0.1
    masked = np.ma.array(np.where(mask, -9999, X).astype(dtype), mask=mask)
    kept = HSICLassoSelector(2, nan_policy="omit").fit_transform(masked, X[:, 1] + X[:, 3] / 1.1)
    assert type(kept) is np.ndarray
    assert_equal(kept.astype(float), np.where(mask, np.nan, X)[:, [1, 3]])
    assert SimpleImputer().fit_transform(kept).min() >= 0


@pytest.mark.parametrize(
    "series", [pd.Series, pl.Series, pa.array, lambda y: pa.chunked_array([y])]
)
def test_a_series_is_one_target(series):
    X = FRAME[["dose", "age"]]
    predicted = HSICRegressor().fit(X, series(Y)).predict(X)
    assert predicted.shape == (200,)
    assert_allclose(predicted, Y, atol=1e-6)
    assert HSICRegressor().fit(X, pa.table({"y": Y})).predict(X).shape == (200, 1)
