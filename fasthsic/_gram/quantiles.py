"""Exact order statistics of the distances between rows, in linear memory."""

import math
from functools import cached_property
from typing import Protocol

import numpy as np

from fasthsic._native.tiles import distances
from fasthsic._native.tiles.gram import Gram
from fasthsic._native.tiles.small_inputs import listed

# Neither changes a result. Past 32 MB of gathered distances, a histogram and one more pass take
# over; a sample of 8 MB leaves a bracket of 0.3% of the pairs.
MOST_GATHERED = 1 << 22
MOST_SAMPLED = 1 << 20
# Up to 32,640 pairs, partitioning them all is quicker than sorting a sample and scanning.
MOST_LISTED_ROWS = 256
OVERFLOW = "the rows are so far apart that their squared distances overflow"


class Ranked(Protocol):
    """The n (n - 1) / 2 distances between different rows, as if sorted."""

    @property
    def zeros(self) -> int:
        """How many are 0."""

    def neighbours(self, rank: int) -> tuple[float, float]:
        """Those of this rank (from 0) and of the next."""


class ListedDistances:
    """Distances in several columns, between rows so few that all can be listed."""

    def __init__(self, gram: Gram) -> None:
        gram.keep_distances()
        self._squares = listed(gram)
        self.zeros = len(self._squares) - int(np.count_nonzero(self._squares > 0))

    def neighbours(self, rank: int) -> tuple[float, float]:
        squares = self._squares
        squares.partition(rank)
        upper = np.minimum.reduce(squares[min(rank + 1, len(squares) - 1) :])
        if upper == math.inf:
            raise ValueError(OVERFLOW)
        return math.sqrt(squares[rank]), math.sqrt(upper)


class RowDistances:
    """Distances in several columns: a sample brackets a rank, and one tile pass finds it."""

    def __init__(self, gram: Gram) -> None:
        gram.keep_distances()
        self._gram = gram
        self._pairs = len(gram.rows) * (len(gram.rows) - 1) // 2

    @cached_property
    def zeros(self) -> int:
        rows = self._gram.rows
        first = np.sort(rows[:, 0])
        if (first[1:] != first[:-1]).all():
            return 0
        records = (rows + 0.0).view(f"V{8 * rows.shape[1]}")  # adding 0 turns -0 into 0
        counts = np.unique(records, return_counts=True)[1]
        return int((counts * (counts - 1) // 2).sum())

    @cached_property
    def _sample(self) -> np.ndarray:
        # The sample costs its size, and the bracket that it leaves costs pairs / sqrt(size).
        size = min(MOST_SAMPLED, int(self._pairs ** (2 / 3) / (1 + self._gram.rows.shape[1] / 16)))
        return np.sort(distances.sample(self._gram, max(size, 256)))

    def neighbours(self, rank: int) -> tuple[float, float]:
        size, share = len(self._sample), rank / self._pairs
        # Three deviations of the sample's count. A miss costs another pass, and no accuracy.
        margin = 3 * math.sqrt(size * share * (1 - share)) + 2
        first, last = int(share * size - margin), int(share * size + margin)
        # Room for three times what the bracket should hold.
        capacity = int(min(6 * margin / size * self._pairs, MOST_GATHERED))
        # The sample subtracts directly, where tiles may round otherwise.
        low = self._sample[first] * (1 - 1e-12) if first > 0 else 0.0
        high = self._sample[last] * (1 + 1e-12) if last < size else math.inf
        lower, upper = self._select([rank, min(rank + 1, self._pairs - 1)], low, high, capacity)
        return math.sqrt(lower), math.sqrt(upper)

    def _select(self, ranks: list[int], low: float, high: float, capacity: int) -> list[float]:
        """The squared distances of two adjacent ranks, probably between `low` and `high`."""
        below, values, bins = distances.scan(self._gram, low, high, capacity)
        indices = [rank - below for rank in ranks]
        if indices[0] < 0:
            return self._select(ranks, 0.0, high, capacity)
        if values is not None and indices[1] < len(values):
            values.partition(indices[0])
            return [values[indices[0]], values[indices[1] :].min()]
        if bins is not None and indices[1] < bins[0].sum():
            counts, least, greatest = bins
            first, last = np.searchsorted(counts.cumsum(), indices, side="right")
            if first != last or least[first] == greatest[first]:
                return [greatest[first], least[last]]
            return self._select(ranks, least[first], greatest[first], capacity)
        if high == math.inf:
            raise ValueError(OVERFLOW)
        return self._select(ranks, low, math.inf, capacity)
