"""From every column to its p-value where only groups of rows are independent, in one pass over X.

The core gives a slope for each feature of a column on each of a target, between groups and within
them. Each gets a moderated t (Smyth 2004), as a normal score. The two scores of a pair of features
are joined by Stouffer's rule, weighted by their precision, and the pairs by the Cauchy rule.
"""

import math
from collections.abc import Sequence

import numpy as np

from fasthsic._input.sources import Source
from fasthsic._methods.selection.group_model import FEATURE_WEIGHTS, GroupedRows, GroupTarget
from fasthsic._methods.selection.significance import Significance, significant_sign
from fasthsic._nulls import ladder
from fasthsic._system.extras import progress_bar
from fasthsic._system.memory import require_memory

BYTES_A_FEATURE = 600  # of a target, for each column: six slopes, and the copy that joins them
LEAST_NOISE = 1e-3  # of a feature's variance: with less within groups, it is the group's own
COLUMNS_PER_TERM = 100  # of the trend in their variances
OUTLIER_ODDS = 0.002  # of a column whose variance the others say nothing of, at the prior's mode


def _trigamma(x: np.ndarray) -> np.ndarray:
    """One step of its recurrence, and then its asymptotic series: within 0.1% from x = 1/2 on."""
    r = 1 / (x + 1)
    return 1 / (x * x) + r * (1 + r * (1 / 2 + r * (1 / 6 - r * r / 30)))


def moderated(
    variances: np.ndarray, freedom: np.ndarray, ties: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Positive variances shrunk to a scaled inverse chi-square prior, and their degrees of freedom.

    The prior's logarithm follows a trend in the columns' `ties`, as limma's does in a gene's mean.
    Its variance is what the columns' has beyond chance, plus a standard error, so that a few
    columns lend each other little. One that lies far above the rest keeps its own variance.
    """
    from scipy.special import digamma, expit

    if (count := len(variances)) < 3:
        return variances, freedom
    logs = np.log(variances * freedom / 2) - digamma(freedom / 2)
    terms = min(1 + count // COLUMNS_PER_TERM, 3)
    curves = np.vander(np.log(ties / (1 - ties)).clip(-3, 6), terms)
    trend = curves @ np.linalg.lstsq(curves.T @ curves, logs @ curves, rcond=1e-9)[0]
    chance, spread = _trigamma(freedom / 2), (logs - trend).var(ddof=terms)
    excess = max(spread - chance.mean(), 0) + max(spread, chance.mean()) * math.sqrt(3 / count)
    half = np.geomspace(0.01, 1e4, 200)
    half = np.interp(-excess, -_trigamma(half), half)
    prior = np.exp(trend + digamma(half)) / half
    above = np.maximum(logs - trend, 0)
    doubt = expit(above * above / (2 * (excess + chance)) + math.log(OUTLIER_ODDS))
    lent = (1 - doubt) / (1 / (2 * half) + doubt)
    return (freedom * variances + lent * prior) / (freedom + lent), freedom + lent


def _scores(
    slopes: np.ndarray, noise: np.ndarray, ties: np.ndarray, is_between: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For one slope of every column: its normal score, and its precision under the null.

    Variances are shrunk in units of the `noise`, which a difference between groups leaves alone.
    A feature without any may have a few values that y matches by chance, and leave no residual. It
    is given the variance that it has under the null.
    """
    scores, precisions = np.zeros((2, len(slopes)))
    is_tested = slopes["information"] > 0
    found = {name: slopes[name][is_tested].astype(float) for name in slopes.dtype.names or ()}
    variance, freedom, noise = found["variance"], found["freedom"], noise[is_tested]
    is_noisy = noise > LEAST_NOISE
    some = is_noisy & (variance > 1e-6 * found["null_variance"])
    ratios, freedom[some] = moderated(
        variance[some] / noise[some], freedom[some], ties[is_tested][some]
    )
    variance[some] = ratios * noise[some]
    if is_between:
        variance = np.where(is_noisy, variance, np.maximum(variance, found["null_variance"]))

    def of_slope(typical: np.ndarray) -> np.ndarray:
        return np.maximum(typical, found["least"]) / found["information"] + found["shared"] + 1e-30

    squares = np.square(found["estimate"]) / of_slope(variance * found["inflation"])
    # Student's t as a normal score (Wallace 1959), which errs a little towards 0.
    sizes = (8 * freedom + 1) / (8 * freedom + 3) * np.sqrt(freedom * np.log1p(squares / freedom))
    scores[is_tested] = np.copysign(sizes, found["estimate"])
    precisions[is_tested] = 1 / of_slope(found["null_variance"])
    return scores, precisions


def _significance(target: GroupTarget, facts: np.ndarray, slopes: np.ndarray) -> Significance:
    """Its arrays are (columns,). `slopes` is (columns, 2, target's features, column's features)."""
    from scipy.special import log_ndtr

    scores, is_tested = np.zeros(slopes[:, 0].shape), np.zeros(slopes[:, 0].shape, bool)
    for k, j in np.ndindex(scores.shape[1:]):
        (between, first), (within, second) = (
            _scores(slopes[:, part, k, j], facts["noise"][:, j], facts["ties"], part == 0)
            for part in range(2)
        )
        is_tested[:, k, j] = first + second > 0
        share = first / (first + second + 1e-100)
        scores[:, k, j] = np.sqrt(share) * between + np.sqrt(1 - share) * within
    is_number = facts["is_categorical"] == 0
    own = np.where(is_number[:, None], FEATURE_WEIGHTS, 1 / len(FEATURE_WEIGHTS))
    weights = (target.weights[:, None] * own[:, None] * is_tested).reshape(len(facts), -1)
    logs = np.minimum(log_ndtr(-np.abs(scores)) + math.log(2), 0).reshape(len(facts), -1)
    log_pvalue = np.asarray(ladder.join(logs, weights))
    # The correlations of the features over all rows, given the covariates.
    product, right = (slopes[name].sum(1, dtype=float) for name in ("product", "regressor_squares"))
    left = slopes["response_squares"][:, 0] + facts["within_squares"][:, None]
    correlations = (product * is_tested / np.sqrt(left * right + 1e-30)).clip(-1, 1)
    norms = np.linalg.norm(own * (facts["noise"] > 0), axis=1) * np.linalg.norm(target.weights)
    squares = (weights * np.square(correlations).reshape(weights.shape)).sum(axis=1)
    has_trend, none = is_number & target.has_trend, np.zeros(len(facts))
    return Significance(
        statistic=np.minimum(squares / (norms + 1e-100), 1),
        log_pvalue=log_pvalue,
        null=none.astype(np.int8),
        sigma=facts["sigma"],
        sign=significant_sign(np.where(has_trend, scores[:, 0, 0], 0)),
        n=facts["observed"],
        correlation=np.where(has_trend, correlations[:, 0, 0], 0),
        deviation=none,
        skewness=none,
    )


def screen_by_group(
    source: Source, rows: GroupedRows, targets: Sequence[GroupTarget], progress: bool = False
) -> Significance:
    """Test every column where it lies, refusing invalid ones. The null's fields are left at 0."""
    design = rows.design(targets, source.options.nan_policy)
    require_memory(BYTES_A_FEATURE * source.d * len(design.means), "a screen with groups")
    with progress_bar(progress, source.d, "feature") as advance:
        parts = source.map(design, np.arange(source.d), advance=advance)
    facts, slopes = map(np.concatenate, zip(*parts, strict=True))
    source.refuse_any(facts["is_invalid"] > 0)
    results = [
        _significance(target, facts, own)
        for target, own in zip(targets, np.split(slopes, design.starts[1:-1], axis=2), strict=True)
    ]
    return Significance._make(map(np.array, zip(*results, strict=True)))
