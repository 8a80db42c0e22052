"""Each column's p-value against one kernel: analytic first, and counted where that is unsafe."""

import math
from dataclasses import dataclass

import numpy as np

from fasthsic._columns.comparisons import Chunk
from fasthsic._columns.null_sums import ColumnNulls, ColumnSums
from fasthsic._nulls import choice
from fasthsic._nulls.moments import Moments, many_tails
from fasthsic._nulls.resampling import Resampling, count_extremes, least_extreme

# Among many columns only small p-values matter, so rough ones are counted only under the first
# level, and to the end only under the second.
ROUGH_LEVEL = 0.1
RESAMPLING = Resampling(stop_level=0.03)
MOST_TABLES = 200_000  # which take about as long to list as the permutations to run
PRECISION = 1e-5  # of a column's sum: above the error of the kernels


@dataclass
class _ColumnShuffles:
    """The `Shuffles` of some columns of a chunk."""

    nulls: ColumnNulls
    chunk: Chunk
    columns: np.ndarray

    def __post_init__(self) -> None:
        self.cost_ns, self.batch = self.nulls.cost_ns, self.nulls.batch

    def count(
        self, tests: np.ndarray, least: np.ndarray, wanted: np.ndarray, draws: range
    ) -> tuple[np.ndarray, np.ndarray]:
        counts = self.nulls.count_extremes(self.chunk, self.columns[tests], least, wanted, draws)
        return counts[0], counts[1]


def _resampled(
    shuffles: _ColumnShuffles, least: np.ndarray, log_analytic: np.ndarray
) -> np.ndarray:
    """Log p-values from permutations.

    The columns that none reaches would tie at the floor. They are put in the order of their
    analytic p-values, between the floor and the next count, which keeps them valid.
    """
    extremes, draws = count_extremes(shuffles, least, RESAMPLING)
    return np.log((extremes + (extremes == 1) / (1 - log_analytic)) / draws)


def bulk_log_pvalues(sums: ColumnSums, level: float) -> np.ndarray:
    """From `first_sums`: NaN where more than Pearson III is needed, or a column passes `level`."""
    x, y = sums.side.table, sums.target_side.table
    deviation, rough, logs, _ = many_tails(sums.rows, sums.product, x, y)
    codes = choice.choose_null(logs, logs, rough, True, RESAMPLING.n_resamples, ROUGH_LEVEL)
    in_bulk = (codes == choice.PEARSON3) & (deviation > 0) & (np.exp(logs) > level)
    return np.where(in_bulk, logs, np.nan)


def log_pvalues(
    nulls: ColumnNulls, sums: ColumnSums, chunk: Chunk, columns: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's, the code of its null, and the critical values of those that pass `level`.

    A doubtful column is left with a p-value of 1.
    """
    x, y = sums.side, sums.target_side
    products = np.where(sums.doubtful, np.nan, sums.product)
    deviation, rough, log_pearson3, logs = many_tails(sums.rows, products, x.table, y.table)
    listable = sums.tables <= MOST_TABLES
    codes = choice.choose_null(
        log_pearson3, logs, rough, listable, RESAMPLING.n_resamples, ROUGH_LEVEL
    )
    codes = np.asarray(codes, np.int8)
    if len(listed := np.flatnonzero(codes == choice.EXACT)):
        least = least_extreme(products[listed], deviation[listed], PRECISION)
        logs[listed] = np.minimum(
            nulls.log_exact_tail(chunk, columns[listed], np.asarray(least)), 0
        )
    if len(drawn := np.flatnonzero(codes == choice.PERMUTATION)):
        least = least_extreme(products[drawn], deviation[drawn], PRECISION)
        logs[drawn] = _resampled(
            _ColumnShuffles(nulls, chunk, columns[drawn]), np.asarray(least), logs[drawn]
        )
    codes[deviation == 0] = choice.EXACT  # the statistic is 0 under every permutation
    critical = np.empty(0)
    if level and len(passing := np.flatnonzero(logs < math.log(level))):
        moments = Moments(sums.rows[passing], x.take(passing), y.take(passing))
        critical = np.asarray(moments.pearson3.critical_value(level))
    return logs, codes, critical
