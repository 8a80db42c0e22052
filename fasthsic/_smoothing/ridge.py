"""The one solver of penalised least squares, |y - B'w|^2 + w'Pw, given BB' and By.

The minimiser is w = (BB' + P)^-1 By, by Cholesky's factor.
Symmetric matrices are read from their upper triangles. Targets and weights are one to a row.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

# The normal equations' diagonal is raised by this share, which outweighs their rounding errors.
JITTER = 1e-12
# A loss under this share of the target's sum of squares is lost in those errors.
LEAST_LOSS = 1e-11


def _check(info: int) -> None:
    if info:
        raise np.linalg.LinAlgError(f"LAPACK failed in a regression, with info = {info}")


def eigenvalues(symmetric: np.ndarray) -> np.ndarray:
    values, _, info = lapack.dsyev(symmetric, compute_v=False)
    _check(info)
    return values


def eigenpairs(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues from the largest down, and the eigenvectors as rows."""
    values, vectors, info = lapack.dsyevd(symmetric)
    _check(info)
    return values[::-1], vectors.T[::-1]


class Ridge:
    """The Cholesky factor L of BB' + P."""

    def __init__(self, gram: np.ndarray, penalty: np.ndarray | float = 0.0) -> None:
        matrix = np.add(gram, penalty, order="C")
        matrix.ravel()[:: len(matrix) + 1] *= 1 + JITTER
        self.lower, info = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        _check(info)

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.lower.diagonal()).sum())

    def weights(self, cross: np.ndarray) -> np.ndarray:
        """The minimiser for each row of `cross` = targets @ B.T."""
        solution, info = lapack.dpotrs(self.lower, cross.T, lower=True)
        _check(info)
        return solution.T

    def whiten(self, cross: np.ndarray) -> np.ndarray:
        """L^-1 times each row, whose squared norm is what the fit takes from that target's loss."""
        return blas.dtrsm(1.0, self.lower, cross.T, lower=True).T

    def whitening(self) -> np.ndarray:
        """L^-1. Adding z @ L^-1 to the minimiser raises the objective by |z|^2."""
        inverse, info = lapack.dtrtri(self.lower, lower=True)
        _check(info)
        return inverse


class Likeliest(NamedTuple):
    """For each target, the fit of the greatest marginal likelihood."""

    weights: np.ndarray  # (targets, size)
    strengths: np.ndarray
    deviances: np.ndarray  # -2 log likelihood, short of the term -log det(penalty)
    noises: np.ndarray  # variances


def likeliest(
    gram: np.ndarray,
    penalty: np.ndarray,
    cross: np.ndarray,
    totals: np.ndarray,
    n: int,
    strengths: Iterable[float],
    stop_early: bool = False,
) -> Likeliest:
    """Choose P = strength * penalty, for weights with the prior N(0, s^2 P^-1).

    `totals` are the sums of squares of the targets, over n rows.

    With s^2 profiled out, the deviance is n log(loss) + log det(BB' + P) - log det P. Functions
    whose penalty is fixed have it in `gram`, and 0 in `penalty`. If `stop_early`, the search ends
    at the first strength by which no target gains.
    """
    count = len(totals)
    best = Likeliest(np.empty_like(cross), *np.full((3, count), np.inf))
    tuned = np.count_nonzero(penalty.diagonal())
    for strength in strengths:
        ridge = Ridge(gram, strength * penalty)
        weights = ridge.weights(cross)
        losses = totals - np.einsum("ij,ij->i", weights, cross)
        losses = np.maximum(losses, LEAST_LOSS * totals + 1e-100)
        deviances = n * np.log(losses) + (ridge.log_determinant - tuned * np.log(strength))
        gained = [t for t in range(count) if deviances[t] < best.deviances[t]]
        for t in gained:
            best.weights[t], best.strengths[t] = weights[t], strength
            best.deviances[t], best.noises[t] = deviances[t], losses[t] / n
        if stop_early and not gained:
            break
    return best
