"""Effects of the distance from a centre, which no kernel on several columns learns from few rows.

Arrays have one coordinate to a row.
"""

import numpy as np

LEAST_COLUMNS = 3
BINS = 8
SHELL_SCORE = 28  # a chi-square on BINS - 1 degrees of freedom passes this twice in 10,000
BUMPS = 12
STEPS = 4


def has_shells(inputs: np.ndarray, residual: np.ndarray) -> bool:
    """Whether the mean of a residual changes with the distance from the origin."""
    ordered = residual[np.einsum("ij,ij->j", inputs, inputs).argsort()]
    bins = ordered[: len(ordered) // BINS * BINS].reshape(BINS, -1)
    return bool(bins.size * bins.mean(axis=1).var() > SHELL_SCORE * bins.var())


def shell_radius(inputs: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The standardised r in target = g(r), where r^2 = sum_k w_k (z_k - c_k)^2.

    Gauss-Newton steps fit w and c from a sphere about the origin, with g a sum of bumps.
    """
    weights, centre = np.ones((len(inputs), 1)), np.zeros((len(inputs), 1))
    for steps_left in range(STEPS, -1, -1):
        gaps = inputs - centre
        radius = np.sqrt((weights * gaps**2).sum(axis=0) + 1e-12)
        if not steps_left:
            break
        knots = np.linspace(radius.min(), radius.max() + 1e-6, BUMPS)
        width = 1.2 * (knots[1] - knots[0])
        offsets = (radius - knots[:, None]) / width
        bumps = np.exp(-(offsets**2) / 2)
        slope = _ridge(bumps, target) @ (-offsets * bumps) / (width * radius)
        moves = slope * np.concatenate([weights * gaps**2 / 2, -weights * gaps])
        step = _ridge(np.concatenate([bumps, moves]), target)[BUMPS:].clip(-0.5, 0.5)
        weights *= np.exp(step[: len(inputs), None])
        centre += step[len(inputs) :, None]
    return (radius - radius.mean()) / (radius.std() or 1)


def _ridge(features: np.ndarray, target: np.ndarray) -> np.ndarray:
    gram = features @ features.T
    gram += np.diag(1e-3 * gram.diagonal() + 1e-9)
    return np.linalg.solve(gram, features @ target)
