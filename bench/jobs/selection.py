"""hsic_lasso at its defaults, beside pyHSICLasso at its own.

Jobs on real data run if FASTHSIC_DATA names a folder with scikit-feature's .mat files.
"""

import os
from functools import partial
from pathlib import Path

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
        peers=[Peer("pyHSICLasso", "pyHSICLasso", partial(with_pyhsiclasso, task, count))]
        * with_peer,
        **options,
    )


def relevance_flops(n, d):
    """Each entry's eight powers times the dozen leading eigenvectors of the target's kernel."""
    return 2 * n * d * 8 * 12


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
            target=100,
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
