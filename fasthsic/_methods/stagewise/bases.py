"""Functions of one column or of a pair, smoothest first, so that any first few make a basis.

Arrays have one function to a row. Each is centred, has length 1 or 0, and is 0 in a column's gaps.
"""

from functools import cached_property

import numpy as np

from fasthsic._input.tables import class_codes
from fasthsic._smoothing.coordinates import split_wild
from fasthsic._smoothing.polynomials import midranks, polynomials, unit_length

# The places of the column itself and of its square among the polynomials in its rank. Those follow
# any shape in the bulk, and these two make the usual ones exact in the tails as well.
LINE, SQUARE = 2, 4
MOST_CURVES = 32  # about ten waves
MOST_CATEGORIES = 256  # that get a mean of their own; it is what a category's rows can pay for
MOST_CURVES_A_SIDE = 6  # of a pair's products
MOST_PRODUCTS = 64  # which binds only for categories
MOST_ROWS_KEPT = 4096  # a column's functions then take up to a megabyte; else they are made anew


class Basis:
    """The functions of a column, given with NaN in its gaps.

    Attributes
    ----------
    size : how many there are, besides steps.
    """

    def __init__(self, values: np.ndarray, categorical: bool) -> None:
        self.categorical, self._observed = categorical, ~np.isnan(values)
        self._values = values[self._observed]
        distinct = len(np.unique(self._values))
        self.size = min(max(distinct - 1, 0), MOST_CATEGORIES if categorical else MOST_CURVES)
        self.has_many_values = not categorical and distinct > self.size + 1

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Of a category, its place in the order of size."""
        if not self.categorical:
            return midranks(self._values)
        codes = class_codes(self._values)
        return np.argsort(np.argsort(-np.bincount(codes), kind="stable")).take(codes)

    @cached_property
    def _line(self) -> np.ndarray:
        halves = split_wild(self._values[None])[0][0] / 2  # whose differences cannot overflow
        halves -= np.median(halves)
        return halves / (np.abs(halves).max() or 1)

    @cached_property
    def _in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted values, and their rows."""
        order = self._values.argsort()
        return self._values[order], np.flatnonzero(self._observed)[order]

    def _on_all_rows(self, rows: np.ndarray) -> np.ndarray:
        if rows.shape[1] == len(self._observed):
            return unit_length(rows)
        whole = np.zeros((len(rows), len(self._observed)))
        whole[:, self._observed] = unit_length(rows)
        return whole

    def functions(self, count: int) -> np.ndarray:
        """The first so many, or all."""
        if self.has_many_values and len(self._observed) <= MOST_ROWS_KEPT:
            return self._every[:count]
        return self._first(min(count, self.size))

    @cached_property
    def _every(self) -> np.ndarray:
        return self._first(self.size)

    def _first(self, count: int) -> np.ndarray:
        if self.categorical:
            return self._on_all_rows(1.0 * (self._ranks == np.arange(count)[:, None]))
        rows = polynomials(self._ranks, count)
        if self.has_many_values or count < self.size:  # else those span every function
            for power, place in enumerate((LINE, SQUARE), 1):
                if place < count:
                    rows[place + 1 :] = rows[place:-1]
                    rows[place] = self._line**power
        return self._on_all_rows(rows)

    def factors(self) -> np.ndarray:
        """The functions that go into products."""
        return self.functions(MOST_PRODUCTS if self.categorical else MOST_CURVES_A_SIDE)

    def step(self, cut: float) -> np.ndarray:
        """One function: whether the column is over a value."""
        return self._on_all_rows(1.0 * (self._values > cut)[None])

    def likeliest_cut(self, residuals: np.ndarray) -> float:
        """The value up to which some residuals have the largest sum: a curve misses a step so."""
        ordered, rows = self._in_order
        sums = residuals.take(rows, axis=1).cumsum(axis=1)
        squares = np.square(sums[:, :-1]).sum(axis=0) * (ordered[1:] > ordered[:-1])
        return float(ordered[squares.argmax()])


def products(left: np.ndarray, right: np.ndarray, count: int) -> np.ndarray:
    """So many products of two columns' functions: those of the first k of each, for rising k."""
    j, k = np.indices((len(left), len(right))).reshape(2, -1)
    order = np.argsort(np.maximum(j, k), kind="stable")[: min(count, MOST_PRODUCTS)]
    return unit_length(left[j[order]] * right[k[order]])
