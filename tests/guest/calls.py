"""One call of each public function. The tests here, and ci/main_job.py, run them all."""

import dataclasses

import numpy as np

import fasthsic

# A key starts with the function's name. X has shape (n, 6), and y depends on its first column.
CALLS = {
    "causal_direction": lambda X, y: fasthsic.causal_direction(X[:, 0], y),
    "cka": lambda X, y: fasthsic.cka([X, y, np.tile(X, 9).astype(np.float32)], kernel="gaussian"),
    "cka of columns": lambda X, y: fasthsic.cka(np.tile(X, 9), y),
    "conditional_hsic_test": lambda X, y: fasthsic.conditional_hsic_test(X[:, 0], y, X[:, 1:3]),
    "hsic": lambda X, y: fasthsic.hsic(X, y),
    "hsic of one column": lambda X, y: fasthsic.hsic(X[:, 0], y),
    "hsic_loss": lambda X, y: fasthsic.hsic_loss(X, y),
    "hsic_screen": lambda X, y: fasthsic.hsic_screen(X, y),
    "hsic_screen of groups": lambda X, y: fasthsic.hsic_screen(
        np.tile(X[:, :5], 20), y, covariates=X[:, 5], groups=np.arange(len(y)) % 10
    ),
    "hsic_lasso": lambda X, y: fasthsic.hsic_lasso(X, y, 2),
    "hsic_lasso of classes": lambda X, y: fasthsic.hsic_lasso(X, y > 0, 1, n_basis=10),
    "hsic_interactions": lambda X, y: fasthsic.hsic_interactions(X, y),
    "hsic_select": lambda X, y: fasthsic.hsic_select(X, y),
    "hsic_test": lambda X, y: fasthsic.hsic_test(X, y),
    "hsic_test by permutation": lambda X, y: fasthsic.hsic_test(
        X, y, null="permutation", n_resamples=19, rng=0
    ),
    "hsic_test of series": lambda X, y: fasthsic.hsic_test(
        X[:, 0], y, serial=True, multiscale=False
    ),
    "joint_hsic_test": lambda X, y: fasthsic.joint_hsic_test(X[:, :2], X[:, 2], y, rng=0),
    "median_sigma": lambda X, y: fasthsic.median_sigma(X),
    "mmd_test": lambda X, y: fasthsic.mmd_test(X[y > 0], X[y <= 0]),
    "nhsic": lambda X, y: fasthsic.nhsic(X, y, kernel_x="laplacian", unbiased=True),
    "nhsic_matrix": lambda X, y: fasthsic.nhsic_matrix(X, y),
    "nystrom_factor": lambda X, y: fasthsic.nystrom_factor(X, n_basis=10),
}
PARALLEL_ROWS = 600  # enough for the core to start threads


def sample(n=PARALLEL_ROWS):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 6))
    return X, np.sin(2 * X[:, 0]) + rng.normal(size=n)


def contents(result):
    """A result as containers that numpy.testing.assert_equal can compare."""
    if dataclasses.is_dataclass(result):
        fields = (field.name for field in dataclasses.fields(result))
        return {name: contents(getattr(result, name)) for name in fields if name[0] != "_"}
    return [*map(contents, result)] if isinstance(result, list | tuple) else result


def run(name):
    return contents(CALLS[name](*sample()))
