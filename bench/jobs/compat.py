"""The adapters beside the libraries that they stand in for."""

import importlib
from functools import partial

import numpy as np
from benchmarks.compat import select, selection_problem
from benchmarks.samples import dependent_pair
from harness import Job, Peer

from fasthsic import compat


def select_and_dump(library, X, y):
    select(library, X, y).dump()


def lasso_job(name, call, d, **options):
    return Job(
        f"compat.HSICLasso {name}, 1,000 x {d:,}",
        data=partial(selection_problem, 1_000, d),
        ours=partial(call, compat),
        peers=[Peer("pyHSICLasso", "pyHSICLasso", call)],
        memory=True,
        **options,
    )


def gamma_job(n, columns, target):
    return Job(
        f"compat.hsic_test_gamma, n = {n:,}, {columns} column{'s' * (columns > 1)} each",
        data=partial(dependent_pair, n, columns),
        ours=compat.hsic_test_gamma,
        peers=[Peer("lingam", "lingam.hsic", lambda hsic, X, Y: hsic.hsic_test_gamma(X, Y))],
        target=target,
    )


def causal_chain(link, n, variables=5):
    """Each variable is `link` of the one before, plus noise that is far from normal."""
    data = np.random.default_rng(0).normal(0, 0.5, (variables, n)) ** 3
    for k in range(1, variables):
        data[k] += link(data[k - 1])
    return (data.T,)


def resit(lingam, X):
    from sklearn.ensemble import RandomForestRegressor

    return lingam.RESIT(RandomForestRegressor(20, max_depth=4, random_state=0)).fit(X)


def rcd(lingam, X, **options):
    return lingam.RCD(**options).fit(X)


def lingam_job(name, fit, link, n):
    def patched(X):
        with compat.patch_lingam():
            return fit(importlib.import_module("lingam"), X)

    return Job(
        f"lingam's {name} under patch_lingam, n = {n:,}, 5 variables",
        data=partial(causal_chain, link, n),
        ours=patched,
        peers=[Peer("lingam", "lingam", fit)],
    )


def fit_selector(X, y):
    from fasthsic.sklearn import HSICLassoSelector

    return HSICLassoSelector(50).fit(X, y)


JOBS = [
    lasso_job("at its defaults", select, 10_000, target=100),
    lasso_job("with dump", select_and_dump, 500),
    gamma_job(2_000, 1, target=25),
    gamma_job(2_000, 5, target=25),
    gamma_job(100, 1, target=2),
    gamma_job(100, 5, target=2),
    lingam_job("RESIT", resit, lambda x: np.sin(3 * x), 2_000),
    lingam_job("RCD", rcd, lambda x: 0.8 * x, 1_000),
    lingam_job("RCD(MLHSICR=True)", partial(rcd, MLHSICR=True), lambda x: 0.8 * x, 1_000),
    Job(
        "HSICLassoSelector, 50 of 10,000, n = 1,000",
        data=partial(selection_problem, 1_000, 10_000),
        ours=fit_selector,
        peers=[Peer("hsic_lasso", "fasthsic", lambda library, X, y: library.hsic_lasso(X, y, 50))],
        target=0.91,
    ),
]
