"""Bases that can be evaluated at new rows, and ridge regression on their stored features.

Unlike the rest of this folder, arrays here have one sample to a row.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fasthsic._gram.nystrom import cross_product
from fasthsic._native.smoothing.designs import Design
from fasthsic._smoothing import terms
from fasthsic._smoothing.coordinates import sample_order
from fasthsic._smoothing.ridge import Ridge, eigenpairs, likeliest
from fasthsic._stored import stored
from fasthsic._system.memory import require_memory

WIDTHS = (4, 2, 1, 0.5, 0.25, 0.125)  # of an expansion's functions, in bandwidths of the rows
REACH = 0.2  # in bandwidths: closer landmarks would add directions under the kernel's nugget
RANK_TOLERANCE = 1e-14  # of the largest eigenvalue, for each column: what rounding leaves of a 0
# Ridges to try, as shares of the features' sum of squares, and then as multiples of the best one.
COARSE_SHARES = np.logspace(2, -12, 15)
FINE_FACTORS = 10 ** np.array([0, -0.5, -0.25, 0.25, 0.5])


@stored
@dataclass(frozen=True, eq=False)
class Expansion:
    """Gaussian functions of bandwidth `sigma` around `landmarks` (count, columns)."""

    landmarks: np.ndarray
    sigma: float

    @classmethod
    def spanning(cls, rows: np.ndarray, sigma: float, most: int) -> "Expansion":
        """At most so many landmarks, chosen among the rows."""
        points = np.ascontiguousarray(rows.T)
        return cls(terms.cover(points, sample_order(points), most, REACH * sigma), sigma)

    def combine(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """K(rows, landmarks) @ weights, for weights of shape (landmarks, columns)."""
        require_memory(16.0 * len(rows) * weights.shape[1], "the kernel expansion")
        term = terms.gaussians(rows.T / self.sigma, self.landmarks / self.sigma, 0.0)
        return Design([term], len(rows)).predict(np.ascontiguousarray(weights.T)).T

    def whitening(self) -> np.ndarray:
        """Weights that give Nystrom features, whose squared coefficients sum to the RKHS norm."""
        return Ridge(terms.kernel_matrix(self.landmarks / self.sigma)).whitening().T


def principal_axes(centred: np.ndarray) -> np.ndarray:
    """An orthonormal basis (columns, rank) of the rows' span. Weights in it have the least norm."""
    wide = centred.shape[1] > len(centred)
    tall = centred.T if wide else centred
    squares, vectors = eigenpairs(cross_product(tall, tall))
    kept = squares > RANK_TOLERANCE * len(squares) * squares[0]
    if not kept.any():
        return np.zeros((centred.shape[1], 1))
    return tall @ (vectors[kept].T / np.sqrt(squares[kept])) if wide else vectors[kept].T


class Features:
    """Centred features F, for the minimiser of |y - Fw|^2 + alpha |w|^2.

    With `precisions`, whose mean is 1, the means are weighted, and each row is times its root.
    """

    def __init__(self, features: np.ndarray, precisions: np.ndarray | None = None) -> None:
        self.means = np.average(features, axis=0, weights=precisions)
        self.centred = np.asfortranarray(features - self.means)
        if precisions is not None:
            self.centred *= np.sqrt(precisions)[:, None]
        self._gram = cross_product(self.centred, self.centred)
        self._total = float(self._gram.trace())

    def ridge(self, alpha: float) -> Ridge:
        least = 1e-4 * COARSE_SHARES[-1] * self._total or 1.0  # for features that are all 0
        return Ridge(self._gram, max(alpha, least) * np.eye(len(self._gram)))

    def likeliest(self, y: np.ndarray, alpha: float | None) -> tuple[float, float]:
        """-2 log of centred y's marginal likelihood, up to a constant, and the alpha that has it.

        Without `alpha`, the likeliest is chosen.
        """
        if not self._total or not y.any():
            return 0.0, alpha or 0.0
        cross, total = (y @ self.centred)[None], np.array([y @ y])
        problem = self._gram, np.eye(len(self._gram)), cross, total, len(y) - 1
        if alpha is not None:
            least = COARSE_SHARES[-1] * self._total
            return float(likeliest(*problem, [max(alpha, least)]).costs[0]), alpha
        coarse = likeliest(*problem, COARSE_SHARES * self._total).strengths[0]
        best = likeliest(*problem, FINE_FACTORS * coarse)
        return float(best.costs[0]), float(best.strengths[0])


class Basis(NamedTuple):
    """Features, with the weight of their ridge term."""

    features: Features
    alpha: float
    mixing: np.ndarray  # turns the standardised columns, or their expansion, into the features
    expansion: Expansion | None = None


def likeliest_expansion(
    rows: np.ndarray,
    y: np.ndarray,
    sigma: float,
    most: int,
    alpha: float | None = None,
    precisions: np.ndarray | None = None,
) -> Basis:
    """On at most so many landmarks, for rows of bandwidth `sigma` and a y like their features."""
    best, least = None, math.inf
    for width in WIDTHS:
        expansion = Expansion.spanning(rows, width * sigma, most)
        whitening = expansion.whitening()
        features = Features(expansion.combine(rows, whitening), precisions)
        cost, likeliest_alpha = features.likeliest(y, alpha)
        if best is None or cost < least:
            best, least = Basis(features, likeliest_alpha, whitening, expansion), cost
    assert best is not None
    return best
