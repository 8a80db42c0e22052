"""The model of a screen's covariates: a rich basis for all targets, and what else one target shows.

A test is biased by the product of what the model misses of a column and of the target, which grows
with the rows. So the basis does not wait for y to ask for a function: it has the first sqrt(n) of a
series (Newey 1997), at a price in power of 1 / sqrt(n). That takes the mean level
from 8.4% to 5.6%. Arrays have one variable to a row.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fasthsic._input.tables import Table, check_shape
from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.coordinates import centred, indicators, principal_components, z_scores
from fasthsic._smoothing.fit import Fit
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.polynomials import midranks, polynomials
from fasthsic._smoothing.projection import LEAST_FREEDOM, Projection
from fasthsic._smoothing.regression import predictive
from fasthsic._smoothing.ridge import eigenpairs
from fasthsic._smoothing.tuning import FOR_PREDICTION

if TYPE_CHECKING:
    from scipy.sparse import csr_array

LEAST_ROWS = 10
LEAST_SPARE_ROWS = 3  # that the lines and labels must leave: the fewest that a test can shuffle
ROWS_PER_COMBINATION = 8  # with fewer, labels interact only if the target shows it
MOST_FUNCTIONS = 128  # of the series: each costs every cell of X an addition
ROWS_PER_FUNCTION = 6  # at least, which binds only in a few dozen rows
# Times sqrt(n): a number with no more values may be a code, and is a label too. Taken as a number
# alone, such a code can give a level of 80%.
CODE_VALUES = 2
MOST_CURVES = 2  # along the fit of a target that has several features
MOST_CURVE_DEGREE = 48
DEGREES_A_DEVIATION = 6  # of the fit, in those of the noise
HARMFUL_SHARE = 0.1  # of a variance: a fit that explains less shows itself before it does harm
LEAST_SCORE = 4.0  # of what a model misses, as a normal; noise seldom has it among hundreds
MOST_SCANNED = 4  # rows of a residual, in which the search for what a model misses looks
ROWS_PER_STEP = 6  # of the finest steps that it tries along a covariate
MOST_FACTORS = 48  # whose products it tries
# Covariates that the adaptive regression fits whenever they predict the target. With a dozen, that
# takes 2.5 times as long and is no nearer the level, so it then waits for a sign of need.
MOST_FITTED_UNASKED = 8


class _Term(NamedTuple):
    """The products of the rows of two arrays."""

    degree: float
    left: np.ndarray
    right: np.ndarray


def _predictable(values: np.ndarray, left_out_fit: np.ndarray, doubt: float) -> np.ndarray:
    """The weights of those mixtures of some centred rows that a fit predicts, strongest first.

    A fit that did not see its own row shares only the signal with the values. Where the rows are
    too few to rule out that it explains the share `doubt`, it counts as predicting.
    """
    fit, covariance = centred(left_out_fit), values @ values.T
    cross = fit @ values.T
    explained, directions = eigenpairs((cross + cross.T) / 2)
    squares = np.diag(directions @ covariance @ directions.T).clip(1e-100)
    noise = np.sqrt(np.square(directions @ fit).mean(axis=1) * squares)
    # The best of k directions has a score of about 2 sqrt(k) by chance, as in a Wigner matrix.
    count = np.trace(covariance) ** 2 / (np.vdot(covariance, covariance) or 1)
    least = np.minimum((1 + 2 * count**0.5) * noise, doubt * squares - 2 * noise)
    return directions[(explained > least) & (squares > 1e-12 * squares.max())]


def predicted(model: Projection, values: np.ndarray, doubt: float = math.inf) -> np.ndarray:
    """A model's fits of the mixtures that it predicts."""
    kept = _predictable(values, model.left_out_fit(values), doubt) @ values
    return kept - model.residuals(kept)


class Covariates:
    """Some covariates, of which at least one varies.

    Attributes
    ----------
    model : a mean for each label, a line in each number, and the series.
    """

    def __init__(self, conditions: Conditions) -> None:
        self.conditions, self._n = conditions, conditions.n
        few = min(CODE_VALUES * math.sqrt(self._n), self._n / 3)
        codes = [p for p in conditions.partitions[len(conditions.labels) :] if len(p) <= few]
        self._lines = z_scores(conditions.versions[-1][: conditions.numeric])
        self._ranks = np.array(list(map(midranks, self._lines))).reshape(-1, self._n)
        model = self._of_labels(codes, few).including(conditions.lines)
        if model.spare_rows < LEAST_SPARE_ROWS:
            raise ValueError(
                f"the covariates determine y: their lines and labels leave {model.spare_rows} of "
                f"the {self._n:,} rows, and a test needs {LEAST_SPARE_ROWS}"
            )
        self._labels = [_contrasts(p) for p in conditions.labels + codes if len(p) <= few]
        room = int(min(model.spare_rows**0.5, model.spare_rows / ROWS_PER_FUNCTION, MOST_FUNCTIONS))
        self.model = model.including(np.array(list(islice(self._series(room), room))))

    @classmethod
    def of(cls, table: Table | None) -> "Covariates | None":
        """None unless some covariate varies."""
        if table is None:
            return None
        check_shape((len(table),), table.name, LEAST_ROWS)
        conditions = Conditions(table)
        return None if conditions.constant else cls(conditions)

    def _of_labels(self, codes: list[Groups], few: float) -> Projection:
        """A mean for each combination, while those are few; else for each label alone."""
        labels = sorted(self.conditions.labels, key=len, reverse=True)
        groups, others = labels[0] if labels else Groups.single(self._n), []
        for partitions, most in (labels[1:], self._n / ROWS_PER_COMBINATION), (codes, few):
            for partition in partitions:
                if len(crossed := groups.crossed(partition)) <= max(most, len(groups)):
                    groups = crossed
                else:
                    others.append(partition)
        model = Projection.of_groups(groups)
        for partition in others:
            model = model.with_indicators(partition)
        return model

    def _curves(self, degree: int) -> list[np.ndarray]:
        """For each number with many values, (functions, n): its line, and then polynomials."""
        curves = []
        for line, ranks in zip(self._lines, self._ranks, strict=True):
            rows = polynomials(_stretched(ranks), degree)
            curves.append(np.concatenate([line[None], rows[1:3], rows[:1], rows[3:]]))
        return curves

    def _series(self, most: int) -> Iterator[np.ndarray]:
        """Curves, curves within labels, and products of two curves, the smoothest first."""
        degree, one = max(int(0.8 * self._n ** (1 / 3)), 3), np.ones((1, self._n))
        curves = self._curves(min(degree, 4 + most // max(len(self._lines), 1)))
        terms = [_Term(k, row[None], one) for own in curves for k, row in enumerate(own[1:], 2)]
        for own in curves:
            terms += [
                _Term(k + len(label) / 2, row[None], label)
                for label in self._labels
                for k, row in enumerate(own, 1)
            ]
        for first, second in islice(combinations(curves, 2), most):
            terms += [  # the more covariates there are, the later come their many products
                _Term(math.sqrt(len(curves)) + j * k - 0.5, a[None], b[None])
                for j, a in enumerate(first[:6], 1)
                for k, b in enumerate(second[:6], 1)
            ]
        for term in sorted(terms, key=lambda term: term.degree):
            yield from term.left * term.right

    @cached_property
    def _steps(self) -> "csr_array":
        """Indicators of a power of two of steps along each number, (numbers x steps, n)."""
        from scipy.sparse import csr_array

        count = 2 ** max(int(math.log2(self._n / ROWS_PER_STEP)), 0)
        steps = ((self._ranks + 1) / 2 * count).astype(np.intp)
        steps += count * np.arange(len(steps))[:, None]
        rows = np.broadcast_to(np.arange(self._n), steps.shape)
        shape = count * len(steps), self._n
        return csr_array((np.ones(steps.size), (steps.ravel(), rows.ravel())), shape=shape)

    @cached_property
    def _factors(self) -> np.ndarray:
        factors = [self._lines, *self._labels, polynomials(self._ranks.ravel(), 2)[1]]
        return np.concatenate([rows.reshape(-1, self._n) for rows in factors])[:MOST_FACTORS]

    def _misses_something(self, left: np.ndarray) -> bool:
        """Score tests of some residuals, with robust variances: for steps of any width along a
        number, for a mean in each label or repeated value, and for each product of two covariates.
        """
        if not len(left := principal_components(left, MOST_SCANNED)):
            return False
        both = np.concatenate([left, left * left])
        tables = [partition.sums(both)[:, None] for partition in self.conditions.partitions]
        if len(self._lines):
            steps = (self._steps @ both.T).T.reshape(len(both), len(self._lines), -1)
            while steps.shape[2] > 2:
                tables.append(steps)
                steps = steps[..., ::2] + steps[..., 1::2]
        for sums, squares in (np.split(table, 2) for table in tables):
            count = np.count_nonzero(squares, axis=2) + 1e-9
            mean = (sums * sums / (squares + 1e-100)).sum(axis=2) / count
            # The cube root of a chi-square is nearly normal (Wilson and Hilferty).
            if (np.cbrt(mean) > 1 - 2 / (9 * count) + LEAST_SCORE * np.sqrt(2 / (9 * count))).any():
                return True
        for row in left:
            weighted = self._factors * row
            variances = (weighted * weighted) @ np.square(self._factors).T
            if (np.square(weighted @ self._factors.T) > LEAST_SCORE**2 * variances).any():
                return True
        return False

    def _is_lacking(self, model: Projection, left: np.ndarray) -> bool:
        """Whether the adaptive regression predicts a row of what a model has left."""
        if not self._misses_something(left):  # with a dozen covariates, a screen's time falls 1.6x
            return False
        # Rows that were left out of their own group's mean predict it backwards; take that out.
        products = model.residuals(_left_out_fit(left, predictive(self.conditions, left))) * left
        scores = products.sum(axis=1) / (np.linalg.norm(products, axis=1) + 1e-100)
        return bool(scores.max() > FOR_PREDICTION.score_among(len(left)))

    def _along_fit(self, model: Projection, values: np.ndarray, doubt: float) -> Projection:
        """With a curve along the fit, which takes up a link, a limit or a lattice of values.

        It takes the mean level from 14% to 5.6%.
        """
        if not self.conditions.numeric:
            return model
        spare = model.spare_rows
        most = min(1.5 * spare ** (1 / 3), spare / ROWS_PER_FUNCTION, MOST_CURVE_DEGREE)
        noise, curves = model.residuals(values).var(axis=1).mean() + 1e-100, []
        for k, fit in enumerate(predicted(model, values, doubt)[:MOST_CURVES], 1):
            # Noise blurs what is finer than itself, but many rows see through it.
            seen = max(2 + DEGREES_A_DEVIATION * math.sqrt(fit.var() / noise), spare**0.25)
            if (degree := int(min(most / k, seen))) >= 2:
                curves.append(polynomials(_stretched(midranks(fit, 1e-9)), degree))
        return model.including(np.concatenate(curves)) if curves else model

    def extended(
        self, model: Projection, values: np.ndarray, target: np.ndarray | None = None
    ) -> Projection:
        """With the adaptive regression's fit of some centred `values`, where that may be needed.

        It fits the values and not their residual, since what a series leaves of a step or of a
        joint effect has no shape that could be learnt. Without it, sums of plane waves in four
        covariates give 70% of rejections at 5%, and with it 9%.

        If the values stand for a `target`, that gets its curve unless it is surely needless.
        """
        along, doubt = (values, math.inf) if target is None else (target, HARMFUL_SHARE)
        curved, numeric = self._along_fit(model, along, doubt), self.conditions.numeric
        are_few = numeric and numeric + len(self._labels) <= MOST_FITTED_UNASKED
        is_predicted = are_few and len(predicted(model, values, doubt))
        if not (is_predicted or self._is_lacking(curved, curved.residuals(values))):
            return curved
        fit = predictive(self.conditions, np.ascontiguousarray(values))
        fits = _predictable(values, _left_out_fit(values, fit), doubt) @ (values - fit.left)
        return self._along_fit(model.including(fits), along, doubt) if len(fits) else curved


def _left_out_fit(values: np.ndarray, fit: Fit) -> np.ndarray:
    return values - fit.left / np.maximum(1 - fit.leverage, LEAST_FREEDOM)


def _stretched(ranks: np.ndarray) -> np.ndarray:
    """Half way to normal scores, so that polynomials can follow the few rows in a tail.

    On squares among a dozen covariates, it takes the level from 78% to 8%.
    """
    from scipy.special import ndtri

    scores = ndtri((ranks + 1) / 2)
    return (ranks + scores / (np.abs(scores).max() or 1)) / 2


def _contrasts(labels: Groups) -> np.ndarray:
    return centred(indicators(labels.codes)[: len(labels) - 1])
