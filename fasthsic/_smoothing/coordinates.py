"""Columns of any type and unit as coordinates of about unit scale, one to a row.

Conditional independence survives any one-to-one map of each variable, so the maps are chosen to
make regression easy: outliers are pulled in, and skewed or heavy tails get a logarithmic scale.
"""

from dataclasses import dataclass

import numpy as np

from fasthsic._gram.kernel import row_keys
from fasthsic._input.tables import Table
from fasthsic._native.smoothing import scales
from fasthsic._smoothing.ridge import eigenpairs
from fasthsic._system.memory import require_memory

WORKING_COPIES = 6
NEGLIGIBLE = 1e-4  # a component with this share of the first one's variance moves no statistic
MOST_INDICATORS = 16  # of a label's classes, in a kernel; every class has a mean of its own besides
MOST_DISCRETE_VALUES = 5
# How many widths of its densest quarter a column spans: 7 if normal, 16 if exponential.
LEAST_IRREGULAR_SPAN = 14


@dataclass(slots=True)
class Coordinates:
    """One argument, without its constant columns."""

    raw: np.ndarray  # (p, n): the numbers as given
    scaled: np.ndarray  # (p, n)
    distinct: np.ndarray  # (p,): how many values each takes
    irregular: np.ndarray  # the indices of skewed and heavy-tailed rows
    logarithmic: np.ndarray  # (len(irregular), n): those rows on a logarithmic scale
    indicators: np.ndarray  # (q, n): of the commonest classes of each categorical column

    @property
    def continuous(self) -> np.ndarray:
        return self.distinct > MOST_DISCRETE_VALUES

    @property
    def constant(self) -> bool:
        return not len(self.scaled) + len(self.indicators)


def encode_numbers(raw: np.ndarray, indicators: np.ndarray) -> Coordinates:
    scaled, facts = scales.rescale(raw, np.sort(raw))
    distinct, centres, widths, spans = facts.T
    irregular = ((spans > LEAST_IRREGULAR_SPAN) & (distinct > 30)).nonzero()[0]
    logarithmic = raw[:0]
    if len(irregular):
        with np.errstate(over="ignore"):
            near = (raw[irregular] / 2 - centres[irregular, None] / 2) / widths[irregular, None]
        logarithms = np.arcsinh(near.clip(-1e300, 1e300))
        logarithmic = scales.rescale(logarithms, np.sort(logarithms))[0]
    return Coordinates(raw, scaled, distinct, irregular, logarithmic, indicators)


def _indicators(codes: np.ndarray) -> np.ndarray:
    counts = np.bincount(codes)
    kept = min(len(counts) - (len(counts) <= 2), MOST_INDICATORS)
    # Either way, two classes lie about as far apart as the two values of a numeric column.
    height = 2.5 if kept == 1 else 1.8
    return height * (codes == np.argsort(-counts, kind="stable")[:kept, None])


def encode(table: Table) -> Coordinates:
    require_memory(WORKING_COPIES * table.numbers.nbytes, f"the regression with {table.name}")
    raw = np.ascontiguousarray(table.numbers.T)
    varies = (raw != raw[:, :1]).any(axis=1)
    indicators = np.concatenate([raw[:0], *map(_indicators, table.codes.T)])
    return encode_numbers(raw if varies.all() else raw[varies], indicators)


def unit_variance(rows: np.ndarray) -> np.ndarray:
    """Centred rows over their deviations; a row of zeros stays so."""
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1] + 1e-100)[:, None]


def principal_components(rows: np.ndarray, most: int, least_square: float = 0.0) -> np.ndarray:
    """The leading principal components of centred rows, but for negligible ones."""
    squares, directions = eigenpairs(rows @ rows.T)
    kept = np.count_nonzero(squares > max(NEGLIGIBLE * squares[0], least_square))
    return directions[: min(kept, most)] @ rows


def sample_order(points: np.ndarray) -> np.ndarray:
    """An order of the samples that does not depend on the one in which they came."""
    return row_keys(points.T).argsort()
