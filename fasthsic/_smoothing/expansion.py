"""Gaussian process regression on Nystrom features, which can be evaluated at new rows.

With landmarks c and K(c, c) = LL', the features are F = K(rows, c) L^-T (Williams and Seeger 2001).
The fit minimises |y - Fw|^2 + alpha |w|^2. The Gaussians' width and alpha are those of the greatest
marginal likelihood (Rasmussen and Williams 2006, section 5.4). Unlike the rest of this folder,
arrays here have one sample to a row.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fasthsic._gram.nystrom import cross_product
from fasthsic._native.smoothing.designs import Design
from fasthsic._smoothing import terms
from fasthsic._smoothing.coordinates import sample_order
from fasthsic._smoothing.ridge import LEAST_LOSS, Ridge, eigenpairs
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
        n = len(features)
        self.means = (np.ones(n) if precisions is None else precisions) @ features / n
        self.centred = np.subtract(features, self.means, order="F")
        if precisions is not None:
            self.centred *= np.sqrt(precisions)[:, None]
        self._gram = cross_product(self.centred, self.centred)
        self._total = float(self._gram.trace())

    def ridge(self, alpha: float) -> Ridge:
        least = 1e-4 * COARSE_SHARES[-1] * self._total or 1.0  # for features that are all 0
        return Ridge(self._gram, max(alpha, least) * np.eye(len(self._gram)))

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        return eigenpairs(self._gram)

    def likeliest(self, y: np.ndarray, alpha: float | None) -> tuple[float, float]:
        """-2 log of centred y's marginal likelihood, up to a constant, and the alpha that has it.

        With F'F = V' diag(d) V and c = VF'y, that is (n - 1) log(y'y - sum(c^2 / (d + alpha))) +
        sum(log(1 + d / alpha)). Without `alpha`, the likeliest is chosen.
        """
        if not self._total or not y.any():
            return 0.0, alpha or 0.0
        values, vectors = self._spectrum
        values, squares, total = values.clip(0), np.square(vectors @ (y @ self.centred)), y @ y

        def costs(alphas: np.ndarray) -> np.ndarray:
            losses = total - (squares / (values + alphas[:, None])).sum(axis=1)
            log_determinants = np.log1p(values / alphas[:, None]).sum(axis=1)
            return (len(y) - 1) * np.log(np.maximum(losses, LEAST_LOSS * total)) + log_determinants

        coarse = COARSE_SHARES * self._total
        if alpha is not None:
            return float(costs(np.array([max(alpha, coarse[-1])]))[0]), alpha
        fine = FINE_FACTORS * coarse[costs(coarse).argmin()]
        found = costs(fine)
        return float(found.min()), float(fine[found.argmin()])


class Basis(NamedTuple):
    """Features, and how they come from the standardised columns."""

    features: Features
    mixing: np.ndarray  # turns those columns, or their expansion, into the features
    expansion: Expansion | None = None


def gaussian_bases(rows: np.ndarray, sigma: float, most: int) -> Iterator[Basis]:
    """One for each of WIDTHS, on at most so many landmarks, for rows of bandwidth `sigma`."""
    points = np.ascontiguousarray(rows.T)
    order = sample_order(points)
    for width in WIDTHS:
        landmarks = terms.cover(points, order, most, REACH * width * sigma)
        expansion = Expansion(landmarks, width * sigma)
        whitening = expansion.whitening()
        yield Basis(Features(expansion.combine(rows, whitening)), whitening, expansion)


def likeliest_basis(
    bases: Iterable[Basis], y: np.ndarray, alpha: float | None = None
) -> tuple[Basis, float]:
    """The one under which y is likeliest, with its alpha. y is centred as the features are."""
    fits = ((basis, *basis.features.likeliest(y, alpha)) for basis in bases)
    basis, _, alpha = min(fits, key=lambda fit: fit[1])
    return basis, alpha
