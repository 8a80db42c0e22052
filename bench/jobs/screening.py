"""Every column against a target, beside a loop over lingam's test; and against many targets."""

from functools import partial

import numpy as np
from harness import Job, Peer

import fasthsic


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
        "hsic_screen, 100 traits separately, n = 2,000, 10,000 genotypes, one scale",
        data=genotypes_and_traits,
        ours=partial(fasthsic.hsic_screen, separately=True, multiscale=False),
        peers=[Peer("a loop over hsic_screen", "fasthsic", one_by_one)],
        target=5,
    ),
]
