"""Every column against a target, beside a loop over lingam's test."""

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


JOBS = [job(500), job(10_000, group="screening")]  # the second loop takes minutes
