"""Gaussian functions around landmarks, which can be evaluated at new rows."""

from dataclasses import dataclass

import numpy as np

from fasthsic._gram.kernel import distance_kernel
from fasthsic._gram.nystrom import factorize
from fasthsic._stored import stored
from fasthsic._system.memory import require_memory

CHUNK_ROWS = 4096
# Directions weaker than this share of the kernel would need weights that amplify rounding errors.
WEAKEST = 1e-10


@stored
@dataclass(frozen=True, eq=False)
class Expansion:
    landmarks: np.ndarray
    sigma: float

    @classmethod
    def spanning(cls, rows: np.ndarray, sigma: float, most: int) -> "Expansion":
        """At most so many landmarks, chosen among the rows by Nystrom's method."""
        chosen = factorize(distance_kernel("gaussian", rows, sigma), most - 1, WEAKEST).landmarks
        return cls(rows[chosen if len(chosen) else [0]], sigma)

    def combine(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """K(rows, landmarks) @ weights, for weights of shape (landmarks, columns)."""
        count = len(self.landmarks)
        require_memory(16.0 * len(rows) * weights.shape[1], "the kernel expansion")
        result = np.empty((len(rows), weights.shape[1]), order="F")
        for start in range(0, len(rows), CHUNK_ROWS):
            both = np.vstack([self.landmarks, rows[start : start + CHUNK_ROWS]])
            gram = distance_kernel("gaussian", both, self.sigma).gram
            block = gram.take(np.arange(count, len(both))).against(gram.take(np.arange(count)))
            block += gram.shift
            result[start : start + CHUNK_ROWS] = block @ weights
        return result

    def whitening(self) -> np.ndarray:
        """Weights that give Nystrom features, whose squared coefficients sum to the RKHS norm."""
        values, vectors = np.linalg.eigh(self.combine(self.landmarks, np.eye(len(self.landmarks))))
        kept = values > WEAKEST * values[-1]
        return vectors[:, kept] / np.sqrt(values[kept])
