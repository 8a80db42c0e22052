"""Models for selection. Each takes a generator, and returns X, y and the columns that matter.

The additive model follows Climente-Gonzalez et al. (2019), and XOR and the ring follow Passemiers
et al. (2024).
"""

import numpy as np
from benchmarks.stages import twenty_curves
from scipy import signal, sparse, special


def chain(rng, n, d, correlation):
    """Standard normal columns, each with this correlation with the one before."""
    steps = rng.standard_normal((n, d))
    steps[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], steps)


def additive(rng):
    X = rng.standard_normal((1_000, 2_500))
    return X, twenty_curves(X), range(20)


def correlated(rng):
    X = chain(rng, 1_000, 2_500, 0.7)
    return X, twenty_curves(X[:, ::10]) + rng.standard_normal(1_000), range(0, 200, 10)


def xor(rng):
    X = rng.random((1_000, 2_048))
    return X, (X[:, 0] > 0.5) == (X[:, 1] > 0.5), range(2)


def ring_and_xor(rng):
    X = rng.random((1_000, 2_048))
    centred = X[:, :4] - 0.5
    on_ring = np.abs(np.linalg.norm(centred[:, :2], axis=1) - 0.35) <= 0.0704
    return X, on_ring | (centred[:, 2:].prod(axis=1) >= 0.0337), range(4)


def products(rng):
    X = rng.standard_normal((1_000, 2_000))
    left, right = [X[:, 0], np.sin(X[:, 2]), np.abs(X[:, 4])], [X[:, 1], X[:, 3], np.sign(X[:, 5])]
    pairs = np.multiply(left, right).sum(axis=0)
    return X, pairs + X[:, 6] + rng.standard_normal(1_000) / 2, range(7)


def switch(rng):
    """One column chooses between two formulas. The heavy-tailed noise grows with another."""
    X = rng.uniform(-2, 2, (1_200, 3_000))
    either = np.where(X[:, 0] > 0, X[:, 1] + np.cos(2 * X[:, 2]), X[:, 3] * X[:, 4])
    noise = np.exp(X[:, 7] / 3) * rng.standard_t(3, 1_200) / 3
    return X, either + np.maximum(X[:, 5], X[:, 6]) + noise, range(8)


def cell_types(rng):
    """Four classes, each favoured by three sparse counts. All counts follow a cell's depth."""
    depth = rng.lognormal(sigma=0.4, size=(2_000, 1))
    counts = rng.poisson(depth * rng.gamma(0.5, 0.8, (2_000, 1_500)))
    scores = 2.5 * np.log1p(counts[:, :12]).reshape(2_000, 4, 3).sum(axis=2)
    return (
        sparse.csr_array(counts),
        (scores + rng.gumbel(size=(2_000, 4))).argmax(axis=1),
        range(12),
    )


def disease(rng):
    """Linked genotypes: four additive, two dominant, and a pair with no separate effects."""
    limits = special.ndtri(rng.uniform(0.15, 0.5, 2_000))
    X = sum(chain(rng, 3_000, 2_000, 0.8) < limits for _ in range(2)).astype(np.int8)
    true = range(100, 2_000, 250)
    own = X[:, true] - X[:, true].mean(axis=0)
    risk = (
        0.6 * own[:, :4].sum(axis=1)
        + (X[:, true[4:6]] > 0).sum(axis=1)
        + 1.5 * own[:, 6] * own[:, 7]
    )
    return X, rng.random(3_000) < special.expit(risk - 2.5), true


BENCHMARKS = [additive, correlated, xor, ring_and_xor, products]
HELD_OUT = [switch, cell_types, disease]  # on which nothing in the method has been tuned
