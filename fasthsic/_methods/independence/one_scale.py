"""The test of two kernels, each at one bandwidth, under each null.

The statistic is sum(A * B) / (n (n - 3)) for the U-centred matrices, the unbiased HSIC of Song et
al. (2012). `_nulls/choice.py` says which null "auto" takes.
"""

import dataclasses
import math

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.centred_pair import CentredPair, centre_pair
from fasthsic._gram.kernel import Kernel, rescaled
from fasthsic._gram.permutations import PermutedProducts
from fasthsic._gram.rows import distinct_rows, two_valued
from fasthsic._methods.independence import gamma
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._nulls import choice
from fasthsic._nulls.distributions import Distribution, Rescaled
from fasthsic._nulls.moments import PermutationNull, name_of, pearson3_of
from fasthsic._nulls.resampling import Resampling, least_extreme, resample
from fasthsic._nulls.two_by_two import TwoByTwo, marked_product

MOST_ROWS_LISTED = 7  # whose 5,040 permutations take about a millisecond
PRECISION = 1e-9  # of a permuted sum, which may come from factors that lose 1e-11 of the trace


class PairTest:
    """The test of one pair under each null. The statistic is the unbiased HSIC."""

    def __init__(self, pair: CentredPair) -> None:
        self.pair, self.n = pair, pair.x.kernel.n
        self.unit = 1 / (self.n * (self.n - 3))
        self.statistic = pair.product * self.unit
        self.null = PermutationNull(self.n, pair.x.summary, pair.y.summary, self.unit)

    def result(self, null: Distribution, name: str, n_basis: int | None = None) -> HSICTestResult:
        sigmas = self.pair.x.kernel.sigma, self.pair.y.kernel.sigma
        n_basis = n_basis or self.pair.n_basis
        return HSICTestResult.under(null, self.statistic, name, sigmas, n_basis)

    def permuted(self, resampling: Resampling) -> HSICTestResult:
        """From all the permutations, if there are no more than would be drawn."""
        products = PermutedProducts(self.pair, resampling.n_resamples)
        others = math.perm(self.n, min(products.drawn, 20)) - 1  # 20! is past any request
        is_asked_for = resampling.stop_level is None
        most = 0 if is_asked_for else math.factorial(MOST_ROWS_LISTED)
        exact = others <= max(resampling.n_resamples, most)
        seed = None if exact else resampling.seed
        null = resample(
            lambda draws: products(seed, draws) * self.unit,
            products.cost_ns,
            products.batch,
            self.statistic,
            float(least_extreme(self.statistic, self.null.moments.deviation, PRECISION)),
            resampling._replace(n_resamples=others, stop_level=None) if exact else resampling,
        )
        return self.result(null, "exact" if exact else "permutation", products.n_basis)

    def analytic(self) -> HSICTestResult:
        null = self.null.analytic(self.statistic)
        return self.result(null, name_of(null))

    def automatic(self, resampling: Resampling) -> HSICTestResult:
        if self.n <= MOST_ROWS_LISTED:
            return self.permuted(resampling)
        result = self.analytic()
        if not self.null.moments.rough:
            return result
        log_pearson3 = pearson3_of(self.null.moments).log_tail(self.statistic)
        code = choice.choose_null(
            log_pearson3, result.log_pvalue, True, False, resampling.n_resamples
        )
        return self.permuted(resampling) if code == choice.PERMUTATION else result


def _two_by_two_test(x: Kernel, y: Kernel, rows_x: list[int], rows_y: list[int]) -> HSICTestResult:
    n, left, right = x.n, two_valued(x, rows_x), two_valued(y, rows_y)
    a, b, both = (
        int(np.count_nonzero(m)) for m in (left.first, right.first, left.first & right.first)
    )
    scale = left.contrast * right.contrast / (n * (n - 3))
    if scale <= 0 or min(a, b, n - a, n - b) == 1:
        return HSICTestResult.without_evidence("exact", (x.sigma, y.sigma))
    statistic = float(scale * marked_product(n, a, b, both))
    return HSICTestResult.under(TwoByTwo(n, a, b, scale), statistic, "exact", (x.sigma, y.sigma))


def _test_grams(
    x: Kernel, y: Kernel, null: str, resampling: Resampling, n_basis: int | None
) -> HSICTestResult:
    if null == "gamma":
        return gamma.gamma_test(x, y, n_basis)
    if x.constant or y.constant:
        return HSICTestResult.without_evidence(null, (x.sigma, y.sigma))
    if null == "auto" and (rows_x := distinct_rows(x, 2)) and (rows_y := distinct_rows(y, 2)):
        return _two_by_two_test(x, y, rows_x, rows_y)
    job = routes.RESAMPLED_TEST if null == "permutation" else routes.TEST
    pair = centre_pair(x, y, n_basis, job)
    if not (pair.x.summary.squares and pair.y.summary.squares):
        return HSICTestResult.without_evidence(null, (x.sigma, y.sigma), pair.n_basis)
    test = PairTest(pair)
    if null == "auto":
        return test.automatic(resampling)
    if null == "permutation":
        return test.permuted(resampling)
    if null == "pearson3":
        return test.result(pearson3_of(test.null.moments), null)
    return test.result(test.null.spectral(), null)


def kernel_pair_test(
    x: Kernel, y: Kernel, null: str, resampling: Resampling, n_basis: int | None = None
) -> HSICTestResult:
    """`hsic_test` on checked options."""
    return in_own_units(_test_grams(x, y, null, resampling, n_basis), x, y)


def in_own_units(result: HSICTestResult, x: Kernel, y: Kernel) -> HSICTestResult:
    """A result on the two `gram`s, as one on the kernels."""
    if not (exponent := x.exponent + y.exponent):
        return result
    statistic, scaled = rescaled(result.statistic, x, y), Rescaled(result.distribution, exponent)
    return dataclasses.replace(result, statistic=statistic, distribution=scaled)
