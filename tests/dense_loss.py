"""HSIC with its gradient, written with whole matrices."""

import dense
import numpy as np


def dense_loss(K, residual, sigma):
    L = dense.gram(residual, sigma, dtype=float)
    W = dense.centre(K) * L
    sums = [(W * (c - c[:, None])).sum(axis=1) for c in dense.columns(residual, float).T]
    return dense.hsic(K, L), 2 * np.transpose(sums) / (sigma * (len(K) - 1)) ** 2
