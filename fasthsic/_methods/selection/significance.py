"""The p-value of each column against a target: analytic first, and counted where that is unsafe."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fasthsic._columns.comparisons import Chunk
from fasthsic._columns.null_sums import ColumnNulls
from fasthsic._columns.targets import Adjusted
from fasthsic._input.sources import CHUNK_BYTES, Source
from fasthsic._nulls import choice
from fasthsic._nulls.moments import Moments
from fasthsic._nulls.resampling import Resampling, count_extremes, least_extreme
from fasthsic._system.extras import progress_bar

# Among many columns only small p-values matter, so rough ones are counted only under the first
# level, and to the end only under the second.
ROUGH_LEVEL = 0.1
RESAMPLING = Resampling(stop_level=0.03)
MOST_TABLES = 200_000  # which take about as long to list as the permutations to run
PRECISION = 1e-5  # of a column's sum: above the error of the kernels


class Significance(NamedTuple):
    relevance: np.ndarray
    log_pvalue: np.ndarray
    null: np.ndarray  # the codes of `choice`
    sigma: np.ndarray
    # Only for the columns that pass a level: about how far above its mean a relevance must be.
    critical: np.ndarray
    exact: bool = True  # False if all this is of a Nystrom kernel of the target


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


def _test_chunk(
    nulls: ColumnNulls, level: float, chunk: Chunk, columns: np.ndarray
) -> tuple[np.ndarray, ...]:
    sums = nulls.sums(chunk, columns)
    # Elsewhere the statistic is 0 under every permutation.
    varies = sums.side.squares > 0
    live = np.flatnonzero(varies & (sums.target_side.squares > 0) & ~sums.doubtful)
    n, y = sums.rows[live], sums.target_side.take(live)
    x, product = sums.side.take(live), sums.product[live]
    moments = Moments(n, x, y)
    rough = np.asarray(moments.is_rough(x.values, y.values))
    log_pearson3 = np.asarray(moments.pearson3.log_tail(product))
    log_p = log_pearson3.copy()
    if len(far := np.flatnonzero(choice.is_far(log_pearson3))):
        x_far, y_far = x.take(far), y.take(far)
        part = Moments(n[far], x_far, y_far)
        tail = part.far_tail(part.spectral(x_far.leading, y_far.leading), rough[far])
        log_p[far] = tail.log_tail(product[far])
    listable = sums.tables[live] <= MOST_TABLES
    null = choice.choose_null(
        log_pearson3, log_p, rough, listable, RESAMPLING.n_resamples, ROUGH_LEVEL
    )

    least = np.asarray(least_extreme(product, moments.deviation, PRECISION))
    if len(listed := np.flatnonzero(null == choice.EXACT)):
        log_p[listed] = nulls.log_exact_tail(chunk, columns[live[listed]], least[listed])
    if len(drawn := np.flatnonzero(null == choice.PERMUTATION)):
        shuffles = _ColumnShuffles(nulls, chunk, columns[live[drawn]])
        log_p[drawn] = np.log(np.divide(*count_extremes(shuffles, least[drawn], RESAMPLING)))

    log_pvalues, codes = np.zeros(len(columns)), np.full(len(columns), choice.EXACT, np.int8)
    log_pvalues[live], codes[live] = np.minimum(log_p, 0), null
    critical = np.empty(0)
    if len(passing := np.flatnonzero(np.exp(log_p) < level)):
        part = Moments(n[passing], x.take(passing), y.take(passing))
        critical = np.asarray(part.pearson3.critical_value(level))
    for alike, rows in _by_observed_rows(chunk, columns, np.flatnonzero(varies & sums.doubtful)):
        if on_rows := nulls.on_rows(rows):
            values = np.array([chunk.column(column)[rows] for column in columns[alike]]).T
            whole = Chunk(values, chunk.categorical[columns[alike]])
            _, log_pvalues[alike], codes[alike], _, more = _test_chunk(
                on_rows, level, whole, np.arange(len(alike))
            )
            critical = np.append(critical, more * len(rows) / nulls.n)
    return sums.relevance, log_pvalues, codes, sums.sigma, critical


def _by_observed_rows(
    chunk: Chunk, columns: np.ndarray, chosen: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some places in `columns`, in batches that have the same gaps; and their observed rows."""
    places = defaultdict(list)
    for place in chosen:
        places[np.packbits(~np.isnan(chunk.column(columns[place]))).tobytes()].append(place)
    for bits, alike in places.items():
        rows = np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8)))
        most = max(1, CHUNK_BYTES // (8 * len(rows)))
        for start in range(0, len(alike), most):
            yield np.array(alike[start : start + most]), rows


def significance_of(
    source: Source, target: Adjusted, progress: bool, level: float = 0.0
) -> Significance:
    """Test every column where it lies, in one pass, refusing invalid ones."""
    nulls = ColumnNulls(target, RESAMPLING.n_resamples, source.allows_missing)
    with progress_bar(progress, source.d, "feature") as advance:
        parts = source.map(partial(_test_chunk, nulls, level), np.arange(source.d), advance=advance)
    relevance, log_pvalue, null, sigma, critical = map(np.concatenate, zip(*parts, strict=True))
    if (invalid := np.isnan(relevance)).any():
        source.refuse(int(invalid.argmax()))
    return Significance(relevance, log_pvalue, null, sigma, critical, nulls.exact)
