"""Columns of any type and unit as coordinates of about unit scale, one to a row.

Conditional independence survives any one-to-one map of each variable, so the maps are chosen to
make regression easy: outliers are pulled in, and skewed or heavy tails get a logarithmic scale,
asinh((x - origin) / unit). Given log-normal columns, that takes the level from 38% to 8%.
"""

from dataclasses import dataclass

import numpy as np

from fasthsic._gram.sampling import row_keys
from fasthsic._gram.scales import robust_scale
from fasthsic._input.tables import Table, class_codes
from fasthsic._native.smoothing import scales
from fasthsic._smoothing.ridge import eigenpairs
from fasthsic._system.memory import require_memory

WORKING_COPIES = 6  # of a table: transposed, sorted, scaled, logarithmic, squared and standardised
NEGLIGIBLE = 1e-4  # a component with this share of the first one's variance moves no statistic
MOST_INDICATORS = 16  # of a label's classes, in a kernel; every class has a mean of its own besides
MOST_DISCRETE_VALUES = 5  # a residual of so few values is clusters that move with Z, and no noise
# How many widths of its densest quarter a column spans: 7 if normal, 16 if exponential. It takes
# some dozens of values to tell.
LEAST_IRREGULAR_SPAN, LEAST_IRREGULAR_VALUES = 14, 31


@dataclass(slots=True)
class Coordinates:
    """Some numeric columns."""

    raw: np.ndarray  # (p, n): the numbers as given
    scaled: np.ndarray  # (p, n)
    distinct: np.ndarray  # (p,): how many values each takes
    irregular: np.ndarray  # the indices of skewed and heavy-tailed rows
    logarithmic: np.ndarray  # (len(irregular), n): those rows on a logarithmic scale

    @classmethod
    def of(cls, raw: np.ndarray) -> "Coordinates":
        found = scales.rescale(raw, np.sort(raw))
        has_many_values = found.distinct >= LEAST_IRREGULAR_VALUES
        irregular = np.flatnonzero(has_many_values & (found.spans > LEAST_IRREGULAR_SPAN))
        logarithmic = raw[:0]
        if len(irregular):
            origins, half_units = found.origins[irregular, None], found.half_units[irregular, None]
            with np.errstate(over="ignore"):
                near = (raw[irregular] / 2 - origins / 2) / half_units
            logarithms = np.arcsinh(near.clip(-1e300, 1e300))
            logarithmic = scales.rescale(logarithms, np.sort(logarithms)).rows
        return cls(raw, found.rows, found.distinct, irregular, logarithmic)

    @property
    def continuous(self) -> np.ndarray:
        return self.distinct > MOST_DISCRETE_VALUES

    def regular(self) -> np.ndarray:
        """`scaled`, with the irregular rows on their logarithmic scale."""
        rows = self.scaled.copy()
        rows[self.irregular] = self.logarithmic
        return rows


def varying_rows(table: Table) -> np.ndarray:
    """A table's numeric columns, but for constant ones."""
    require_memory(WORKING_COPIES * table.numbers.nbytes, f"the regression with {table.name}")
    raw = np.ascontiguousarray(table.numbers.T)
    varies = (raw != raw[:, :1]).any(axis=1)
    return raw if varies.all() else raw[varies]


def split_wild(raw: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Rows with the mean of the rest in place of each wild value, and class codes for each row that
    had any: 0 for the rest, and one for each wild value. The two together lose nothing.
    """
    if not len(raw) or (scale := robust_scale(raw.T)).wild is None:
        return raw, []
    wild, scores = scale.wild.T, scale.scores.T
    codes = [
        class_codes(np.where(wild[k], scores[k], -np.inf)) for k in np.flatnonzero(wild.any(axis=1))
    ]
    return np.ascontiguousarray(np.where(wild, scale.mean[:, None], raw)), codes


def wild_indicators(codes: list[np.ndarray]) -> list[np.ndarray]:
    """For each wild value that `split_wild` found, (1, n): 1 in its rows."""
    return [1.0 * (row == code)[None] for row in codes for code in range(1, row.max() + 1)]


def indicators(codes: np.ndarray) -> np.ndarray:
    """Coordinates for the commonest classes of a label."""
    counts = np.bincount(codes)
    kept = len(counts) - 1 if len(counts) <= 2 else min(len(counts), MOST_INDICATORS)
    # Either way, two classes lie about as far apart as the two values of a numeric column.
    height = 2.5 if kept == 1 else 1.8
    return height * (codes == np.argsort(-counts, kind="stable")[:kept, None])


def centred(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(axis=1, keepdims=True)


def unit_variance(rows: np.ndarray) -> np.ndarray:
    """Centred rows over their deviations; a row of zeros stays so."""
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1] + 1e-100)[:, None]


def z_scores(rows: np.ndarray) -> np.ndarray:
    return unit_variance(centred(rows))


def principal_components(rows: np.ndarray, most: int, least_square: float = 0.0) -> np.ndarray:
    """The leading principal components of centred rows, but for negligible ones."""
    squares, directions = eigenpairs(rows @ rows.T)
    kept = np.count_nonzero(squares > max(NEGLIGIBLE * squares[0], least_square))
    return directions[: min(kept, most)] @ rows


def sample_order(points: np.ndarray) -> np.ndarray:
    """An order of the samples that does not depend on the one in which they came."""
    return row_keys(points.T).argsort()
