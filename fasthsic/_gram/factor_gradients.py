"""tr(KHLH) and its gradient in the rows of L's variable, from factors K = FF' and L = GG'.

With C = G'HF, the trace is |C|^2 and row i's gradient is 2 d_i' C (f_i - mean f), for the
derivative d_i of its features g_i.
"""

import numpy as np

from fasthsic._native.factors import banded
from fasthsic._native.factors.banded import Banded
from fasthsic._native.factors.banded_products import CentredProduct


def grid_gradient(f: Banded, g: Banded) -> tuple[float, np.ndarray]:
    """The trace and its (n,) gradient in y / sigma, where G is the grid factor of one column y."""
    trace, slopes = CentredProduct(f, g).norm_and_slopes()
    return trace, 2 * slopes


def dense_gradient(f: Banded, centred: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The trace and its gradient in y, for a factor of the centred Gaussian kernel of sigma 1.

    Row i's gradient is 2 sum_j W[i, j] (y_j - y_i), with W = HKH * L. As L's diagonal is 1,
    L[i, j] = g_i'g_j + u_i + u_j for u = (1 - |g|^2) / 2, and u_i + u_j is a difference of two
    products, (u_i + 1)(u_j + 1) / 2 - (u_i - 1)(u_j - 1) / 2: two more features, one negative.
    """
    n, rank = centred.shape
    features = np.empty((n, rank + 2))
    features[:, :rank] = centred
    u = (1 - np.einsum("ij,ij->i", centred, centred)) / 2
    features[:, rank:] = np.add.outer(u, [1, -1]) / np.sqrt(2)
    signs = np.append(np.ones(rank + 1), -1)
    product, sums = CentredProduct(f, banded.dense(features)), np.empty((y.shape[1] + 1, n))
    # Each pass gives W @ weights. The last has weights of 1, so its norm is the trace.
    for out, weights in zip(sums, [*np.ascontiguousarray(y.T), np.ones(n)], strict=True):
        trace, out[:] = product.weighted_forms(weights, weights @ features / n, signs, rank)
    return trace, 2 * (sums[:-1].T - sums[-1, :, None] * y)
