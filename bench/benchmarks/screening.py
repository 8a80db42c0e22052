"""Time of hsic_screen on each kind of column, and of the regression on covariates."""

import numpy as np
from scipy import sparse

import fasthsic

N, D = 2_000, 2_000
COLUMNS = {
    "normal": lambda rng: rng.standard_normal((N, D)),
    "genotypes": lambda rng: rng.binomial(2, rng.random(D) ** 2 / 2, (N, D)).astype(np.int8),
    "sparse": lambda rng: sparse.csr_array(rng.poisson(0.01, (N, D))),
}
TARGETS = {
    "quantity": lambda rng: rng.standard_normal(N),
    "small cluster": lambda rng: rng.random(N) < 0.02,
    "500 classes": lambda rng: rng.integers(0, 500, N).astype(str),
}


class Screen:
    params = (list(COLUMNS), list(TARGETS))
    param_names = ("columns", "target")

    def setup(self, columns, target):
        rng = np.random.default_rng(0)
        self.X, self.y = COLUMNS[columns](rng), TARGETS[target](rng)
        self.covariates = rng.standard_normal((N, 10))

    def time_screen(self, columns, target):
        fasthsic.hsic_screen(self.X, self.y)

    def time_screen_at_one_scale(self, columns, target):
        fasthsic.hsic_screen(self.X, self.y, multiscale=False)

    def time_screen_with_covariates(self, columns, target):
        fasthsic.hsic_screen(self.X, self.y, covariates=self.covariates)

    def time_automatic_selection(self, columns, target):
        fasthsic.hsic_lasso(self.X, self.y, "auto")


class Genotypes:
    def setup(self):
        rng = np.random.default_rng(0)
        self.calls = rng.binomial(2, rng.uniform(0.05, 0.5, D), (N, D)).astype(np.int8)
        self.coded = np.where(rng.random((N, D)) < 0.02, np.int8(-127), self.calls)
        self.traits = rng.standard_normal((N, 20))

    def time_screen_with_missing_calls(self):
        fasthsic.hsic_screen(self.coded, self.traits[:, 0], nan_policy="omit", missing_value=-127)

    def time_selection_with_missing_calls(self):
        fasthsic.hsic_lasso(self.coded, self.traits[:, 0], nan_policy="omit", missing_value=-127)

    def time_separate_traits(self):
        fasthsic.hsic_screen(self.calls, self.traits, separately=True, multiscale=False)
