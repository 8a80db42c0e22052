"""The statistic of the conditional test and its null: sums of products of features, row by row.

For residual features f of X and g of Y, and features h of Z, let s = sum_i f_i g_i h_i. Given Z,
independence leaves the vector of these sums about normal with mean 0, and with the covariance C of
the rows' products. So |s|^2 is a sum of chi-squares, weighted by C's eigenvalues (Zhang, Peters,
Janzing and Schoelkopf 2011; Strobl, Zhang and Visweswaran 2019). With one product and h = 1, it is
the generalised covariance measure of Shah and Peters (2020).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fasthsic._methods.independence.leading_products import leading_products
from fasthsic._methods.independence.residuals import Given, Residuals, Stage
from fasthsic._methods.independence.result import HSICTestResult, with_log_pvalue
from fasthsic._methods.independence.row_order import Rows, no_stronger_than, result_of_parts
from fasthsic._nulls import ladder
from fasthsic._nulls.dependent_rows import Spectra, shifted_parts
from fasthsic._nulls.distributions import ChiSquareSum
from fasthsic._smoothing.ridge import eigenvalues

# The products with the most variance are kept: so many, or one for each pair of X's and Y's
# features if that is more. The others would carry a few hundredths of the statistic.
PRODUCTS = 48
ROWS_AT_ONCE = 2048  # so that the products stay in the cache
# Two rare events that never coincide leave no trace of their variance in the products. So it is
# at least this share of what it would be if Z had no effect on the spreads. For events of 5%
# in 300 rows, that takes the level from 12% to under 5%.
LEAST_VARIANCE_SHARE = 0.8
# Of effects that are the same at every z, which are the commoner, and of those that vary with it.
# In one sum, the few large products of the first kind would drown the many small ones of the other.
WEIGHTS = np.array([6.0, 1.0])
# A larger p-value rejects at no level in use, so no nets are trained to check it.
LOG_WORTH_CHECKING = math.log(0.2)
# Two independent p-values have so small a product about once in twenty.
LOG_SUSPECT = math.log(0.01)
# A net also fits noise, which dependent variables share. That explains about a tenth of their log
# p-value, while a function of Z that both regressions missed explains all of it.
LEAST_SHARE_EXPLAINED = 0.6


class Products(NamedTuple):
    """The features of X, of Y and of Z that each product multiplies."""

    i: np.ndarray
    j: np.ndarray
    k: np.ndarray


def sums_and_covariance(
    x: Residuals, y: Residuals, given: Given, chosen: Products
) -> tuple[np.ndarray, np.ndarray]:
    """The products' sums over the rows, and the covariance of those if the rows are independent."""
    # A residual's variance is short by 1 - leverage, a product's by the square of that, and the
    # variance of their sum only by its first power.
    inflation = np.maximum(x.freedom, y.freedom) ** -0.5
    sums, covariance = np.zeros(len(chosen.i)), np.zeros((len(chosen.i),) * 2)
    for start in range(0, len(inflation), ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        products = x.features[chosen.i, part]
        products *= y.features[chosen.j, part]
        products *= given.factor[chosen.k, part]
        sums += products.sum(axis=1)
        products *= inflation[part]
        covariance += products @ products.T
    return sums, covariance


def _bernstein_factors(x: Residuals, y: Residuals, given: Given, chosen: Products) -> np.ndarray:
    """What each product's variance is multiplied by, where a variable has few values.

    Rare values that coincide k times raise the sum by k and its estimated variance by k as well,
    which hides them. Bernstein's inequality has a third of that, and two thirds of the variance
    that is expected under the null; for a count it gives nearly the Poisson tail. For events of 5%
    in 300 rows, that raises the power from 0.31 to 0.63.
    """
    if x.expected_squares is None and y.expected_squares is None:
        return np.ones(len(chosen.i))
    a, b, weights = x.features**2, y.features**2, given.factor**2

    def totals(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.stack([left * row @ right.T for row in weights], axis=2)[chosen]

    seen, expected = totals(a, b), np.zeros(len(chosen.i))
    if x.expected_squares is not None:
        expected = np.maximum(expected, totals(x.expected_squares, b))
    if y.expected_squares is not None:
        expected = np.maximum(expected, totals(a, y.expected_squares))
    return np.minimum((1 + 2 * expected / (seen + 1e-100)) / 3, 1)


def _parts(
    x: Residuals, y: Residuals, given: Given, chosen: Products, rows: Rows, variances: np.ndarray
) -> np.ndarray:
    """P, such that PP' is the sums' covariance over groups, or over shifts in time.

    The sums would have these `variances` if the rows were independent.
    """
    n = len(x.freedom)
    if rows.groups is not None:
        inflation = np.maximum(x.freedom, y.freedom) ** -0.5
        factors = zip(*chosen, strict=True)
        parts = rows.groups.sums(
            x.features[i] * y.features[j] * given.factor[k] * inflation for i, j, k in factors
        )
        return parts / np.sqrt(1 - (rows.groups.counts - 1) / n)
    pairs, places = np.unique([chosen.j, chosen.k], axis=1, return_inverse=True)
    right, places = y.features[pairs[0]] * given.factor[pairs[1]], places.ravel()
    parts = shifted_parts(Spectra(x.features), Spectra(right), chosen.i, places).parts
    # A shift also parts rows whose spreads rise together with Z. It tells by what factor time
    # changes each variance, and that is applied to the variance of the rows as they are paired.
    shuffled = np.square(x.features).sum(axis=1)[chosen.i] * np.square(right).mean(axis=1)[places]
    return parts * np.sqrt(variances / (shuffled + 1e-100))[:, None]


def compare(x: Residuals, y: Residuals, given: Given, rows: Rows) -> HSICTestResult:
    """Test whether the row-wise products of the three sets of features have mean 0."""
    n, sigmas, ranks = len(x.freedom), (x.sigma, y.sigma), (len(x.features), len(y.features))
    if not (x.features.any() and y.features.any()):  # as where a net was pruned to a constant
        return HSICTestResult.without_evidence("spectral", sigmas, 0)
    variances = x.variances, y.variances, given.variances
    count = max(min(PRODUCTS, n // 3), ranks[0] * ranks[1])
    chosen = Products(*leading_products(variances, count))
    sums, covariance = sums_and_covariance(x, y, given, chosen)
    scales = np.sqrt(_bernstein_factors(x, y, given, chosen))
    covariance *= scales[:, None] * scales
    floor = np.prod([own[kept] for own, kept in zip(variances, chosen, strict=True)], axis=0)
    floor *= LEAST_VARIANCE_SHARE * np.minimum(x.freedom, y.freedom).sum()
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), floor))
    parts = None
    if rows.are_dependent:
        parts = _parts(x, y, given, chosen, rows, covariance.diagonal()) / (n - 1)
    sums, covariance = sums / (n - 1), covariance / (n - 1) ** 2

    def test(kind: np.ndarray) -> HSICTestResult:
        weights = np.maximum(eigenvalues(covariance[np.ix_(kind, kind)]), 0)
        null, statistic = ChiSquareSum(weights, np.ones(len(weights))), sums[kind] @ sums[kind]
        result = HSICTestResult.under(null, statistic, "spectral", sigmas, max(ranks))
        if parts is None:
            return result
        dependent = result_of_parts(sums[kind], parts[kind], sigmas, max(ranks))
        return no_stronger_than(result, dependent, rows, (x.features[0], y.features[0]))

    results = [test(kind) for kind in (chosen.k == 0, chosen.k > 0) if kind.any()]
    if len(results) == 1:
        return results[0]
    log_pvalues = np.array([result.log_pvalue for result in results])
    log_pvalue = float(ladder.join(log_pvalues, WEIGHTS))
    strongest = results[int(np.argmin(log_pvalues - np.log(WEIGHTS)))]
    return with_log_pvalue(strongest, log_pvalue)


class Outcome(NamedTuple):
    x: Residuals
    y: Residuals
    result: HSICTestResult  # for independent rows


def checked_test(residuals: Callable[[Stage], list[Residuals]], given: Given) -> Outcome:
    """Test the `residuals` of X and Y, and again with nets if both regressions miss something.

    Only what both miss can mislead, and then a net that was fitted to one variable predicts the
    other's residual, which it never saw.
    """

    def outcome(stage: Stage) -> Outcome:
        x, y = residuals(stage)
        return Outcome(x, y, compare(x, y, given, Rows()))

    plain = outcome(Stage.PLAIN)
    if plain.result.log_pvalue > LOG_WORTH_CHECKING:
        return plain
    missed_in_x, missed_in_y = residuals(Stage.MISSED)
    suspicion = compare(plain.x, missed_in_y, given, Rows()).log_pvalue
    suspicion += compare(plain.y, missed_in_x, given, Rows()).log_pvalue
    if suspicion >= min(LOG_SUSPECT, LEAST_SHARE_EXPLAINED * plain.result.log_pvalue):
        return plain
    return outcome(Stage.WITH_NETS)
