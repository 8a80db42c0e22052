"""A model of covariates as a subspace of small rank, which can be taken out of anything.

It starts from lines and labels, and grows only by directions that predict a target: each needless
one would cost a test of a column some of its power. Arrays have one variable to a row.
"""

from dataclasses import dataclass

import numpy as np

from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.regression import predictive
from fasthsic._smoothing.ridge import eigenpairs
from fasthsic._smoothing.tuning import FOR_PREDICTION
from fasthsic._system.memory import require_memory

ROWS_PER_COMBINATION = 8  # with fewer, labels interact only if the target shows it
MOST_INDICATORS = 256  # of further labels; the rest enter through the directions that they predict
DEPENDENT = 1e-10  # a direction with less of its square outside the model is in it already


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
        if 2 * len(conditions.lines) < groups.spare_rows:
            projection = projection.including(conditions.lines)
        for partition in reversed(others):
            projection = projection._with_indicators(partition)
        return projection

    @property
    def leverage(self) -> np.ndarray:
        """(n,): the weight of each row in its own projection."""
        return self.groups.shares[self.groups.codes] + np.einsum("ij,ij->j", self.basis, self.basis)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        left = self.groups.centre(values)
        return left - (left @ self.basis.T) @ self.basis

    def including(self, directions: np.ndarray) -> "Projection":
        """The span of this and of some more rows."""
        if not len(directions):
            return self
        require_memory(4.0 * (directions.nbytes + self.basis.nbytes), "the model of the covariates")
        new = directions / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-100)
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
