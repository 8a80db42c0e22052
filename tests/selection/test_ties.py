"""Ties cost no features, the earlier column wins, and a path that ends early says so."""

import warnings

import dask.array
import dense
import numpy as np
import pandas as pd
import pytest
import selection_oracle as oracle
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from fasthsic import hsic_lasso
from fasthsic._input import sources
from fasthsic._methods.selection import lars
from fasthsic._methods.selection.lars import Stop, lars_path

ESTIMATORS = [{}, {"n_basis": 6}, {"block_size": 10}, {"categorical": True}]
may_end_early = pytest.mark.filterwarnings("ignore:.*features were asked for")


def assert_solves_but_for_the_losers(result, X, y):
    """Optimal for all of X, except that a tie's later columns may be left out of the last piece."""
    kernels, path = oracle.design(X), result.path
    target = dense.normalise(oracle.target_kernel(y, result.task)).ravel()
    excess = (target - path.coef @ kernels[path.features]) @ kernels.T - path.penalties[:, None]
    assert (np.diff(path.penalties) < 0).all() and (result.coef > 0).all()
    assert np.abs(excess[:, path.features][path.coef > 0]).max(initial=0) < 1e-5
    assert excess[:-1].max(initial=0) < 1e-5
    if len(losers := np.flatnonzero(excess[-1] > 1e-5)):
        assert np.abs(excess[-2, losers]).max() < 1e-5
        assert ((path.coef[-2] == 0) & (path.coef[-1] > 0)).any()
    for column in result.selected:
        assert (kernels[:column] @ kernels[column] < 1 - 1e-10).all()


def rare_events(seed, n=120, d=900):
    rng = np.random.default_rng(seed)
    return rng.random((n, d)) < 0.02, rng.permutation(n) % 2


@pytest.mark.parametrize("options", ESTIMATORS)
@pytest.mark.parametrize("count", [1, 3, 10, 25])
def test_sparse_binary_data_gets_every_feature(count, options):
    for seed in range(3):
        X, y = rare_events(seed)
        result = hsic_lasso(sparse.csc_array(X), y, count, **options)
        assert len(result.selected) == count and result.coef.min() > 1e-7
        assert result.selected.tolist() == hsic_lasso(X, y, count, **options).selected.tolist()


@pytest.mark.parametrize("capacity", [1, 20_000])
@pytest.mark.parametrize(
    "store",
    [
        np.asarray,
        sparse.csr_array,
        pd.DataFrame,
        lambda X: dask.array.from_array(X, chunks=(-1, 70)),
        lambda X: X.astype(np.float32) / 10,
        lambda X: np.where(np.arange(X.shape[1]) % 2, X, 7 - 3 * X),
    ],
)
def test_a_first_knot_tied_two_hundred_ways(store, capacity, monkeypatch):
    monkeypatch.setattr(sources, "WORKING_COLUMNS", capacity)
    X, y = np.eye(400)[:, :200], np.arange(400) < 200
    assert hsic_lasso(store(X), y, 5).selected.tolist() == [0, 1, 2, 3, 4]


@may_end_early
@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from([4, 6, 8, 12, 20, 40]),
    st.integers(1, 120),
    st.integers(1, 12),
    st.sampled_from([(1, 0.5), (1, 0.1), (2, 0.2), (3, 0.5)]),
    st.integers(0, 10**6),
)
def test_small_discrete_problems(n, d, count, binomial, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.binomial(*binomial, (n, d)), np.arange(n) % 2
    result = hsic_lasso(X, y, count)
    assert_solves_but_for_the_losers(result, X, y)
    assert min(count, len(hsic_lasso(X, y, penalty=0).selected)) <= len(result.selected) <= count
    mirrored = np.where(rng.random(d) < 0.5, X, 3 - X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "WORKING_COLUMNS", 1)
        assert set(hsic_lasso(mirrored, y, count).selected) == set(result.selected)


def test_of_a_genotype_and_its_mirror_image_the_first_is_kept():
    rng = np.random.default_rng(0)
    X = rng.binomial(2, 0.3, (200, 30))
    y = X[:, :10].sum(axis=1) + rng.normal(size=200)
    for both in np.hstack([X, 2 - X]), np.hstack([2 - X, X]):
        assert hsic_lasso(both, y, 12).selected.tolist() == hsic_lasso(X, y, 12).selected.tolist()


@may_end_early
def test_a_copy_stays_out_where_the_kernels_are_nearly_dependent():
    rows = ["31031", "10210", "32031", "02301", "12012", "22322"]
    X, y = np.array([list(row) for row in rows], int).T, np.arange(5) % 3
    result = hsic_lasso(X, y, 6, task="regression")
    assert 1 in result.selected and 4 not in result.path.features
    assert_solves_but_for_the_losers(result, X, y)


class WholeMatrix:
    """A `Redundancy` that is given all of Q."""

    def __init__(self, Q):
        self.Q, self.entered = np.array(Q), []
        self.known, self.depth = np.zeros(self.Q.shape), np.zeros((1, len(Q)), int)

    def reach(self, count):
        pass

    def add_entered(self, feature):
        self.entered.append(feature)
        return self.Q[feature, feature]

    def tighten(self, features, tier, weights, needs):
        gain = self.Q[np.ix_(features, self.entered)] - self.known[features, : len(self.entered)]
        self.known[features, : len(self.entered)] += gain
        return gain


def path_of(relevance, columns, Q, count):
    return lars_path(np.array(relevance), np.array(columns), WholeMatrix(Q), Stop(count)).path


@pytest.mark.parametrize(("shortfall", "winner"), [(0, 1), (1e-7, 1), (2e-7, 2)])
def test_both_sides_of_a_tie(shortfall, winner):
    """The margin here is 5e-7 * 0.25 + 2e-8 * 0.5."""
    path = path_of([0.5, 0.25, 0.25 - shortfall], [0, 2, 1], np.eye(3), 2)
    assert path.features.tolist() == [0, winner] and (path.coef[-1] > 0).all()


def test_the_last_piece_stops_short_of_a_drop():
    # Once 1 and 2 are in, the weight of 0 falls; 2 is tied with 3, which is unlike them all.
    Q = [[1, 0.65, 0.65, 0], [0.65, 1, 0, 0], [0.65, 0, 1, 0], [0, 0, 0, 1]]
    relevance = [0.5, 0.49, 0.49, 0.5 - 0.01 / 0.35]
    assert path_of(relevance, range(4), Q, 4).coef[-1, 0] == 0
    path = path_of(relevance, range(4), Q, 3)
    assert path.features.tolist() == [0, 1, 2]
    assert path.coef[-1, 0] == pytest.approx(path.coef[-2, 0] / 2)


def test_a_tied_feature_that_gains_no_weight_makes_room():
    Q = [[1, 0.65, 0.65, 0], [0.65, 1, 0, 0], [0.65, 0, 1, 0], [0, 0, 0, 1]]
    path = path_of([0.5] * 4, range(4), Q, 3)
    assert path.features[path.coef[-1] > 0].tolist() == [1, 2, 3]


def test_a_penalty_at_a_knot_adds_no_feature():
    X, y = rare_events(0)
    path = hsic_lasso(X, y, 20).path
    for penalty, weights in zip(path.penalties[:-1], path.coef, strict=False):
        assert set(hsic_lasso(X, y, penalty=penalty).selected) == set(path.features[weights > 0])


@pytest.mark.parametrize(
    ("d", "options", "warns"),
    [
        (9, {}, False),
        (10, {}, True),
        (3, {"n_features": 2}, True),
        (3, {"n_features": 2, "penalty": 0}, True),
        (3, {"n_features": 2, "penalty": 1e-9}, True),
        (3, {"n_features": 2, "penalty": 0.1}, False),
        (3, {"n_features": 1}, False),
        (10, {"penalty": 0}, False),
        (10, {"n_features": "auto"}, False),
    ],
)
def test_a_path_that_ends_early_warns(d, options, warns):
    x = np.random.default_rng(0).normal(size=50)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert hsic_lasso(np.tile(x, (d, 1)).T, x, **options).selected.tolist() == [0]
    assert [warning.filename for warning in caught] == [__file__] * warns


def test_an_empty_path_warns_at_a_penalty_of_0():
    with pytest.warns(UserWarning, match="the path ends with 0"):
        hsic_lasso(np.ones((20, 3)), np.arange(20) % 2, 2, penalty=0)


def test_a_singular_system_is_an_error(monkeypatch):
    monkeypatch.setattr(lars, "RIDGE", 0)
    with pytest.raises(np.linalg.LinAlgError, match="linearly dependent"):
        path_of([0.5, 0.4], [0, 1], [[1, 0.5], [0.5, 0.25]], 2)


@pytest.mark.parametrize("seed", [44, 86])
def test_a_path_that_had_enough_features_does_not_end_with_fewer(seed):
    X, y = np.random.default_rng(seed).normal(size=(6, 30)), np.arange(6) % 2
    whole = hsic_lasso(X, y, penalty=0)
    positive = whole.path.coef > 0
    most = int((positive[:-1] | positive[1:]).sum(axis=1).max())
    result = hsic_lasso(X, y, most)
    assert len(result.selected) == most > len(whole.selected)
    oracle.assert_solves(result, X, y)
    at_penalty = hsic_lasso(X, y, most, penalty=1.01 * whole.penalty)
    assert len(at_penalty.selected) == len(whole.selected)
