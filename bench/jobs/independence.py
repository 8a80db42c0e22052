"""Tests of independence with their default bandwidths, beside each peer's test with its own."""

from functools import partial

import numpy as np
from benchmarks.samples import dependent_pair
from harness import Job, Peer

import fasthsic

RESAMPLES = 999


def with_numpy_loop(distance, X, Y):
    def centred_gram(A):
        squares = distance.pdist(A, "sqeuclidean")
        K = np.exp(distance.squareform(squares) / (-2 * np.median(squares)))
        return K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()

    K, L, rng = centred_gram(X), centred_gram(Y), np.random.default_rng(0)
    orders = (rng.permutation(len(X)) for _ in range(RESAMPLES))
    resampled = np.array([np.vdot(K, L.take(order, 0).take(order, 1)) for order in orders])
    return (1 + (resampled >= np.vdot(K, L)).sum()) / (1 + RESAMPLES)


LINGAM = Peer("lingam", "lingam.hsic", lambda hsic, X, Y: hsic.hsic_test_gamma(X, Y))
PEERS = [
    LINGAM,
    Peer(
        "KCI_UInd",
        "causallearn.utils.KCI.KCI",
        lambda kci, X, Y: kci.KCI_UInd().compute_pvalue(X, Y),
    ),
    Peer("hyppo", "hyppo.independence", lambda tests, X, Y: tests.Hsic().test(X, Y), warm_up=True),
]
NUMPY_LOOP = Peer("NumPy, centred once", "scipy.spatial.distance", with_numpy_loop)


def job(name, ours, n, columns, **options):
    return Job(
        f"{name}, n = {n:,}, {columns} column{'s' * (columns > 1)} each",
        data=partial(dependent_pair, n, columns),
        ours=ours,
        **options,
    )


analytic = partial(job, "hsic_test", fasthsic.hsic_test)
one_scale = partial(job, "hsic_test, one bandwidth", partial(fasthsic.hsic_test, multiscale=False))
gamma = partial(job, "hsic_test, gamma", partial(fasthsic.hsic_test, null="gamma"), peers=[LINGAM])
permuted = partial(
    job,
    f"{RESAMPLES} permutations",
    partial(fasthsic.hsic_test, null="permutation", n_resamples=RESAMPLES, rng=0),
    peers=[NUMPY_LOOP],
)

JOBS = [
    analytic(5_000, 1, peers=PEERS, target=150),
    analytic(5_000, 10, peers=PEERS, target=10),
    analytic(100, 1, peers=PEERS, target=1),
    *(
        one_scale(n, columns)
        for n, columns in ((100, 1), (5_000, 1), (5_000, 10), (1_000_000, 1), (100_000, 10))
    ),
    job("hsic_test, serial", partial(fasthsic.hsic_test, serial=True), 100_000, 1, memory=True),
    gamma(2_000, 1, target=25),
    gamma(100, 1, target=2),
    permuted(2_000, 1, target=300),
    permuted(2_000, 10, target=8),
    *(analytic(n, columns, memory=True) for columns in (1, 10) for n in (100_000, 1_000_000)),
]
