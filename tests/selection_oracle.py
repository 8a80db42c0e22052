"""HSIC Lasso's problem from whole matrices, and the certificate that a result solves it."""

import math

import dense
import numpy as np

BINNED = {"rtol": 0.03, "atol": 0.002}  # how far a screen's statistic may be from the relevance


def sigma(x):
    x = np.asarray(x, float)
    return (x - np.median(x))[dense.tame(x)].std()


def column_kernel(x, categorical=False):
    if categorical:
        return dense.gram(x, kernel="delta", dtype=float)
    x = np.asarray(x, float)
    return dense.gram(x, sigma(x) or 1, dtype=float)


def normalised(x, categorical=False, rows=slice(None)):
    """A column's centred, normalised kernel on some rows, which is 0 in those that are NaN."""
    seen = np.flatnonzero(x == x)
    K = np.zeros((len(x), len(x)))
    if len(seen):
        K[np.ix_(seen, seen)] = column_kernel(x[seen], categorical)
    if categorical:
        K = (K[rows][:, rows] > 0) / np.maximum((K[rows][:, rows] > 0).sum(axis=1), 1)
    else:
        K = K[rows][:, rows]
    seen = np.flatnonzero(K.diagonal())
    if len(seen):
        K[np.ix_(seen, seen)] = dense.normalise(K[np.ix_(seen, seen)])
    return K


def target_kernel(y, task):
    if task == "classification":
        return column_kernel(y, categorical=True)
    Y = dense.columns(y, float)
    gaps = [dense.distances(column, float) for column in Y.T]
    scales = np.minimum([*map(sigma, Y.T)], [3 * np.median(D[D > 0]) for D in gaps])
    return dense.gram(Y / scales, np.sqrt(Y.shape[1]), dtype=float)


def design(X, categorical=()):
    """One row for each column: its centred, normalised kernel."""
    return np.array(
        [normalised(x, k in categorical).ravel() for k, x in enumerate(np.asarray(X).T)]
    )


def relevance(kernels, target, categorical=(), n=None):
    """NHSIC, less what many categories have when rows are shuffled beyond a normal column."""
    side = math.isqrt(len(target))
    excess = np.maximum(kernels[:, :: side + 1].sum(axis=1) - 1.56, 0)
    chance = (
        np.isin(np.arange(len(kernels)), [*categorical])
        * excess
        * target[:: side + 1].sum()
        / ((n or side) - 1)
    )
    return np.maximum(kernels @ target - chance, 0)


def assert_optimal(result, kernels, target, expected=None):
    """Relevance, and the optimality conditions at every knot, to 1e-5."""
    relevance = kernels @ target if expected is None else expected
    np.testing.assert_allclose(result.relevance, relevance, rtol=0, atol=1e-5)
    path = result.path
    scores = relevance - path.coef @ (kernels[path.features] @ kernels.T)
    excess = scores - path.penalties[:, None]
    assert excess.max() < 1e-5
    assert np.abs(excess[:, path.features][path.coef > 0]).max(initial=0) < 1e-5
    assert (path.coef >= 0).all() and (result.coef > 0).all()
    final = dict(zip(path.features, path.coef[-1], strict=True))
    assert [final[k] for k in result.selected] == sorted(result.coef, reverse=True)
    assert result.penalty == path.penalties[-1]


def assert_solves(result, X, y, categorical=()):
    target = dense.normalise(target_kernel(y, result.task)).ravel()
    kernels = design(X, categorical)
    assert_optimal(result, kernels, target, relevance(kernels, target, categorical))
