"""Exact order statistics of the distances between rows, in linear memory.

As in the selection of Floyd and Rivest (1975), a sample brackets the rank, and one pass counts the
distances below the bracket and gathers those in it.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol

import numpy as np

from fasthsic._native.tiles import distances
from fasthsic._native.tiles.gram import Gram
from fasthsic._native.tiles.kd_tree import LEAF, KDTree

if TYPE_CHECKING:
    from fasthsic._native.tiles.tally import Gathered

# Neither changes a result. Past 32 MB of gathered distances, a histogram and one more pass take
# over; a sample of 8 MB leaves a bracket of 0.3% of the pairs.
MOST_GATHERED = 1 << 22
MOST_SAMPLED = 1 << 20
# Up to 32,640 pairs, partitioning them all is quicker than sorting a sample and scanning: `hsic`
# of 100 x 3 is 1.5 times as fast.
MOST_LISTED_ROWS = 256
# On one core: a pair of rows in a scan, beyond its distance; that distance in a tree, for each
# column; and a row's part in growing the tree.
SCAN_NS, TREE_COLUMN_NS, TREE_ROW_NS = 0.3, 0.07, 200
EXPONENTIAL_NS = 0.8  # the part of a tile's entry that a scan does without
# A tree of m rows looks at about this many times (LEAF / m)^(1 / columns) of their pairs.
TREE_SHARE = 3
OVERFLOW = "the rows are so far apart that their squared distances overflow"

Scan = Callable[[float, float, int], "Gathered"]


class Ranked(Protocol):
    """The n (n - 1) / 2 distances between different rows, as if sorted."""

    @property
    def zeros(self) -> int:
        """How many are 0."""

    def order_statistics(self, rank: int) -> tuple[float, float]:
        """Those of this rank (from 0) and of the next."""


class ListedDistances:
    """Distances in several columns, between rows so few that all can be listed."""

    def __init__(self, gram: Gram) -> None:
        self._squares = distances.listed(gram)
        self.zeros = len(self._squares) - int(np.count_nonzero(self._squares > 0))

    def order_statistics(self, rank: int) -> tuple[float, float]:
        squares = self._squares
        squares.partition(rank)
        upper = np.minimum.reduce(squares[min(rank + 1, len(squares) - 1) :])
        if upper == math.inf:
            raise ValueError(OVERFLOW)
        return math.sqrt(squares[rank]), math.sqrt(upper)


class RowDistances:
    """Distances in several columns: a sample brackets a rank, and one scan of the pairs finds it.

    The scan is over tiles or, where the columns or the distinct rows are few, over a k-d tree.
    """

    def __init__(self, gram: Gram) -> None:
        n, columns = gram.rows.shape
        counts = distances.count_repeats(gram)
        distinct = int(np.count_nonzero(counts))
        self._gram, self._pairs = gram, n * (n - 1) // 2
        self.zeros = (int(counts @ counts) - n) // 2
        self._scan: Scan = partial(distances.scan, gram)
        self._scanned, self._unseen = self._pairs, 0  # the pairs in a scan, and the zeros not in it
        share = min(TREE_SHARE * (LEAF / distinct) ** (1 / columns), 1)
        pair_ns = share * (SCAN_NS + TREE_COLUMN_NS * columns)
        # Kept tiles serve the statistic too.
        tile_ns = SCAN_NS + (0 if gram.keeps_distances else gram.entry_ns - EXPONENTIAL_NS)
        if distinct * (distinct / 2 * pair_ns + TREE_ROW_NS) < self._pairs * tile_ns:
            firsts = np.flatnonzero(counts)
            tree = KDTree(np.asarray(gram.rows[firsts], np.float64), counts[firsts])
            self._scan = partial(tree.scan, pair_ns=pair_ns)
            self._scanned, self._unseen = distinct * (distinct - 1) // 2, self.zeros

    @cached_property
    def _sample(self) -> np.ndarray:
        # The sample costs its size, and the bracket that it leaves costs pairs / sqrt(size).
        size = (self._scanned / (1 + self._gram.rows.shape[1] / 50)) ** (2 / 3)
        return np.sort(distances.sample(self._gram, int(min(max(size, 256), MOST_SAMPLED))))

    def order_statistics(self, rank: int) -> tuple[float, float]:
        ranks = [rank, min(rank + 1, self._pairs - 1)]
        if ranks[1] < self.zeros:
            return 0.0, 0.0
        seen = [max(each - self._unseen, 0) for each in ranks]
        lower, upper = self._select(seen, *self._bracket(rank))
        return math.sqrt(lower) if rank >= self.zeros else 0.0, math.sqrt(upper)

    def _bracket(self, rank: int) -> tuple[float, float, int]:
        """Squares that this rank probably lies between, and room for three times what they hold."""
        sample, share = self._sample, rank / self._pairs
        size, place = len(sample), share * len(sample)
        # Three deviations of the sample's count. A miss costs another pass, and no accuracy.
        margin = 3 * math.sqrt(place * (1 - share)) + 2
        first, last = max(int(place - margin), 0), min(int(place + margin), size - 1)
        if 2 * margin / size * self._scanned > MOST_GATHERED and sample[first] < sample[last]:
            # There will be two passes anyway. One that gathers nothing is quicker, and leaves only
            # the sample's error between its own place and the rank. The median of 200,000
            # x 2 is 1.7 times as fast for it.
            probe = sample[int(place)]
            missed = (rank - self._unseen - self._scan(probe, probe, 0).below) / self._pairs * size
            place = min(max(sample.searchsorted(probe) + missed, 0), size)
            margin = 3 * math.sqrt(abs(missed)) + 6
        first, last = int(place - margin), int(place + margin)
        # The sample subtracts directly, where tiles may round otherwise.
        slack = 1e-5 if self._gram.single else 1e-12
        low = sample[first] * (1 - slack) if first > 0 else 0.0
        high = sample[last] * (1 + slack) if last < size else math.inf
        return low, high, int(min(6 * margin / size * self._scanned, MOST_GATHERED))

    def _select(self, ranks: list[int], low: float, high: float, capacity: int) -> list[float]:
        """The squared distances of two adjacent ranks, probably between `low` and `high`."""
        below, values, weights, histogram = self._scan(low, high, capacity)
        indices = [rank - below for rank in ranks]
        if indices[0] < 0:
            return self._select(ranks, 0.0, high, capacity)
        if values is not None and weights is not None:
            order = values.argsort()
            places = weights[order].cumsum().searchsorted(indices, side="right")
            if places[1] < len(values):
                return values[order[places]].tolist()
        elif values is not None and indices[1] < len(values):
            values.partition(indices[0])
            return [values[indices[0]], values[indices[1] :].min()]
        elif histogram is not None and indices[1] < histogram.counts.sum():
            counts, least, greatest = histogram
            first, last = np.searchsorted(counts.cumsum(), indices, side="right")
            if first != last or least[first] == greatest[first]:
                return [greatest[first], least[last]]
            return self._select(ranks, least[first], greatest[first], capacity)
        if high == math.inf:
            raise ValueError(OVERFLOW)
        return self._select(ranks, low, math.inf, capacity)


def distances_between(gram: Gram) -> Ranked:
    """The rows of a Gram of several columns."""
    gram.keep_distances()
    gram.prepare_tiles()
    return (ListedDistances if len(gram.rows) <= MOST_LISTED_ROWS else RowDistances)(gram)
