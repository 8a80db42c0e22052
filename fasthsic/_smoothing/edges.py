"""Steps across any direction of the columns, such as a threshold on a score, which trees can only
approach by staircases. They are the units of a small neural net. Arrays have one variable to a row.
"""

import numpy as np

from fasthsic._gram.kernel import evenly
from fasthsic._smoothing.ridge import Ridge

LEAST_COLUMNS, MOST_COLUMNS = 2, 8  # with more, a step costs more than the rest of a fit
UNITS = 5  # a few more than are likely to be needed, which keeps the descent out of dead ends
MOST_ROWS = 8000  # enough to place an edge within a thousandth of the rows
MOST_STEPS = 30  # an edge grows steeper by a factor in each
PATIENCE = 3  # steps that together gain less than one noise variance end the descent
FIRST_DAMPING, DAMPING_FACTOR, MOST_DAMPING = 0.1, 4.0, 1e4  # as shares of the diagonal
RIDGE = 1e-3  # on each step: it keeps the equations regular where a unit has gone flat


def _fitted(weights: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line plus the units times their heights, and the units. `weights` are for those in turn."""
    size = len(affine)
    units = np.tanh(weights[size + UNITS :].reshape(UNITS, size) @ affine)
    return weights[:size] @ affine + weights[size : size + UNITS] @ units, units


def _descend(affine: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The weights, by the method of Levenberg and Marquardt from a fixed start."""
    size, n = affine.shape
    weights = np.random.default_rng(0).normal(0, size**-0.5, size + UNITS + UNITS * size)
    (fitted, units), damping = _fitted(weights, affine), FIRST_DAMPING
    derivatives, losses = np.empty((len(weights), n)), [np.square(target - fitted).sum()]
    derivatives[:size], moves = affine, derivatives[size + UNITS :].reshape(UNITS, size, n)
    for _ in range(MOST_STEPS):
        derivatives[size : size + UNITS] = units
        slopes = weights[size : size + UNITS, None] * (1 - units * units)
        np.multiply(slopes[:, None], affine, out=moves)
        gram, cross = derivatives @ derivatives.T, derivatives @ (target - fitted)
        while True:
            moved = weights + Ridge(gram, np.diag(damping * gram.diagonal() + RIDGE)).weights(cross)
            fitted, units = _fitted(moved, affine)
            if (loss := np.square(target - fitted).sum()) < losses[-1]:
                break
            if (damping := damping * DAMPING_FACTOR) > MOST_DAMPING:
                return weights
        weights, damping, losses = moved, damping / DAMPING_FACTOR, [*losses[-PATIENCE:], loss]
        if len(losses) > PATIENCE and losses[0] - loss < loss / n:
            break
    return weights


def edges(columns: np.ndarray, order: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The units (count, n) that fit a target of about unit scale, as sharp as it asks for."""
    if not LEAST_COLUMNS <= len(columns) <= MOST_COLUMNS:
        return columns[:0]
    affine, rows = np.concatenate([np.ones_like(columns[:1]), columns]), evenly(order, MOST_ROWS)
    return _fitted(_descend(affine.take(rows, axis=1), target[rows]), affine)[1]
