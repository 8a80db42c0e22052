"""What is regressed on the selected features, and what the next ones are compared with.

Arrays have one variable to a row.
"""

import math
from functools import cached_property

import numpy as np

from fasthsic._columns.targets import Target
from fasthsic._input.tables import class_codes
from fasthsic._methods.stagewise.bases import Block
from fasthsic._methods.stagewise.clusters import decorrelated, design_effect
from fasthsic._methods.stagewise.gains import Noise
from fasthsic._methods.stagewise.span import Span
from fasthsic._smoothing.coordinates import (
    Coordinates,
    centred,
    principal_components,
    unit_variance,
)
from fasthsic._smoothing.groups import MOST_CONTRASTS, Groups, contrasts
from fasthsic._smoothing.likelihoods import Times
from fasthsic._smoothing.polynomials import midranks, unit_length

# A quantity with this share of its rows at one value is counts, grades or mostly zeros. The ranks
# of its residual would order those rows by the fit alone.
LEAST_TIED_SHARE = 0.1
# Huber's regression clips a residual at twice its 90% quantile, which is 3.3 normal deviations.
# Among outliers, that takes the recall from 55% to 76%.
CLIP, CLIP_QUANTILE = 2.0, 0.9
ROBUST_STEPS = 3  # at most; each cuts an outlier's pull by its leverage
SETTLED = 1.0  # of a row's mean square: a step that moves the fit less moves no test
LEAST_LEFT = 1e-10  # of a row's typical size: a smaller residual is the rounding of an exact fit
LEAST_SQUARE = 1e-12  # of a feature in a row: the same, for a feature that is explained
# In the kernel of a residual, against its rank. A change of spread then needs half as much evidence
# again as a shift, and costs a shift under a tenth more. Without it, three in four such
# changes are missed.
SPREAD_WEIGHT = 0.8
TYPICAL_FUNCTIONS = 4  # of a block, from which its design effect is taken


def _clip_at(rows: np.ndarray) -> np.ndarray:
    place = int(CLIP_QUANTILE * (rows.shape[1] - 1))
    return CLIP * np.partition(np.abs(rows), place, axis=1)[:, place, None]


class Response:
    """y as rows of numbers: the contrasts of classes, quantities, or martingale residuals.

    With `own_scale`, a skewed quantity is not put on a logarithmic scale, where a sum of effects
    would be a sum no more. That scale takes its recall from as little as 37% to 100%.
    Rows of different `groups` are independent.
    """

    def __init__(self, target: Target, own_scale: bool, groups: Groups | None = None) -> None:
        self.is_classes, self._values, self.groups = target.kernel == "delta", target.values, groups
        self.times = Times(*target.values.T) if target.kernel == "survival" else None
        if self.times:
            self.rows = self.times.residuals(np.zeros(len(target.values)))
            self._smooth = np.zeros(len(self.rows), bool)
        elif self.is_classes:
            self.rows = contrasts(Groups(target.values))
            self._smooth = np.zeros(len(self.rows), bool)
        else:
            rows = np.ascontiguousarray(target.values.T)
            rows = rows[(rows != rows[:, :1]).any(axis=1)]
            if len(rows) > MOST_CONTRASTS:
                rows = principal_components(centred(rows), MOST_CONTRASTS)
            ties = np.array([np.unique(row, return_counts=True)[1].max() for row in rows])
            self._smooth = (ties == 1) | (ties < LEAST_TIED_SHARE * rows.shape[1])
            coordinates = Coordinates.of(rows)
            if not own_scale:
                rows[coordinates.irregular] = coordinates.logarithmic
            rows[~self._smooth] = coordinates.scaled[~self._smooth]
            self.rows = rows - np.median(rows, axis=1, keepdims=True)
        self._rounding = LEAST_LEFT * np.abs(self.rows).mean(axis=1, keepdims=True)
        self._tamed = self._clipped(self.rows)

    @cached_property
    def strata(self) -> Groups:
        """Rows with about the same y: a class, or one of sqrt(n) / 2 bins of the first quantity."""
        if self.is_classes:
            return Groups(self._values)
        ranks = midranks(self.rows[0])
        return Groups(class_codes(np.floor((ranks + 1) * len(ranks) ** 0.5 / 4)))

    def _clipped(self, left: np.ndarray) -> np.ndarray:
        bound = np.full((len(left), 1), np.inf)
        bound[self._smooth] = _clip_at(left[self._smooth])
        return left.clip(-bound, bound)

    def residuals(self, model: Span, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What Huber's regression leaves of the rows, and the same with outliers clipped.

        Far values may be the noise's or the signal's. So it starts from the better of two fits:
        of the rows as they are, and of the rows clipped. Its steps also refine the solution.
        """
        smooth, tamed = self._smooth, self._tamed[self._smooth]
        left, cautious = np.split(model.residuals(np.concatenate([rows, tamed])), [len(smooth)])
        cautious += rows[smooth] - tamed
        left[smooth] = np.where(_clip_at(cautious) < _clip_at(left[smooth]), cautious, left[smooth])
        clipped = self._clipped(left)
        for _ in range(ROBUST_STEPS):
            change = model.residuals(clipped) - clipped
            left += change
            clipped = self._clipped(left)
            if (np.square(change).sum(axis=1) <= SETTLED * np.square(clipped).mean(axis=1)).all():
                break
        is_left = (np.abs(clipped) > self._rounding).any(axis=1, keepdims=True)
        return left * is_left, clipped * is_left

    def distribution(self, residual: "Residual") -> np.ndarray:
        """Centred features whose means, given the covariates, say how the residual's vary."""
        rows = self.rows if self.is_classes else residual.spreads
        return centred(rows)

    def ranks(self, rows: np.ndarray) -> np.ndarray:
        """Of residuals or of fits. The rounding of a fit follows y, so it must not break ties."""
        return np.array(list(map(midranks, rows, self._rounding[:, 0])))

    def features(self, left: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of residuals: their locations, in the form in which a shift shows best under any tails,
        and their spreads. Classes and events have none, as their spread follows their means.
        """
        if self.is_classes or self.times:
            return left, left[:0]
        ranks = self.ranks(left)
        squares = ranks * ranks
        spreads = unit_length(squares) * (SPREAD_WEIGHT * math.sqrt(left.shape[1]))
        return unit_variance(np.where(self._smooth[:, None], ranks, left)), spreads


def whitened(rows: np.ndarray) -> np.ndarray:
    """Uncorrelated mixtures of centred rows, of variance 1. There may be fewer, or none."""
    return unit_variance(principal_components(rows, len(rows), LEAST_SQUARE * rows.shape[1]))


class Residual:
    """What a `span` leaves of the `response`.

    Attributes
    ----------
    rows : those of the response; for censored times, the working response of Cox's regression.
    hazards : (1, n), the cumulative ones of censored times; else None.
    left, clipped : the residuals, and the same with outliers clipped.
    spreads : how far out each lies.
    features : a factor of their kernel, orthogonal to the span: locations, then spreads.
    """

    def __init__(self, response: Response, span: Span) -> None:
        self.response, self.span, self.rows, self.hazards = response, span, response.rows, None
        if times := response.times:
            log_hazard = times.fit(span.residuals)
            self.rows = times.working_response(log_hazard)
            self.hazards = times.variances(log_hazard)
        self.left, self.clipped = response.residuals(span, self.rows)
        locations, self.spreads = response.features(self.left)
        self.features = span.residuals(np.concatenate([locations, self.spreads]))

    @property
    def tamed(self) -> np.ndarray:
        """y, with its outliers pulled in to the fit."""
        return self.rows - self.left + self.clipped

    @cached_property
    def white(self) -> np.ndarray:
        return whitened(self.features)

    @cached_property
    def noise(self) -> Noise:
        """Of `white`. A row's variance is its hazard, or else as the other rows predict it.

        Each row is left out as if it had the mean leverage.
        """
        if self.hazards is not None:
            return Noise(self.hazards / self.hazards.mean(), self.response.groups)
        freedom = max(self.span.spare_rows, 1) / self.left.shape[1]
        squares = np.square(self.white).sum(axis=0, keepdims=True) / max(len(self.white), 1)
        variances = np.maximum(squares - self.span.residuals(squares) / freedom, 0)
        return Noise(variances, self.response.groups)

    def deflated(self, scores: np.ndarray, block: Block) -> np.ndarray:
        """Some of a block's, divided by the root of any groups' design effect (Rao and Scott).

        Terms then get fewer idle functions, which takes the power for pairs from 27% to 36%.
        """
        if not (groups := self.response.groups):
            return scores
        return (
            scores / design_effect(groups, block[:TYPICAL_FUNCTIONS].on_rows(), self.white) ** 0.5
        )

    @cached_property
    def locations(self) -> np.ndarray:
        """Those of which something is left, with a variance of 1; or one row of zeros."""
        rows = self.features[: 1 if self.response.times else len(self.left)]
        if groups := self.response.groups:  # or the pairs of the groups' own columns come first
            rows = self.span.residuals(decorrelated(groups, rows))
        rows = rows[np.square(rows).mean(axis=1) > LEAST_SQUARE]
        return unit_variance(rows) if len(rows) else np.zeros((1, rows.shape[1]))
