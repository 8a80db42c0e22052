"""How one variable follows the bins of others, given covariates: the numbers behind a picture."""

from typing import NamedTuple

import numpy as np

from fasthsic._gram.scales import robust_scale
from fasthsic._input.columns import class_codes
from fasthsic._input.paired import take_rows
from fasthsic._input.tables import Table
from fasthsic._smoothing.covariates import Covariates
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.likelihoods import Times
from fasthsic._smoothing.projection import Projection

MOST_ADJUSTED = 40_000  # rows, since the model of the covariates takes a kilobyte for each
LEAST_BIN = 10  # rows of a value that is a bin of its own, unless it is one of three, as genotypes
LEAST_SHARE = 1e-6  # of a contrast of bins that the covariates must leave, for it to be fitted


def is_usable(values: np.ndarray) -> np.ndarray:
    """A mask of the numbers that are neither missing nor wild."""
    wild = robust_scale(values[:, None]).wild
    return ~np.isnan(values) if wild is None else ~np.isnan(values) & ~wild[:, 0]


def quantile_bins(values: np.ndarray, count: int) -> np.ndarray:
    """Codes of at most `count` bins of about equal size, which never part equal values.

    A common value, such as the 0 of sparse counts, weighs as one bin and leaves room for the rest.
    """
    distinct, sizes = np.unique(values, return_counts=True)
    bins = np.arange(len(distinct))
    if len(distinct) > count or (len(distinct) > 3 and sizes.min() < LEAST_BIN):
        weights = np.minimum(sizes, len(values) / count)
        bins = class_codes((weights.cumsum() - weights / 2) * count // weights.sum())
    return distinct[1:][np.diff(bins) > 0].searchsorted(values, "right")


def even_sample(codes: np.ndarray, most: int) -> np.ndarray:
    """About `most` rows, always the same: all of each rare code, and equally many of the others."""
    if len(codes) <= most:
        return np.arange(len(codes))
    sizes = np.bincount(codes)
    chances = most / np.count_nonzero(sizes) / sizes[codes]
    return np.flatnonzero(np.random.default_rng(0).random(len(codes)) < chances)


class Adjusted(NamedTuple):
    """Of some rows, less the covariates' part in a regression on the covariates and the bins."""

    rows: np.ndarray
    values: np.ndarray  # (variables, rows)
    bins: Groups
    inflation: np.ndarray  # of the variance of each bin's mean, by the covariates

    def means(self) -> np.ndarray:
        return self.bins.sums(self.values) / self.bins.counts

    def errors(self) -> np.ndarray:
        """The means' standard errors; NaN for a bin of one row."""
        squares = self.bins.sums(np.square(self.values - self.means()[:, self.bins.codes]))
        pairs = self.bins.counts * (self.bins.counts - 1.0)
        return np.sqrt(self.inflation * squares / np.where(pairs > 0, pairs, np.nan))


def _model(codes: np.ndarray, covariates: Table | None) -> tuple[np.ndarray, Projection | None]:
    """The rows to use, and the screen's model of the covariates on them."""
    if covariates is None:
        return np.arange(len(codes)), None
    rows = even_sample(codes, MOST_ADJUSTED)
    fitted = Covariates.of(take_rows(covariates, rows))
    return rows, fitted.model if fitted else None


def _indicators(bins: Groups) -> np.ndarray:
    return 1.0 * (bins.codes == np.arange(len(bins))[:, None])


def _effects(model: Projection, bins: Groups, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's coefficient beside the model, by Frisch and Waugh, and its variance inflation."""
    left, sizes = model.residuals(_indicators(bins)), bins.counts
    roots = np.sqrt(np.outer(sizes, sizes))
    shares, directions = np.linalg.eigh(left @ left.T / roots)
    shares, directions = shares[shares > LEAST_SHARE], directions[:, shares > LEAST_SHARE]
    inverse = directions / shares @ directions.T / roots
    # Without covariates, a coefficient's variance is 1 / size - 1 / n times that of the noise.
    inflation = sizes * inverse.diagonal() + sizes / sizes.sum()
    return values @ left.T @ inverse, inflation.clip(1)


def partial_residuals(values: np.ndarray, codes: np.ndarray, covariates: Table | None) -> Adjusted:
    """Each row of `values` as its bin's effect plus its residual, about the mean that it had."""
    rows, model = _model(codes, covariates)
    bins, mean, values = Groups(codes[rows]), values.mean(axis=1, keepdims=True), values[:, rows]
    if model is None:
        return Adjusted(rows, values, bins, np.ones(len(bins)))
    effects, inflation = _effects(model, bins, values)
    effects -= np.average(effects, axis=1, weights=np.bincount(codes), keepdims=True)
    fit = effects[:, bins.codes]
    return Adjusted(rows, mean + fit + model.residuals(values - fit), bins, inflation)


def survival_curves(
    times: np.ndarray, events: np.ndarray, codes: np.ndarray, covariates: Table | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each bin, its distinct times and Kaplan and Meier's estimate just after each.

    With covariates, a row counts in a risk set by its hazard ratio from them, in a Cox model that
    has the bins too. The curves are then those of a row with the average log hazard.
    """
    rows, model = _model(codes, covariates)
    times, events, bins, risks = times[rows], events[rows], Groups(codes[rows]), np.ones(len(rows))
    if model is not None and events.any():
        log_hazard = Times(times, events).fit(model.including(_indicators(bins)).residuals)
        log_hazard -= _effects(model, bins, log_hazard[None])[0][0, bins.codes]
        weights = (np.bincount(codes) / bins.counts)[bins.codes]
        risks = np.exp(log_hazard - np.average(log_hazard, weights=weights))
    curves = []
    for own in (bins.codes == k for k in range(len(bins))):
        distinct, places = np.unique(times[own], return_inverse=True)
        at_risk = np.bincount(places, risks[own])[::-1].cumsum()[::-1]
        hazards = np.bincount(places, events[own]) / at_risk
        curves.append((distinct, (1 - hazards).clip(0).cumprod()))
    return curves
