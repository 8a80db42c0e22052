"""Projection pursuit (Friedman and Stuetzle 1981) with a quadratic index u = z'Az + b'z.

It minimises |y - g(u)|^2 over A, b and a curve g, which is a sum of Gaussians along u. A kernel on
several columns needs many rows to learn a function with curved level sets, and nets are slow: given
a quadric in five columns of 2,000 rows, u makes the conditional test 2.6 times as fast. Arrays have
one variable to a row.
"""

import numpy as np

from fasthsic._smoothing.ridge import Ridge

LEAST_COLUMNS = 3  # the kernel covers a plane
MOST_CROSSED = 6  # later columns have squares, but no products with others
CENTRES = 12  # of the Gaussians: enough for three waves along the index
WIDTH = 1.2  # in gaps between the centres, so that they blend with no ripple
STEPS = 6  # from a start that is near enough to be found, they settle it
LEAST_SCORE = 28  # a chi-square on CENTRES degrees of freedom passes this once in 200
DAMPING = 3e-3  # of the normal equations' diagonal, as in Levenberg and Marquardt's method


def _monomials(columns: np.ndarray) -> np.ndarray:
    """The squares, the columns, and their products."""
    first, second = np.triu_indices(min(len(columns), MOST_CROSSED), 1)
    return np.concatenate([columns**2, columns, columns[first] * columns[second]])


def _solve(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    gram = design @ design.T
    return Ridge(gram, np.diag(DAMPING * gram.diagonal() + 1e-6)).weights(design @ target)


def _gaussians(index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gaussians along the index's range, and their slopes."""
    gap = np.ptp(index) / (CENTRES - 1) + 1e-100
    offsets = ((index - index.min()) / gap - np.arange(CENTRES)[:, None]) / WIDTH
    gaussians = np.exp(offsets**2 / -2)
    return gaussians, gaussians * offsets / (-WIDTH * gap)


def _explained(index: np.ndarray, target: np.ndarray) -> float:
    gaussians = _gaussians(index)[0]
    return float(_solve(gaussians, target) @ gaussians @ target)


def _gauss_newton(monomials: np.ndarray, weights: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Steps on the weights of u and of g together."""
    for _ in range(STEPS):
        gaussians, slopes = _gaussians(weights @ monomials)
        moves = monomials * (_solve(gaussians, target) @ slopes)
        weights = weights + _solve(np.concatenate([gaussians, moves]), target)[CENTRES:]
    return weights


def quadratic_index(
    columns: np.ndarray, rows: np.ndarray, target: np.ndarray, residual: np.ndarray
) -> np.ndarray | None:
    """u at every row, standardised, from `target` and what a kernel leaves of it at some `rows`.

    The search starts from the least-squares polynomial or from the plain sum of squares, whichever
    that residual depends on more. None if it depends on neither.
    """
    if len(columns) < LEAST_COLUMNS or not residual.var():
        return None
    monomials = _monomials(columns.take(rows, axis=1))
    monomials -= monomials.mean(axis=1, keepdims=True)
    sum_of_squares = np.where(np.arange(len(monomials)) < len(columns), 1.0, 0.0)
    starts = [_solve(monomials, target), sum_of_squares]
    scores = [_explained(start @ monomials, residual) / residual.var() for start in starts]
    if not max(scores) > LEAST_SCORE:
        return None
    index = _gauss_newton(monomials, starts[int(np.argmax(scores))], target) @ _monomials(columns)
    return (index - index.mean()) / (index.std() or 1)
