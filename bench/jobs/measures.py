"""The statistic with its default bandwidths, beside each peer's statistic with its own."""

from functools import partial

import numpy as np
from benchmarks.samples import dependent_pair, network_layers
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


def with_dcor(dcor, X, Y, method="auto"):
    return dcor.distance_covariance_sqr(X[:, 0], Y[:, 0], method=method)


def with_keops(keops, X, Y):
    """At a sigma of 4, in one reduction: the row sums of K * L, of K and of L."""
    K, L = (
        (keops.LazyTensor(A[:, None]).sqdist(keops.LazyTensor(A[None])) / -32).exp() for A in (X, Y)
    )
    (products, k, ell), n = (K * L).concat(K).concat(L).sum(axis=1).T, len(X)
    return (products.sum() - 2 * (k @ ell) / n + k.sum() * ell.sum() / n**2) / (n - 1) ** 2


def linear_cka(_, X, Y):
    """From the columns or from the rows, whichever are fewer."""
    X, Y = X - X.mean(axis=0), Y - Y.mean(axis=0)
    if X.shape[1] < len(X):
        return np.linalg.norm(Y.T @ X) ** 2 / np.linalg.norm(X.T @ X) / np.linalg.norm(Y.T @ Y)
    K, L = X @ X.T, Y @ Y.T
    return np.vdot(K, L) / np.linalg.norm(K) / np.linalg.norm(L)


def cached_grams(torch, *layers):
    """Gaussian CKA of all pairs, from one centred matrix for each layer."""
    n = len(layers[0])
    grams = torch.empty(len(layers), n, n)
    for K, layer in zip(grams, map(torch.from_numpy, layers), strict=True):
        norms = layer.square().sum(dim=1)
        torch.addmm(norms, layer, layer.T, alpha=-2, out=K).add_(norms[:, None])
        means = K.mul_(-0.5 / K.median()).exp_().mean(dim=0)
        K.sub_(means).sub_(means[:, None] - means.mean())
    products = grams.flatten(1) @ grams.flatten(1).T
    return products / (products.diagonal() * products.diagonal()[:, None]).sqrt()


PEERS = [
    Peer("pdist and NumPy", "scipy.spatial.distance", with_pdist),
    Peer("lingam", "lingam.hsic", with_lingam),
    Peer("KCI_UInd", "causallearn.utils.KCI.KCI", with_causal_learn),
    Peer("hyppo", "hyppo.independence", with_hyppo, warm_up=True),
]
ONE_COLUMN_PEERS = [*PEERS, Peer("OpenTURNS", "openturns", with_openturns)]
DCOR = Peer("dcor (distance covariance)", "dcor", with_dcor, warm_up=True)
DCOR_BY_MERGING = Peer(
    "dcor, by merge sort (distance covariance)",
    "dcor",
    partial(with_dcor, method="mergesort"),
    True,
)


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


def cka_job(n, width, count, kernel, peer, target):
    """A float32 multiply-add counts as one operation, and each layer's products once."""
    products = min(
        n * n * width * count, n * (width * count) ** 2 if kernel == "linear" else np.inf
    )
    return Job(
        f"cka, {kernel}, {count} float32 layers of {n:,} x {width:,}",
        data=partial(network_layers, n, width, count),
        ours=lambda *layers: fasthsic.cka(layers, kernel=kernel),
        peers=[peer],
        target=target,
        flops=products / 2 + (kernel == "gaussian") * 12 * n * n * count,
        memory=True,
    )


NUMPY_CKA = Peer("NumPy (biased)", "numpy", linear_cka)
JOBS = [
    cka_job(2_000, 500, 2, "linear", NUMPY_CKA, 1),
    cka_job(2_000, 4_096, 2, "linear", NUMPY_CKA, 1),
    cka_job(2_000, 384, 7, "gaussian", Peer("PyTorch (biased)", "torch", cached_grams), 2),
    Job("hsic beside dcor, n = 100", partial(dependent_pair, 100), fasthsic.hsic, [DCOR], 2),
    Job(
        "hsic beside dcor, n = 5,000",
        data=partial(dependent_pair, 5_000),
        ours=fasthsic.hsic,
        peers=[DCOR],
        target=8,
    ),
    Job(
        "hsic beside dcor at its fastest, n = 5,000",
        data=partial(dependent_pair, 5_000),
        ours=fasthsic.hsic,
        peers=[DCOR_BY_MERGING],
    ),
    Job(
        "hsic at a given sigma, n = 10,000, 10 columns each",
        data=partial(dependent_pair, 10_000, 10),
        ours=partial(fasthsic.hsic, sigma_x=4, sigma_y=4),
        peers=[Peer("pykeops", "pykeops.numpy", with_keops, warm_up=True)],
        flops=tile_flops(10_000, 10),
    ),
    hsic_job(200_000, 2, with_peers=False, memory=True),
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
