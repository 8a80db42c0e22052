"""The test of two kernels, each at one bandwidth, under each null."""

import dataclasses
import math

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.centred_pair import CentredPair, centre_pair, leading_eigenvalues
from fasthsic._gram.kernel import Kernel, rescaled
from fasthsic._gram.permutations import PermutedProducts
from fasthsic._gram.rows import distinct_rows, two_valued
from fasthsic._methods.independence import gamma
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._nulls import choice
from fasthsic._nulls.distributions import Distribution, Flags, Rescaled, Spectral
from fasthsic._nulls.moments import MOST_COUNTED_VALUES, Moments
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
        self.moments = Moments(self.n, pair.x.powers, pair.y.powers, self.unit)

    def result(self, null: Distribution, name: str, n_basis: int | None = None) -> HSICTestResult:
        sigmas = self.pair.x.kernel.sigma, self.pair.y.kernel.sigma
        n_basis = n_basis or self.pair.n_basis
        return HSICTestResult.under(null, self.statistic, name, sigmas, n_basis)

    def spectral(self) -> Spectral:
        return self.moments.spectral(*leading_eigenvalues([self.pair.x, self.pair.y]))

    def permuted(self, resampling: Resampling) -> HSICTestResult:
        """From all the permutations, if there are no more than would be drawn."""
        products = PermutedProducts(self.pair, resampling.n_resamples)
        others = math.perm(self.n, min(products.drawn, 20)) - 1  # 20! is past any request
        automatic = resampling.stop_level is not None
        exact = others <= max(resampling.n_resamples, automatic * math.factorial(MOST_ROWS_LISTED))
        seed = None if exact else resampling.seed
        null = resample(
            lambda draws: products(seed, draws) * self.unit,
            products.cost_ns,
            products.batch,
            self.statistic,
            float(least_extreme(self.statistic, self.moments.deviation, PRECISION)),
            resampling._replace(n_resamples=others, stop_level=None) if exact else resampling,
        )
        return self.result(null, "exact" if exact else "permutation", products.n_basis)

    def is_rough(self) -> Flags:
        return self.n <= MOST_ROWS_LISTED or self.moments.is_rough(
            count_values(self.pair.x.kernel), count_values(self.pair.y.kernel)
        )

    def analytic(self, rough: Flags) -> tuple[HSICTestResult, float]:
        """The result under Pearson III or the far tail, and the log p-value of the first."""
        log_pearson3 = float(self.moments.pearson3.log_tail(self.statistic))
        if choice.is_far(log_pearson3):
            far_tail = self.moments.far_tail(self.spectral(), rough)
            return self.result(far_tail, "spectral"), log_pearson3
        return self.result(self.moments.pearson3, "pearson3"), log_pearson3

    def automatic(self, resampling: Resampling) -> HSICTestResult:
        rough, listable = self.is_rough(), self.n <= MOST_ROWS_LISTED
        result, log_pearson3 = self.analytic(rough)
        null = choice.choose_null(
            log_pearson3, result.log_pvalue, rough, listable, resampling.n_resamples
        )
        return self.permuted(resampling) if null in (choice.PERMUTATION, choice.EXACT) else result


def count_values(kernel: Kernel) -> int:
    rows = distinct_rows(kernel, MOST_COUNTED_VALUES)
    return len(rows) if rows else MOST_COUNTED_VALUES + 1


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
    if not (pair.x.powers.squares and pair.y.powers.squares):
        return HSICTestResult.without_evidence(null, (x.sigma, y.sigma), pair.n_basis)
    test = PairTest(pair)
    if null == "auto":
        return test.automatic(resampling)
    if null == "permutation":
        return test.permuted(resampling)
    return test.result(test.moments.pearson3 if null == "pearson3" else test.spectral(), null)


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
