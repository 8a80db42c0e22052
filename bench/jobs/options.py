"""Each public function with each of its options, on 100 rows and on 100,000.

Run with --group options. A job's peer is the same function's plain call, so its ratio is the price
of the option.
"""

from functools import cache
from types import SimpleNamespace

import numpy as np
from harness import Job, Peer
from scipy import sparse

import fasthsic

COLUMNS = {100: 2_000, 100_000: 100}  # of X, by its rows


@cache
def study(n):
    rng = np.random.default_rng(n)
    X, Z = rng.normal(size=(n, COLUMNS[n])), rng.normal(size=(n, 3))
    y = X[:, 0] + X[:, 1] ** 2 + np.sin(2 * Z[:, 0]) + rng.normal(size=n)
    order, ends = y.argsort().argsort(), rng.exponential(size=n)
    return SimpleNamespace(
        X=X,
        y=y,
        Z=Z,
        gapped=np.where(rng.random(X.shape) < 0.1, np.nan, X),
        counts=sparse.csr_array(rng.poisson(0.1 * np.exp(X / 2))),
        codes=(3 * X).round(),
        classes=lambda count: (order * count // n).astype(str),
        times=np.c_[np.minimum(np.exp(-y / 2), ends), np.exp(-y / 2) < ends],
        traits=y[:, None] + rng.normal(size=(n, 3)),
        groups=lambda count: np.arange(n) % count,
    )


# Each gives, for a study, the arguments that differ from the plain call's.
OF_COLUMNS = {
    "two classes": lambda s: {"y": s.classes(2)},
    "ten classes": lambda s: {"y": s.classes(10)},
    "classes of five rows": lambda s: {"y": s.classes(len(s.y) // 5)},
    "censored times": lambda s: {"y": s.times, "task": "survival"},
    "three quantities": lambda s: {"y": s.traits},
    "categories": lambda s: {"X": s.codes, "categorical": True},
    "sparse counts": lambda s: {"X": s.counts},
    "omit": lambda s: {"X": s.gapped, "nan_policy": "omit"},
    "one covariate": lambda s: {"covariates": s.Z[:, 0]},
    "three covariates": lambda s: {"covariates": s.Z},
    "a label as covariate": lambda s: {"covariates": s.groups(10).astype(str)},
    "three covariates, two classes": lambda s: {"covariates": s.Z, "y": s.classes(2)},
    "three covariates, omit": lambda s: {"covariates": s.Z, "X": s.gapped, "nan_policy": "omit"},
}
OF_TESTS = {
    "keep": lambda s: {"X": s.gapped, "nan_policy": "keep"},
    "twenty groups": lambda s: {"groups": s.groups(20)},
    "groups of five rows": lambda s: {"groups": s.groups(len(s.y) // 5)},
    "groups of five rows, three covariates": lambda s: {
        "groups": s.groups(len(s.y) // 5),
        "covariates": s.Z,
    },
}
OF_PAIRS = {
    "groups of five rows": OF_TESTS["groups of five rows"],
    "serial": lambda s: {"serial": True},
}


def given(**options):
    return {f"{name}={value!r}": lambda s, o={name: value}: o for name, value in options.items()}


def columns(s):
    return {"X": s.X, "y": s.y}


def pair(s):
    return {"X": s.X[:, 0], "Y": s.y}


MEASURES = given(unbiased=True, n_basis=50, kernel_x="linear", sigma_x=1.0)
MEASURES["classes of five rows"] = lambda s: {"Y": s.classes(len(s.y) // 5)}
FUNCTIONS = {
    "hsic_screen": (
        columns,
        OF_COLUMNS
        | OF_TESTS
        | given(multiscale=False, sigma_y=1.0, n_basis=8)
        | {"three quantities, separately": lambda s: {"y": s.traits, "separately": True}},
    ),
    "hsic_lasso": (
        columns,
        OF_COLUMNS | given(n_features="auto", penalty=0.01, n_basis=10, block_size=20),
    ),
    "hsic_select": (columns, OF_COLUMNS | OF_TESTS | given(interactions=False, n_features=20)),
    "hsic_interactions": (columns, OF_COLUMNS | OF_TESTS | given(n_pairs=1_000)),
    "nhsic_matrix": (
        lambda s: {"X": s.X[:, :100]},
        {
            "categories": lambda s: {"X": s.codes[:, :100], "categorical": True},
            "omit": lambda s: {"X": s.gapped[:, :100], "nan_policy": "omit"},
        },
    ),
    "hsic": (pair, MEASURES),
    "nhsic": (pair, MEASURES),
    "hsic_test": (
        pair,
        OF_PAIRS
        | given(multiscale=False, null="gamma", n_basis=50)
        | given(null="permutation")
        | {"classes of five rows": MEASURES["classes of five rows"]},
    ),
    "conditional_hsic_test": (
        lambda s: pair(s) | {"Z": s.Z[:, 0]},
        OF_PAIRS | {"three columns": lambda s: {"Z": s.Z}},
    ),
    "mmd_test": (
        lambda s: {"A": s.X[:, 0], "B": s.X[:, 1]},
        {"five columns": lambda s: {"A": s.X[:, :5], "B": s.X[:, 5:10]}},
    ),
    "cka": (
        lambda s: {"A": s.X[:, :50], "B": s.X[:, 50:100]},
        given(unbiased=False, batch_size=50),
    ),
    "hsic_loss": (
        lambda s: {"X": s.X[:, 0], "residual": s.y},
        given(normalize=True, unbiased=True, n_basis=50, kernel_x="linear"),
    ),
}


def job(name, n, option):
    function, (plain, options) = getattr(fasthsic, name), FUNCTIONS[name]
    return Job(
        f"{name}, n = {n:,}, {option}",
        data=lambda: (plain(study(n)), options[option](study(n))),
        ours=lambda arguments, changes: function(**arguments | changes),
        peers=[Peer("the plain call", "fasthsic", lambda _, arguments, __: function(**arguments))],
        group="options",
    )


JOBS = [
    job(name, n, option)
    for name, (_, options) in FUNCTIONS.items()
    for n in COLUMNS
    for option in options
]
