"""The default test: one for each pair of rungs of two ladders of bandwidths, joined."""

import math
from dataclasses import replace

import numpy as np

from fasthsic._gram.bandwidths import BASE, RUNGS
from fasthsic._gram.centred_ladder import CentredLadders, Ladder, Variable, centre_ladders
from fasthsic._gram.centred_pair import Powers, leading_eigenvalues
from fasthsic._gram.kernel import Kernel
from fasthsic._methods.independence.one_scale import (
    MOST_ROWS_LISTED,
    PairTest,
    count_values,
    in_own_units,
    kernel_pair_test,
)
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._nulls import choice, ladder
from fasthsic._nulls.moments import Moments
from fasthsic._nulls.resampling import Resampling


def variable_of(kernel: Kernel, values: int | None = None) -> Variable:
    """On two values, the kernels of all bandwidths are multiples of each other once centred."""
    return Variable(kernel, kernel.sigma is not None and (values or count_values(kernel)) > 2)


def rung_weights(x: list[int], y: list[int]) -> np.ndarray:
    """For these rungs of the two variables."""
    if len(x) == 1 or len(y) == 1:
        return ladder.WEIGHTS_BESIDE_ONE[max(x, y, key=len)].reshape(len(x), len(y))
    return ladder.WEIGHTS.take(x, 0).take(y, 1)


def joined(
    strongest: HSICTestResult, rungs: tuple[int, int], log_pvalues: np.ndarray, weights: np.ndarray
) -> HSICTestResult:
    """The result of the strongest pair of rungs, with the p-value of them all."""
    log_pvalue = float(ladder.join(log_pvalues.ravel(), weights.ravel()))
    rung = RUNGS[rungs[0]], RUNGS[rungs[1]]
    return replace(strongest, pvalue=math.exp(log_pvalue), log_pvalue=log_pvalue, rung=rung)


def ladder_test(
    x: Kernel, y: Kernel, resampling: Resampling, n_basis: int | None = None
) -> HSICTestResult:
    """`hsic_test` at its default bandwidths, on checked options."""
    values = count_values(x), count_values(y)
    left, right = variable_of(x, values[0]), variable_of(y, values[1])
    if x.constant or y.constant or x.n <= MOST_ROWS_LISTED or not (left.climbs or right.climbs):
        return kernel_pair_test(x, y, "auto", resampling, n_basis)
    ladders = centre_ladders(left, right, n_basis)
    if not all(side.powers.squares for side in (*ladders.x.centred, *ladders.y.centred)):
        return kernel_pair_test(x, y, "auto", resampling, n_basis)
    log_pvalues, rough = _analytic_pvalues(ladders, x.n, values)
    weights = rung_weights(ladders.x.rungs, ladders.y.rungs)
    base, at_base = (ladders.x.rungs.index(BASE), ladders.y.rungs.index(BASE)), None
    if rough[base]:  # only this pair is worth permutations
        at_base = kernel_pair_test(x, y, "auto", resampling, n_basis)
        if rough.all():
            return at_base
        log_pvalues[base], rough[base] = at_base.log_pvalue, False
    log_pvalues[rough], weights[rough] = np.inf, 0
    a, b = divmod(int(log_pvalues.argmin()), len(ladders.y.rungs))
    if at_base is None or (a, b) != base:
        pair = ladders.pair(a, b)
        pair.n_basis = n_basis or pair.n_basis
        at_base = in_own_units(PairTest(pair).analytic(rough=False)[0], x, y)
    return joined(at_base, (ladders.x.rungs[a], ladders.y.rungs[b]), log_pvalues, weights)


def _powers(side: Ladder, shape: tuple[int, int]) -> Powers:
    sums = np.array(list(zip(*(centred.powers for centred in side.centred), strict=True)))
    return Powers(*sums.reshape(4, *shape))


def _analytic_pvalues(
    ladders: CentredLadders, n: int, values: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of rungs, the log p-value of a smooth null, and whether none fits."""
    x, y = ladders.x, ladders.y
    moments = Moments(n, _powers(x, (-1, 1)), _powers(y, (1, -1)))
    log_pvalues = np.asarray(moments.pearson3.log_tail(ladders.products))
    if choice.is_far(log_pvalues.min()):
        leading = np.array(leading_eigenvalues(x.centred + y.centred)).T
        left, right = leading[:, : len(x.rungs), None], leading[:, None, len(x.rungs) :]
        far_tail = moments.far_tail(moments.spectral(left, right), rough=False)
        log_pvalues = np.asarray(far_tail.beyond(log_pvalues, ladders.products))
    return log_pvalues, np.asarray(moments.is_rough(*values))
