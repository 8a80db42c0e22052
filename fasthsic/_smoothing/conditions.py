"""The columns that a regression is on, prepared once for any number of targets.

Of too many columns z, those with the greatest (y'z)^2 / v + (y'z^2)^2 / (2 v^2), for z's variance
v, are curved: the score tests of a line and of a square.
"""

import math
from functools import cached_property

import numpy as np

from fasthsic._gram.bandwidths import standardise
from fasthsic._input.tables import Table, class_codes
from fasthsic._smoothing.coordinates import (
    Coordinates,
    indicators,
    split_wild,
    varying_rows,
    wild_indicators,
)
from fasthsic._smoothing.groups import Groups, joint
from fasthsic._smoothing.ridge import Ridge

# A numeric column also partitions the rows if this share of them repeat an earlier value.
LEAST_REPEATS = 0.1
SCREENED = 6  # of many inputs, so many are curved: about as many as a kernel can learn in
# A line that is left out confounds. So all enter, unless they would leave fewer rows than this.
LEAST_SPARE_ROWS = 5
INDEX_STEPS = 4  # more would fit noise, with as many inputs as a third of the rows
MOST_STEPS = 16  # a variable with no more values is a step function, and a line would only blur it
EXACT_LINE = 1e-11  # a smaller residual, in deviations, is rounding error


class Conditions:
    """Arrays have one variable to a row.

    Attributes
    ----------
    versions : the coordinates, `numeric` numbers and then indicators of common labels; and, if some
        are skewed or heavy-tailed, the same with those on a logarithmic scale.
    inputs : every coordinate of either version.
    labels : the partition by each column of labels, and by the wild values of each numeric one.
    partitions : those, and then the partition by each numeric column whose values repeat.
    """

    def __init__(self, table: Table) -> None:
        self.n, (self._raw, self._wild) = len(table), split_wild(varying_rows(table))
        coordinates, self.numeric = Coordinates.of(self._raw), len(self._raw)
        self.inputs = np.concatenate([coordinates.scaled, *map(indicators, table.codes.T)])
        self.versions = [self.inputs]
        if len(coordinates.irregular):  # the data will say which scale suits a target
            self.versions.append(self.inputs.copy())
            self.versions[1][coordinates.irregular] = coordinates.logarithmic
            self.inputs = np.concatenate([self.inputs, coordinates.logarithmic])
        self.labels = [
            Groups(codes) for codes in [*table.codes.T.copy(), *self._wild] if codes.any()
        ]
        repeating = coordinates.raw[coordinates.distinct <= (1 - LEAST_REPEATS) * self.n]
        self.partitions = self.labels + [Groups(class_codes(row)) for row in repeating]

    @property
    def constant(self) -> bool:
        return not len(self.inputs)

    @cached_property
    def equal_rows(self) -> Groups | None:
        """The rows that agree in every column, or None if some column hardly repeats."""
        complete = len(self.partitions) == len(self.labels) + self.numeric
        return joint(self.partitions) if complete else None

    @cached_property
    def squares(self) -> tuple[np.ndarray, np.ndarray]:
        """The squared inputs, and the inputs' variances."""
        squares = np.square(self.inputs)
        return squares, np.maximum(squares.mean(axis=1) - self.inputs.mean(axis=1) ** 2, 1e-12)

    @cached_property
    def lines(self) -> np.ndarray:
        """The numeric columns, standardised but not bent, and an indicator of each wild value."""
        if not self.numeric:
            return self._raw
        return standardise(np.concatenate([self._raw, *wild_indicators(self._wild)]).T).T

    @cached_property
    def _least_squares(self) -> Ridge:
        return Ridge(self.lines @ self.lines.T)

    def less_line(self, raw: np.ndarray) -> np.ndarray:
        """Each row less its line in the raw columns, wherever that halves its typical deviation.

        Scaling bends the tails of both, and so would bend a straight line between them. On
        Cauchy columns, this spares the nets and makes the conditional test 2.2 times as fast.
        """
        if not self.numeric or not len(raw) or 3 * len(self.lines) > self.n:
            return raw
        scores, ridge, values = self.lines, self._least_squares, standardise(raw.T).T
        left = values - ridge.weights(values @ scores.T) @ scores
        ordered = np.sort(values)
        helps = _typical_deviations(np.sort(left)) < _typical_deviations(ordered) / 2
        helps &= np.count_nonzero(np.diff(ordered), axis=1) >= MOST_STEPS
        if not helps.any():
            return raw
        left -= ridge.weights(left @ scores.T) @ scores  # what the solver's jitter left
        left[np.abs(left).max(axis=1) < EXACT_LINE] = 0
        return np.ascontiguousarray(np.where(helps[:, None], left, raw))

    def screen(self, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of many inputs, those to enter linearly, and a few to curve: an index and the best."""
        inputs, (squares, variances), n = self.inputs, self.squares, self.n
        strengths = (inputs @ target) ** 2 / variances + (squares @ target / variances) ** 2 / 2
        ranking = np.argsort(-strengths)
        choices = (rows for rows in (inputs, self.versions[0]) if len(rows) <= n - LEAST_SPARE_ROWS)
        linear = next(choices, inputs[ranking[: n // 3]])
        best = ranking[: min(SCREENED, max((n - len(linear)) // 10, 1))]
        # The index is a few conjugate-gradient steps towards the least-squares line, through what
        # the best inputs' curvature leaves. Given 30 columns, it takes the level from 18% to 6%.
        curves = squares[best] - squares[best].mean(axis=1, keepdims=True)
        ridge = Ridge(curves @ curves.T, 1e-6 * np.eye(len(curves)))
        target = target - ridge.weights(curves @ target) @ curves
        index, direction, previous = np.zeros(n), np.zeros(len(linear)), math.inf
        for _ in range(INDEX_STEPS):
            gradient = linear @ (target - index)
            if (square := gradient @ gradient) < 1e-12 * n:
                break
            direction, previous = gradient + square / previous * direction, square
            step = direction @ linear
            step -= step.mean()
            index += square / (step @ step) * step
        return linear, np.concatenate([[index / (index.std() or 1)], inputs[best]])


def _typical_deviations(ordered: np.ndarray) -> np.ndarray:
    """The interquartile ranges of sorted rows."""
    quarter = ordered.shape[1] // 4
    return ordered[:, -1 - quarter] - ordered[:, quarter]
