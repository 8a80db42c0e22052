"""Every column against a target, beside a loop over lingam's test and beside other screens."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.compat import selection_problem
from benchmarks.screening import STUDIES, traits_with_covariates, with_covariates
from harness import Job, Peer

import fasthsic

from .selection import LINEAR_SCREEN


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


def screen_given(X, y, covariates, *_):
    return fasthsic.hsic_screen(X, y, covariates=covariates, separately=True)


def partial_correlations(_, X, y, covariates, *rest):
    basis = np.linalg.qr(np.c_[np.ones(len(y)), covariates])[0].astype(np.float32)
    X, y = X.astype(np.float32), np.reshape(y, (len(y), -1)).astype(np.float32)
    y -= basis @ (basis.T @ y)
    squares = np.einsum("ij,ij->j", X, X) - np.square(basis.T @ X).sum(axis=0)
    return (y / np.linalg.norm(y, axis=0)).T @ X / np.sqrt(squares)


def with_plink_files():
    """`traits_with_covariates`, and a folder that holds the same for PLINK."""
    calls, traits, covariates = traits_with_covariates()
    folder, (n, d) = tempfile.TemporaryDirectory(), calls.shape
    ids = range(1, n + 1)
    pairs = np.array([3, 2, 0], np.uint8)[calls.T].reshape(d, -1, 4) << np.uint8([0, 2, 4, 6])
    Path(folder.name, "x.bed").write_bytes(b"l\x1b\x01" + pairs.sum(2, np.uint8).tobytes())
    Path(folder.name, "x.bim").write_text("".join(f"1 v{k} 0 {k + 1} A C\n" for k in range(d)))
    Path(folder.name, "x.fam").write_text("".join(f"{k} {k} 0 0 0 -9\n" for k in ids))
    for name, table in ("traits", traits), ("covariates", covariates):
        np.savetxt(Path(folder.name, name), np.c_[ids, ids, table], "%g")
    return calls, traits, covariates, folder


def with_plink(_, calls, traits, covariates, folder):
    command = "plink2 --bfile x --pheno traits --covar covariates --glm hide-covar"
    subprocess.run(command.split(), cwd=folder.name, check=True, capture_output=True)


LEAST_SQUARES = Peer("least squares in NumPy (linear only)", "numpy", partial_correlations)
PLINK = Peer("plink2 --glm (linear only)", "subprocess", with_plink)
NUMBERS, TRAITS, *OTHERS = STUDIES

JOBS = [
    job(500),
    job(10_000, group="screening"),  # this loop takes minutes
    Job(f"hsic_screen, {NUMBERS}", with_covariates, screen_given, [LEAST_SQUARES]),
    Job(f"hsic_screen, {TRAITS}", with_plink_files, screen_given, [LEAST_SQUARES, PLINK]),
    *(Job(f"hsic_screen, {name}", STUDIES[name], screen_given) for name in OTHERS),
    Job(
        f"hsic_lasso, 20 features, {NUMBERS}",
        data=with_covariates,
        ours=lambda X, y, covariates: fasthsic.hsic_lasso(X, y, 20, covariates=covariates),
        peers=[LEAST_SQUARES],
    ),
    Job(
        "hsic_screen, n = 1,000, 10,000 columns, beside a linear screen",
        data=partial(selection_problem, 1_000, 10_000),
        ours=fasthsic.hsic_screen,
        peers=[LINEAR_SCREEN],
        target=0.25,
    ),
    Job(
        "hsic_screen, n = 1,000, 10,000 columns, one scale, beside a linear screen",
        data=partial(selection_problem, 1_000, 10_000),
        ours=partial(fasthsic.hsic_screen, multiscale=False),
        peers=[LINEAR_SCREEN],
        target=0.3,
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
