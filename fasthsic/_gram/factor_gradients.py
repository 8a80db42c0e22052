"""tr(KHLH) and its gradient in the rows of L's variable, from factors K = FF' and L = GG'.

With C = G'HF, the trace is |C|^2 and row i's gradient is 2 d_i' C (f_i - mean f), for the
derivative d_i of its features g_i. Given the `u_offsets` e of HKH, or its diagonal, each function
returns the gradient of the U-centred product, which has HKH[i, j] - e[i] - e[j] for HKH[i, j].
"""

import numpy as np

from fasthsic._gram.kernel import AnyFactor
from fasthsic._gram.nystrom import cross_product
from fasthsic._gram.terms import u_offsets
from fasthsic._native.factors import banded
from fasthsic._native.factors.banded import Banded
from fasthsic._native.factors.banded_products import CentredProduct


def grid_gradient(f: Banded, g: Banded, offsets: np.ndarray | None) -> tuple[float, np.ndarray]:
    """The trace and its (n,) gradient in y / sigma, where G is the grid factor of one column y."""
    trace, slopes = CentredProduct(f, g).norm_and_slopes()
    return trace, 2 * (slopes if offsets is None else slopes - g.offset_slopes(offsets))


def dense_gradient(
    f: Banded, centred: np.ndarray, y: np.ndarray, offsets: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """The trace and its gradient in y, for a factor of the centred Gaussian kernel of sigma 1.

    Row i's gradient is 2 sum_j W[i, j] (y_j - y_i), with W = HKH * L. As L's diagonal is 1,
    L[i, j] = g_i'g_j + u_i + u_j for u = (1 - |g|^2) / 2, and u_i + u_j is a difference of two
    products, (u_i + 1)(u_j + 1) / 2 - (u_i - 1)(u_j - 1) / 2: two more features, one negative.

    On 50,000 x 2 that is 13 times as fast as tiles.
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
        if offsets is not None:
            images = (np.array([weights, offsets * weights]) @ features * signs) @ features.T
            out -= offsets * images[0] + images[1]
    return trace, 2 * (sums[:-1].T - sums[-1, :, None] * y)


def u_centre_image(image: np.ndarray, y: np.ndarray, diagonal: np.ndarray) -> None:
    """Turn HKH y, for centred y, into the U-centred matrix times y. That has no diagonal."""
    offsets = u_offsets(diagonal).astype(image.dtype)
    image -= (diagonal.astype(image.dtype) - 2 * offsets)[:, None] * y
    image -= offsets @ y


def linear_gradient(
    f: AnyFactor, y: np.ndarray, diagonal: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """The trace and its gradient 2 HKH y, for the linear kernel of centred y."""
    if isinstance(f, np.ndarray):
        image = f @ cross_product(f, y)
    else:
        image = f.centred_image(np.ascontiguousarray(y))
    trace = float(np.einsum("ij,ij", image, y))
    if diagonal is not None:
        u_centre_image(image, y, diagonal)
    image *= 2
    return trace, image
