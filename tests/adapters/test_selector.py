"""The selectors and hsic_scores inside scikit-learn."""

import pickle
import weakref
from functools import partial

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_equal
from sklearn.feature_selection import SelectFdr, SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import fasthsic
from fasthsic.sklearn import HSICLassoSelector, HSICSelector, hsic_scores

rng = np.random.default_rng(0)
X = rng.normal(size=(240, 60))
Y = X[:, 7] ** 2 + 2 * np.sin(2 * X[:, 42]) + 0.1 * rng.normal(size=240)
LABELS = np.where(X[:, 7] ** 2 + X[:, 42] > 1, "high", "low")


@pytest.mark.filterwarnings("ignore:.* features were asked for")
@pytest.mark.filterwarnings("ignore:No features were selected")
@pytest.mark.parametrize(
    "selector", [HSICLassoSelector(), HSICLassoSelector(2, block_size=5), HSICSelector()]
)
def test_scikit_learns_checks(selector):
    check_estimator(selector, on_skip=None)


@pytest.mark.parametrize(
    "options",
    [{}, {"penalty": 0.05}, {"n_features": 3, "n_basis": 4}, {"block_size": 10, "n_rounds": 2}],
)
def test_it_is_hsic_lasso(options):
    selector = HSICLassoSelector(**options, random_state=3).fit(X, Y)
    result = fasthsic.hsic_lasso(X, Y, **options, rng=3)
    assert_equal(selector.selected_, result.selected)
    assert_equal(selector.coef_[result.selected], result.coef)
    assert_equal(selector.transform(X), X[:, np.sort(result.selected)])
    assert (selector.penalty_, selector.task_) == (result.penalty, "regression")


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_of_tied_columns_it_keeps_the_first(container):
    markers = container(np.eye(60)[:, :30])
    selector = HSICLassoSelector(7).fit(markers, np.arange(60) < 30)
    assert selector.get_support(indices=True).tolist() == list(range(7))


def test_a_grid_search_finds_the_number_of_features():
    pipeline = make_pipeline(HSICLassoSelector(), KNeighborsRegressor())
    search = GridSearchCV(pipeline, {"hsiclassoselector__n_features": [1, 2, 8]}, cv=3).fit(X, Y)
    assert_equal(search.best_estimator_[0].get_support(indices=True), [7, 42])


@pytest.mark.parametrize("container", [scipy.sparse.csr_array, scipy.sparse.coo_matrix])
def test_sparse_input_stays_sparse(container):
    kept = HSICLassoSelector(2).fit_transform(container(X), Y)
    assert_equal(kept.toarray(), X[:, [7, 42]])


def test_a_dask_array():
    selector = HSICLassoSelector(2).fit(dask.array.from_array(X, (240, 20)), Y)
    assert_allclose(selector.coef_, HSICLassoSelector(2).fit(X, Y).coef_, atol=1e-6)


@pytest.mark.parametrize("selector", [HSICLassoSelector(2), HSICSelector()])
def test_transform_computes_only_the_chunks_that_hold_selected_columns(selector):
    computed = set()

    def note(block, block_id=None):
        computed.add(block_id[1])
        return block

    lazy = dask.array.from_array(X, (120, 10)).map_blocks(note, meta=X[:0, :0])
    assert_equal(selector.fit(X, Y).transform(lazy), X[:, [7, 42]])
    assert computed == {0, 4}


def test_the_selector_in_stages_is_hsic_select():
    frame, options = pd.DataFrame(X).add_prefix("g"), {"alpha": 0.2, "interactions": False}
    selector = HSICSelector(4, **options).set_output(transform="pandas")
    selector = pickle.loads(pickle.dumps(selector.fit(frame, LABELS, covariates=X[:, 0])))
    result = fasthsic.hsic_select(frame, LABELS, 4, covariates=X[:, 0], **options)
    assert_equal(vars(selector.result_), vars(result))
    assert_equal(selector.selected_, result.selected)
    pd.testing.assert_frame_equal(
        selector.transform(frame), frame.iloc[:, np.sort(result.selected)]
    )


def test_a_frame_keeps_its_names_and_its_categories():
    frame = pd.DataFrame(X).add_prefix("g")
    frame["site"] = pd.Categorical(rng.choice(["north", "south", "east"], 240))
    selector = HSICLassoSelector(2).set_output(transform="pandas")
    kept = selector.fit_transform(frame, X[:, 7] + 2 * (frame["site"] == "east"))
    pd.testing.assert_frame_equal(kept, frame[["g7", "site"]])
    assert list(selector.get_feature_names_out()) == ["g7", "site"]


def test_a_fitted_selector_lets_go_of_X_and_pickles_small():
    data = X.copy()
    selector, reference = HSICLassoSelector(2).fit(data, Y), weakref.ref(data)
    del data
    saved = pickle.dumps(selector)
    assert reference() is None and len(saved) < X.nbytes / 20
    assert_equal(pickle.loads(saved).transform(X), X[:, [7, 42]])


def test_random_states():
    state = np.random.get_state()
    for make in np.random.RandomState, np.random.default_rng:
        fits = [HSICLassoSelector(block_size=9, random_state=make(s)).fit(X, Y) for s in (0, 0, 1)]
        assert fits[0].penalty_ == fits[1].penalty_ != fits[2].penalty_
    assert_equal(np.random.get_state(), state)


@pytest.mark.parametrize("spoil", [np.ma.masked_equal, lambda X, v: np.where(v == X, np.nan, X)])
def test_a_missing_value_is_located(spoil):
    with pytest.raises(ValueError, match="row 5, column 9"):
        HSICLassoSelector().fit(spoil(X, X[5, 9]), Y)


def test_covariates_pass_through_a_pipeline():
    pipeline = make_pipeline(HSICLassoSelector(1), KNeighborsRegressor())
    assert_equal(pipeline.fit(X, Y)[0].get_support(indices=True), [42])
    pipeline.fit(X, Y, hsiclassoselector__covariates=X[:, 42])
    assert_equal(pipeline[0].get_support(indices=True), [7])


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("y", [Y, LABELS], ids=["quantity", "classes"])
def test_the_score_function(container, y):
    data = container(np.column_stack([X, np.full(240, 5.0)]))
    for selector in SelectKBest(hsic_scores, k=2), SelectFdr(hsic_scores, alpha=0.01):
        assert_equal(selector.fit(data, y).get_support(indices=True), [7, 42])
        assert (selector.scores_[-1], selector.pvalues_[-1]) == (0, 1)


def test_the_score_function_takes_options():
    counts = np.round(3 * Y)
    with pytest.raises(ValueError, match="pass task="):
        SelectKBest(hsic_scores).fit(X, counts)
    selector = SelectKBest(partial(hsic_scores, task="regression")).fit(X, counts)
    assert_equal(selector.pvalues_, fasthsic.hsic_screen(X, counts, task="regression").pvalue)
