"""Pairs of columns against targets: the search for the strongest, with X read in pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fasthsic._input.sources import CHUNK_BYTES, Advance, Source
from fasthsic._native.pairs.levels import MOST_LEVELS, find_levels
from fasthsic._native.pairs.products import deepest_pairs, pair_tables
from fasthsic._native.reading.chunks import Chunk
from fasthsic._system.memory import require_memory

ROWS_PER_BIN = 12  # a pair's separate effects then use up at most a sixth of the rows
LEAST_BINS = 4  # an even number, so that a change of sign at the median is seen whole
TABLE_BYTES = 512  # of a column's counts and features, with their working copies
COLUMNS_A_STEP = 2048  # a step of a progress bar is this many against as many
LEAST_VARIANCE = 1e-12  # of a feature before it is scaled: less is the rounding of none


@dataclass(frozen=True, eq=False)
class Levels:
    """Some columns that vary, each in a few levels, with features that are functions of those.

    Attributes
    ----------
    columns : their places in X, rising.
    codes : (columns, n), each row's level, or MOST_LEVELS in a gap.
    features : (all, MOST_LEVELS + 1), by code. Over the rows, those of one column have mean 0 and
        variance 1, are orthogonal, and are 0 in its gaps.
    starts : (columns + 1,), where each column's features start.
    """

    columns: np.ndarray
    codes: np.ndarray
    features: np.ndarray
    starts: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Levels"]) -> "Levels":
        sizes = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        fields = zip(*((part.columns, part.codes, part.features) for part in parts), strict=True)
        columns, codes, features = map(np.concatenate, fields)
        return cls(columns, codes, features, np.cumsum(sizes))

    def steps(self) -> list["Levels"]:
        parts = []
        for first in range(0, len(self.columns), COLUMNS_A_STEP):
            span = slice(first, first + COLUMNS_A_STEP)
            starts = self.starts[first : span.stop + 1]
            features = self.features[starts[0] : starts[-1]]
            parts.append(Levels(self.columns[span], self.codes[span], features, starts - starts[0]))
        return parts

    def tables(self, places: np.ndarray, target: np.ndarray) -> np.ndarray:
        """For pairs (count, 2) of these columns: the rows in each cell of their tables of levels,
        and the sums there of the target and of its square.
        """
        return pair_tables(self.codes, np.ascontiguousarray(places), np.ascontiguousarray(target))


def _unit(features: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Functions of the levels (on the last axis), centred and scaled; 0 if they are constant."""
    total = np.maximum(shares.sum(axis=-1, keepdims=True), LEAST_VARIANCE)
    features = features - (features * shares).sum(axis=-1, keepdims=True) / total
    variances = (features * features * shares).sum(axis=-1, keepdims=True)
    return features * (variances > LEAST_VARIANCE) / np.sqrt(np.maximum(variances, LEAST_VARIANCE))


def _rank_features(shares: np.ndarray, degree: int) -> np.ndarray:
    """Orthonormal polynomials in the midrank, as (columns, degree, levels)."""
    features = [_unit(shares.cumsum(axis=1) - shares / 2, shares)]
    while len(features) < degree:
        higher = features[0] * features[-1]
        for lower in features:
            higher -= lower * (higher * lower * shares).sum(axis=1, keepdims=True)
        exists = np.count_nonzero(shares, axis=1) > len(features) + 1
        features.append(_unit(higher, shares) * exists[:, None])
    return np.stack(features, axis=1)


def _contrasts(shares: np.ndarray) -> np.ndarray:
    """Each category against the commoner ones, as (columns, levels - 1, levels)."""
    levels, commoner = np.arange(MOST_LEVELS), shares.cumsum(axis=1)[:, :-1, None]
    own = levels[1:, None]
    contrasts = commoner * (levels == own) - shares[:, 1:, None] * (levels < own)
    return _unit(contrasts / np.maximum(commoner, LEAST_VARIANCE), shares[:, None])


def levels_of(degree: int, chunk: Chunk, places: np.ndarray, columns: np.ndarray) -> Levels:
    """For some valid columns of a chunk, which are these `columns` of X. Numbers get polynomials
    in their ranks up to a `degree`, and categories all their contrasts.
    """
    bins = int(np.clip(chunk.n // (2 * ROWS_PER_BIN) * 2, LEAST_BINS, MOST_LEVELS))
    codes, counts = find_levels(chunk, places, bins)
    shares, categorical = counts[:, :MOST_LEVELS] / chunk.n, chunk.categorical[places]
    found, owners = [], []
    for kind in (~categorical, categorical):
        own = shares[kind]
        features = _contrasts(own) if kind is categorical else _rank_features(own, degree)
        exists = features.any(axis=2)
        found.append(features[exists].astype(np.float32))
        owners.append(np.flatnonzero(kind)[np.nonzero(exists)[0]])
    owner = np.concatenate(owners)
    features = np.pad(np.concatenate(found)[owner.argsort(kind="stable")], ((0, 0), (0, 1)))
    varying, sizes = np.unique(owner, return_counts=True)
    codes = codes if len(varying) == len(codes) else codes[varying]
    return Levels(columns[varying], codes, features, np.cumsum([0, *sizes.tolist()]))


def read_levels(source: Source, columns: np.ndarray, degree: int) -> Levels:
    """Of some sorted columns, of which there must be at least one."""
    size = 2.0 * len(columns) * (source.n + TABLE_BYTES)
    require_memory(size, f"holding the ranks of {len(columns):,} columns")
    return Levels.joined(source.map(partial(levels_of, degree), columns, columns))


class _Deepest:
    """The best pairs so far, as rows of (depth, column, column)."""

    def __init__(self, targets: np.ndarray, count: int) -> None:
        self.targets, self.count, self.found = targets, count, np.empty((0, 3))

    def add(self, found: np.ndarray) -> None:
        found = np.concatenate([self.found, found])
        found = found[np.lexsort((found[:, 2], found[:, 1], -found[:, 0]))]
        firsts = np.unique(found[:, 1] + 1j * found[:, 2], return_index=True)[1]  # each pair once
        self.found = found[np.sort(firsts)[: self.count]]

    def search(self, left: Levels, right: Levels) -> None:
        count = min(self.count, len(left.columns) * len(right.columns))
        for target in self.targets:
            least = self.found[-1, 0] if len(self.found) == self.count else -np.inf
            depth, a, b = deepest_pairs(left, right, target, count, least).T
            pairs = left.columns[a.astype(np.intp)], right.columns[b.astype(np.intp)]
            self.add(np.column_stack([depth, *pairs]))


def _against_chunk(
    held: list[Levels],
    known: _Deepest,
    degree: int,
    chunk: Chunk,
    places: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    deepest, width = _Deepest(known.targets, known.count), _columns_held(chunk.n)
    deepest.add(known.found)
    for start in range(0, len(places), width):
        right = levels_of(
            degree, chunk, places[start : start + width], columns[start : start + width]
        )
        for left in held:
            deepest.search(left, right)
    return deepest.found


def _columns_held(n: int) -> int:
    return max(CHUNK_BYTES // (n + TABLE_BYTES), LEAST_BINS)


def count_pairs(anchors: int, d: int) -> int:
    """Of d columns, with a member among so many of them."""
    return anchors * (anchors - 1) // 2 + anchors * (d - anchors)


def strongest_pairs(
    source: Source,
    anchors: np.ndarray,
    degree: int,
    targets: np.ndarray,
    count: int,
    advance: Advance,
) -> np.ndarray:
    """The `count` pairs with a member among the sorted `anchors` that score best against any of
    the `targets` (rows of mean 0 and variance 1), as (count, 2). A constant column is in none.

    Some anchors at a time are held as levels. They meet each other, and then the columns that they
    have not yet met, where those lie.
    """
    deepest, unmet = _Deepest(np.ascontiguousarray(targets), count), np.ones(source.d, bool)
    width = _columns_held(source.n)
    for start in range(0, len(anchors), width):
        some = anchors[start : start + width]
        unmet[some], held = False, read_levels(source, some, degree).steps()
        uncounted = count_pairs(len(some), len(some))
        for k, right in enumerate(held):
            for left in held[: k + 1]:
                deepest.search(left, right)
                size = len(left.columns)
                done = count_pairs(size, size) if left is right else size * len(right.columns)
                advance(done)
                uncounted -= done
        advance(uncounted)  # those with a constant column
        others, meet = np.flatnonzero(unmet), partial(_against_chunk, held, deepest, degree)
        by_pairs = partial(_scaled, advance, len(some))
        for found in source.map(meet, others, others, advance=by_pairs):
            deepest.add(found)
    return np.sort(deepest.found[:, 1:].astype(np.intp), axis=1)


def _scaled(advance: Advance, factor: int, count: int) -> object:
    return advance(factor * count)
