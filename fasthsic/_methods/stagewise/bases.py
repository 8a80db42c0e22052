"""Functions of one, two or three columns, smoothest first, so that any first few make a basis.

They are functions of the columns' bins, but for a column's line and square and a product of lines.
Arrays have one function to a row. Each is centred, and has length 1 or 0.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fasthsic._columns.pairs import Design
from fasthsic._smoothing.coordinates import split_wild
from fasthsic._smoothing.polynomials import ROUNDING, polynomials, unit_length

# The places of the column itself and of its square among the polynomials in its rank. Those follow
# any shape in the bulk, and these two make the usual ones exact in the tails as well.
LINE, SQUARE = 2, 4
MOST_CURVES = 32  # about ten waves
# Of a column, in a term of one, two or three. So many categories get a mean of their own.
MOST_BINS = {1: 256, 2: 32, 3: 10}
MOST_CURVES_A_SIDE = 6  # of the products
MOST_PRODUCTS = 64


@dataclass(frozen=True, eq=False)
class Block:
    """Some functions: `table[:, codes]`, or at a few places, where that is 0, `unbinned` rows."""

    codes: np.ndarray  # (n,) uint16
    table: np.ndarray
    unbinned: Mapping[int, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, span: slice) -> "Block":
        places = range(len(self))[span]
        unbinned = {k - places.start: row for k, row in self.unbinned.items() if k in places}
        return Block(self.codes, self.table[span], unbinned)

    @cached_property
    def design(self) -> Design:
        return Design([self], len(self.codes))

    def on_rows(self) -> np.ndarray:
        rows = self.table.take(self.codes, axis=1)
        for place, row in self.unbinned.items():
            rows[place] = row
        return rows

    def products(self, design: Design) -> np.ndarray:
        """(its functions, those of a design)."""
        found = design.products(self.table, self.codes)
        if self.unbinned:
            found[list(self.unbinned)] = design.products(np.array(list(self.unbinned.values())))
        return found

    @cached_property
    def gram(self) -> np.ndarray:
        return self.products(self.design)


def _standardised(table: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Functions of bins with these counts, centred and of length 1; and what multiplied each."""
    means = table @ counts / max(counts.sum(), 1)
    table = table - means[:, None]
    lengths = np.sqrt(table * table @ counts)
    scales = 1 / np.where(lengths > ROUNDING * np.abs(means) * counts.sum() ** 0.5, lengths, np.inf)
    return table * scales[:, None], scales


def _midranks(counts: np.ndarray) -> np.ndarray:
    """Of ordered bins, between 0 and 1."""
    return (counts.cumsum() - counts / 2) / max(counts.sum(), 1)


def merged(counts: np.ndarray, most: int) -> np.ndarray:
    """For ordered values with these counts, their bins: from 0, none empty, and at most so many.

    A bin is about even in rows and in values, so that a common value leaves bins for the rest.
    """
    if len(counts) <= most:
        return np.arange(len(counts))
    places = (_midranks(counts) + (np.arange(len(counts)) + 0.5) / len(counts)) / 2
    return np.append(0, np.diff((places * most).astype(np.intp)) > 0).cumsum()


def line_of(values: np.ndarray) -> np.ndarray:
    """Some numbers less their median, scaled to within 1. Wild ones get the mean of the rest."""
    halves = split_wild(values[None])[0][0] / 2  # whose differences cannot overflow
    halves -= np.median(halves)
    return halves / (np.abs(halves).max() or 1)


def curves(ranks: np.ndarray, count: int) -> Block:
    """Polynomials in some ranks, which lie between -1 and 1."""
    bins = MOST_BINS[1]
    codes = ((ranks + 1) * (bins / 2)).astype(np.uint16)
    counts = np.bincount(codes, minlength=bins)
    return Block(codes, _standardised(polynomials(2 * _midranks(counts) - 1, count), counts)[0])


class Basis:
    """The functions of a column, given with NaN in its gaps, where they are 0.

    With `keep_gaps`, a column with gaps has one more, which comes first and marks them.

    Attributes
    ----------
    codes : each row's bin. Categories go from the commonest down, and the last bin has the gaps.
    omitted : a mask of the gaps that are not kept, or None if there are none.
    """

    def __init__(self, values: np.ndarray, categorical: bool, keep_gaps: bool = False) -> None:
        self.categorical, gaps = categorical, np.isnan(values)
        self._order = np.flatnonzero(~gaps)[(seen := values[~gaps]).argsort()]
        ordered = values[self._order]
        self._ends = np.flatnonzero(np.append(ordered[1:] > ordered[:-1], len(seen) > 0))
        counts = np.diff(self._ends, prepend=-1)
        if categorical:
            bins = np.argsort(np.argsort(-counts, kind="stable")).clip(max=MOST_BINS[1])
        else:
            bins = merged(counts, MOST_BINS[1])
        self._counts = np.bincount(bins, counts)
        self.codes = np.full(len(values), len(self._counts), np.uint16)
        self.codes[self._order] = bins.repeat(counts)
        self.has_many_values = not categorical and len(counts) > MOST_CURVES + 1
        self.omitted = gaps if gaps.any() and not keep_gaps else None
        self._shift = 1 if keep_gaps and gaps.any() else 0  # the functions before its own
        self.functions = self._functions(ordered, len(counts) > len(self._counts))

    def _functions(self, ordered: np.ndarray, is_binned: bool) -> Block:
        counts, size, unbinned = self._counts, len(self._counts) - 1, {}
        if self.categorical or size < 1:
            table = np.eye(len(counts))[: max(size, 0)]
        else:
            table = polynomials(2 * _midranks(counts) - 1, min(size, MOST_CURVES - 2))
        if not self.categorical and size > LINE:
            line = line_of(ordered)
            for place, row in (LINE, line), (SQUARE, line * line):
                table = np.insert(table, place, 0 if is_binned else row[self._ends], axis=0)
                if is_binned:
                    unbinned[place + self._shift] = whole = np.zeros(len(self.codes))
                    whole[self._order] = unit_length(row[None].copy())[0]
        table = np.pad(_standardised(table, counts)[0], ((0, 0), (0, 1)))
        if self._shift:
            every = np.append(counts, len(self.codes) - len(ordered))
            table = np.concatenate([_standardised(np.eye(len(every))[-1:], every)[0], table])
        return Block(self.codes, table, unbinned)

    @property
    def line(self) -> int:
        """The place of its line, if it has one."""
        return LINE + self._shift

    def coarser(self, most: int) -> np.ndarray:
        """For each of its bins, one of so many; and one more for the gaps."""
        if self.categorical:
            bins = np.arange(len(self._counts)).clip(max=most - 1)
        else:
            bins = merged(self._counts, most)
        return np.append(bins, bins.max(initial=-1) + 1)

    def factors(self, members: int) -> Block:
        """The functions that go into products of so many columns: their means in coarser bins."""
        bins = self.coarser(MOST_BINS[members])
        count = bins[-1] - 1 if self.categorical else MOST_CURVES_A_SIDE
        own = self.functions[: max(count + self._shift, 1)]
        codes, counts = bins.astype(np.uint16).take(self.codes), np.bincount(self.codes)
        counts = np.pad(counts, (0, len(bins) - len(counts)))
        sums = (own.table * counts) @ (bins[:, None] == np.arange(bins[-1] + 1))
        for place, row in own.unbinned.items():
            sums[place] = np.bincount(codes, row, bins[-1] + 1)
        return Block(codes, sums / np.bincount(bins, counts).clip(1))

    def likeliest_step(self, residuals: np.ndarray) -> Block:
        """Whether the column is over the value up to which some residuals have the largest sum: a
        curve misses a step so.
        """
        sums = residuals.take(self._order, axis=1).cumsum(axis=1).take(self._ends[:-1], axis=1)
        below = self._ends[np.square(sums).sum(axis=0).argmax()] + 1
        codes = np.full(len(self.codes), 2, np.uint16)
        codes[self._order[:below]], codes[self._order[below:]] = 0, 1
        step = _standardised(np.eye(2)[1:], np.array([below, len(self._order) - below]))[0]
        return Block(codes, np.pad(step, ((0, 0), (0, 1))))


class Products:
    """Those of some columns' factors: of the first k of each, for rising k.

    Attributes
    ----------
    factors : those of each column.
    binned : the products, as functions of the cells of the columns' table.
    """

    def __init__(self, bases: Sequence[Basis]) -> None:
        self._bases, self.factors = bases, [basis.factors(len(bases)) for basis in bases]
        places = np.indices(list(map(len, self.factors))).reshape(len(bases), -1)
        self._places = places[:, np.argsort(places.max(axis=0), kind="stable")[:MOST_PRODUCTS]]
        shape = [own.table.shape[1] for own in self.factors]
        keys = np.ravel_multi_index([own.codes for own in self.factors], shape)
        counts = np.bincount(keys)
        cells = np.unravel_index(np.flatnonzero(counts), shape)
        parts = zip(self.factors, self._places, cells, strict=True)
        table = np.prod([own.table[np.ix_(rows, bins)] for own, rows, bins in parts], axis=0)
        table, self._scales = _standardised(table, counts[counts > 0])
        self.binned = Block((np.cumsum(counts > 0) - 1).astype(np.uint16).take(keys), table)

    @property
    def functions(self) -> Block:
        """The same, but with the product of the columns' lines unbinned."""
        lines = [basis.functions[basis.line : basis.line + 1] for basis in self._bases]
        places = [basis.line for basis in self._bases]
        is_line = np.logical_and.reduce(np.equal(self._places.T, places), axis=1)
        if not (is_line.any() and any(line.unbinned for line in lines)):
            return self.binned
        row = unit_length(np.prod([line.on_rows() for line in lines], axis=0))[0]
        table = self.binned.table * ~is_line[:, None]
        return Block(self.binned.codes, table, {int(is_line.argmax()): row})

    def needs(self, count: int) -> list[Block]:
        """The factors that make the first so many."""
        sizes = self._places[:, :count].max(axis=1) + 1
        return [own[:size] for own, size in zip(self.factors, sizes, strict=True)]

    def combine(self, weights: np.ndarray, factors: Sequence[np.ndarray]) -> np.ndarray:
        """Weighted sums of the first few, made from other rows in place of the factors."""
        count, (*others, last) = weights.shape[1], factors
        tensor = np.zeros((len(weights), *map(len, factors)))
        tensor[:, *self._places[:, :count]] = weights * self._scales[:count]
        found = np.zeros((len(weights), last.shape[1]))
        for places in np.ndindex(*map(len, others)):
            part = tensor[:, *places] @ last
            for rows, place in zip(others, places, strict=True):
                part *= rows[place]
            found += part
        return found
