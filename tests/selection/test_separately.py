"""hsic_screen with separately=True against a loop over its targets."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from selection.test_screen import CATEGORICAL, mixed_columns

from fasthsic import hsic_screen
from fasthsic._gram import routes
from fasthsic._input.sources import Source
from fasthsic._methods.selection import separately, significance


def assert_same_as_a_loop(X, y, targets, **options):
    found = hsic_screen(X, y, separately=True, **options)
    assert found.pvalue.shape == (X.shape[1], len(targets))
    for k, target in enumerate(targets):
        alone = hsic_screen(X, target, **options)
        np.testing.assert_allclose(found.statistic[:, k], alone.statistic, rtol=0, atol=1e-5)
        np.testing.assert_allclose(found.log_pvalue[:, k], alone.log_pvalue, rtol=1e-3, atol=1e-3)
        np.testing.assert_allclose(found.sigma[:, k], alone.sigma)
        assert found.sign[:, k].tolist() == alone.sign.tolist()
        assert found.null[:, k].tolist() == alone.null.tolist()
    return found


def problem(n=300, missing=0.0):
    rng = np.random.default_rng(0)
    X = np.hstack([mixed_columns(rng, n), rng.binomial(2, rng.uniform(0.005, 0.3, 40), (n, 40))])
    X[:, 8], X[:4, 9] = 3, -127
    y = pd.DataFrame(rng.normal(size=(n, 3)) + X[:, [0, 3, 20]], columns=["height", "hdl", "alp"])
    y["ill"] = rng.random(n) < 0.05 + 0.3 * (X[:, 10:16].sum(axis=1) > 2)
    y["site"] = rng.integers(12, size=n).astype(str)
    return np.where(rng.random(X.shape) < missing, np.nan, X), y


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("multiscale", [False, True])
def test_traits_of_every_kind(multiscale, missing, store):
    X, y = problem(missing=missing)
    options = {"categorical": CATEGORICAL, "multiscale": multiscale, "nan_policy": "omit"}
    found = assert_same_as_a_loop(store(X), y, [y[name] for name in y], **options)
    assert found.targets == list(y) and found.task == "mixed" and "exact" in found.null


def test_several_batches_and_long_targets(monkeypatch):
    monkeypatch.setattr(significance, "BATCH_WIDTH", 60)
    monkeypatch.setattr(separately, "TARGETS_BYTES", 4 * 700 * separately.BYTES_A_ROW)
    X, y = problem(700)
    with routes.forced(routes.Route.CELLS):
        assert_same_as_a_loop(X, y, [y[name] for name in y])


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("multiscale", [False, True])
def test_a_column_does_not_depend_on_those_held_with_it(multiscale, order):
    rng = np.random.default_rng(1)
    X = rng.binomial(2, rng.uniform(0.02, 0.5, 600), (1000, 600)).astype(float)
    X[:, 5:400:9], X[:, 40:400:50] = rng.normal(size=(1000, 44)), 1
    X[:, 100:110], X[::7, ::11] = rng.integers(100, size=(1000, 10)), np.nan  # these fill the pool
    X, y = np.asarray(X, order=order), rng.normal(size=(1000, 8)) + 0.2 * X[:, 1:4].sum(1)[:, None]
    labels = np.arange(600) // 10 == 10
    options = {"multiscale": multiscale, "nan_policy": "omit"}
    found = assert_same_as_a_loop(X, y, y.T, categorical=labels, **options)
    for some in slice(None, None, -1), slice(99, 102):
        again = hsic_screen(X[:, some], y, separately=True, categorical=labels[some], **options)
        np.testing.assert_array_equal(again.statistic, found.statistic[some])
        np.testing.assert_array_equal(again.log_pvalue, found.log_pvalue[some])


def test_each_trait_keeps_its_own_rows_with_covariates():
    X, y = problem(missing=0.05)
    age, y = np.random.default_rng(1).normal(size=300), np.array(y[["height", "hdl", "alp"]])
    y[:100, [0, 2]], y[150:, 1], age[::17] = np.nan, np.nan, np.nan
    found = assert_same_as_a_loop(X[:, :12], y, y.T, covariates=age, nan_policy="omit")
    assert found.targets == [0, 1, 2] and found.task == "regression"


@pytest.mark.parametrize(
    ("wrap", "labels"),
    [
        (lambda codes: 10 * codes, [0, 10, 20]),
        (lambda codes: np.array(["T", "B", "NK"])[codes], ["B", "NK", "T"]),
        (lambda codes: pd.Categorical.from_codes(codes - 1, ["T", "B"]), ["T", "B"]),
    ],
)
def test_each_class_against_the_rest(wrap, labels):
    X, _ = problem()
    y = wrap(np.minimum(X[:, 4].astype(int) // 3, 2))
    targets = [np.where(pd.isna(y), np.nan, y == label) for label in labels]
    found = assert_same_as_a_loop(X, y, targets, nan_policy="omit")
    assert found.targets == labels and found.task == "classification"


def test_a_table_against_itself_prints_pickles_and_makes_a_frame():
    _, table = problem()
    table["bmi"] = table["hdl"] ** 2
    found = pickle.loads(pickle.dumps(hsic_screen(table, table, separately=True)))
    np.testing.assert_allclose(found.statistic.diagonal()[:4], 1, rtol=0.03)
    frame = found.to_frame()
    assert frame.loc[("hdl", "bmi"), "pvalue"] == found.pvalue[1, 5] < 1e-10
    rows = [line.split()[1:3] for line in repr(found).splitlines()]
    assert "6 columns times 6 targets" in repr(found) and ["hdl", "hdl"] in rows


def test_all_that_a_worker_needs_survives_pickling(monkeypatch):
    X, y = problem(missing=0.05)
    expected, run = hsic_screen(X, y, separately=True, nan_policy="omit"), Source.map

    def on_a_worker(source, function, *arguments, **options):
        return run(source, pickle.loads(pickle.dumps(function)), *arguments, **options)

    monkeypatch.setattr(Source, "map", on_a_worker)
    found = hsic_screen(X, y, separately=True, nan_policy="omit")
    np.testing.assert_allclose(found.pvalue, expected.pvalue, rtol=1e-6)
    assert (found.sign == expected.sign).all()


def test_errors_name_the_target():
    X, y = problem()
    for change, options, message in [
        ({"alp": 1.0}, {}, "target 'alp': y is constant"),
        ({"alp": np.arange(300) % 40}, {}, "target 'alp': .* pass task="),
        ({"alp": np.nan}, {}, "y has NaN .* column 'alp'. Missing cells: 300 of y"),
        ({"alp": np.nan}, {"nan_policy": "omit"}, "target 'alp': y has 0 values"),
        ({"alp": np.inf}, {}, "y has infinity at row 0, column 'alp'"),
    ]:
        with pytest.raises(ValueError, match=message):
            hsic_screen(X, y.assign(**change), separately=True, **options)
    with pytest.raises(ValueError, match="the covariates determine y"):
        hsic_screen(X, y[["alp", "hdl"]], separately=True, covariates=y[["alp", "hdl"]])


def test_a_class_that_is_a_batch_leaves_the_others_tested():
    rng = np.random.default_rng(2)
    cell = rng.choice(["B", "NK", "T", "sorted"], 1000)
    batch = np.where(cell == "sorted", "third", rng.choice(["first", "second"], 1000))
    counts = rng.poisson(1 + 2 * (cell == "B")[:, None], (1000, 5))
    with pytest.warns(UserWarning, match="determine the target 'sorted'") as caught:
        found = hsic_screen(counts, cell, covariates=batch, separately=True)
    assert caught[0].filename == __file__ and found.targets == ["B", "NK", "T", "sorted"]
    assert found.pvalue[:, 0].max() < 1e-10 and (found.pvalue[:, 3] == 1).all()
    assert found.n[0].tolist() == [1000, 1000, 1000, 0]
