"""Pairs and triples of columns against targets: the search for the strongest.

A column is a few orthonormal functions of its bins. Against a target g, a pair scores about the
sum of sum(g a b)^2 / n over the functions a and b of its members. A triple is the pair of two
members against g times a function of the third. `_native/pairs/products.pyx` has the exact score.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from fasthsic._input.sources import CHUNK_BYTES, Advance, Source
from fasthsic._native.pairs.binning import MOST_BINS, find_bins
from fasthsic._native.pairs.products import deepest_pairs, pair_tables
from fasthsic._native.reading.chunks import Chunk
from fasthsic._native.terms.design import Design as Design
from fasthsic._system.memory import require_memory

Result = TypeVar("Result")

ROWS_PER_BIN = 12  # a pair's separate effects then use up at most a sixth of the rows
LEAST_BINS = 4  # an even number, so that a change of sign at the median is seen whole
TABLE_BYTES = 512  # of a column's counts and features, with their working copies
COLUMNS_A_STEP = 2048  # a step of a progress bar is this many against as many
LEAST_VARIANCE = 1e-12  # of a feature before it is scaled: less is the rounding of none
ENTRIES_AT_ONCE = 1 << 18  # of features on their rows, which then stay in the cache
LAST = MOST_BINS - 1  # the bin of gaps that are kept


@dataclass(frozen=True, eq=False)
class Binned:
    """Some columns that vary, each in a few bins, with features that are functions of those.

    Attributes
    ----------
    columns : their places in X, rising.
    codes : (columns, n), each row's bin, or MOST_BINS in a gap.
    features : (all, MOST_BINS + 1), by code. Over the rows, those of one column have mean 0 and
        variance 1, are orthogonal, and are 0 in its gaps.
    starts : (columns + 1,), where each column's features start.
    """

    columns: np.ndarray
    codes: np.ndarray
    features: np.ndarray
    starts: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Binned"]) -> "Binned":
        sizes = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        fields = zip(*((part.columns, part.codes, part.features) for part in parts), strict=True)
        columns, codes, features = map(np.concatenate, fields)
        return cls(columns, codes, features, np.cumsum(sizes))

    def part(self, first: int, stop: int) -> "Binned":
        span, starts = slice(first, stop), self.starts[first : stop + 1]
        features = self.features[starts[0] : starts[-1]]
        return Binned(self.columns[span], self.codes[span], features, starts - starts[0])

    def steps(self) -> list["Binned"]:
        firsts = range(0, len(self.columns), COLUMNS_A_STEP)
        return [self.part(first, first + COLUMNS_A_STEP) for first in firsts]

    def on_rows(self, rows: slice = slice(None)) -> np.ndarray:
        """All the features, as (features, rows)."""
        codes = self.codes[:, rows].repeat(np.diff(self.starts), axis=0)
        return self.features.take(codes + (MOST_BINS + 1) * np.arange(len(codes))[:, None])

    def tables(self, places: np.ndarray, target: np.ndarray) -> np.ndarray:
        """For pairs (count, 2) of these columns: the rows in each cell of their tables of bins,
        and the sums there of the target and of its square.
        """
        return pair_tables(self.codes, np.ascontiguousarray(places), np.ascontiguousarray(target))


def _unit(features: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Functions of the bins (on the last axis), centred and scaled; 0 if they are constant."""
    total = np.maximum(shares.sum(axis=-1, keepdims=True), LEAST_VARIANCE)
    features = features - (features * shares).sum(axis=-1, keepdims=True) / total
    variances = (features * features * shares).sum(axis=-1, keepdims=True)
    return features * (variances > LEAST_VARIANCE) / np.sqrt(np.maximum(variances, LEAST_VARIANCE))


def _rank_features(shares: np.ndarray, degree: int) -> np.ndarray:
    """Orthonormal polynomials in the midrank, as (columns, degree, bins)."""
    features = [_unit(shares.cumsum(axis=1) - shares / 2, shares)]
    while len(features) < degree:
        higher = features[0] * features[-1]
        for lower in features:
            higher -= lower * (higher * lower * shares).sum(axis=1, keepdims=True)
        exists = np.count_nonzero(shares, axis=1) > len(features) + 1
        features.append(_unit(higher, shares) * exists[:, None])
    return np.stack(features, axis=1)


def _contrasts(shares: np.ndarray) -> np.ndarray:
    """Each category against the commoner ones, as (columns, bins - 1, bins)."""
    bins, commoner = np.arange(MOST_BINS), shares.cumsum(axis=1)[:, :-1, None]
    own = bins[1:, None]
    contrasts = commoner * (bins == own) - shares[:, 1:, None] * (bins < own)
    return _unit(contrasts / np.maximum(commoner, LEAST_VARIANCE), shares[:, None])


class _Coded(NamedTuple):
    """Some `columns` of X, with the `codes` and the `counts` of `find_bins`."""

    columns: np.ndarray
    codes: np.ndarray
    counts: np.ndarray
    categorical: np.ndarray

    @classmethod
    def of(cls, chunk: Chunk, places: np.ndarray, columns: np.ndarray) -> "_Coded":
        bins = int(np.clip(chunk.n // (2 * ROWS_PER_BIN) * 2, LEAST_BINS, MOST_BINS))
        return cls(columns, *find_bins(chunk, places, bins), chunk.categorical[places])

    def take(self, places: np.ndarray) -> "_Coded":
        """Some sorted ones."""
        is_all = len(places) == len(self.columns)
        return self if is_all else _Coded(*(field[places] for field in self))

    def binned(self, degree: int, keep_gaps: bool) -> Binned:
        """Numbers get polynomials in their ranks up to a `degree`, and categories all their
        contrasts. Gaps that are kept get the last bin, and a contrast with all the others.
        """
        codes, shares = self.codes, self.counts[:, :MOST_BINS] / self.codes.shape[1]
        gaps = self.counts[:, MOST_BINS] / codes.shape[1]
        has_gaps = (gaps > 0) & keep_gaps
        if has_gaps.any():
            codes = np.where((codes >= LAST) & has_gaps[:, None], codes - 1, codes)
            shares[has_gaps, LAST - 1] += shares[has_gaps, LAST]
            shares[has_gaps, LAST] = gaps[has_gaps]
        numeric, is_gap = ~self.categorical, has_gaps[:, None] & (np.arange(MOST_BINS) == LAST)
        of_ranks = _rank_features((shares * ~is_gap)[numeric], degree) * ~is_gap[numeric, None]
        of_gaps = _unit(1.0 * is_gap, shares)[numeric, None]
        found, owners = [], []
        for kind, features in (
            (numeric, np.concatenate([of_ranks, of_gaps], axis=1)),
            (self.categorical, _contrasts(shares[self.categorical])),
        ):
            exists = features.any(axis=2)
            found.append(features[exists].astype(np.float32))
            owners.append(np.flatnonzero(kind)[np.nonzero(exists)[0]])
        owner = np.concatenate(owners)
        features = np.pad(np.concatenate(found)[owner.argsort(kind="stable")], ((0, 0), (0, 1)))
        varying, sizes = np.unique(owner, return_counts=True)
        codes = codes if len(varying) == len(codes) else codes[varying]
        return Binned(self.columns[varying], codes, features, np.cumsum([0, *sizes.tolist()]))


def _in_pieces(
    function: Callable[[_Coded], Result], chunk: Chunk, places: np.ndarray, columns: np.ndarray
) -> list[Result]:
    width = _columns_held(chunk.n)
    pieces = (slice(start, start + width) for start in range(0, len(places), width))
    return [function(_Coded.of(chunk, places[piece], columns[piece])) for piece in pieces]


def _with_bins(
    function: Callable[[Binned], Result], degree: int, keep_gaps: bool, coded: _Coded
) -> Result:
    return function(coded.binned(degree, keep_gaps))


def _itself(value: Result) -> Result:
    return value


class BinnedSource:
    """The valid columns of a `source` as bins.

    With `hold`, all are kept if they fit. Otherwise they are read anew each time.
    """

    def __init__(self, source: Source, hold: bool = True) -> None:
        self.source, self._holds = source, hold and source.d <= _columns_held(source.n)

    @cached_property
    def _held(self) -> _Coded:
        every = np.arange(self.source.d)
        parts = self.source.map(_Coded.of, every, every)
        return _Coded(*map(np.concatenate, zip(*parts, strict=True)))

    def map(
        self,
        function: Callable[[Binned], Result],
        columns: np.ndarray,
        degree: int,
        advance: Advance = lambda count: None,
    ) -> list[Result]:
        """Apply a function to the sorted `columns`, some at a time."""
        source = self.source
        on_codes = partial(_with_bins, function, degree, source.options.nan_policy == "keep")
        if not self._holds:
            parts = source.map(partial(_in_pieces, on_codes), columns, columns, advance=advance)
            return [result for part in parts for result in part]
        results = [on_codes(self._held.take(columns))] if len(columns) else []
        advance(len(columns))
        return results

    def read(self, columns: np.ndarray, degree: int) -> Binned:
        """Of some sorted columns, of which there must be at least one."""
        size = 2.0 * len(columns) * (self.source.n + TABLE_BYTES)
        require_memory(size, f"holding the ranks of {len(columns):,} columns")
        return Binned.joined(self.map(_itself, columns, degree))


def alike_pairs(least: float, left: Binned, right: Binned) -> np.ndarray:
    """Rows of (likeness, left column, right column), for the pairs with more than the `least`.

    A likeness is the mean squared canonical correlation of two columns' features, over the larger
    of their numbers. For one feature each, that is Spearman's r^2.
    """
    if not (len(left.columns) and len(right.columns)):
        return np.empty((0, 3))
    n, found = left.codes.shape[1], []
    for some in right.steps():
        height = max(ENTRIES_AT_ONCE // (len(left.features) + len(some.features)), 1)
        strips = (slice(top, top + height) for top in range(0, n, height))
        squares = np.square(sum(left.on_rows(rows) @ some.on_rows(rows).T for rows in strips) / n)
        likeness = np.add.reduceat(np.add.reduceat(squares, left.starts[:-1]), some.starts[:-1], 1)
        likeness /= np.maximum.outer(np.diff(left.starts), np.diff(some.starts))
        a, b = np.nonzero(likeness > least)
        found.append(np.column_stack([likeness[a, b], left.columns[a], some.columns[b]]))
    return np.concatenate(found)


class _Deepest:
    """The best sets of so many columns so far, as rows of their depth and their columns."""

    def __init__(self, count: int, members: int) -> None:
        self.count, self.found = count, np.empty((0, 1 + members))

    def add(self, found: np.ndarray) -> None:
        if len(found):
            found = np.concatenate([self.found, found])
            found = found[np.lexsort((*found.T[:0:-1], -found[:, 0]))]
            firsts = np.unique(found[:, 1:], axis=0, return_index=True)[1]  # each set once
            self.found = found[np.sort(firsts)[: self.count]]

    def search(self, left: Binned, right: Binned, targets: np.ndarray, *others: int) -> None:
        """Among the pairs of two sides, each together with some other columns."""
        count = min(self.count, len(left.columns) * len(right.columns))
        for target in np.ascontiguousarray(targets):
            least = self.found[-1, 0] if len(self.found) == self.count else -np.inf
            depth, a, b = deepest_pairs(left, right, target, count, least).T
            pairs = left.columns[a.astype(np.intp)], right.columns[b.astype(np.intp)]
            self.add(np.column_stack([depth, np.tile(others, (len(depth), 1)), *pairs]))

    @property
    def columns(self) -> np.ndarray:
        return np.sort(self.found[:, 1:].astype(np.intp), axis=1)


def _against_held(
    held: list[Binned], targets: np.ndarray, known: _Deepest, right: Binned
) -> np.ndarray:
    deepest = _Deepest(known.count, 2)
    deepest.add(known.found)
    for left in held:
        deepest.search(left, right, targets)
    return deepest.found


def _columns_held(n: int) -> int:
    return max(CHUNK_BYTES // (n + TABLE_BYTES), LEAST_BINS)


def count_pairs(anchors: int, d: int) -> int:
    """Of d columns, with a member among so many of them."""
    return anchors * (anchors - 1) // 2 + anchors * (d - anchors)


def strongest_pairs(
    binned: BinnedSource,
    anchors: np.ndarray,
    degree: int,
    targets: np.ndarray,
    count: int,
    advance: Advance,
) -> np.ndarray:
    """The `count` pairs with a member among the sorted `anchors` that score best against any of
    the `targets` (rows of mean 0 and variance 1), as (count, 2). A constant column is in none.

    An anchor is paired with all other columns. Some at a time are held as bins. They meet
    each other, and then the columns that they have not yet met, where those lie.
    """
    deepest, unmet = _Deepest(count, 2), np.ones(binned.source.d, bool)
    width = _columns_held(binned.source.n)
    for start in range(0, len(anchors), width):
        some = anchors[start : start + width]
        unmet[some], held = False, binned.read(some, degree).steps()
        uncounted = count_pairs(len(some), len(some))
        for k, right in enumerate(held):
            for left in held[: k + 1]:
                deepest.search(left, right, targets)
                size = len(left.columns)
                done = count_pairs(size, size) if left is right else size * len(right.columns)
                advance(done)
                uncounted -= done
        advance(uncounted)  # those with a constant column
        meet = partial(_against_held, held, targets, deepest)
        by_pairs = partial(_scaled, advance, len(some))
        for found in binned.map(meet, np.flatnonzero(unmet), degree, by_pairs):
            deepest.add(found)
    return deepest.columns


def _scaled(advance: Advance, factor: int, count: int) -> object:
    return advance(factor * count)


def anchored(binned: Binned, place: int, targets: np.ndarray) -> np.ndarray:
    """Each target times each feature of one column, with a mean of 0 and a variance of 1.

    A triple's effect on a target is that of its other two members on one of these.
    """
    rows = (binned.part(place, place + 1).on_rows()[:, None] * targets).reshape(-1, len(targets.T))
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / np.sqrt(np.maximum(np.square(rows).mean(axis=1, keepdims=True), LEAST_VARIANCE))


def strongest_triples(
    binned: Binned, targets: np.ndarray, count: int, advance: Advance
) -> np.ndarray:
    """As `strongest_pairs`, among all triples of some columns. Each anchors those after it."""
    deepest, size = _Deepest(count, 3), len(binned.columns)
    for place, anchor in enumerate(binned.columns[:-2].tolist()):
        later = binned.part(place + 1, size)
        deepest.search(later, later, anchored(binned, place, targets), anchor)
        advance(count_pairs(len(later.columns), len(later.columns)))
    return deepest.columns
