"""Seeded data of the kinds that break implementations."""

import numpy as np

DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "ties": lambda rng, shape: rng.integers(0, 4, shape).astype(float),
    "zeros": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.1),
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e8,
    "clusters": lambda rng, shape: rng.normal(size=shape) + 1e7 * (rng.random((shape[0], 1)) < 0.2),
}


def draw(kind, n, columns=1, seed=0):
    return DRAWS[kind](np.random.default_rng(seed), (n, columns))


def correlated_columns(rng, n, d, correlation):
    """Standard normal, each with this correlation with the one before."""
    X = rng.normal(size=(n, d))
    for k in range(1, d):
        X[:, k] = correlation * X[:, k - 1] + (1 - correlation**2) ** 0.5 * X[:, k]
    return X
