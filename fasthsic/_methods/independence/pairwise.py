"""The test of independence between two variables, and the choice of its null."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._gram import routes
from fasthsic._gram.centred_pair import Centred, CentredPair, centre_pair
from fasthsic._gram.kernel import Kernel, make_kernel_pair
from fasthsic._gram.rows import distinct_rows, two_valued
from fasthsic._input.options import check_choice, check_count, check_flag
from fasthsic._methods.independence import gamma
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._nulls import safety
from fasthsic._nulls.distributions import ChiSquareSum, Distribution, Gamma, Resampled
from fasthsic._nulls.moments import null_deviation, null_skewness, spectral_null
from fasthsic._nulls.resampling import draw_seed, permute
from fasthsic._nulls.two_by_two import TwoByTwo, marked_product
from fasthsic._stored import stored
from fasthsic._system.threads import serial_blas

NULLS = ("auto", "pearson3", "spectral", "gamma", "permutation")
LEAST_ROWS = 4
MOST_ROWS_ALWAYS_ENUMERATED = 7
# Above this p-value three moments fit best, and below it the spectrum does.
LOG_FAR = math.log(0.01)


class Resampling(NamedTuple):
    n_resamples: int = 999
    seed: int = 0
    progress: bool = False


@stored
@dataclass(frozen=True)
class FarTail:
    """Pearson III in the bulk, and past LOG_FAR a tail that holds at any depth."""

    pearson3: Gamma
    spectral: ChiSquareSum
    effective_rows: float
    bulk_is_safe: bool

    def log_tail(self, statistic: Any) -> Any:
        bulk = self.pearson3.log_tail(statistic)
        far = safety.log_far_tail(bulk, self.spectral.log_tail(statistic), self.effective_rows)
        if not self.bulk_is_safe or (isinstance(far, float) and far < LOG_FAR):
            return far
        return np.minimum(far, np.maximum(bulk, LOG_FAR))


class Nulls:
    """The test of one pair under each null. The statistic is the unbiased HSIC."""

    def __init__(self, pair: CentredPair) -> None:
        self.pair, self.n = pair, pair.x.kernel.n
        self.powers = pair.x.powers, pair.y.powers
        self.unit = 1 / (self.n * (self.n - 3))
        self.statistic = pair.product * self.unit
        self.deviation = null_deviation(self.n, *self.powers) * self.unit

    def result(self, distribution: Distribution, null: str, n_basis: Any = None) -> HSICTestResult:
        sigmas = self.pair.x.kernel.sigma, self.pair.y.kernel.sigma
        n_basis = n_basis or self.pair.n_basis
        return HSICTestResult.under(distribution, self.statistic, null, sigmas, n_basis)

    def pearson3(self) -> Gamma:
        return Gamma.from_moments(0.0, self.deviation, null_skewness(self.n, *self.powers))

    def spectral(self) -> ChiSquareSum:
        leading = self.pair.x.leading_eigenvalues(), self.pair.y.leading_eigenvalues()
        return spectral_null(*self.powers, *leading, self.deviation)

    def permuted(self, resampling: Resampling, automatic: bool) -> HSICTestResult:
        products, exact, n_basis = permute(self.pair, *resampling, automatic)
        null = "exact" if exact else "permutation"
        return self.result(Resampled(products * self.unit), null, n_basis)

    def _values(self, side: Centred) -> float:
        """How many distinct values the kernel tells apart, if they are few."""
        if safety.nearly_two_valued(self.n, side.powers):
            return 2
        rows = distinct_rows(side.kernel, safety.MOST_COUNTED_VALUES)
        return len(rows) if rows else math.inf

    def diagnose(self) -> tuple[float, bool]:
        """The effective number of rows, and whether an analytic null fits."""
        effective, values = safety.effective_rows(self.n, *self.powers), self._values(self.pair.x)
        others = self._values(self.pair.y) if values < math.inf else values
        return effective, safety.analytic_is_safe(effective, values, others)

    def automatic(self, resampling: Resampling) -> HSICTestResult:
        if self.n <= MOST_ROWS_ALWAYS_ENUMERATED:
            return self.permuted(resampling, automatic=True)
        (effective, safe), pearson3 = self.diagnose(), self.pearson3()
        if pearson3.log_tail(self.statistic) > LOG_FAR:
            return self.result(pearson3, "pearson3") if safe else self.permuted(resampling, True)
        far = self.result(FarTail(pearson3, self.spectral(), effective, safe), "spectral")
        if safe or far.pvalue * (1 + resampling.n_resamples) <= 1:  # beyond any resampling
            return far
        return self.permuted(resampling, automatic=True)


def _two_by_two_test(x: Kernel, y: Kernel, rows_x: list[int], rows_y: list[int]) -> HSICTestResult:
    n, left, right = x.n, two_valued(x, rows_x), two_valued(y, rows_y)
    a, b, both = (
        int(np.count_nonzero(m)) for m in (left.first, right.first, left.first & right.first)
    )
    scale = left.contrast * right.contrast / (n * (n - 3))
    if scale <= 0 or min(a, b, n - a, n - b) == 1:
        return _no_evidence(x, y, "exact")
    statistic = scale * marked_product(n, a, b, both)
    return HSICTestResult.under(TwoByTwo(n, a, b, scale), statistic, "exact", (x.sigma, y.sigma))


def _no_evidence(x: Kernel, y: Kernel, null: str, n_basis: int | None = None) -> HSICTestResult:
    """The statistic is 0 under every permutation."""
    null = "exact" if null == "auto" else null
    return HSICTestResult.under(Resampled(np.empty(0)), 0.0, null, (x.sigma, y.sigma), n_basis)


def kernel_pair_test(
    x: Kernel, y: Kernel, null: str, resampling: Resampling, n_basis: int | None = None
) -> HSICTestResult:
    """`hsic_test` on checked options."""
    if null == "gamma":
        return gamma.gamma_test(x, y, n_basis)
    if x.constant or y.constant:
        return _no_evidence(x, y, null)
    if null == "auto" and (rows_x := distinct_rows(x, 2)) and (rows_y := distinct_rows(y, 2)):
        return _two_by_two_test(x, y, rows_x, rows_y)
    if null == "permutation":
        pair = centre_pair(x, y, n_basis, routes.RESAMPLED_TEST)
    else:
        pair = centre_pair(x, y, n_basis)
    if not (pair.x.powers.squares and pair.y.powers.squares):
        return _no_evidence(x, y, null, pair.n_basis)
    nulls = Nulls(pair)
    if null == "auto":
        return nulls.automatic(resampling)
    if null == "permutation":
        return nulls.permuted(resampling, automatic=False)
    return nulls.result(nulls.pearson3() if null == "pearson3" else nulls.spectral(), null)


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
    rng: Any = None,
    progress: bool = False,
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
    resampling = Resampling(
        check_count(n_resamples, "n_resamples"),
        0 if rng is None and null != "permutation" else draw_seed(rng),
        check_flag(progress, "progress"),
    )
    if n_basis is not None:
        n_basis = check_count(n_basis, "n_basis")
    least_rows = gamma.LEAST_ROWS if null == "gamma" else LEAST_ROWS
    options = (sigma_x, sigma_y), (kernel_x, kernel_y)
    x, y = make_kernel_pair(X, Y, *options, fitting=True, least_rows=least_rows)
    return kernel_pair_test(x, y, null, resampling, n_basis)
