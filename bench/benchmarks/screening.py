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


def with_covariates():
    """1,000 x 10,000 numbers, a quantity, and ten covariates of which two move it."""
    rng = np.random.default_rng(0)
    X, given = rng.standard_normal((1_000, 10_000)), rng.standard_normal((1_000, 10))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + given[:, :2] @ [1, 0.5] + rng.standard_normal(1_000)
    return X, y, given


def traits_with_covariates():
    """2,000 x 10,000 genotypes, ten traits and ten covariates."""
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, rng.uniform(0.05, 0.5, 10_000), (2_000, 10_000)).astype(np.int8)
    given, noise = rng.standard_normal((2, 2_000, 10))
    return calls, 0.2 * (calls[:, :10] + given @ rng.standard_normal((10, 10))) + noise, given


def cell_types_with_depth():
    """20,000 x 5,000 counts of which 7% are not 0, twelve types, and a depth that follows them."""
    rng = np.random.default_rng(0)
    counts = sparse.random_array(
        (20_000, 5_000),
        density=0.07,
        format="csr",
        dtype=np.float32,
        random_state=rng,
        data_sampler=lambda size: 1.0 + rng.poisson(0.5, size),
    )
    types = rng.integers(12, size=20_000)
    return counts, types.astype(str), rng.normal(0.05 * types, 0.4)


def columns_with_a_confounder():
    """100 columns of 2,000 rows, twice, and a covariate that moves them all."""
    rng = np.random.default_rng(0)
    given = rng.standard_normal(2_000)
    X = rng.standard_normal((2_000, 100)) + given[:, None] / 2
    return X, X, given


STUDIES = {
    "10 covariates, n = 1,000, 10,000 columns": with_covariates,
    "10 traits, 10 covariates, n = 2,000, 10,000 genotypes": traits_with_covariates,
    "12 cell types given depth, 20,000 x 5,000, sparse": cell_types_with_depth,
    "100 columns against each other, one covariate, n = 2,000": columns_with_a_confounder,
}


class Studies:
    params = (list(STUDIES),)
    param_names = ("study",)

    def setup(self, study):
        self.X, self.y, self.covariates = STUDIES[study]()

    def time_screen(self, study):
        fasthsic.hsic_screen(self.X, self.y, covariates=self.covariates, separately=True)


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

    def time_selection_with_covariates(self, columns, target):
        fasthsic.hsic_lasso(self.X, self.y, covariates=self.covariates)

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
