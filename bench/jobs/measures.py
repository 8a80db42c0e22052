"""The statistic with its default bandwidths, beside each peer's statistic with its own."""

from functools import partial

import numpy as np
from benchmarks.samples import dependent_pair
from harness import Job, Peer

import fasthsic


def with_pdist(distance, X, Y):
    def gram(A):
        squares = distance.pdist(A, "sqeuclidean")
        matrix = distance.squareform(np.exp(squares / (-2 * np.median(squares))))
        np.fill_diagonal(matrix, 1)
        return matrix

    K, L, n = gram(X), gram(Y), len(X)
    k, ell = K.sum(axis=0), L.sum(axis=0)
    return (np.vdot(K, L) - 2 * (k @ ell) / n + k.sum() * ell.sum() / n**2) / (n - 1) ** 2


def with_lingam(hsic, X, Y):
    centred = [hsic.get_gram_matrix(A, hsic.get_kernel_width(A))[1] for A in (X, Y)]
    return hsic.hsic_teststat(*centred, len(X))


def with_causal_learn(kci, X, Y):
    test = kci.KCI_UInd()
    return test.HSIC_V_statistic(*test.kernel_matrix(X, Y))[0]


def with_hyppo(independence, X, Y):
    return independence.Hsic().statistic(X, Y)


def with_openturns(ot, X, Y):
    kernels = [ot.SquaredExponential([A.std()]) for A in (X, Y)]
    estimator = ot.HSICEstimatorGlobalSensitivity(
        kernels, ot.Sample(X), ot.Sample(Y), ot.HSICVStat()
    )
    return estimator.getHSICIndices()[0]


PEERS = [
    Peer("pdist and NumPy", "scipy.spatial.distance", with_pdist),
    Peer("lingam", "lingam.hsic", with_lingam),
    Peer("KCI_UInd", "causallearn.utils.KCI.KCI", with_causal_learn),
    Peer("hyppo", "hyppo.independence", with_hyppo, compiles=True),
]
ONE_COLUMN_PEERS = [*PEERS, Peer("OpenTURNS", "openturns", with_openturns)]


def tile_flops(n, columns):
    """n^2 / 2 pairs of two variables: an inner product, and a dozen multiply-adds for exp."""
    return n**2 * 2 * (columns + 12)


def hsic_job(n, columns, with_peers=True, **options):
    return Job(
        f"hsic, n = {n:,}, {columns} column{'s' * (columns > 1)} each",
        data=partial(dependent_pair, n, columns),
        ours=fasthsic.hsic,
        peers=(PEERS if columns > 1 else ONE_COLUMN_PEERS) if with_peers else (),
        flops=tile_flops(n, columns) if columns > 2 else None,
        **options,
    )


JOBS = [
    hsic_job(5_000, 1, target=200),
    hsic_job(5_000, 10, target=10, threads=True),
    hsic_job(2_000, 500, target=2),
    hsic_job(100, 1, target=4),
    hsic_job(50_000, 10, with_peers=False, memory=True),
    *(
        Job(
            f"hsic, n = {n:,}, 1 column each, {distribution.removeprefix('standard_')}",
            data=partial(dependent_pair, n, 1, distribution),
            ours=fasthsic.hsic,
            memory=True,
        )
        for distribution in ("standard_normal", "lognormal", "standard_cauchy")
        for n in (100_000, 1_000_000)
    ),
]
