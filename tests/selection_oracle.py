"""HSIC Lasso's problem from whole matrices, and the certificate that a result solves it."""

import dense
import numpy as np


def column_kernel(x, categorical=False):
    if categorical:
        return dense.gram(x, kernel="delta", dtype=float)
    x = np.asarray(x, float)
    return dense.gram(x - x[0], (x - x[0]).std() or 1, dtype=float)


def target_kernel(y, task):
    if task == "classification":
        return column_kernel(y, categorical=True)
    Y = dense.columns(y, float)
    gaps = [dense.distances(column, float) for column in Y.T]
    scales = np.minimum(Y.std(axis=0), [3 * np.median(D[D > 0]) for D in gaps])
    return dense.gram(Y / scales, np.sqrt(Y.shape[1]), dtype=float)


def design(X, categorical=()):
    """One row for each column: its centred, normalised kernel."""
    kernels = (column_kernel(x, k in categorical) for k, x in enumerate(np.asarray(X).T))
    return np.array([dense.normalise(K).ravel() for K in kernels])


def assert_optimal(result, kernels, target):
    """Relevance, and the optimality conditions at every knot, to 1e-5."""
    relevance = kernels @ target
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
    assert_optimal(result, design(X, categorical), target)
