"""The screen's core against whole matrices: bins, statistics, and the moments of their nulls."""

import dense
import numpy as np
import pandas as pd
import pytest
import selection_oracle as oracle
from scipy import sparse, stats
from selection.test_screen import CATEGORICAL, TARGETS, mixed_columns

from fasthsic import hsic_lasso, hsic_screen
from fasthsic._methods.selection import null_model
from fasthsic._methods.selection.arguments import Options, read_problem
from fasthsic._methods.selection.null_model import fit_target
from fasthsic._methods.selection.significance import Screen
from fasthsic._native.nulls.moments import moments_of
from fasthsic._native.nulls.summary import KernelSummary
from fasthsic._smoothing.covariates import Covariates

ERROR = {"rel": 0.03, "abs": 0.002}
STORES = [np.asarray, sparse.csc_array]


def binned(x):
    """Each value of a numeric column as the mean of its bin, in deviations."""
    z = dense.scores(x).astype(float)[:, 0]
    z -= z[dense.tame(x)].mean()
    if len(np.unique(x)) < 32:
        return z
    keys, final = (
        np.unique(np.floor(z * 3.0731 + 0.5), return_inverse=True)[1],
        set(),
    )
    parts = 6
    for _ in range(20):
        while True:
            sizes = np.bincount(keys) * ~np.isin(np.arange(keys.max() + 1), list(final))
            if parts * sizes.max() <= len(x):
                return (np.bincount(keys, z) / np.bincount(keys))[keys]
            rows, parts = keys == (key := sizes.argmax()), 14
            if (upper := rows & (z > z[rows].mean() + 1.4142e-5)).any():
                break
            final.add(key)
        keys[upper] = keys.max() + 1
        if z[upper].mean() - z[rows & ~upper].mean() < 0.003:
            final |= {key, keys.max()}
    return (np.bincount(keys, z) / np.bincount(keys))[keys]


def kernel_of(x, categorical, bandwidth=1):
    """On the observed rows."""
    x = x[x == x]
    if categorical:
        return oracle.column_kernel(x, True)
    return dense.gram(binned(x), bandwidth, dtype=float)


def assert_nhsic(found, expected, x, categorical):
    """Exact for few values, and else within 3% or 0.002."""
    is_exact = categorical or len(np.unique(x[x == x])) < 32
    assert found == pytest.approx(expected, **{"abs": 1e-5} if is_exact else ERROR)


def outcomes(X, y, task, covariates=None, categorical=CATEGORICAL, multiscale=False):
    """The core's records, the target's model, and that of the covariates."""
    options = Options(task, categorical, "omit", None)
    source, target, _, table, _ = read_problem(X, y, covariates, None, 4, options)
    given = Covariates.of(table)
    model = fit_target(target, given, multiscale=multiscale)
    tests = Screen(source, [model], given and given.model, multiscale)
    found = tests._models[0].screen(
        source.read(slice(0, source.d)), np.arange(source.d), tests._options
    )
    return found[1][0], model, given and given.model


def features_of(model, number=0):
    if not model.kernels[0].rank:
        return np.sqrt(model.kernels[0].between.toarray())[model.classes.codes]
    start = sum(kernel.rank + 1 for kernel in model.kernels[:number])
    return model.columns[start : start + model.kernels[number].rank].T.astype(float)


def shuffled_moments(A, B):
    """The deviation and skewness of sum(A * B), from the formulas that single tests are held to."""
    sums = (((M**2).sum(), (M**3).sum(), (M**4).sum(), np.trace(M @ M @ M)) for M in (A, B))
    moments = moments_of(len(A), *(KernelSummary(*each, (0, 0, 0), 11) for each in sums))
    return moments.deviation, max(moments.skewness, 1e-4)


def problem(target, gaps, n=200):
    rng = np.random.default_rng(0)
    X, (y, task) = mixed_columns(rng, n), TARGETS[target](rng, n)
    X[:, 0] += 0.3 * (first := stats.zscore(np.reshape(y, (n, -1))[:, 0] * 1.0))
    X[:3, [0, 3]], X[:, 5] = -9999, rng.integers(70, size=n)
    chance = {"none": 0, "at random": 0.2, "follow y": 0.5 * (first[:, None] < 0)}[gaps]
    return np.where(rng.random(X.shape) < chance, np.nan, X), y, task


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("gaps", ["none", "at random", "follow y"])
@pytest.mark.parametrize("target", TARGETS)
def test_the_base_pair_has_the_permutation_null_of_the_observed_rows(target, gaps, store):
    X, y, task = problem(target, gaps)
    found, model, _ = outcomes(store(X), y, task)
    R = features_of(model)
    for k, (x, own) in enumerate(zip(X.T, found, strict=True)):
        seen = x == x
        K, L = dense.normalise(kernel_of(x, k in CATEGORICAL)), R[seen] @ R[seen].T
        A, B = dense.u_centre(K), dense.u_centre(L)
        deviation, skewness = shuffled_moments(A, B)
        exact = oracle.normalised(x[seen], k in CATEGORICAL)
        assert_nhsic(own["nhsic"], (exact * L).sum(), x, k in CATEGORICAL)
        assert own["deviation"] == pytest.approx(deviation, rel=1e-4)
        assert own["score"] == pytest.approx((A * B).sum() / deviation, rel=1e-3, abs=1e-3)
        is_exact = gaps == "none" and "class" in target
        assert own["skewness"] == pytest.approx(skewness, rel=1e-4 if is_exact else 0.2)


@pytest.mark.parametrize("target", ["quantity", "two classes"])
def test_the_other_pairs_have_their_pvalues_and_weights(target):
    X, y, task = problem(target, "none")
    x, y = X[3:, 0], np.random.default_rng(1).permutation(y[3:])
    (found,), model, _ = outcomes(x, y, task, categorical=None, multiscale=True)
    pvalues, weights = [], []
    for number, kernel in enumerate(model.kernels):
        B = dense.u_centre((R := features_of(model, number)) @ R.T)
        for rung, bandwidth in enumerate([1, 3, 1 / 3]):
            A = dense.u_centre(kernel_of(x, False, bandwidth))
            deviation, skewness = shuffled_moments(A, B)
            pvalues.append(stats.pearson3.sf((A * B).sum() / deviation, skewness))
            weights.append(kernel.weights[rung])
    assert len(pvalues) == (12 if target == "quantity" else 3) and min(pvalues) > 0.01
    others = len(pvalues) - 1
    assert found["other_weights"].tolist() == weights[1:] + [0] * (17 - others)
    np.testing.assert_allclose(np.exp(found["other_log_pvalues"][:others]), pvalues[1:], rtol=0.05)


def residual_maker(shared, model, rows):
    labels = np.eye(len(shared.groups))[shared.groups.codes]
    W = np.column_stack([labels, shared.basis.T, model.basis.T])[rows]
    return np.eye(len(W)) - W @ np.linalg.pinv(W, 1e-6)


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("gaps", ["none", "follow y"])
@pytest.mark.parametrize("target", TARGETS)
def test_with_covariates_both_kernels_are_what_is_left_on_the_observed_rows(
    target, gaps, store, monkeypatch
):
    for name in "find_strata", "strata_along":
        monkeypatch.setattr(null_model, name, lambda *arguments: None)
    X, y, task = problem(target, gaps)
    rng = np.random.default_rng(2)
    covariates = pd.DataFrame({"age": rng.normal(size=200), "site": rng.choice(list("abc"), 200)})
    X[3:, 0] += covariates.age[3:] / 2
    found, model, shared = outcomes(store(X), y, task, covariates)
    R = residual_maker(shared, model, slice(None)) @ features_of(model)
    assert np.linalg.norm(R.T @ R) == pytest.approx(1, abs=1e-5)
    for k, (x, own) in enumerate(zip(X.T, found, strict=True)):
        M = residual_maker(shared, model, seen := x == x)
        K = M @ oracle.column_kernel(x[seen], k in CATEGORICAL) @ M
        norm = np.trace(K) ** 0.5 if k == 5 else np.linalg.norm(K)  # many categories have a bound
        assert_nhsic(own["nhsic"], np.trace(R[seen].T @ K @ R[seen]) / norm, x, k in CATEGORICAL)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_the_null_within_strata_has_the_variance_of_a_column_that_varies_in_some(missing):
    rng, n = np.random.default_rng(3), 2000
    z, site = rng.normal(size=n), rng.integers(3, size=n)
    y = rng.random(n) < stats.norm.cdf(z + site / 2 - 2)
    X = (rng.random((n, 3000)) < 0.6 * stats.norm.cdf(z - 1)[:, None]) * 1.0
    X[rng.random(X.shape) < missing] = np.nan
    covariates = pd.DataFrame({"z": z, "site": site.astype(str)})
    found, model, _ = outcomes(X, y, "classification", covariates, None)
    assert model.strata == 8
    assert abs(found["score"].mean()) < 0.1 and 0.85 < found["score"].std() < 1.15


SHAPES = {
    "normal": lambda z: z,
    "log-normal": lambda z: np.exp(2 * z),
    "both tails": lambda z: np.sinh(2.5 * z),
    "uniform": stats.norm.cdf,
    "mostly 0": lambda z: np.exp(z) * (z > 1),
    "counts": lambda z: np.floor(np.exp(z + 3)),
}


@pytest.mark.parametrize("n", [50, 3000])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_statistic_is_within_three_percent_of_the_exact_nhsic(shape, n):
    rng = np.random.default_rng(4)
    z, noise = rng.normal(size=(2, n))
    X = SHAPES[shape](z[:, None] + rng.normal(size=(n, 5)) * [0, 0.1, 0.5, 1, 10])
    for y in (z + noise / 4, np.exp(z), z**2, np.sin(3 * z), z > 0.5):
        exact = hsic_lasso(X, y, 1).relevance
        np.testing.assert_allclose(hsic_screen(X, y).statistic, exact, **oracle.BINNED)


@pytest.mark.parametrize("values", [31, 32])
@pytest.mark.parametrize("dtype", [float, np.int8])
def test_both_sides_of_the_most_values_that_each_get_a_bin(values, dtype):
    x = (np.arange(320) % values).astype(dtype)[:, None]
    y = np.sin(x[:, 0]) + x[:, 0] / 8 + np.random.default_rng(5).normal(size=320)
    for store in STORES:
        (found,), model, _ = outcomes(store(x), y, "regression", categorical=None)
        R, K = features_of(model), dense.normalise(kernel_of(x[:, 0] * 1.0, False))
        A, B = dense.u_centre(K), dense.u_centre(R @ R.T)
        assert found["score"] == pytest.approx((A * B).sum() / shuffled_moments(A, B)[0], rel=1e-4)
    assert (len(np.unique(binned(x[:, 0] * 1.0))) == values) == (values == 31)


@pytest.mark.parametrize("count", [32, 33, 64, 65])
def test_both_sides_of_a_slice_of_categories_and_of_a_table_of_classes(count):
    rng = np.random.default_rng(6)
    labels = rng.permutation(np.arange(260) % count)
    other = np.where(rng.random(260) < 0.3, labels, rng.permutation(labels))
    (found,), model, _ = outcomes(labels, other, "classification", categorical=True)
    A, B = (dense.u_centre(oracle.normalised(v, True)) for v in (labels, other))
    assert found["score"] == pytest.approx((A * B).sum() / shuffled_moments(A, B)[0], rel=1e-4)
    assert (model.kernels[0].rank == 0) == (count > 64)


@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize("n_basis", [0, 100])
def test_kernels_on_leaves_have_the_permutation_null_of_the_observed_rows(gaps, n_basis):
    rng = np.random.default_rng(0)
    y, n = rng.random((400, 2)), 400
    x = rng.poisson(np.exp(0.3 * np.sin(20 * y[:, 0]))).astype(float)
    x[rng.random(n) < 2 * gaps * y[:, 1]] = np.nan
    source, target, *_ = read_problem(x, y, None, None, 4, Options("auto", None, "omit", None))
    whole, seen = fit_target(target, None, n_basis), x == x
    first = [kernel.rank for kernel in whole.kernels].index(0)
    row = sum(kernel.rank + 1 for kernel in whole.kernels[:first])
    model = whole._replace(columns=whole.columns[[row]], kernels=[whole.kernels[first]])
    tests = Screen(source, [model], None, multiscale=False)
    _, ((found,),) = tests._models[0].screen(source.read(slice(0, 1)), np.arange(1), tests._options)
    leaves = model.classes.codes[seen]
    L = model.kernels[0].between.toarray()[np.ix_(leaves, leaves)]
    A, B = dense.u_centre(dense.normalise(kernel_of(x, False))), dense.u_centre(L)
    deviation, skewness = shuffled_moments(A, B)
    assert found["deviation"] == pytest.approx(deviation, rel=1e-4)
    assert found["score"] == pytest.approx((A * B).sum() / deviation, rel=1e-3, abs=1e-3)
    assert found["skewness"] == pytest.approx(skewness, rel=0.2)
