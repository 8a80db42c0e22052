"""Gretton's gamma test at the bandwidths that lingam and the hsic_gam script choose."""

import math
from typing import Any

import numpy as np

from fasthsic._gram.bandwidths import standardise
from fasthsic._gram.kernel import Kernel, distance_kernel, make_kernel
from fasthsic._gram.quantiles import Ranked
from fasthsic._input.paired import read_tables
from fasthsic._input.tables import Table
from fasthsic._methods.independence.gamma import LEAST_ROWS, gamma_test
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._nulls.distributions import Gamma
from fasthsic._system.threads import serial_blas

RULES_OF_THUMB = {"scott": 1.059, "silverman": 0.9}
NORMAL_QUARTILE_RANGE = 1.349


def _root_half_median_square(ranked: Ranked, n: int) -> float:
    """sqrt(median of the positive squared distances / 2)."""
    rank, between = divmod(n * (n - 1) // 2 - ranked.zeros - 1, 2)
    lower, upper = ranked.order_statistics(ranked.zeros + rank)
    return math.hypot(lower, upper if between else lower) / 2


def median_kernel(numbers: np.ndarray, first_rows: int | None) -> Kernel:
    """The Gaussian kernel of the first rows at that bandwidth, or of all if those are equal."""
    kernel = distance_kernel("gaussian", numbers[:first_rows], _root_half_median_square)
    return median_kernel(numbers, None) if kernel.constant and kernel.n < len(numbers) else kernel


def _in_thumb_widths(numbers: np.ndarray, factor: float) -> np.ndarray:
    """Each column in units of factor * min(deviation, quartile range / 1.349) * n^(-1/5)."""
    n, scaled = len(numbers), standardise(numbers)
    lower, upper = np.percentile(scaled, [25, 75], axis=0)
    deviation, robust = math.sqrt(n / (n - 1)), (upper - lower) / NORMAL_QUARTILE_RANGE
    spread = np.where(robust > 0, np.minimum(deviation, robust), deviation)
    return scaled / (factor * spread * n**-0.2)


def _kernel(table: Table, rule: str, first_rows: int | None) -> Kernel:
    if not table.numbers.size:
        return make_kernel(table)
    if rule in RULES_OF_THUMB:
        scaled = _in_thumb_widths(table.numbers, RULES_OF_THUMB[rule])
        return make_kernel(Table(table.name, scaled, table.codes), 1.0)
    kernel = median_kernel(table.numbers, first_rows)
    is_whole = kernel.n == len(table) and not table.codes.size
    return kernel if is_whole else make_kernel(table, kernel.sigma)


@serial_blas
def published_test(X: Any, Y: Any, rule: str, first_rows: int | None = None) -> HSICTestResult:
    """The test with a rule of thumb, or else with the median of the first rows."""
    (x, y), _ = read_tables({"X": X, "Y": Y}, LEAST_ROWS)
    return gamma_test(_kernel(x, rule, first_rows), _kernel(y, rule, first_rows))


def critical_value(result: HSICTestResult, level: float) -> float:
    """The statistic whose p-value is `level`; infinite if a variable is constant."""
    null = result.distribution
    return float(null.critical_value(level)) if isinstance(null, Gamma) else math.inf
