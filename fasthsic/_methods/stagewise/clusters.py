"""Evidence where only groups of rows are independent. Arrays have one variable to a row."""

from typing import NamedTuple

import numpy as np

from fasthsic._smoothing.groups import Groups

LEAST_WITHIN = 0.01  # of a variance, or a y that is constant in each group would lose it all


class Sandwich(NamedTuple):
    variance: float
    freedom: float


def sandwich(groups: Groups, directions: np.ndarray, features: np.ndarray) -> Sandwich:
    """Of the score sum(d r), for a direction d of each feature r, from each group's part s of it.

    With h a group's share of sum(d^2), the variance is sum((s - h sum(s))^2 / (1 - h)), the CR2 of
    Bell and McCaffrey (2002). Kish's effective number of groups, 1 / sum(h^2), gives the freedom.
    """
    scores, squares = groups.sums(
        [(directions * own).sum(axis=0) for own in (features, directions)]
    )
    shares = squares / (squares.sum() + 1e-100)
    variance = np.square(scores - shares * scores.sum()) @ (1 / (1 - shares + 1e-9))
    return Sandwich(float(variance), 1 / (shares @ shares + 1e-100) - 1)


def moulton_variance(groups: Groups, directions: np.ndarray, features: np.ndarray) -> float:
    """Of the same score, if each feature is noise with random intercepts (Moulton 1986):

        within * sum(d^2) + between * the sum over the groups of (their sum of d)^2.

    It holds where a few groups are fitted exactly by chance, and the sandwich is 0.
    """
    within = np.square(groups.centre(features)).sum(axis=1) / max(groups.spare_rows, 1)
    squares = np.square(groups.sums(features) / groups.counts) - within[:, None] / groups.counts
    between = np.maximum(squares.mean(axis=1), 0)
    by_row, by_group = (np.square(d).sum(axis=1) for d in (directions, groups.sums(directions)))
    return float(within @ by_row + between @ by_group)


def design_effect(groups: Groups, functions: np.ndarray, features: np.ndarray) -> float:
    """How much the groups inflate the mean variance of some scores (Kish 1965); 1 at least.

    The functions have a length of 1, and the features a variance of 1.
    """
    variances = [sandwich(groups, d[None], r[None]).variance for d in functions for r in features]
    return max(float(np.mean(variances or 1)), 1)


def decorrelated(groups: Groups, rows: np.ndarray) -> np.ndarray:
    """Centred rows less so much of each group's mean that random intercepts leave no correlation.

    That share is 1 - sqrt(within / (within + m between)) in a group of m (Fuller and Battese 1973).
    It spares the trials of pairs that only the groups' means favour: up to 12 times the time.
    """
    means, whole = groups.sums(rows) / groups.counts, rows.var(axis=1, keepdims=True)
    squares = np.square(groups.centre(rows)).sum(axis=1, keepdims=True)
    within = squares / groups.spare_rows if groups.spare_rows else whole
    within = np.clip(within, LEAST_WITHIN * whole, whole) + 1e-100
    shares = 1 - np.sqrt(within / (within + groups.counts * np.maximum(whole - within, 0)))
    return rows - (shares * means).take(groups.codes, axis=1)
