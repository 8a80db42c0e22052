"""The definitions, written with whole matrices: the oracle of the tests."""

import numpy as np
from scipy.spatial.distance import pdist, squareform


def columns(X, dtype=np.longdouble):
    return np.asarray(X, dtype).reshape(len(X), -1)


def distances(X, dtype=np.longdouble):
    return np.sqrt(sum((c[:, None] - c) ** 2 for c in columns(X, dtype).T))


def median_sigma(X):
    D = distances(X)
    return float(np.median(D) or np.median(D[D > 0]))


def tame(x):
    """A mask of the values of a column that are not wild."""
    values, places = np.unique(x, return_inverse=True)
    is_new = np.r_[True, np.diff(values) > 1e-15 * np.abs(values[1:])]
    values, places = values[is_new], np.cumsum(is_new)[places] - 1
    x, rows = values[places], np.bincount(places)
    for below, above in ((low, wild - low) for wild in range(5, 0, -1) for low in range(wild + 1)):
        last = len(values) - 1 - above
        if below >= last:
            continue
        rest = x[(x >= values[below]) & (x <= values[last])]
        d, lone = np.abs(rest - rest.mean()), np.sum(np.r_[rows[:below], rows[last + 1 :]] == 1)
        cuts = [(below - 1, below)] * (below > 0) + [(last + 1, last)] * (above > 0)
        apart = all(
            abs(values[out] - values[edge])
            > max(15 * (d @ d) / d.sum(), np.ptp(rest) * (5 if rows[out] == 1 else 1))
            for out, edge in cuts
        )
        whole, span = np.rint(rest.min()), np.ptp(rest)
        if span < 0.5 and rest.min() - span <= whole <= rest.max() + span:
            apart &= not any(values[k] >= 0 and 0.5 < abs(values[k] - whole) < 8.5 for k, _ in cuts)
        if apart and len(rest) > max(len(x) / 2, 4) and lone <= max(2, len(x) / 50):
            return np.isin(x, rest)
    return np.ones(len(x), bool)


def scores(X):
    """Columns as a test scales them: a gap before a wild value is at most 20, or 1 in several."""
    result = columns(X).copy()
    for x in result.T:
        rest = x[tame(x)]
        values, places = np.unique((x - rest.mean()) / (rest.std() or 1), return_inverse=True)
        steps, is_rest = np.diff(values), np.isin(np.unique(x), rest)
        closed = np.minimum(steps, 20) / (20 if result.shape[1] > 1 else 1)
        x[:] = np.cumsum([0, *np.where(is_rest[1:] & is_rest[:-1], steps, closed)])[places]
    return result


# Of the distance over sigma.
RADIAL = {"gaussian": lambda r: np.exp(-(r**2) / 2), "laplacian": lambda r: np.exp(-r)}


def gram(X, sigma=None, kernel="gaussian", dtype=np.longdouble):
    if kernel == "delta":
        same = np.asarray(X)[:, None] == np.asarray(X)
        return same / same.sum(axis=1).astype(dtype)
    if kernel == "linear":
        centred = columns(X, dtype) - columns(X, dtype).mean(axis=0)
        return centred @ centred.T
    scaled = distances(X, dtype) / (sigma or median_sigma(X))
    return RADIAL[kernel](scaled)


def centre(K):
    return K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()


def u_centre(K):
    n = len(K)
    K = K - np.diag(K.diagonal())
    A = K - (K.sum(axis=0) + K.sum(axis=1)[:, None]) / (n - 2) + K.sum() / ((n - 1) * (n - 2))
    np.fill_diagonal(A, 0)
    return A


def normalise(K):
    """HKH / |HKH|_F, or 0 for a constant variable."""
    A = centre(K - K[0, 0])
    return A / np.sqrt((A * A).sum()) if A.any() else A


def hsic(K, L, unbiased=False):
    n = len(K)
    if unbiased:
        return float((u_centre(K) * u_centre(L)).sum() / (n * (n - 3)))
    return float((centre(K) * centre(L)).sum() / (n - 1) ** 2)


def nhsic(K, L, unbiased=False):
    return hsic(K, L, unbiased) / np.sqrt(hsic(K, K, unbiased) * hsic(L, L, unbiased))


def wide_gram(X, kernel="gaussian", sigma=None):
    """`gram` by products in float64, for hundreds of columns."""
    X = columns(X, float) - np.median(columns(X, float), axis=0)
    if kernel == "linear":
        return X @ X.T
    squares = squareform(pdist(X, "sqeuclidean"))
    return np.exp(-squares / 2 / (sigma or np.median(np.sqrt(squares))) ** 2)
