"""The test of independence between two variables."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._gram import routes
from fasthsic._gram.centred_pair import CentredPair, centre_pair
from fasthsic._gram.kernel import Kernel, make_kernel_pair, rescaled
from fasthsic._gram.permutations import PermutedProducts
from fasthsic._gram.rows import distinct_rows, two_valued
from fasthsic._input.options import check_choice, check_count
from fasthsic._methods.independence import gamma
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._nulls import choice
from fasthsic._nulls.distributions import Distribution, Flags, Rescaled, Spectral
from fasthsic._nulls.moments import MOST_COUNTED_VALUES, Moments
from fasthsic._nulls.resampling import Resampling, Seed, least_extreme, resample
from fasthsic._nulls.two_by_two import TwoByTwo, marked_product
from fasthsic._system.threads import serial_blas

NULLS = ("auto", "pearson3", "spectral", "gamma", "permutation")
LEAST_ROWS = 4  # of a U-statistic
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
        x, y = self.pair.x, self.pair.y
        return self.moments.spectral(x.leading_eigenvalues(), y.leading_eigenvalues())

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
            _count_values(self.pair.x.kernel), _count_values(self.pair.y.kernel)
        )

    def automatic(self, resampling: Resampling) -> HSICTestResult:
        rough, result = self.is_rough(), self.result(self.moments.pearson3, "pearson3")
        log_pearson3, listable = result.log_pvalue, self.n <= MOST_ROWS_LISTED
        if choice.is_far(log_pearson3):
            result = self.result(self.moments.far_tail(self.spectral(), rough), "spectral")
        null = choice.choose_null(
            log_pearson3, result.log_pvalue, rough, listable, resampling.n_resamples
        )
        return self.permuted(resampling) if null in (choice.PERMUTATION, choice.EXACT) else result


def _count_values(kernel: Kernel) -> int:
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
    result = _test_grams(x, y, null, resampling, n_basis)
    if not (exponent := x.exponent + y.exponent):
        return result
    statistic, scaled = rescaled(result.statistic, x, y), Rescaled(result.distribution, exponent)
    return dataclasses.replace(result, statistic=statistic, distribution=scaled)


@serial_blas
def hsic_test(
    X: ArrayLike,
    Y: ArrayLike,
    sigma_x: float | None = None,
    sigma_y: float | None = None,
    *,
    kernel_x: str = "auto",
    kernel_y: str = "auto",
    null: str = "auto",
    n_resamples: int = 999,
    n_basis: int | None = None,
    rng: Seed = None,
    progress: bool = False,
    nan_policy: str = "raise",
) -> HSICTestResult:
    """Test whether X and Y are independent.

    The statistic is the unbiased HSIC, ``sum(A * B) / (n (n - 3))`` for the U-centred Gram matrices
    A and B. The p-value is the chance of one as large when the rows of Y are shuffled.

    Parameters
    ----------
    X, Y : array_like of shape (n,) or (n, columns)
        At least four paired samples, one to a row: numbers, class labels, or a data frame of both.
    sigma_x, sigma_y : float, optional
        Bandwidths on the data as given. By default each column is standardised, and the bandwidth
        is the median non-zero distance, or a quarter of the 90th percentile if that is larger.
    kernel_x, kernel_y : {"auto", "gaussian", "laplacian", "linear", "delta", "precomputed"}
        As for `hsic`.
    null : {"auto", "pearson3", "spectral", "gamma", "permutation"}
        "auto" is analytic where that is accurate, and exact or resampled where it is not.
        "pearson3" fits three moments of the permutation null, and "spectral" is its large-sample
        limit. "gamma" is the approximation of Gretton et al. for the statistic ``tr(KHLH) / n``;
        it needs six rows, and rejects too often at small levels.
    n_resamples : int
        The number of permutations; for "auto", the most that it draws.
    n_basis : int, optional
        Test with Nystrom kernels of this rank. By default kernels are exact up to 50,000 rows
        (fewer with many columns or with permutations), and past that of rank 100 unless they have
        an exact form in linear time.
    rng : int or numpy.random.Generator, optional
        Seeds the permutations. Without it "auto" uses a fixed seed, and "permutation" a new one.
    progress : bool
        Show a bar while permutations run. It needs tqdm.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the rows in which X or Y has a missing cell: NaN, None, NA or a mask.

    Returns
    -------
    HSICTestResult
        With `statistic`, `pvalue`, `log_pvalue`, and the `null`, `sigma_x`, `sigma_y` and `n_basis`
        that were used. If either variable is constant, the statistic is 0 and the p-value 1.

    References
    ----------
    Gretton, Fukumizu, Teo, Song, Schoelkopf and Smola (2008), A kernel statistical test of
    independence.

    Song, Smola, Gretton, Bedo and Borgwardt (2012), Feature selection via dependence maximization.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
    >>> fasthsic.hsic_test(x, x**2 + noise).pvalue < 1e-6
    True
    >>> fasthsic.hsic_test(x, noise).pvalue > 0.05
    True
    """
    check_choice(null, "null", NULLS)
    resampling = Resampling.checked(null, n_resamples, rng, progress)
    if n_basis is not None:
        n_basis = check_count(n_basis, "n_basis")
    least_rows = gamma.LEAST_ROWS if null == "gamma" else LEAST_ROWS
    options = (sigma_x, sigma_y), (kernel_x, kernel_y)
    x, y = make_kernel_pair(
        X, Y, *options, fitting=True, least_rows=least_rows, nan_policy=nan_policy
    )
    return kernel_pair_test(x, y, null, resampling, n_basis)
