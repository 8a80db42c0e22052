"""A model of covariates as a subspace of small rank, which can be taken out of anything.

It starts from lines and labels, and grows only by directions that predict a target: each needless
one would cost a test of a column some of its power. Arrays have one variable to a row.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fasthsic._input.tables import class_codes
from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.coordinates import Coordinates, principal_components
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.regression import predictive
from fasthsic._smoothing.ridge import Ridge, eigenpairs
from fasthsic._smoothing.tuning import FOR_PREDICTION
from fasthsic._system.memory import require_memory

ROWS_PER_COMBINATION = 8  # with fewer, labels interact only if the target shows it
MOST_INDICATORS = 256  # of further labels; the rest enter through the directions that they predict
LEAST_LINE_SCORE = 3  # which noise reaches once in 400 columns
MOST_INDICES = 2  # sums of lines that get a curve, for a target with several features
BUMPS = np.arange(-2.0, 3)  # a curve is Gaussians at these places, all one deviation wide
ROWS_PER_BUMP = 20  # so that curves take at most a twentieth of the rows
LEAST_FREEDOM = 0.05  # so that a row which is all but alone in the model is not blown up
DEPENDENT = 1e-10  # a direction with less of its square outside the model is in it already


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-100)


def _has_room(conditions: Conditions, groups: Groups) -> bool:
    """Whether the lines leave half of the rows. Else they enter only by what they predict."""
    return 2 * len(conditions.lines) < groups.spare_rows


@dataclass(frozen=True, eq=False)
class Projection:
    """The span of the indicators of `groups` and of `basis`.

    Attributes
    ----------
    groups : a partition, with no penalty. It has one group if there are no labels.
    basis : (rank, n), orthonormal rows that sum to 0 within each group.
    """

    groups: Groups
    basis: np.ndarray

    @classmethod
    def of_lines_and_labels(cls, conditions: Conditions) -> "Projection":
        n, labels = conditions.n, sorted(conditions.labels, key=len, reverse=True)
        groups, others = labels[0] if labels else Groups.single(n), []
        for partition in labels[1:]:
            crossed = groups.crossed(partition)
            if len(crossed) <= max(n / ROWS_PER_COMBINATION, len(groups)):
                groups = crossed
            else:
                others.append(partition)
        projection = cls(groups, np.empty((0, n)))
        if _has_room(conditions, groups):
            projection = projection.including(conditions.lines)
        for partition in reversed(others):
            projection = projection._with_indicators(partition)
        return projection

    @cached_property
    def freedom(self) -> np.ndarray:
        """(n,): 1 less the weight of each row in its own projection."""
        own = self.groups.shares[self.groups.codes] + np.einsum("ij,ij->j", self.basis, self.basis)
        return np.maximum(1 - own, LEAST_FREEDOM)

    def take(self, rows: np.ndarray) -> "Projection":
        """The same functions, at some of the rows."""
        groups = Groups(class_codes(self.groups.codes[rows]))
        return Projection(groups, np.empty((0, len(rows)))).including(self.basis[:, rows])

    def residuals(self, values: np.ndarray) -> np.ndarray:
        left = self.groups.centre(values)
        return left - (left @ self.basis.T) @ self.basis

    def including(self, directions: np.ndarray) -> "Projection":
        """The span of this and of some more rows."""
        if not len(directions):
            return self
        require_memory(4.0 * (directions.nbytes + self.basis.nbytes), "the model of the covariates")
        new = _unit(directions)
        for _ in range(2):  # the second pass removes what rounding left in the first
            new = self.residuals(new)
            squares, vectors = eigenpairs(new @ new.T)
            if not (kept := squares > DEPENDENT).any():
                return self
            new = vectors[kept] / np.sqrt(squares[kept, None]) @ new
        return Projection(self.groups, np.concatenate([self.basis, new]))

    def _with_indicators(self, partition: Groups) -> "Projection":
        """With a partition's indicators among the basis, if there is room."""
        if len(self.basis) + len(partition) > min(MOST_INDICATORS, self.groups.spare_rows / 2):
            return self
        return self.including(1.0 * (partition.codes == np.arange(len(partition))[:, None]))

    def _with_groups(self, partition: Groups) -> "Projection":
        """With the finer of the two partitions as the groups, if that leaves half of the rows."""
        if len(partition) <= len(self.groups) or 2 * partition.spare_rows < len(partition.codes):
            return self._with_indicators(partition) if len(partition) > 1 else self
        crossed = partition.crossed(self.groups)
        if len(crossed) > len(partition) and len(self.groups) > MOST_INDICATORS:
            return self
        finer = Projection(Groups(partition.codes), self.basis[:0]).including(self.basis)
        return finer._with_indicators(self.groups)

    def curving(
        self, conditions: Conditions, values: np.ndarray, score: Callable[[np.ndarray], float]
    ) -> "Projection":
        """With a curve along each numeric column whose line predicts a target, and along their sum.

        A line that matters is seldom quite straight. Its bend may be too slight to be found, and
        still be shared with a column. `values` are the target's features, and `score` gives the
        z-score of a direction of length 1 as a predictor of the target.
        """
        lines, count = self.groups.centre(conditions.lines), conditions.numeric
        if not count or not _has_room(conditions, self.groups):
            return self
        ridge = Ridge(lines @ lines.T, DEPENDENT * conditions.n * np.eye(len(lines)))
        own = ridge.weights(np.eye(len(lines))[:count]) @ lines  # what each adds to the others
        scores = np.array([score(_unit(row)) for row in own])
        strong = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > LEAST_LINE_SCORE)]
        along = list(conditions.versions[-1][strong])
        if count > 1:
            fitted = ridge.weights(values @ lines.T) @ conditions.lines
            first = _unit(lines[strong[:1]])  # a sum that is little more than that needs no curve
            for index in principal_components(fitted, MOST_INDICES):
                new = self.groups.centre(index[None])[0]
                # It is the best of `count` directions, so noise gives its square about that many.
                if score(_unit(new - first @ new @ first)) > math.sqrt(count) + LEAST_LINE_SCORE:
                    along.insert(0, Coordinates.of(index[None]).regular()[0])
        most = self.groups.spare_rows // (ROWS_PER_BUMP * len(BUMPS))
        bumps = [np.exp((row - BUMPS[:, None]) ** 2 / -2) for row in along[:most]]
        return self.including(np.concatenate(bumps)) if bumps else self

    def predicting(self, conditions: Conditions, values: np.ndarray) -> "Projection":
        """With whatever else in the conditions predicts a row of `values`."""
        left = self.residuals(values)
        fit = predictive(conditions, left)
        unseen = left - fit.left / np.maximum(1 - fit.leverage, 1e-3)  # each from the other rows
        # Rows that were left out of their own group's mean predict it backwards; take that out.
        products = self.residuals(unseen) * left
        scores = products.sum(axis=1) / (np.linalg.norm(products, axis=1) + 1e-100)
        useful = scores > FOR_PREDICTION.score_among(len(values))
        return self._with_groups(fit.groups).including((left - fit.left)[useful])
