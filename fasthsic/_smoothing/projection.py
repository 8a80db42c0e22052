"""Least squares on a few functions, to be taken out of anything. Arrays have a variable to a row.

With W the centring within groups and Q an orthonormal basis, the residual of y is (I - Q'Q) Wy.
A row with leverage h and residual r has the residual r / (1 - h) from the fit to the other rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.ridge import eigenpairs
from fasthsic._system.memory import require_memory

MOST_INDICATORS = 256  # of further labels; the rest enter through the directions that they predict
LEAST_FREEDOM = 0.05  # so that a row which is all but alone in the model is not blown up
DEPENDENT = 1e-10  # a direction with less of its square outside the model is in it already


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-100)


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
    def of_groups(cls, groups: Groups) -> "Projection":
        return cls(groups, np.empty((0, len(groups.codes))))

    @classmethod
    def of_mean(cls, n: int) -> "Projection":
        """The model without covariates, which only centres."""
        return cls.of_groups(Groups.single(n))

    @property
    def spare_rows(self) -> int:
        """The degrees of freedom that it leaves."""
        return self.groups.spare_rows - len(self.basis)

    @cached_property
    def freedom(self) -> np.ndarray:
        """(n,): 1 less the weight of each row in its own projection."""
        own = self.groups.shares[self.groups.codes] + np.einsum("ij,ij->j", self.basis, self.basis)
        return np.maximum(1 - own, LEAST_FREEDOM)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        left = self.groups.centre(values)
        if len(self.basis):
            left -= (left @ self.basis.T) @ self.basis
        return left

    def left_out_fit(self, values: np.ndarray) -> np.ndarray:
        """The fit at each row from all the others."""
        return values - self.residuals(values) / self.freedom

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

    def with_indicators(self, partition: Groups) -> "Projection":
        """With a partition's indicators among the basis, if there is room."""
        if len(self.basis) + len(partition) > min(MOST_INDICATORS, self.groups.spare_rows / 2):
            return self
        return self.including(1.0 * (partition.codes == np.arange(len(partition))[:, None]))
