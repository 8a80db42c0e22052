"""The weights of a ladder's rungs, and the one rule that joins their p-values.

With T the weighted mean of cot(pi p), the joined p-value is 1/2 - arctan(T) / pi (Liu and Xie 2020,
Cauchy combination test), but for the cap and the slack below.
"""

import math

import numpy as np

from fasthsic._native.nulls.tails import log_cauchy_tail
from fasthsic._nulls.distributions import Numbers

# For each rung of X and of Y, the widest first. Most real dependence is smooth, so half the level
# goes to the two wide rungs, while a narrow pair that sees anything sees it by orders of magnitude.
WEIGHTS = np.ones((5, 5))
WEIGHTS[:2, :2] = [[12, 2], [2, 6]]
# For each rung of one side, where the other has a single kernel, as labels do.
WEIGHTS_BESIDE_ONE = WEIGHTS.diagonal().copy()

LOG_CAP = math.log(0.99)  # a p-value of 1 has a Cauchy score of minus infinity, and would veto
# With dependent rungs the rule is right at the median and in the far tail, but rejects 15% too
# often at levels of 0.05 to 0.2. So a positive score T is lowered by SLACK T / (T + HALF_SLACK_AT).
SLACK, HALF_SLACK_AT = 0.8, 3.0


def join(log_pvalues: np.ndarray, weights: np.ndarray) -> Numbers:
    """The log p-value of the Cauchy rule, over the last axis of both arrays.

    It about holds however the p-values depend on each other. Rungs of weight 0 are left out,
    whatever their entries hold. One that is left alone keeps its p-value, and none gives 1.
    """
    shape = log_pvalues.shape
    rows = [
        np.ascontiguousarray(a, np.float64).reshape(-1, shape[-1]) for a in (log_pvalues, weights)
    ]
    return log_cauchy_tail(rows[0], rows[1], LOG_CAP, SLACK, HALF_SLACK_AT).reshape(shape[:-1])[()]
