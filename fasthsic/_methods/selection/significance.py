"""The p-value of each column against a target: analytic first, and counted where that is unsafe."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fasthsic._columns.null_sums import RESAMPLES, ColumnNulls, Side
from fasthsic._columns.targets import Adjusted
from fasthsic._gram.centred_pair import Powers
from fasthsic._input.sources import Source
from fasthsic._methods.independence.pairwise import LOG_FAR
from fasthsic._nulls import safety
from fasthsic._nulls.moments import null_deviation, null_skewness
from fasthsic._nulls.tails import (
    LEAST_SKEWNESS,
    log_chi_square_sum_tail,
    log_pearson3_tail,
)
from fasthsic._system.extras import progress_bar

NULLS = np.array(["pearson3", "spectral", "exact", "permutation"], object)
PEARSON3, SPECTRAL, EXACT, PERMUTATION = range(4)
# Above this p-value the analytic one stands, whatever the column is like.
LOG_SMALL = math.log(0.1)
MOST_TABLES = 200_000
TIE_SLACK = 1e-5  # of the statistic and its deviation: above the error of the kernels


class Significance(NamedTuple):
    relevance: np.ndarray
    log_pvalue: np.ndarray
    null: np.ndarray  # indices into NULLS
    # Only for the columns that pass a level: about how far above its mean a relevance must be.
    critical: np.ndarray


def _take(side: Side, chosen: np.ndarray) -> Side:
    powers = Powers(*(np.asarray(power)[chosen] for power in side.powers))
    return Side(powers, side.leading[chosen], side.values[chosen])


def _log_spectral_tail(standardised: np.ndarray, x: Side, y: Side) -> np.ndarray:
    """The tail of `moments.spectral_null`, for arrays."""
    norm = np.sqrt(x.powers.squares * y.powers.squares)
    weights = (x.leading[:, :, None] * y.leading).reshape(len(norm), -1) / norm[:, None]
    squares = np.maximum(1 - (weights**2).sum(axis=1), 1e-9)
    cubes = x.powers.triangles * y.powers.triangles / norm**3 - (weights**3).sum(axis=1)
    rest = np.maximum(np.minimum(cubes / squares, weights.max(axis=1)), 1e-4)
    degrees = np.column_stack([np.ones_like(weights), squares / rest**2])
    weights = np.column_stack([weights, rest])
    value = standardised * math.sqrt(2) + (weights * degrees).sum(axis=1)
    return log_chi_square_sum_tail(value, weights, degrees)


def _pearson3_quantile(tail: float, skewness: np.ndarray) -> np.ndarray:
    from scipy.special import gammainccinv

    root = 2 / np.maximum(skewness, LEAST_SKEWNESS)
    return gammainccinv(root * root, tail) / root - root


def _is_smooth(n: int, effective: np.ndarray, x: Side, y: Side) -> np.ndarray:
    values = (np.where(safety.nearly_two_valued(n, s.powers), 2, s.values) for s in (x, y))
    return safety.analytic_is_safe(effective, *values)


def _test_chunk(nulls: ColumnNulls, level: float, chunk: Any, places: np.ndarray) -> Significance:
    n, y, sums = nulls.n, nulls.side, nulls.sums(chunk, places)
    log_p, null = np.zeros(len(places)), np.full(len(places), EXACT, np.int8)
    # Elsewhere the statistic is 0 under every permutation.
    live = np.flatnonzero(sums.side.powers.squares * y.powers.squares > 0)
    x, product = _take(sums.side, live), sums.product[live] / np.maximum(sums.inflation[live], 1)
    deviation = null_deviation(n, x.powers, y.powers)
    skewness = null_skewness(n, x.powers, y.powers)
    standardised = product / deviation
    bulk = log_pearson3_tail(standardised, skewness)
    log_p[live], null[live] = bulk, PEARSON3

    effective = safety.effective_rows(n, x.powers, y.powers)
    smooth, far = _is_smooth(n, effective, x, y), bulk <= LOG_FAR
    doubtful = far | (~smooth & (bulk <= LOG_SMALL))
    listed = doubtful & (sums.tables[live] <= MOST_TABLES)
    least = product - TIE_SLACK * (np.abs(product) + deviation)
    if listed.any():
        log_p[live[listed]] = nulls.log_exact_tail(chunk, places[live[listed]], least[listed])
        null[live[listed]] = EXACT
    if (far := far & ~listed).any():
        spectral = _log_spectral_tail(standardised[far], _take(x, far), y)
        tail = safety.log_far_tail(bulk[far], spectral, effective[far])
        log_p[live[far]] = np.where(smooth[far], np.minimum(tail, LOG_FAR), tail)
        null[live[far]] = SPECTRAL
    drawn = doubtful & ~listed & ~smooth & (log_p[live] > -math.log(RESAMPLES + 1))
    if drawn.any():
        log_p[live[drawn]] = nulls.log_resampled_tail(chunk, places[live[drawn]], least[drawn])
        null[live[drawn]] = PERMUTATION
    passing = np.exp(log_p[live]) < level
    critical = deviation[passing] * _pearson3_quantile(level, skewness[passing])
    return Significance(sums.relevance, np.minimum(log_p, 0), null, critical)


def significance_of(
    source: Source, target: Adjusted, progress: bool, level: float = 0.0
) -> Significance:
    """Test every column where it lies, in one pass, refusing invalid ones."""
    try:
        nulls = ColumnNulls(target)
    except MemoryError as error:
        raise MemoryError(
            "p-values need the whole kernel of y, whose factor does not fit in memory; "
            "give y fewer columns"
        ) from error
    with progress_bar(progress, source.d, "feature") as advance:
        parts = source.map(partial(_test_chunk, nulls, level), np.arange(source.d), advance=advance)
    result = Significance(*map(np.concatenate, zip(*parts, strict=True)))
    if (invalid := np.isnan(result.relevance)).any():
        source.refuse(int(invalid.argmax()))
    return result
