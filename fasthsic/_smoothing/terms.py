"""The terms of a design: sets of functions of the rows, each with a penalty on its weights.

A penalty is the noise variance over the prior variance. Arrays have one variable to a row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fasthsic._gram.sampling import evenly
from fasthsic._native.smoothing.designs import Design, Form
from fasthsic._native.smoothing.landmarks import farthest_points
from fasthsic._smoothing.ridge import Ridge

# On the diagonal of the landmarks' kernel matrix. Weaker directions would amplify rounding errors.
NUGGET = 1e-7
# Landmarks are chosen among so many times their number of rows, and at least LEAST_CANDIDATES. With
# all rows as candidates they would go to the outskirts alone.
CANDIDATES_PER_LANDMARK = 4
LEAST_CANDIDATES = 64


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    """`size` functions, in the form that the native `Design` reads."""

    form: Form
    size: int
    penalty: float | np.ndarray  # times the identity, or a matrix
    rows: np.ndarray
    landmarks: np.ndarray | None = None
    codes: np.ndarray | None = None

    def take(self, chosen: np.ndarray) -> "Term":
        """Some of the functions, of a term that has one in each of its `rows`."""
        return replace(self, size=len(chosen), rows=self.rows[chosen])


def lines(rows: np.ndarray, penalty: float) -> Term:
    return Term(Form.LINES, len(rows), penalty, np.ascontiguousarray(rows))


def indicators(bits: np.ndarray, penalty: float) -> Term:
    """Rows of 0 and 1, packed eight to a byte from the lowest bit up."""
    return Term(Form.INDICATORS, len(bits), penalty, bits)


def _sparse(codes: np.ndarray, values: np.ndarray, penalty: float) -> Term:
    size, rows = int(codes.max()) + 1, values.astype(np.float32, copy=False)
    return Term(Form.SPARSE, size, penalty, rows, codes=codes.astype(np.int16, copy=False))


def dummies(codes: np.ndarray, penalty: float, weights: np.ndarray | None = None) -> Term:
    """The indicator of each code from 0 up, times `weights`. A code of -1 has none."""
    values = np.where(codes >= 0, 1.0 if weights is None else weights, 0.0)
    return _sparse(np.maximum(codes, 0)[None], values[None], penalty)


def splines(points: np.ndarray, penalty: float) -> Term:
    """Those products of cubic B-splines, with whole numbers as knots, that reach some of the
    `points` (d, n), which are not negative.
    """
    n, cells = points.shape[1], points.astype(np.intp)
    # A sample's functions, numbered over the whole grid, are its `first` plus each of `steps`.
    first, steps, values = np.zeros(n, np.intp), np.zeros(1, np.intp), np.ones((1, n), np.float32)
    for cell, u in zip(cells, (points - cells).astype(np.float32), strict=True):
        v, knots = 1 - u, cell.max() + 4
        pieces = np.stack([v * v * v, 4 - 3 * u * u * (1 + v), 4 - 3 * v * v * (1 + u), u * u * u])
        values = (values[:, None] * (pieces / 6)).reshape(-1, n)
        first, steps = first * knots + cell, np.add.outer(steps * knots, np.arange(4)).ravel()
    reached = np.bincount(np.add.outer(np.bincount(first).nonzero()[0], steps).ravel()) > 0
    numbers = np.cumsum(reached, dtype=np.int16) - 1
    return _sparse(np.stack([numbers[step:].take(first) for step in steps]), values, penalty)


def gaussians(points: np.ndarray, landmarks: np.ndarray, penalty: float | np.ndarray) -> Term:
    """Gaussians of bandwidth 1 around `landmarks` (count, d), at `points` (d, n)."""
    points, landmarks = np.ascontiguousarray(points), np.ascontiguousarray(landmarks)
    return Term(Form.GAUSSIANS, len(landmarks), penalty, points, landmarks)


def matrix_of(terms: Sequence[Term], n: int) -> np.ndarray:
    return Design(terms, n).matrix()


def penalty_of(terms: Sequence[Term], size: int = 0) -> np.ndarray:
    """The terms' penalties as one block-diagonal matrix, padded with zeros to `size`."""
    size, start = size or sum(term.size for term in terms), 0
    penalty = np.zeros((size, size))
    diagonal = penalty.ravel()[:: size + 1]
    for term in terms:
        part = slice(start, start + term.size)
        if isinstance(term.penalty, np.ndarray):
            penalty[part, part] = term.penalty
        else:
            diagonal[part] = term.penalty
        start = part.stop
    return penalty


def cover(points: np.ndarray, order: np.ndarray, most: int, reach: float) -> np.ndarray:
    """At most so many landmarks (count, d), and fewer if they come within `reach` of the points.

    `order` must not depend on the order in which the rows came.
    """
    candidates = evenly(order, max(CANDIDATES_PER_LANDMARK * most, LEAST_CANDIDATES))
    return points.T[farthest_points(points, candidates, most, reach)]


def kernel_matrix(landmarks: np.ndarray) -> np.ndarray:
    """The penalty under which the squared weights are the Gaussian kernel's own norm."""
    matrix = matrix_of([gaussians(landmarks.T, landmarks, 0.0)], len(landmarks))
    matrix.ravel()[:: len(matrix) + 1] += NUGGET
    return matrix


def gaussian_factor(points: np.ndarray, order: np.ndarray, most: int, reach: float) -> np.ndarray:
    """A Nystrom factor (rank, n) of the Gaussian kernel of bandwidth 1, not centred."""
    landmarks = cover(points, order, most, reach)
    whitening = np.ascontiguousarray(Ridge(kernel_matrix(landmarks)).whitening())
    return Design([gaussians(points, landmarks, 0.0)], points.shape[1]).predict(whitening)
