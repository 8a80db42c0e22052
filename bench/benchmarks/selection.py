"""Time and peak memory of feature selection."""

import numpy as np
from scipy import sparse

import fasthsic

from .compat import selection_problem


def latent_problem(n, d):
    """Every feature shares one factor, as under a batch effect, so the bound rules out little."""
    X, y = selection_problem(n, d)
    X += X[:, :1].copy()
    return X, y


def count_problem(n, d, density=0.05, classes=10):
    """A CSR matrix of counts, in which each class has a marker column."""
    rng, gap = np.random.default_rng(0), round(1 / density)
    columns = np.arange(0, d, gap, dtype=np.int32) + rng.integers(0, gap, (n, d // gap), np.int32)
    y = rng.integers(0, classes, n)
    columns[:, 0] = np.where(rng.random(n) < 0.5, y, columns[:, 0])
    counts = rng.geometric(0.4, columns.size).astype(float)
    starts = np.arange(n + 1, dtype=np.int32) * (d // gap)
    return sparse.csr_array((counts, columns.ravel(), starts), (n, d)), y


def genotypes(rng, shape):
    """0, 1 or 2 copies of an allele whose frequency is from 5% to 50%, in int8."""
    frequency = np.linspace(0.05, 0.5, 97)[np.arange(shape[1]) % 97]
    draws = rng.integers(0, 256, shape, np.uint8)
    carrier, both = (256 * np.array([1 - (1 - frequency) ** 2, frequency**2])).astype(np.uint8)
    return (draws < carrier).view(np.int8) + (draws < both).view(np.int8)


def genotype_problem(n, d):
    rng = np.random.default_rng(0)
    X = genotypes(rng, (n, d))
    return X, X[:, :20].sum(axis=1) + rng.normal(size=n)


PROBLEMS = {
    "dense": (selection_problem, 1_000, 10_000),
    "latent": (latent_problem, 1_000, 10_000),
    "tall": (selection_problem, 100_000, 100),
    "sparse": (count_problem, 10_000, 10_000),
    "genotypes": (genotype_problem, 10_000, 10_000),
}


class Selection:
    params = (list(PROBLEMS),)
    param_names = ("problem",)

    def setup(self, problem):
        make, n, d = PROBLEMS[problem]
        self.X, self.y = make(n, d)

    def time_hsic_lasso(self, problem):
        fasthsic.hsic_lasso(self.X, self.y, 20)

    def peakmem_hsic_lasso(self, problem):
        fasthsic.hsic_lasso(self.X, self.y, 20)


class Estimators:
    def setup(self):
        self.X, self.y = selection_problem(1_000, 2_000)

    def time_long_path(self):
        fasthsic.hsic_lasso(self.X[:150], self.y[:150], 100)

    def time_land(self):
        fasthsic.hsic_lasso(self.X, self.y, 20, n_basis=10)

    def time_blocks(self):
        fasthsic.hsic_lasso(self.X, self.y, 20, block_size=20)

    def time_nhsic_matrix(self):
        fasthsic.nhsic_matrix(self.X[:, :300])
