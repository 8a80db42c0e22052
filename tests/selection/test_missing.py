"""Missing cells under nan_policy="omit", against whole matrices and each column's complete rows."""

import dense
import numpy as np
import pandas as pd
import pytest
import selection_oracle as oracle
from input.test_sources import STORES, counts
from scipy import sparse, stats
from selection.test_screen import TARGETS, mixed_columns

from fasthsic import hsic_lasso, hsic_screen, nhsic_matrix
from fasthsic._gram import routes
from fasthsic._input import sources
from fasthsic.sklearn import HSICLassoSelector, hsic_scores

pytestmark = pytest.mark.filterwarnings("ignore:.*features were asked for")
OMIT = {"nan_policy": "omit"}
ROUTES = [*((target, routes.Route.FACTORS) for target in TARGETS), ("quantity", routes.Route.CELLS)]


def with_gaps(X, where):
    return np.where(where, np.nan, X)


def problem(target, n=130):
    """Each kind of column with few gaps and with many; then with 0, 1, 2 and 3 observed rows."""
    rng = np.random.default_rng(0)
    y, task = TARGETS[target](rng, n)
    X = np.hstack([mixed_columns(rng, n), mixed_columns(rng, n), rng.normal(size=(n, 4))])
    signal = np.reshape(y, (n, -1))[:, 0] * 1.0
    X[:, [0, 7]] += signal[:, None] / signal.std()
    X[:, [5, 6, 12, 13]] += 7 * (signal > np.median(signal))[:, None]
    X[:3, 4] = -9999
    X[:, :14] = with_gaps(X[:, :14], rng.random((n, 14)) < np.repeat([0.1, 0.6], 7))
    X[:, 14:] = with_gaps(X[:, 14:], np.arange(n)[:, None] >= np.arange(4))
    return X, y, {"task": task, "categorical": [5, 6, 12, 13], **OMIT}


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize(("target", "route"), [*ROUTES, ("two quantities", routes.Route.TILES)])
def test_matches_the_dense_definition(target, route, store):
    X, y, options = problem(target)
    kernels = oracle.design(X, options["categorical"])
    with routes.forced(route):
        result = hsic_lasso(store(X), y, penalty=0, **options)
        screen = hsic_screen(store(X), y, **options)
        matrix = nhsic_matrix(store(X), categorical=options["categorical"], **OMIT)
        nearest = result.neighbor_scores
    oracle.assert_solves(result, X, y, options["categorical"])
    np.testing.assert_allclose(screen.statistic, result.relevance, **oracle.BINNED)
    np.testing.assert_allclose(matrix, kernels @ kernels.T, rtol=0, atol=1e-5)
    expected = np.take_along_axis(matrix[result.selected], result.neighbors, 1)
    np.testing.assert_allclose(nearest, expected, rtol=0, atol=1e-5)
    assert (screen.pvalue[14:] == 1).all() and np.isfinite(screen.log_pvalue).all()
    for sigma in (result.sigma, screen.sigma):
        assert np.isnan(sigma[options["categorical"]]).all() and not sigma[14:16].any()
        np.testing.assert_allclose(sigma[:5], [oracle.sigma(x[x == x]) for x in X.T[:5]])


def test_landmarks_with_gaps():
    X, y, options = problem("quantity")
    oracle.assert_solves(hsic_lasso(X, y, 6, n_basis=300, **options), X, y, options["categorical"])


def complete_rows_alone(X, y, **options):
    return np.array([hsic_screen(x[x == x], y[x == x], **options).log_pvalue[0] for x in X.T])


GAPS = {
    "at random": lambda rng, y, d: rng.random((len(y), d)) < 0.2,
    "where y is large": lambda rng, y, d: (
        y[:, None] + rng.normal(size=(len(y), d)) / 4 > np.quantile(y, 0.8)
    ),
    "unless y is large": lambda rng, y, d: np.tile(y[:, None] < np.quantile(y, 0.9), d),
    "among controls": lambda rng, y, d: rng.random((len(y), d)) < 0.21 * ~y[:, None],
    "most controls": lambda rng, y, d: rng.random((len(y), d)) < 0.9 * ~y[:, None],
}


@pytest.mark.parametrize("gaps", GAPS)
def test_level_and_power(gaps):
    rng, n, d = np.random.default_rng(2), 400, 4000
    y = rng.random(n) < 0.05 if "controls" in gaps else rng.normal(size=n)
    X = rng.normal(size=(n, d))
    X[:, :10] += (4 if "unless" in gaps else 0.4) * y[:, None] / y.std()
    X = with_gaps(X, GAPS[gaps](rng, y, d))
    screen = hsic_screen(X, y, **OMIT)
    assert 0.035 < (screen.pvalue[10:] < 0.05).mean() < 0.06
    assert (screen.pvalue[10:] < 0.002).mean() < 0.004
    assert screen.log_pvalue[:10].sum() < 0.9 * complete_rows_alone(X[:, :10], y).sum()


@pytest.mark.parametrize("dtype", [np.int8, float])
def test_exact_and_resampled_tails_stay_within_the_observed_rows(dtype):
    rng, n, d = np.random.default_rng(3), 300, 1500
    y, calls = np.arange(n) < 30, rng.binomial(2, 0.02, (n, d))
    gaps = rng.random((n, d)) < 0.7 * ~y[:, None]
    coded = np.where(gaps, -127, calls).astype(dtype)
    screen = hsic_screen(coded, y, missing_value=-127, multiscale=False, **OMIT)
    exact = np.flatnonzero(screen.null == "exact")
    exact = exact[screen.pvalue[exact] < 1][:40]
    alone = complete_rows_alone(with_gaps(calls, gaps)[:, exact], y, multiscale=False)
    assert len(exact) == 40
    np.testing.assert_allclose(screen.log_pvalue[exact], alone, rtol=1e-6)

    X = with_gaps(calls * rng.uniform(1, 2, (n, d)), gaps)
    screen = hsic_screen(X, y + rng.normal(size=n) / 10, multiscale=False, **OMIT)
    assert (screen.null == "permutation").sum() > 50 and 0.025 < (
        screen.pvalue < 0.05
    ).mean() < 0.06


@pytest.mark.parametrize("target", TARGETS)
def test_level_where_two_lone_rows_leave_almost_no_kernel(target):
    rng, n = np.random.default_rng(8), 300
    X, (y, task) = np.zeros((n, 800)), TARGETS[target](rng, n)
    X[0], X[1], X[2:60] = 1, rng.uniform(1.2, 2, 800), np.nan
    pvalue = hsic_screen(rng.permuted(X, axis=0), y, task=task, **OMIT).pvalue
    assert (pvalue < 0.05).mean() < 0.07 and pvalue.min() > 1e-4


def test_a_column_that_is_seen_for_one_value_of_y_has_no_evidence():
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=300), rng.normal(size=300).clip(0)
    for target in (y, y > 0):
        assert hsic_screen(with_gaps(x, y > 0), target, **OMIT).pvalue[0] > 0.3


def coded_counts():
    X, y = counts(n=110, d=201)
    gaps = np.random.default_rng(5).random(X.shape) < np.linspace(-0.1, 0.4, 201)[::-1]
    y[::11] = np.nan
    return X, y, gaps


def assert_same_as_nan(stored, X, y, **options):
    for target in (y, np.nan_to_num(y)):  # with rows left out, and with X read where it lies
        found, expected = hsic_lasso(stored, target, 6, **options), hsic_lasso(X, target, 6, **OMIT)
        assert found.selected.tolist() == expected.selected.tolist()
        np.testing.assert_allclose(found.relevance, expected.relevance, rtol=0, atol=1e-6)
        np.testing.assert_allclose(found.neighbor_scores, expected.neighbor_scores, atol=1e-5)
    found, expected = hsic_screen(stored, y, **options), hsic_screen(X, y, **OMIT)
    np.testing.assert_allclose(found.log_pvalue, expected.log_pvalue, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(found.sigma, expected.sigma)


@pytest.mark.parametrize(
    ("store", "code"),
    [
        *((name, 99) for name in ["u1", "i8", "objects", "frame", "scrambled csr", "zarr"]),
        *((name, -127) for name in ["i1", "csr bytes", "memory map", "dask by rows"]),
        *((name, 0) for name in ["fortran bytes", "csc", "csr bytes"]),
        *((name, np.nan) for name in ["csr", "hdf5", "dask"]),
        ("f4", -999.9),
    ],
)
def test_every_store_and_code(store, code, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 80_000)
    monkeypatch.setattr(sources, "WORKING_COLUMNS", 1)
    X, y, gaps = coded_counts()
    coded = np.where(gaps, code, X)
    stored = STORES[store](coded, tmp_path)
    assert_same_as_nan(stored, with_gaps(coded, coded == code), y, missing_value=code, **OMIT)


def test_masks_and_pandas_na():
    X, y, gaps = coded_counts()
    X, gaps = X[:, :30], gaps[:, :30]
    for stored in (
        np.ma.array(X.astype(int), mask=gaps),
        pd.DataFrame(X).astype("Int16").mask(gaps),
    ):
        assert_same_as_nan(stored, with_gaps(X, gaps), y, **OMIT)


@pytest.mark.parametrize("code", [0, 1, np.iinfo(np.int64).min])
def test_a_code_is_matched_before_columns_get_new_numbers(code):
    rng, n = np.random.default_rng(6), 90
    values, gaps = rng.integers(2, 6, n), rng.random(n) < 0.2
    coded, large, y = (
        np.where(gaps, code, values),
        np.where(gaps, code, values + 2**60),
        rng.random(n),
    )
    text = pd.Series(values.astype(str)).mask(gaps)
    frame = pd.DataFrame(
        {"a": pd.Categorical(coded), "b": text, "c": large, "d": coded.astype(object)}
    )
    plain = with_gaps(np.tile(values[:, None], 4), gaps[:, None])
    expected = hsic_screen(plain, y + values, categorical=[0, 1], **OMIT).statistic
    for X, columns in [(frame, slice(4)), (large, 2), (sparse.csc_array(large[:, None]), 2)]:
        found = hsic_screen(X, y + values, missing_value=code, **OMIT).statistic
        np.testing.assert_allclose(found, expected[columns])


def test_a_float32_code_beside_float64_columns_and_a_whole_code_beside_its_neighbour():
    x = np.arange(20.0)
    frame = pd.DataFrame({"a": np.float32(np.where(x < 3, 9.96921e36, x)), "b": x})
    assert nhsic_matrix(frame, missing_value=9.96921e36, **OMIT).iloc[0, 1] == pytest.approx(
        nhsic_matrix(np.c_[with_gaps(x, x < 3), x], **OMIT)[0, 1]
    )
    assert nhsic_matrix(x + 1e8, missing_value=99_999_999)[0, 0] == 1


def test_rows_without_y_or_a_covariate_are_left_out():
    X, y, gaps = coded_counts()
    X, age = with_gaps(X, gaps)[:, :20], with_gaps(np.arange(110.0), np.arange(110) % 13 == 0)
    kept = ~np.isnan(y + age)
    found = hsic_screen(X, y, covariates=age, **OMIT)
    expected = hsic_screen(X[kept], y[kept], covariates=age[kept], **OMIT)
    np.testing.assert_array_equal(found.log_pvalue, expected.log_pvalue)
    assert len(hsic_lasso(X, y, "auto", covariates=age, **OMIT).selected) > 0


@pytest.mark.parametrize("rows", [4, 12, 20, 25])
def test_level_with_a_covariate_and_hardly_any_rows(rows):
    rng = np.random.default_rng(9)
    age, X = rng.normal(size=60), rng.normal(size=(60, 600))
    X = with_gaps(X, rng.random(X.shape).argsort(axis=0) >= rows)
    pvalue = hsic_screen(X, age + rng.normal(size=60), covariates=age, **OMIT).pvalue
    assert (
        pvalue.min() > 1e-4 and (pvalue < 0.05).mean() < 0.08 and (pvalue == 1).all() == (rows < 20)
    )


def test_level_with_covariates_and_many_classes():
    rng, n = np.random.default_rng(7), 500
    age, X = rng.normal(size=n), rng.normal(size=(n, 1500))
    y = (stats.norm.cdf(age + rng.normal(size=n)) * 40).astype(int)
    X = with_gaps(X, rng.random(X.shape) < 0.2)
    pvalue = hsic_screen(X, y, task="classification", covariates=age, **OMIT).pvalue
    assert 0.03 < (pvalue < 0.05).mean() < 0.065


def test_scikit_learn():
    X, y, gaps = coded_counts()
    X, options = np.where(gaps, -1, X), {"missing_value": -1, **OMIT}
    selector = HSICLassoSelector(3, **options).fit(X, y)
    assert selector.selected_.tolist() == hsic_lasso(X, y, 3, **options).selected.tolist()
    assert selector.transform(with_gaps(X, gaps)).shape == (110, 3)
    np.testing.assert_array_equal(
        hsic_scores(X, y, **options)[1], hsic_screen(X, y, **options).pvalue
    )


@pytest.mark.parametrize("store", ["i1", "csr", "dask"])
@pytest.mark.parametrize("options", [{}, {"block_size": 10}, {"categorical": True}])
def test_the_default_counts_the_cells_and_names_the_remedy(store, options):
    X, y = counts(d=90)
    X[[7, 9, 9], [3, 3, 80]] = -127
    message = r'-127, at row 7, column 3. Missing cells: 3 of X.*nan_policy="omit"'
    with pytest.raises(ValueError, match=message):
        hsic_lasso(STORES[store](X, None), y, missing_value=-127, **options)


def test_bad_options_and_infinity():
    X, y = counts(d=9)
    for options, error, message in [
        ({"nan_policy": "propagate"}, ValueError, "nan_policy must be one of"),
        ({"missing_value": "?"}, TypeError, "missing_value must be a number"),
        ({"missing_value": np.inf}, ValueError, "missing_value must be finite"),
    ]:
        with pytest.raises(error, match=message):
            hsic_screen(X, y, **options)
    X[:2, 4] = np.nan, np.inf
    for call in (hsic_screen, hsic_lasso):
        with pytest.raises(ValueError, match="infinity at row 1, column 4"):
            call(X, y, **OMIT)


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])
def test_a_gap_that_is_kept_is_a_value_unlike_every_other(store):
    X, y, options = problem("quantity")
    X, y[0] = X[:, :15], np.nan
    X[:, 14] = np.where(y > 0, np.nan, 0)
    screen = hsic_screen(store(X), y, **options | {"nan_policy": "keep"})
    L = dense.normalise(oracle.target_kernel(y[1:], "regression"))
    for k, x in enumerate(X[1:].T):
        seen, is_labels = x == x, k in options["categorical"]
        K = np.outer(~seen, ~seen) / ((~seen).sum() if is_labels else 1)
        K[np.ix_(seen, seen)] = oracle.column_kernel(x[seen], is_labels)
        expected = oracle.relevance(dense.normalise(K).reshape(1, -1), L.ravel(), [0] * is_labels)
        np.testing.assert_allclose(screen.statistic[k], expected, **oracle.BINNED)
    assert (screen.n == len(y) - 1).all() and screen.pvalue[14] < 1e-10
    with pytest.raises(ValueError, match="nan_policy must be one of"):
        hsic_lasso(X, y, nan_policy="keep")
