"""hsic_lasso at its defaults, beside pyHSICLasso at its own, and beside other ways to select.

Jobs on real data run if FASTHSIC_DATA names a folder with scikit-feature's .mat files.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.compat import selection_problem
from benchmarks.selection import count_problem, latent_problem
from harness import Job, Peer
from scipy.io import loadmat

import fasthsic


def with_pyhsiclasso(task, count, library, X, y):
    lasso = library.HSICLasso()
    lasso.input(X, y)
    getattr(lasso, task)(count)


def lasso_job(name, data, count=50, task="regression", with_peer=True, **options):
    return Job(
        f"hsic_lasso, {name}",
        data=data,
        ours=partial(fasthsic.hsic_lasso, n_features=count, task=task),
        peers=[
            Peer("pyHSICLasso", "pyHSICLasso", partial(with_pyhsiclasso, task, count), warm_up=True)
        ]
        * with_peer,
        **options,
    )


def relevance_flops(n, d):
    """Each entry's 20 harmonics meet 3.5 directions: in float32, which counts half."""
    return n * d * 20 * (1 + 3.5)


def with_mrmr(count, mrmr, X, y):
    import pandas as pd

    return mrmr.mrmr_regression(pd.DataFrame(X), pd.Series(y), count, show_progress=False)


LINEAR_SCREEN = Peer(
    "f_regression (linear dependence only)",
    "sklearn.feature_selection",
    lambda module, X, y: module.f_regression(X, y),
)


def wide_float32(n, d):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d), np.float32)
    return X, X[:, 0] * np.exp(X[:, 1]) + X[:, 2] + 0.1 * rng.normal(size=n)


def real_data(path):
    contents = loadmat(path)
    return contents["X"].astype(float), contents["Y"].ravel()


def counts_in_both_forms():
    X, y = count_problem(20_000, 20_000)
    return X, X.toarray(), y


FOLDER = os.environ.get("FASTHSIC_DATA")
JOBS = [
    lasso_job(
        "50 of 10,000, n = 1,000",
        partial(selection_problem, 1_000, 10_000),
        target=300,
        flops=relevance_flops(1_000, 10_000),
        memory=True,
        threads=True,
    ),
    Job(
        "hsic_lasso, 50 of 10,000, n = 1,000, beside a linear screen",
        data=partial(selection_problem, 1_000, 10_000),
        ours=partial(fasthsic.hsic_lasso, n_features=50),
        peers=[LINEAR_SCREEN],
        target=0.6,
        flops=relevance_flops(1_000, 10_000),
    ),
    Job(
        "hsic_lasso, 10 of 2,000, n = 1,000",
        data=partial(selection_problem, 1_000, 2_000),
        ours=fasthsic.hsic_lasso,
        peers=[
            Peer("mrmr_selection (F statistic and correlations)", "mrmr", partial(with_mrmr, 10))
        ],
    ),
    lasso_job(
        "20 of 100,000 float32 features, n = 10,000",
        partial(wide_float32, 10_000, 100_000),
        20,
        with_peer=False,
        flops=relevance_flops(10_000, 100_000),
        group="large",  # X takes 4 GB
    ),
    lasso_job(
        "50 of 10,000 that share a latent factor, n = 1,000",
        partial(latent_problem, 1_000, 10_000),
        with_peer=False,
        memory=True,
    ),
    *(
        lasso_job(
            f"50 features, {name}",
            partial(real_data, Path(FOLDER, name)),
            task="classification",
            target=200,
        )
        for name in (("TOX-171.mat", "warpAR10P.mat") if FOLDER else ())
    ),
    Job(
        "hsic_lasso, 20,000 x 20,000 CSR counts, 5% non-zero, 10 classes",
        data=counts_in_both_forms,
        ours=lambda X, dense, y: fasthsic.hsic_lasso(X, y),
        peers=[Peer("its dense form", "fasthsic", lambda f, X, dense, y: f.hsic_lasso(dense, y))],
        target=5,
    ),
]
