"""`hsic_test` for a time series or for repeated measures, on the kernels' leading features.

With f and g the principal components of the two kernels, HSIC is the sum of the squares of the sums
s = sum over rows of f_i g_j. `_nulls/dependent_rows.py` has the null of |s|^2.
"""

import math
from functools import cached_property

import numpy as np

from fasthsic._gram.bandwidths import BASE, RUNGS
from fasthsic._gram.centred_ladder import useful_rungs
from fasthsic._gram.kernel import Kernel
from fasthsic._gram.nystrom import factorize
from fasthsic._methods.independence.leading_products import leading_products
from fasthsic._methods.independence.multiscale import has_ladder, joined, rung_weights
from fasthsic._methods.independence.one_scale import in_own_units
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._methods.independence.row_order import Rows, no_stronger_than, result_of_parts
from fasthsic._nulls import dependent_rows
from fasthsic._smoothing.coordinates import principal_components
from fasthsic._smoothing.groups import Groups

# The covariance of the products is estimated, so only those with the most variance are kept. They
# cannot tell the narrowest rung from the one before it.
RANK, MOST_PRODUCTS, RUNGS_USED = 32, 96, 4
TOLERANCE = 1e-3  # of a kernel's trace, which its features may lose
LADDER_PRICE = 3  # a ladder's p-value is typically so many times that of its strongest rung


class Features:
    """The principal components of a kernel, one to a row."""

    def __init__(self, kernel: Kernel, rank: int) -> None:
        factor = factorize(kernel, rank, TOLERANCE)
        self.kernel, self.rows = kernel, principal_components(factor.matrix.T, rank)
        self.variances = np.einsum("ij,ij->i", self.rows, self.rows) / kernel.n
        self.mean_entry = 1 - self.variances.sum() / (1 - factor.lost)  # if its diagonal is 1
        self._in_groups: dependent_rows.InGroups | None = None

    def in_groups(self, groups: Groups) -> dependent_rows.InGroups:
        """For the one partition of a test."""
        if self._in_groups is None:
            self._in_groups = dependent_rows.InGroups(self.rows, groups.codes, groups.counts)
        return self._in_groups

    @cached_property
    def spectra(self) -> dependent_rows.Spectra:
        return dependent_rows.Spectra(self.rows)


def features_test(x: Features, y: Features, rows: Rows, rank: int) -> HSICTestResult:
    """The statistic is HSIC's leading components, less their mean under the null."""
    n, sigmas = x.kernel.n, (x.kernel.sigma, y.kernel.sigma)
    i, j = leading_products([x.variances, y.variances], MOST_PRODUCTS)
    if rows.groups is None:
        sums, parts = dependent_rows.shifted_parts(x.spectra, y.spectra, i, j)
    else:
        left, right = x.in_groups(rows.groups), y.in_groups(rows.groups)
        sums, parts = dependent_rows.grouped_parts(left, right, i, j)
    parts /= n - 1
    return result_of_parts(sums / (n - 1), parts, sigmas, rank)


def _ladder_of(kernel: Kernel, multiscale: bool, rank: int) -> dict[int, Features]:
    if not (multiscale and has_ladder(kernel)):
        return {BASE: Features(kernel, rank)}
    rungs = [Features(kernel.widened(multiple), rank) for multiple in RUNGS[:RUNGS_USED]]
    return {k: rungs[k] for k in useful_rungs([rung.mean_entry for rung in rungs], kernel.n)}


def dependent_rows_test(
    x: Kernel,
    y: Kernel,
    rows: Rows,
    shuffled: HSICTestResult,
    multiscale: bool,
    n_basis: int | None,
) -> HSICTestResult:
    """Given the result that independent rows would have had."""
    if shuffled.pvalue == 1 and not shuffled.statistic:
        return shuffled
    rank = n_basis or RANK
    left, right = _ladder_of(x, multiscale, rank), _ladder_of(y, multiscale, rank)
    results = {(a, b): features_test(left[a], right[b], rows, rank) for a in left for b in right}
    rungs = min(results, key=lambda pair: results[pair].log_pvalue)
    result = in_own_units(results[rungs], x, y)
    if len(results) > 1:
        log_pvalues = np.array([each.log_pvalue for each in results.values()])
        result = joined(result, rungs, log_pvalues, rung_weights(list(left), list(right)))
    return no_stronger_than(
        shuffled, result, rows, (left[rungs[0]].rows[0], right[rungs[1]].rows[0])
    )


def serial_pvalue(x: Kernel, y: Kernel, shuffled: HSICTestResult) -> float:
    """About that of `serial=True`, from the one pair of rungs at which shuffling sees the most."""
    multiples = shuffled.rung or (1, 1)
    left, right = Features(x.widened(multiples[0]), RANK), Features(y.widened(multiples[1]), RANK)
    log_pvalue = features_test(left, right, Rows(serial=True), RANK).log_pvalue
    return min(math.exp(log_pvalue) * (LADDER_PRICE if shuffled.rung else 1), 1)
