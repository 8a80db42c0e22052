"""The ladder of bandwidths: its rungs, their weights, and the rule that joins their p-values."""

import math

import numpy as np

from fasthsic._nulls.distributions import Numbers

# Multiples of the default bandwidth. The widest finds lines, and each next one detail a third as
# large. A ratio of 3 makes each Gaussian kernel the ninth power of the one before.
RUNGS = (3.0, 1.0, 1 / 3, 1 / 9, 1 / 27)
WIDE, BASE = 0, 1

# For each rung of X and of Y. Most real dependence is smooth, so half the level goes to the two
# wide rungs, while a narrow pair that sees anything sees it by orders of magnitude.
WEIGHTS = np.ones((len(RUNGS), len(RUNGS)))
WEIGHTS[:2, :2] = [[12, 2], [2, 6]]
# For each rung of one side, where the other has a single kernel, as labels do.
WEIGHTS_BESIDE_ONE = WEIGHTS.diagonal().copy()

LOG_CAP = math.log(0.99)  # a p-value of 1 has a Cauchy score of minus infinity, and would veto
LOG_TINY = -30.0  # below it tan(pi p) is pi p to the last bit


def join(log_pvalues: np.ndarray, weights: np.ndarray) -> Numbers:
    """The log p-value of the Cauchy rule (Liu and Xie 2020), over the last axis.

    The weighted mean of cot(pi p) has about the tail of a Cauchy variable, however the p-values
    depend on each other. Rungs of weight 0 are left out, whatever their entries hold.
    """
    logs = np.where(weights > 0, np.minimum(log_pvalues, LOG_CAP), LOG_CAP)
    # Raising tiny p-values by a common factor raises the result by the same.
    lift = np.maximum(LOG_TINY - logs.min(axis=-1), 0)
    angles = math.pi * np.exp(np.minimum(logs + lift[..., None], LOG_CAP))
    mean = (weights / np.tan(angles)).sum(axis=-1) / weights.sum(axis=-1)
    return np.log(np.arctan2(1, mean) / math.pi) - lift
