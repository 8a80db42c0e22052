"""Data shared by the asv benchmarks and the jobs beside peers."""

import numpy as np


def dependent_pair(n, columns=1, distribution="standard_normal"):
    """X of shape (n, columns), drawn by a method of NumPy's generator, and a noisy sine of it."""
    rng = np.random.default_rng(0)
    X = getattr(rng, distribution)(size=(n, columns))
    return X, np.sin(X) + getattr(rng, distribution)(size=(n, columns))


def network_layers(n, width, count):
    """The float32 activations of a random network of rectifiers."""
    rng = np.random.default_rng(0)
    layers = [rng.standard_normal((n, width), np.float32)]
    while len(layers) < count:
        weights = rng.standard_normal((width, width), np.float32) * np.float32((2 / width) ** 0.5)
        layers.append(np.maximum(layers[-1] @ weights, 0))
    return tuple(layers)
