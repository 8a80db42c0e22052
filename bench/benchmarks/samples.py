"""Data shared by the asv benchmarks and the jobs beside peers."""

import numpy as np


def dependent_pair(n, columns=1, distribution="standard_normal"):
    """X of shape (n, columns), drawn by a method of NumPy's generator, and a noisy sine of it."""
    rng = np.random.default_rng(0)
    X = getattr(rng, distribution)(size=(n, columns))
    return X, np.sin(X) + getattr(rng, distribution)(size=(n, columns))
