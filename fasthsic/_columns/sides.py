"""One side of a null: the few sums of a U-centred kernel that its shape depends on."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from fasthsic._columns.comparisons import excess_trace
from fasthsic._columns.strata import Strata
from fasthsic._native.cells.observed import shape_on_nodes
from fasthsic._native.nulls.tails import LEADING

# Where one row lies far from all others, |A|^2 is a small difference, and is lost below this.
LEAST_SQUARES = 1e-9
MOST_VALUES = 1000  # stands for many
# For each field of a shape, the power of the number of rows with which it grows.
SHAPE_ORDERS = np.array([2, 2, 2, 3, *[1] * LEADING])
MOST_STRATA_ERROR = 0.02  # of |B|^2, which moves a p-value of 5e-8 by a sixth

Number = TypeVar("Number", float, np.ndarray)


@dataclass(frozen=True)
class Side:
    """One U-centred matrix, or one for each column. Its squares are NaN if it is 0.

    Attributes
    ----------
    table : (8,) or (columns, 8). The sums of its entries' squares, cubes and fourths; tr(AAA);
        about its LEADING largest eigenvalues; and its variable's values, up to MOST_VALUES.
    """

    table: np.ndarray

    @property
    def shape(self) -> np.ndarray:
        return self.table[..., :-1]

    @property
    def squares(self) -> np.ndarray:
        return self.table[..., 0]

    @property
    def cubes(self) -> np.ndarray:
        return self.table[..., 1]

    @property
    def fourths(self) -> np.ndarray:
        return self.table[..., 2]

    @property
    def triangles(self) -> np.ndarray:
        return self.table[..., 3]

    @property
    def leading(self) -> np.ndarray:
        return self.table[..., 4:-1]

    @property
    def values(self) -> np.ndarray:
        return self.table[..., -1]

    def take(self, columns: np.ndarray | slice) -> "Side":
        """Those of some columns. One that all columns share stays as it is."""
        return self if self.table.ndim == 1 else Side(self.table[columns])


def side_like(squares: np.ndarray | float, shape: np.ndarray, values: np.ndarray | int) -> Side:
    """The side with this |A|^2, and in other ways like a sample or a quadrature of it."""
    sampled, cubes, fourths, triangles = shape.T[:4]
    sampled = np.where((squares > 0) & (sampled > 0), sampled, np.nan)
    ratio, table = squares / sampled, np.empty((*shape.shape[:-1], shape.shape[-1] + 1))
    root, fields = np.sqrt(ratio), table.T
    fields[0], fields[1], fields[3] = (
        sampled * ratio,
        cubes * ratio * root,
        triangles * ratio * root,
    )
    fields[2] = np.maximum(fourths, cubes * cubes / sampled) * ratio**2  # as Cauchy-Schwarz demands
    fields[4:-1], fields[-1] = shape.T[4:] * root, np.minimum(values, MOST_VALUES)
    return Side(table)


def u_squares_from(n: int, trace: Number, diagonal_squares: Number) -> Number:
    """|B|^2 for a centred kernel whose norm is 1, from the sums of its diagonal and its squares."""
    return 1 - (n * diagonal_squares - trace**2 / (n - 1)) / (n - 2)


def u_squares(diagonal: np.ndarray) -> float:
    squares = u_squares_from(len(diagonal), float(diagonal.sum()), float(diagonal @ diagonal))
    return squares if squares > LEAST_SQUARES else 0.0


class TargetSide:
    """A target's normalised kernel L, with B its U-centred form.

    Attributes
    ----------
    side : on all rows. Its squares, like a column's, are NaN if B is 0.
    trace : of L.
    strata : for columns with gaps, or None if none may have any.
    marked : the rows in the smaller of two classes, or 0 for any other target.
    trend : (n,), centred and of length 1, for the sign of each column's straight line; or None.
    """

    marked = 0
    trend: np.ndarray | None = None

    def __init__(
        self, diagonal: np.ndarray, shape: np.ndarray, values: int, strata: Strata | None
    ) -> None:
        self.n, self.trace, self.strata = len(diagonal), float(diagonal.sum()), strata
        self.side = side_like(u_squares(diagonal), shape, values)

    @cached_property
    def factor(self) -> np.ndarray | None:
        """G, with GG' = L, if it has one that columns on their nodes can meet."""
        return None

    def relevance(
        self, nhsic: np.ndarray, category_trace: np.ndarray, gain: np.ndarray | float = 1
    ) -> np.ndarray:
        chance = excess_trace(category_trace) * self.trace / (self.n - 1)
        return np.clip((nhsic - chance) * gain, 0, 1)

    def drift_by_chance(self, rows: np.ndarray) -> np.ndarray:
        """n times the mean squared length of L's mean features, on so many random rows."""
        return self.trace * (1 / np.maximum(rows, 1) - 1 / self.n)

    def on_observed_rows(self, rows: np.ndarray, fields: np.ndarray) -> tuple[Side, np.ndarray]:
        """From the core's OnObserved: the target's side for each column, and whether in doubt."""
        if self.strata is None or (rows == self.n).all():
            return self.side, np.zeros(len(rows), bool)
        fields = fields.T.copy()  # NumPy is slow along rows as short as a shape
        (drift, scatter, count), whole = fields[:3], self.side.shape
        left_out = np.array([scatter, scatter**2, scatter**2 * scatter])[SHAPE_ORDERS - 1]
        left_out *= (whole - shape_on_nodes(self.strata.kernel, self.strata.sizes))[:, None]
        shape = np.where(rows < self.n, fields[3:] + left_out, whole[:, None]).T
        values = self.side.values - (rows < self.n) * (len(self.strata.sizes) - count)
        side = side_like(shape[:, 0] * (shape[:, 0] > LEAST_SQUARES), shape, np.maximum(values, 2))
        # The part left out is right for rows that go at random within strata. It errs by about as
        # much as the target's mean features move beyond chance, in the variances of the first.
        error = np.abs(left_out[0] * (self.n * drift - self.drift_by_chance(rows)))
        return side, error > MOST_STRATA_ERROR * shape[:, 0] * self.side.leading[0]
