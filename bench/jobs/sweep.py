"""Every function on shapes, kernels, tails and layouts that nothing was tuned to.

Run with --group sweep. Peers are left out where their matrices would not fit in memory.
"""

import dataclasses
import importlib
from functools import partial

import numpy as np
from benchmarks.compat import select, selection_problem
from benchmarks.conditional import independent
from benchmarks.samples import dependent_pair
from benchmarks.selection import genotype_problem, latent_problem
from harness import Job, Peer

import fasthsic
from fasthsic import compat

from . import conditional, independence, learning, measures, screening, selection

LARGEST_FOR_PEERS = 5_000


def frames(*arrays):
    return tuple(map(importlib.import_module("pandas").DataFrame, arrays))


FORMS = {
    "": lambda X, Y: (X, Y),
    "Cauchy": lambda X, Y: (np.tan(X), np.tan(Y)),
    "ties": lambda X, Y: ((3 * X).round(), (3 * Y).round()),
    "float32": lambda X, Y: (X.astype(np.float32), Y.astype(np.float32)),
    "Fortran order": lambda X, Y: (np.asfortranarray(X), np.asfortranarray(Y)),
    "data frames": frames,
}


def on_arrays(peer):
    """Peers take only arrays."""
    call = peer.call
    return dataclasses.replace(
        peer, call=lambda module, *data: call(module, *map(np.asarray, data))
    )


def pair_job(name, ours, peers, n, columns, form="", tiled=False):
    return Job(
        ", ".join(filter(None, [name, f"{n:,} x {columns}", form])),
        data=lambda: FORMS[form](*dependent_pair(n, columns)),
        ours=ours,
        peers=list(map(on_arrays, peers)) if n <= LARGEST_FOR_PEERS else (),
        flops=measures.tile_flops(n, columns) if tiled else None,
    )


def with_numpy(kernel, distance, X, Y):
    def gram(A):
        if kernel == "laplacian":
            gaps = distance.pdist(A)
            return np.exp(distance.squareform(gaps) / -np.median(gaps))
        same = A == A.T
        return same / same.sum(axis=0)

    if kernel == "linear":
        return np.square((X - X.mean(axis=0)).T @ (Y - Y.mean(axis=0))).sum()
    K, L = (X, Y) if kernel == "precomputed" else (gram(X), gram(Y))
    k, ell = K.mean(axis=0), L.mean(axis=0)
    return np.vdot(K, L) - 2 * len(K) * (k @ ell) + k.sum() * ell.sum()


def kernel_job(kernel, n, columns, form=""):
    ours = partial(fasthsic.hsic, kernel_x=kernel, kernel_y=kernel)
    peer = Peer("NumPy", "scipy.spatial.distance", partial(with_numpy, kernel))
    job = pair_job(f"hsic, {kernel}", ours, [peer], n, columns, form)
    if kernel != "precomputed":
        return job
    return dataclasses.replace(job, data=lambda: tuple(A @ A.T for A in job.data()))


def dense_matrix(_, X, Y):
    Z = (X / X.std(axis=0)).T
    K = np.exp(-0.5 * (Z[:, :, None] - Z[:, None]) ** 2)
    K -= K.mean(axis=1, keepdims=True)
    K -= K.mean(axis=2, keepdims=True)
    K = K.reshape(len(K), -1)
    K /= np.linalg.norm(K, axis=1, keepdims=True)
    return K @ K.T


def many_causes(n, d):
    X, effects = dependent_pair(n, d)
    return X, effects[:, :300].sum(axis=1)


def lasso_job(make, n, d, count, note="", form="", with_peer=True):
    def data():
        X, y = make(n, d)
        return FORMS[form](X, y)[0], y

    name = ", ".join(filter(None, [f"{count} of {d:,}", f"n = {n:,}", note, form]))
    job = selection.lasso_job(name, data, count, with_peer=with_peer)
    return dataclasses.replace(
        job, peers=list(map(on_arrays, job.peers)), flops=selection.relevance_flops(n, d)
    )


SHAPES = [(20, 1), (20, 10), (300, 1), (400, 1), (300, 3), (300, 500), (1_500, 2), (3_000, 2)]
SHAPES += [(3_000, 3), (3_000, 10), (1_000, 500), (30_000, 2), (1_000_000, 1)]
ODD = [(3_000, 1, "Cauchy"), (3_000, 2, "Cauchy"), (3_000, 1, "ties"), (3_000, 3, "ties")]
ODD += [(1_000, 500, "float32"), (1_000, 10, "Fortran order"), (100, 3, "data frames")]
HSIC = partial(pair_job, "hsic", fasthsic.hsic, measures.PEERS[:3])
TEST = partial(pair_job, "hsic_test", fasthsic.hsic_test, independence.PEERS[:2])
MEDIAN = Peer("pdist", "scipy.spatial.distance", lambda d, X, Y: np.median(d.pdist(X)))
NYSTROEM = Peer(
    "scikit-learn",
    "sklearn.kernel_approximation",
    lambda module, X, Y: module.Nystroem(gamma=0.5 / X.shape[1]).fit_transform(X),
)

CELLS = [
    *(HSIC(n, columns, tiled=columns > 2) for n, columns in SHAPES),
    *(HSIC(*cell) for cell in ODD),
    *(kernel_job("laplacian", *shape) for shape in [(100, 1), (3_000, 1), (3_000, 10)]),
    *(kernel_job("linear", *shape) for shape in [(100, 3), (3_000, 10), (300, 500)]),
    *(kernel_job("delta", n, 1, "ties") for n in (100, 3_000)),
    *(kernel_job("precomputed", n, 3) for n in (100, 3_000)),
    pair_job(
        "nhsic, unbiased", partial(fasthsic.nhsic, unbiased=True), measures.PEERS[3:], 1_000, 1
    ),
    *(
        pair_job("median_sigma", lambda X, Y: fasthsic.median_sigma(X), [MEDIAN], *shape)
        for shape in [(20, 1), (100, 3), (3_000, 1), (3_000, 10), (1_000, 500)]
    ),
    *(
        pair_job(
            "nystrom_factor, rank 100",
            lambda X, Y: fasthsic.nystrom_factor(X, X.shape[1] ** 0.5, n_basis=100),
            [NYSTROEM],
            *shape,
        )
        for shape in [(5_000, 1), (5_000, 10)]
    ),
    *(TEST(*shape) for shape in SHAPES),
    *(TEST(*cell) for cell in ODD),
    *(
        pair_job(
            "nhsic_matrix",
            lambda X, Y: fasthsic.nhsic_matrix(X),
            [Peer("NumPy", "numpy", dense_matrix)],
            *shape,
        )
        for shape in [(100, 10), (100, 500), (1_000, 50)]
    ),
    lasso_job(selection_problem, 40, 20, 5),
    lasso_job(selection_problem, 60, 5_000, 10),
    lasso_job(selection_problem, 20_000, 30, 10),
    lasso_job(selection_problem, 200, 1_000, 20, form="Cauchy"),
    lasso_job(selection_problem, 200, 1_000, 20, form="float32"),
    lasso_job(selection_problem, 200, 1_000, 20, form="Fortran order"),
    lasso_job(selection_problem, 200, 1_000, 20, form="data frames"),
    lasso_job(genotype_problem, 200, 1_000, 20, "genotypes"),
    lasso_job(latent_problem, 200, 1_000, 20, "latent factor"),
    lasso_job(many_causes, 400, 1_000, 200),
    lasso_job(selection_problem, 1_000_000, 30, 10, with_peer=False),
    *(
        Job(
            f"hsic_screen, {n:,} x {d}",
            partial(screening.normal_columns, n, d),
            fasthsic.hsic_screen,
            [Peer("a loop over lingam", "lingam.hsic", screening.with_lingam)],
        )
        for n, d in [(20, 10), (100, 500), (2_000, 10)]
    ),
    *(learning.loss_job(*shape) for shape in [(20, 1), (400, 3), (3_000, 2, 2), (800, 500)]),
    *(job for job in conditional.JOBS if job.group),
    Job(
        "joint_hsic_test, 50 x 3",
        partial(independent, 50, 3),
        fasthsic.joint_hsic_test,
        [conditional.DHSIC],
    ),
    Job(
        "causal_direction, n = 100",
        partial(dependent_pair, 100),
        fasthsic.causal_direction,
        learning.JOBS[-1].peers,
    ),
    *(
        pair_job("compat.hsic_test_gamma", compat.hsic_test_gamma, [independence.LINGAM], *shape)
        for shape in [(20, 1), (500, 3), (500, 500)]
    ),
    Job(
        "compat.HSICLasso, 100 x 200",
        partial(selection_problem, 100, 200),
        partial(select, compat),
        [Peer("pyHSICLasso", "pyHSICLasso", select)],
    ),
]
JOBS = [
    dataclasses.replace(cell, group="sweep", target=2 if cell.peers else None) for cell in CELLS
]
