"""The loss with its gradient, beside dense float32 autograd at the same fixed bandwidths."""

import importlib
from functools import cache, partial

import numpy as np
from benchmarks.samples import dependent_pair, network_layers
from harness import Job, Peer

import fasthsic


def loss_data(n, x_columns, columns, distribution="standard_normal"):
    """Inputs and residuals in float32, scaled so that a bandwidth of 1 suits both."""
    X, Y = dependent_pair(n, max(x_columns, columns), distribution)
    return tuple(
        (A[:, :width] / np.sqrt(2 * width)).astype(np.float32)
        for A, width in ((X, x_columns), (Y, columns))
    )


def dense_loss(x, y):
    """Quadratic throughout: K is centred by its means, with no product of n x n matrices."""

    def gram(A):
        if A.shape[1] == 1:
            return (-0.5 * (A - A.T).square()).exp()
        halves = -0.5 * A.square().sum(dim=1, keepdim=True)
        return (halves + halves.T).addmm(A, A.T).exp()

    K = gram(x)
    means = K.mean(dim=0)
    return ((K - means - (means[:, None] - means.mean())) * gram(y)).sum() / (len(x) - 1) ** 2


def backward(loss, both, torch, X, Y):
    x, y = torch.from_numpy(X).requires_grad_(both), torch.from_numpy(Y).requires_grad_()
    loss(x, y).backward()


@cache
def through_module(both):
    loss = importlib.import_module("fasthsic.torch").HSICLoss(1.0, 1.0)
    return partial(backward, loss, both, importlib.import_module("torch"))


def loss_job(n, x_columns, columns=1, module=False, both=False, **options):
    return Job(
        f"{'HSICLoss' if module else 'hsic_loss'}, n = {n:,}, {x_columns} and {columns} columns"
        + ", both gradients" * both,
        data=partial(loss_data, n, x_columns, columns),
        ours=lambda X, Y: through_module(both)(X, Y) if module else fasthsic.hsic_loss(X, Y, 1, 1),
        peers=[Peer("dense PyTorch", "torch", partial(backward, dense_loss, both))],
        **options,
    )


def dense_normalised_loss(x, y):
    """Each bandwidth is the batch's median distance, and is a constant in the gradient."""

    def centred(A):
        norms = A.square().sum(dim=1, keepdim=True)
        squares = (norms + norms.T).addmm(A, A.T, alpha=-2)
        K = (squares * (-0.5 / squares.detach().median())).exp()
        means = K.mean(dim=0)
        return (K - means - (means[:, None] - means.mean())).flatten()

    K, L = centred(x), centred(y)
    return K @ L / (K @ K * (L @ L)).sqrt()


@cache
def normalised_module():
    loss = importlib.import_module("fasthsic.torch").HSICLoss(normalize=True)
    return partial(backward, loss, True, importlib.import_module("torch"))


def normalised_job(n, width):
    return Job(
        f"HSICLoss, normalised, both gradients, float32 layers of {n:,} x {width:,}",
        data=partial(network_layers, n, width, 2),
        ours=lambda X, Y: normalised_module()(X, Y),
        peers=[Peer("dense PyTorch", "torch", partial(backward, dense_normalised_loss, True))],
        target=1,
        flops=n * n * (3 * width + 24),  # a side: half a Gram matrix, and W y, in float32; and exp
    )


def regression_data(n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 5))
    return X, X @ rng.normal(size=5) + rng.exponential(size=n)


def fit(X, y):
    return importlib.import_module("fasthsic.sklearn").HSICRegressor().fit(X, y)


def with_causal_learn(anm, x, y):
    return anm.ANM().cause_or_effect(x, y)


JOBS = [
    loss_job(4_096, 1, target=50),
    loss_job(4_096, 20, target=4),
    loss_job(128, 1, module=True, target=1.5),
    loss_job(128, 20, module=True, target=1.5),
    loss_job(128, 20, 20, module=True, both=True),
    loss_job(1_024, 64, 10, module=True, both=True),
    normalised_job(128, 512),
    normalised_job(1_024, 2_048),
    *(
        Job(
            f"hsic_loss, n = 1,000,000, 1 column each, {distribution.removeprefix('standard_')}",
            data=partial(dependent_pair, 1_000_000, 1, distribution),
            ours=fasthsic.hsic_loss,
            memory=True,
        )
        for distribution in ("standard_normal", "standard_cauchy")
    ),
    *(
        Job(f"HSICRegressor, n = {n:,}, 5 columns", partial(regression_data, n), fit, memory=True)
        for n in (1_000, 25_000, 100_000)
    ),
    Job(
        "causal_direction, n = 500",
        data=partial(dependent_pair, 500),
        ours=fasthsic.causal_direction,
        peers=[Peer("causal-learn", "causallearn.search.FCMBased.ANM.ANM", with_causal_learn)],
    ),
]
