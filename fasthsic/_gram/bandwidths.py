"""The rules that turn the distances between rows into a default bandwidth.

A measure takes their median: the median heuristic (Gretton et al. 2012). A test or a fit
standardises the columns, and takes max(median, 90th percentile / 4) of the distances that are not
0.
"""

import math

import numpy as np

from fasthsic._gram.quantiles import Ranked
from fasthsic._gram.scales import robust_scale
from fasthsic._native.reading.scaling import squeezed_columns, standardised

FARTHEST = 1e60  # in typical gaps: as good as infinite, with squares that stay in range
# Takes the gap before a wild value from 20 deviations to one. With 2% of 50 genotype columns wild,
# a test then keeps 90% of its log p-value, and not 6%.
NEARER = 1 / 20
ROUNDING_ULPS = 16  # values are rounded to a grid of so many, which errors of a few do not leave
# The ladder, in multiples of the default bandwidth. The widest rung finds lines, and each next one
# detail a third as large. At this ratio each Gaussian kernel is the ninth power of the one before.
RUNGS = (3.0, 1.0, 1 / 3, 1 / 9, 1 / 27)
WIDE, BASE = 0, 1
# In several columns the ladder goes on for as long as rows have neighbours, as in tight clusters.
ALL_RUNGS = (*RUNGS, 1 / 81, 1 / 243, 1 / 729, 1 / 2187)


def nonzero_quantile(ranked: Ranked, n: int, share: float) -> float:
    """A quantile of the non-zero distances between n rows, interpolated as in NumPy."""
    rank, fraction = divmod((n * (n - 1) // 2 - ranked.zeros - 1) * share, 1)
    lower, upper = ranked.order_statistics(ranked.zeros + int(rank))
    return lower + (upper - lower) * fraction if fraction else lower


def measure_bandwidth(ranked: Ranked, n: int) -> float:
    """The median of all n^2 distances, or of the non-zero ones where that is 0."""
    # Sorted, they are the diagonal's n zeros and then each pair's distance twice.
    lower_rank, upper_rank = ((n * n - 1) // 2 - n) // 2, (n * n // 2 - n) // 2
    if upper_rank < ranked.zeros:
        return nonzero_quantile(ranked, n, 0.5)
    if lower_rank < 0:
        return ranked.order_statistics(0)[0] / 2
    lower, upper = ranked.order_statistics(lower_rank)
    return lower if lower_rank == upper_rank else lower / 2 + upper / 2


def fitting_bandwidth(ranked: Ranked, n: int, variance: float = math.inf) -> float:
    """Of the non-zero distances, the median or a quarter of the 90th percentile if larger.

    `variance`, if known, is at least the sum of the columns' variances, and can save a search.
    """
    median = nonzero_quantile(ranked, n, 0.5)
    # The squared distances add up to n^2 variance. With half of them past the median and a tenth
    # past four times that, they would average twice its square.
    if 2 * median * median * (n * (n - 1) // 2 - ranked.zeros - 1) > n * n * variance:
        return median
    return max(median, nonzero_quantile(ranked, n, 0.9) / 4)


def standardise(numbers: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and standard deviation 1 (ddof 0); a constant column becomes 0."""
    return standardised(np.ascontiguousarray(numbers, np.float64))


def scale_for_distances(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The scores of `robust_scale`; and the rows that lie far from the rest, if any, as a mask.

    Among several columns wild values are brought near, so that none lies far: it would hide the
    rest of its row, and most rows of a wide table have one. A minority that is too varied to be
    wild may drag the mean until the other rows round to one number; then the median is the origin.
    """
    scale = robust_scale(numbers)
    scores, far = scale.scores, None
    if scale.wild is not None and numbers.shape[1] == 1:
        far = scale.wild[:, 0]
    elif scale.wild is not None:
        rest = np.where(scale.wild, 0, scores)
        within = np.clip(scores, rest.min(axis=0), rest.max(axis=0))
        scores = within + (scores - within) * NEARER
    for k in squeezed_columns(numbers, scores):
        gaps = numbers[:, k] / 2 - (median := np.median(numbers[:, k] / 2))
        # What squeezes them may be rounding: at the median or, beside a count, at 1.
        size = max(abs(median), min(np.abs(gaps).max(), 1))
        step = ROUNDING_ULPS * math.ulp(size)
        small = np.abs(gaps) < step * 2**53  # the others are multiples of it already
        gaps[small] = np.rint(gaps[small] / step) * step
        typical = float(np.median(np.abs(gaps[gaps != 0])))
        gaps = np.clip(gaps, -FARTHEST * typical, FARTHEST * typical) / typical
        scores[:, k] = gaps / gaps.std()
    return scores, far
