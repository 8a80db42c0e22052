"""HSIC with its gradient, written with whole matrices."""

import dense
import numpy as np


def dense_loss(K, residual, sigma):
    L = dense.gram(residual, sigma, dtype=float)
    W = dense.centre(K) * L
    sums = [(W * (c - c[:, None])).sum(axis=1) for c in dense.columns(residual, float).T]
    return dense.hsic(K, L), 2 * np.transpose(sums) / (sigma * (len(K) - 1)) ** 2


def dense_estimate(K, y, sigma, normalize=False, unbiased=False):
    """With its gradient in y, whose kernel is Gaussian or, without a sigma, linear."""
    y, n = dense.columns(y, float), len(K)
    L = dense.wide_gram(y, "gaussian" if sigma else "linear", sigma)
    A, B = map(dense.u_centre if unbiased else dense.centre, (K, L))
    divisor = n * (n - 3) if unbiased else (n - 1) ** 2
    if normalize:
        divisor = np.linalg.norm(A) * np.linalg.norm(B)
    value = np.vdot(A, B) / divisor
    slopes = A / divisor - normalize * value * B / np.vdot(B, B)
    y = y - y.mean(axis=0)
    if not sigma:
        return value, 2 * slopes @ y
    W = slopes * L
    return value, 2 * (W @ y - W.sum(axis=1)[:, None] * y) / sigma**2
