"""Each column's p-value against one kernel: analytic first, and counted where that is unsafe."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fasthsic._columns.comparisons import Chunk
from fasthsic._columns.null_sums import ColumnNulls, ColumnSums, Side
from fasthsic._nulls import choice
from fasthsic._nulls.moments import Moments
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


class Analytic(NamedTuple):
    moments: Moments
    rough: np.ndarray
    log_pearson3: np.ndarray
    log_pvalue: np.ndarray  # the far tail's where that `is_far`, and elsewhere the same


def analytic(n: np.ndarray, x: Side, y: Side, product: np.ndarray) -> Analytic:
    """For columns and a target whose U-centred kernels are not 0."""
    moments = Moments(n, x, y)
    rough = np.asarray(moments.is_rough(x.values, y.values))
    log_pearson3 = np.asarray(moments.pearson3.log_tail(product))
    log_pvalue = log_pearson3.copy()
    if len(far := np.flatnonzero(choice.is_far(log_pearson3))):
        x, y = x.take(far), y.take(far)
        part = Moments(n[far], x, y)
        tail = part.far_tail(part.spectral(x.leading, y.leading), rough[far])
        log_pvalue[far] = tail.beyond(log_pearson3[far], product[far])
    return Analytic(moments, rough, log_pearson3, log_pvalue)


def _resampled(
    shuffles: _ColumnShuffles, least: np.ndarray, log_analytic: np.ndarray
) -> np.ndarray:
    """Log p-values from permutations.

    The columns that none reaches would tie at the floor. They are put in the order of their
    analytic p-values, between the floor and the next count, which keeps them valid.
    """
    extremes, draws = count_extremes(shuffles, least, RESAMPLING)
    return np.log((extremes + (extremes == 1) / (1 - log_analytic)) / draws)


def log_pvalues(
    nulls: ColumnNulls, sums: ColumnSums, chunk: Chunk, columns: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's, the code of its null, and the critical values of those that pass `level`.

    A doubtful column is left with a p-value of 1.
    """
    # Elsewhere the statistic is 0 under every permutation.
    live = np.flatnonzero((sums.side.squares * sums.target_side.squares > 0) & ~sums.doubtful)
    n, x, y = sums.rows[live], sums.side.take(live), sums.target_side.take(live)
    moments, rough, log_pearson3, log_p = analytic(n, x, y, sums.product[live])
    listable = sums.tables[live] <= MOST_TABLES
    null = choice.choose_null(
        log_pearson3, log_p, rough, listable, RESAMPLING.n_resamples, ROUGH_LEVEL
    )
    least = np.asarray(least_extreme(sums.product[live], moments.deviation, PRECISION))
    if len(listed := np.flatnonzero(null == choice.EXACT)):
        log_p[listed] = nulls.log_exact_tail(chunk, columns[live[listed]], least[listed])
    if len(drawn := np.flatnonzero(null == choice.PERMUTATION)):
        shuffles = _ColumnShuffles(nulls, chunk, columns[live[drawn]])
        log_p[drawn] = _resampled(shuffles, least[drawn], log_p[drawn])

    logs, codes = np.zeros(len(columns)), np.full(len(columns), choice.EXACT, np.int8)
    logs[live], codes[live], critical = np.minimum(log_p, 0), null, np.empty(0)
    if level and len(passing := np.flatnonzero(np.exp(log_p) < level)):
        part = Moments(n[passing], x.take(passing), y.take(passing))
        critical = np.asarray(part.pearson3.critical_value(level))
    return logs, codes, critical
