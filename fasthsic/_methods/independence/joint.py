"""The test of mutual independence of several variables: dHSIC (Pfister et al. 2018).

`_gram/joint_terms.py` has the statistic. For large n its null is a sum of chi-squares weighted by
the eigenvalues of an operator S, whose variance and skewness follow from tr(S^2) and tr(S^3).
"""

import dataclasses
import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._gram.centred_pair import KernelSummary, centre_pair
from fasthsic._gram.joint_terms import JointTerms
from fasthsic._gram.kernel import Kernel, make_kernel
from fasthsic._gram.terms import LEAST_UNBIASED_ROWS
from fasthsic._input.options import Seed, check_choice
from fasthsic._input.paired import read_tables
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._methods.independence.row_order import rows_of, warn_if_most_are_omitted
from fasthsic._nulls.choice import within_reach
from fasthsic._nulls.distributions import Cantelli, Distribution, Gamma
from fasthsic._nulls.resampling import Resampling, least_extreme, resample
from fasthsic._stored import stored
from fasthsic._system.threads import serial_blas

NULLS = ("auto", "pearson3", "gamma", "permutation")
# The moments are large-sample ones. They fit the 5% level from the first size on, and are within
# the room that the bound leaves from the second. bench/studies/joint.py measures the outcome.
LEAST_ROWS_FOR_MOMENTS, LEAST_ROWS_FOR_BOUND = 200, 50
MOST_LUMPINESS = 0.2  # the skewness that single pairs of rows may add before "auto" resamples
MOST_SKEWNESS = 4.0  # beyond this the curve puts nearly all its mass just below the mean
PRECISION = 1e-13  # of the statistic, beside the much larger sums whose difference it is


@stored
@dataclasses.dataclass(frozen=True)
class JointTestResult(HSICTestResult):
    """An `HSICTestResult` with `sigmas`, the bandwidth of each variable or None."""

    sigmas: tuple[float | None, ...] = ()


@cache
def _transitions(power: int) -> np.ndarray:
    """For each k, how the counts of `_trace_of_power` move when k of its factors take a C."""
    take_c = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 1.0]])
    by_count = [np.ones((1, 1))]
    for _ in range(power):
        keep, more = ([np.kron(m, step) for m in by_count] for step in (np.eye(3), take_c))
        none = 0 * keep[0]
        by_count = [a + b for a, b in zip([*keep, none], [none, *more], strict=True)]
    return np.array(by_count)


def _trace_of_power(traces: np.ndarray, power: int) -> float:
    """tr(S^power), for the covariance operator S whose eigenvalues weight the null's chi-squares.

    Each variable has a centred covariance C, and M, the outer square of its mean embedding. S is
    the sum of the tensor products that take C from at least two variables and M from the others.
    `traces[v, k]` is that of a product of k Cs and power - k Ms of variable v. The sum is built a
    variable at a time, with an axis for each factor that counts its Cs so far: 0, 1 or more.
    """
    state = np.eye(3**power)[0]
    for row in traces:
        state = row @ (_transitions(power) @ state)
    return float(state[-1])


def _summaries(kernels: list[Kernel]) -> list[KernelSummary]:
    pairs = map(centre_pair, kernels[::2], [*kernels[1::2], kernels[-1]])
    return [side.summary for pair in pairs for side in (pair.x, pair.y)][: len(kernels)]


class _Moments(NamedTuple):
    deviation: float
    skewness: float
    lumpiness: float  # about how much of the skewness is due to single pairs of rows


def _moments(terms: JointTerms, kernels: list[Kernel]) -> _Moments:
    n = terms.n
    sums = np.array([(each.squares, each.cubes, each.triangles) for each in _summaries(kernels)])
    squares, cubes, triangles = sums.T / (n * (n - 3))
    a, b = terms.means, terms.row_means.var(axis=1)
    curvatures = np.array([terms.row_mean_curvature(index) for index in range(len(kernels))])
    # Each kernel is divided by its root mean square, or many variables would underflow.
    scales = np.sqrt(a * a + 2 * b + squares)[:, None]
    second = np.array([a * a, b, squares]).T / scales**2
    third = np.array([a**3, a * b, curvatures, np.maximum(triangles, 0) / n]).T / scales**3
    variance = 2 * _trace_of_power(second, 2)
    if variance < 1e-100:
        return _Moments(0.0, 0.0, math.inf)
    # E[h^3] / E[h^2]^1.5 for the statistic's kernel h is about the product of the variables' own:
    # of all the kernels, or of the centred ones where a few of those are dominated by rare rows.
    plain = (a**3 + 6 * a * b + 3 * a * squares + 6 * curvatures + cubes) / scales[:, 0] ** 3
    centred = np.abs(cubes) / np.maximum(squares, 1e-100) ** 1.5
    ratio = np.log(np.maximum(np.maximum(plain, centred), 1)).sum()
    lumpiness = math.sqrt(2) * math.exp(min(ratio, 100)) / n
    skewness = 8 * _trace_of_power(third, 3) / variance**1.5 + lumpiness
    diagonal = terms.diagonal_deviation()
    deviation = math.hypot(math.sqrt(variance / (n * (n - 1))) * scales.prod(), diagonal)
    return _Moments(deviation, skewness, lumpiness + (2 * diagonal / (deviation or 1)) ** 2)


def _analytic(
    terms: JointTerms, kernels: list[Kernel], null: str, n_resamples: int
) -> tuple[Distribution, str] | None:
    """None where "auto" should resample, or where the moments vanish."""
    if null == "permutation" or (null == "auto" and terms.n < LEAST_ROWS_FOR_BOUND):
        return None
    mean, (deviation, skewness, lumpiness) = terms.null_mean(), _moments(terms, kernels)
    if deviation <= 1e-12 * mean:
        return None
    if null == "gamma":
        return Gamma.from_moments(mean, deviation, 2 * deviation / mean), null
    if null == "pearson3" or (terms.n >= LEAST_ROWS_FOR_MOMENTS and lumpiness < MOST_LUMPINESS):
        return Gamma.from_moments(mean, deviation, min(skewness, MOST_SKEWNESS)), "pearson3"
    bound = Cantelli(mean, 1.5 * deviation)  # with room for the error in the deviation
    countable = within_reach(bound.log_tail(terms.statistic), max(n_resamples, 999))
    return None if countable else (bound, "cantelli")


def _permuted(terms: JointTerms, resampling: Resampling) -> Distribution:
    least = float(least_extreme(terms.statistic, terms.means.prod(), PRECISION))
    statistics = partial(terms.permuted, resampling.seed)
    return resample(statistics, terms.cost_ns, terms.batch, terms.statistic, least, resampling)


@serial_blas
def joint_hsic_test(
    *variables: ArrayLike,
    null: str = "auto",
    n_resamples: int = 999,
    rng: Seed = None,
    nan_policy: str = "raise",
) -> JointTestResult:
    """Test whether two or more variables are mutually independent.

    With one Gram matrix K for each variable, and products taken over the variables, the statistic
    is dHSIC: ``mean_ij prod K_ij + prod mean_ij K_ij - 2 mean_i prod mean_j K_ij``. It is exact, in
    memory linear in n and time quadratic in n. Kernels and bandwidths are those of `hsic_test`.

    Parameters
    ----------
    *variables : array_like of shape (n,) or (n, columns)
        At least four paired samples, one to a row: numbers, class labels, or a data frame of both.
    null : {"auto", "pearson3", "gamma", "permutation"}
        "permutation" shuffles the whole rows of each variable apart from the others'. "pearson3"
        fits three moments of that null, and "gamma" two. "auto" is "pearson3", but resamples
        under 200 rows and where a few rows dominate. It then keeps to a budget of time, stops once
        the p-value is plainly large, and reports Cantelli's bound if that is below any resampled
        p-value.
    n_resamples : int
        The number of permutations; for "auto", the most that it draws.
    rng : int or numpy.random.Generator, optional
        Seeds the permutations. Without it "auto" uses a fixed seed, and "permutation" a new one.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the rows in which a variable has a missing cell: NaN, None, NA or a mask.
        It warns if those are over half.

    Returns
    -------
    HSICTestResult
        With one more attribute, `sigmas`: each variable's bandwidth, on the scale of standardised
        columns. Constant variables are left out; without two others, the p-value is 1.

    References
    ----------
    Pfister, Buehlmann, Schoelkopf and Peters (2018), Kernel-based tests for joint independence.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> x, y = np.random.default_rng(0).choice([-1, 1], size=(2, 200))
    >>> fasthsic.joint_hsic_test(x, x * y).pvalue > 0.05
    True
    >>> fasthsic.joint_hsic_test(x, y, x * y).pvalue < 1e-6
    True
    """
    check_choice(null, "null", NULLS)
    resampling = Resampling.checked(null, n_resamples, rng)
    if len(variables) < 2:
        raise TypeError(
            f"joint_hsic_test needs at least two variables, one to an argument; got "
            f"{len(variables)}. For the columns of X, call joint_hsic_test(*X.T)"
        )
    arguments = {f"variables[{k}]": variable for k, variable in enumerate(variables)}
    tables, kept = read_tables(arguments, LEAST_UNBIASED_ROWS, nan_policy)
    if kept is not None:
        warn_if_most_are_omitted(len(kept), rows_of(variables[0]))
    kernels = [make_kernel(table, fitting=True) for table in tables]
    sigmas = tuple(kernel.sigma for kernel in kernels)
    kernels = [kernel for kernel in kernels if not kernel.constant]
    if len(kernels) < 2:
        result = JointTestResult.without_evidence(null, (sigmas[0], sigmas[1]))
    else:
        terms = JointTerms(kernels)
        analytic = _analytic(terms, kernels, null, resampling.n_resamples)
        distribution, null = analytic or (_permuted(terms, resampling), "permutation")
        result = JointTestResult.under(distribution, terms.statistic, null, (sigmas[0], sigmas[1]))
    return dataclasses.replace(result, n=len(tables[0]), sigmas=sigmas)
