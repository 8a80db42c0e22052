"""Time and peak memory of the adapters."""

import tempfile
from pathlib import Path

import numpy as np

from fasthsic import compat

from .samples import dependent_pair


def selection_problem(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return X, X[:, 0] * np.exp(X[:, 1]) + X[:, 2] + 0.1 * rng.normal(size=n)


def select(library, X, y, **options):
    """The same calls for fasthsic.compat and for pyHSICLasso."""
    model = library.HSICLasso()
    model.input(X, y)
    model.regression(**options)
    return model


class PyHSICLassoInterface:
    params = ([0, 20],)
    param_names = ("B",)

    def setup(self, B):
        self.X, self.y = selection_problem(1_000, 2_000)

    def time_regression(self, B):
        select(compat, self.X, self.y, B=B)

    def time_with_covariates_and_neighbors(self, B):
        select(compat, self.X, self.y, B=B, covars=self.X[:, 2:4]).get_index_neighbors()

    def peakmem_regression(self, B):
        select(compat, self.X, self.y, B=B)


class Files:
    def setup(self):
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "data.csv")
        header = ",".join(["class", *(f"v{k}" for k in range(1, 2_000))])
        np.savetxt(self.path, selection_problem(200, 2_000)[0], "%.6g", ",", "\n", header, "", "")

    def teardown(self):
        self.folder.cleanup()

    def time_csv(self):
        compat.HSICLasso().input(self.path)


class GammaTests:
    params = ([100, 2_000], [1, 5])
    param_names = ("n", "columns")

    def setup(self, n, columns):
        self.X, self.Y = dependent_pair(n, columns)

    def time_hsic_test_gamma(self, n, columns):
        compat.hsic_test_gamma(self.X, self.Y)

    def time_hsic_gam(self, n, columns):
        compat.hsic_gam(self.X, self.Y)
