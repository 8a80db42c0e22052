"""Seeded data for the studies of conditional tests. Z is (n, d), and s = sum(Z) / sqrt(d)."""

import numpy as np


def _draw(rng, n, d):
    Z = rng.normal(size=(n, d))
    return Z, Z.sum(axis=1) / np.sqrt(d), *rng.normal(size=(2, n))


def index(rng, n, d, effect=0.0):
    Z, s, a, b = _draw(rng, n, d)
    x = np.sin(s) + 0.5 * a
    return x, np.tanh(s) + 0.3 * s**2 + 0.15 * effect * x + 0.5 * b, Z


def product(rng, n, d, effect=0.0):
    Z, _, x, noise = _draw(rng, n, d)
    return x, 0.5 * effect * x * Z[:, 0] + noise, Z


def xor(rng, n, d, effect=0.0):
    bits = rng.integers(0, 2, (n, d + 1))
    y = bits[:, 0] ^ bits[:, 1] ^ (rng.random(n) > 0.5 + 0.15 * effect)
    blurred = np.column_stack([y, bits]) + 0.2 * rng.normal(size=(n, d + 2))
    return blurred[:, 1], blurred[:, 0], blurred[:, 2:]


def nonlinear_graph(rng, n, variables=8, edge_count=8):
    """Data (n, variables), and the mask of edges. Each variable sums curves of its parents."""
    curves = [np.tanh, np.sin, np.abs, lambda v: v**2 / 2]
    edges = np.zeros((variables, variables), bool)
    pairs = rng.choice(np.transpose(np.triu_indices(variables, 1)), edge_count, replace=False)
    edges[*pairs.T] = True
    kinds, data = rng.integers(len(curves), size=edges.shape), 0.6 * rng.normal(size=(variables, n))
    for child, values in enumerate(data):
        values += sum(curves[kinds[p, child]](data[p]) for p in edges[:, child].nonzero()[0])
        values[:] = (values - values.mean()) / values.std()
    return data.T, edges


WITH_EFFECT = [index, product, xor]
