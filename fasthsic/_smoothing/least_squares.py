"""Ridge regression with an intercept: the start of a fit, and the metric in which it moves."""

import numpy as np

from fasthsic._gram.nystrom import cross_product

RANK_TOLERANCE = 1e-14
RIDGE_SHARES = np.logspace(-12, 2, 57)  # of the largest eigenvalue


class Ridge:
    """Centred features F, with the eigenvalues and eigenvectors of F'F that are not 0."""

    def __init__(self, features: np.ndarray) -> None:
        self.means = features.mean(axis=0)
        self.features = np.asfortranarray(features - self.means)
        wide = features.shape[1] > len(features)
        tall = self.features.T if wide else self.features
        values, vectors = np.linalg.eigh(cross_product(tall, tall))
        kept = values > RANK_TOLERANCE * len(values) * values[-1]
        self.values, self.vectors = values[kept], vectors[:, kept]
        if wide:
            self.vectors = tall @ (self.vectors / np.sqrt(self.values))

    def _moments(self, y: np.ndarray) -> np.ndarray:
        return y @ self.features @ self.vectors

    def weights(self, y: np.ndarray, alpha: float) -> np.ndarray:
        """The least-norm minimiser of |y - Fw|^2 + alpha |w|^2."""
        return self.vectors @ (self._moments(y) / (self.values + alpha))

    def whitening(self, alpha: float) -> np.ndarray:
        """The matrix M for which moving the minimiser by Mz raises that objective by |z|^2."""
        return self.vectors / np.sqrt(self.values + alpha)

    def likeliest(self, y: np.ndarray, alpha: float | None) -> tuple[float, float]:
        """-2 log of centred y's marginal likelihood, up to a constant, and the alpha that has it.

        Weights have the prior N(0, s^2 / alpha), and the noise variance s^2 is profiled out.
        Without `alpha`, the likeliest is chosen.
        """
        if not len(self.values) or not y.any():
            return 0.0, alpha or 0.0
        least = RIDGE_SHARES[0] * self.values[-1]
        alphas = RIDGE_SHARES * self.values[-1] if alpha is None else np.array([max(alpha, least)])
        explained = (self._moments(y) ** 2 / (self.values + alphas[:, None])).sum(axis=1)
        left = np.maximum(y @ y - explained, 1e-13 * (y @ y))
        costs = (len(y) - 1) * np.log(left) + np.log1p(self.values / alphas[:, None]).sum(axis=1)
        return float(costs.min()), float(alphas[costs.argmin()]) if alpha is None else alpha
