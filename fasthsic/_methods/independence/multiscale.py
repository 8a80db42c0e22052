"""The default test: one for each pair of rungs of two ladders of bandwidths, joined.

Each pair has the analytic p-value of one_scale.py, and `_nulls/ladder.py` joins them. A pair whose
null is rough is left out, but for the base pair, which is counted by permutations.
"""

import math
from collections.abc import Callable

import numpy as np

from fasthsic._gram.bandwidths import ALL_RUNGS, BASE, RUNGS
from fasthsic._gram.centred_ladder import CentredLadders, Variable, centre_ladders
from fasthsic._gram.kernel import Kernel
from fasthsic._methods.independence.one_scale import (
    MOST_ROWS_LISTED,
    PairTest,
    in_own_units,
    kernel_pair_test,
)
from fasthsic._methods.independence.result import HSICTestResult, with_log_pvalue
from fasthsic._nulls import ladder
from fasthsic._nulls.moments import smooth_log_pvalues
from fasthsic._nulls.resampling import Resampling


def has_ladder(kernel: Kernel) -> bool:
    """On two values, the kernels of all bandwidths are multiples of each other once centred."""
    return kernel.sigma is not None and kernel.value_count > 2


def rung_weights(x: list[int], y: list[int]) -> np.ndarray:
    """For these rungs of the two variables. Those past RUNGS weigh as its last."""
    x, y = ([min(rung, len(RUNGS) - 1) for rung in side] for side in (x, y))
    if len(x) == 1 or len(y) == 1:
        return ladder.WEIGHTS_BESIDE_ONE[max(x, y, key=len)].reshape(len(x), len(y))
    return ladder.WEIGHTS.take(x, 0).take(y, 1)


def usual_weights(ladders: CentredLadders) -> np.ndarray:
    return rung_weights(ladders.x.rungs, ladders.y.rungs)


def joined(
    strongest: HSICTestResult, rungs: tuple[int, int], log_pvalues: np.ndarray, weights: np.ndarray
) -> HSICTestResult:
    """The result of the strongest pair of rungs, with the p-value of them all."""
    log_pvalue = float(ladder.join(log_pvalues.ravel(), weights.ravel()))
    return with_log_pvalue(strongest, log_pvalue, (ALL_RUNGS[rungs[0]], ALL_RUNGS[rungs[1]]))


def ladder_test(
    x: Kernel,
    y: Kernel,
    resampling: Resampling,
    n_basis: int | None = None,
    weigh: Callable[[CentredLadders], np.ndarray] = usual_weights,
) -> HSICTestResult:
    """`hsic_test` at its default bandwidths, on checked options."""
    if x.constant or y.constant or x.n <= MOST_ROWS_LISTED or not (has_ladder(x) or has_ladder(y)):
        return kernel_pair_test(x, y, "auto", resampling, n_basis)
    ladders = centre_ladders(Variable.of(x, has_ladder(x)), Variable.of(y, has_ladder(y)), n_basis)
    first, second = ladders.x, ladders.y
    log_pvalues = smooth_log_pvalues(x.n, ladders.products, first.summaries, second.summaries)
    base, strongest = (first.rungs.index(BASE), second.rungs.index(BASE)), None
    if log_pvalues[base] == math.inf:  # no curve fits, and only this pair is worth permutations
        strongest = kernel_pair_test(x, y, "auto", resampling, n_basis)
        if log_pvalues.min() == math.inf:
            return strongest
        log_pvalues[base] = strongest.log_pvalue
    a, b = divmod(int(log_pvalues.argmin()), len(second.rungs))
    if strongest is None or (a, b) != base:
        pair = ladders.pair(a, b)
        pair.n_basis = n_basis or pair.n_basis
        strongest = in_own_units(PairTest(pair).analytic(), x, y)
    weights = np.where(log_pvalues < math.inf, weigh(ladders), 0)
    return joined(strongest, (first.rungs[a], second.rungs[b]), log_pvalues, weights)
