"""Every column against a target, beside a loop over lingam's test and beside other screens."""

from functools import partial

import numpy as np
from benchmarks.compat import selection_problem
from harness import Job, Peer

import fasthsic

from .selection import LINEAR_SCREEN, relevance_flops


def normal_columns(n, d):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + rng.standard_normal(n)


def with_lingam(hsic, X, y):
    return [hsic.hsic_test_gamma(column[:, None], y[:, None])[1] for column in X.T]


def job(d, **options):
    return Job(
        f"hsic_screen, n = 1,000, {d:,} columns",
        data=partial(normal_columns, 1_000, d),
        ours=fasthsic.hsic_screen,
        peers=[Peer("a loop over lingam", "lingam.hsic", with_lingam)],
        target=500,
        **options,
    )


def with_dcor(dcor, X, y):
    return dcor.rowwise(dcor.distance_correlation_sqr, X.T.copy(), np.tile(y, (X.shape[1], 1)))


NONLINEAR_SCORES = [
    Peer("dcor.rowwise (distance correlation, with no p-value)", "dcor", with_dcor, warm_up=True),
    Peer(
        "mutual_info_regression (with no p-value)",
        "sklearn.feature_selection",
        lambda module, X, y: module.mutual_info_regression(X, y, n_jobs=-1),
    ),
]


def genotypes_and_traits():
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, rng.uniform(0.05, 0.5, 10_000), (2_000, 10_000)).astype(np.int8)
    return calls, rng.standard_normal((2_000, 100)) + 0.2 * calls[:, :100]


def one_by_one(module, X, traits):
    return [module.hsic_screen(X, y, multiscale=False) for y in traits.T]


JOBS = [
    job(500),
    job(10_000, group="screening"),  # this loop takes minutes
    Job(
        "hsic_screen, n = 1,000, 10,000 columns, one scale, beside a linear screen",
        data=partial(selection_problem, 1_000, 10_000),
        ours=partial(fasthsic.hsic_screen, multiscale=False),
        peers=[LINEAR_SCREEN],
        target=0.4,
        flops=relevance_flops(1_000, 10_000),
    ),
    Job(
        "hsic_screen, n = 1,000, 1,000 columns, beside other nonlinear scores",
        data=partial(selection_problem, 1_000, 1_000),
        ours=fasthsic.hsic_screen,
        peers=NONLINEAR_SCORES,
    ),
    Job(
        "hsic_screen, 100 traits separately, n = 2,000, 10,000 genotypes, one scale",
        data=genotypes_and_traits,
        ours=partial(fasthsic.hsic_screen, separately=True, multiscale=False),
        peers=[Peer("a loop over hsic_screen", "fasthsic", one_by_one)],
        target=5,
    ),
]
