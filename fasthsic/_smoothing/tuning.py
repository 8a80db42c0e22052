"""How far a regression follows the data. The callers share the solver, not this."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """The evidence that rough terms need, and how hard all terms are shrunk.

    Attributes
    ----------
    undersmoothing : what the likeliest penalties are divided by.
    least_gain : the noise variances by which a node of a tree must lower the loss.
    least_score : the z-score that a lone partition or fine scale needs.
    free_share : the share of the rows that repeated numbers may use up without any evidence.
    label_share : the same for columns of labels. If it is not 0, the smallest always enters.
    knots_in_a_bin : of a fine scale's splines, along one column and each way across a plane. The
        bin is that whose halves differ most, and spans about three quarters of a wave.
    """

    undersmoothing: float
    least_gain: float
    least_score: float
    free_share: float
    label_share: float
    knots_in_a_bin: tuple[float, float]

    def score_among(self, rivals: int) -> float:
        """The z-score that the best of so many candidates needs, to be about as rare by chance."""
        return math.sqrt(self.least_score**2 + 2 * math.log(rivals))


# What a fit misses, both residuals of a conditional test share, and n times its square is a bias
# beside noise of the root of n. What it overfits, the leverages correct. So terms enter on weak
# evidence, about half the best that noise offers a tree, and a wave's overtones are fitted unseen.
FOR_A_TEST = Tuning(
    undersmoothing=30.0,
    least_gain=8.0,
    least_score=1.5,
    free_share=0.125,
    label_share=0.7,
    knots_in_a_bin=(5.0, 3.5),
)
# Evidence that noise gives about once in a hundred fits, and three or more knots to a wave.
FOR_PREDICTION = Tuning(
    undersmoothing=1.0,
    least_gain=24.0,
    least_score=3.0,
    free_share=0.0,
    label_share=0.0,
    knots_in_a_bin=(3.0, 2.5),
)
