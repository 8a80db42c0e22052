"""dHSIC of several kernels, as observed and with each variable's rows shuffled apart."""

import math
from functools import cached_property

import numpy as np

from fasthsic._gram.kernel import Kernel, evenly, row_keys
from fasthsic._native.nulls.permuted_sums import draw_orders
from fasthsic._native.tiles import joint_sums

MOST_STORED_ENTRIES = 4 << 20
ORDER_ENTRIES = 1 << 18
SAMPLE_ROWS = 128


class JointTerms:
    """Attributes `diagonals` and `row_means` have one row for each kernel."""

    def __init__(self, kernels: list[Kernel]) -> None:
        self.n, self._grams = kernels[0].n, [kernel.gram for kernel in kernels]
        product, row_sums = joint_sums.off_diagonal_sums(self._grams)
        self.diagonals = np.array([gram.diagonal() + gram.shift for gram in self._grams])
        self.row_means = (row_sums + self.diagonals) / self.n
        self.means = self.row_means.mean(axis=1)
        self.statistic = float(self._combine(product, self.diagonals, self.row_means))

    def _combine(
        self, product: np.ndarray | float, diagonals: np.ndarray, means: np.ndarray
    ) -> np.ndarray:
        whole = product + diagonals.prod(axis=-2).sum(axis=-1)
        return whole / self.n**2 - 2 * means.prod(axis=-2).mean(axis=-1) + self.means.prod()

    def null_mean(self) -> float:
        """The exact mean over all permutations."""
        n, diagonal = self.n, self.diagonals.mean(axis=1)
        off_diagonal = (n * self.means - diagonal) / (n - 1)
        return float((diagonal.prod() + (n - 1) * off_diagonal.prod()) / n - self.means.prod())

    def diagonal_deviation(self) -> float:
        """The null deviation of the statistic's terms for single rows, which rare classes swell.

        A row's term is nearly prod(diagonals) - 2 d prod(the other kernels' row means), for the
        diagonal d that varies most. Permutations change only its interactions.
        """
        pairs = np.stack([self.diagonals, self.row_means], axis=1)
        uneven = np.argmax(self.diagonals.max(axis=1) / self.diagonals.min(axis=1))
        pairs[uneven, 1] = pairs[uneven, 0]
        means = pairs.mean(axis=2)
        outer = means[:, :, None] * means[:, None]
        relative = pairs @ pairs.transpose(0, 2, 1) / self.n / outer - 1
        interactions = np.expm1(np.log1p(relative).sum(axis=0)) - relative.sum(axis=0)
        weights = means.prod(axis=0) * [1, -2]
        return math.sqrt(max(weights @ interactions @ weights, 0) / self.n**3)

    def row_mean_curvature(self, index: int) -> float:
        """About b'Kb / n^2 for one kernel K and its centred row means b, from a sample."""
        rows = evenly(self.row_means[index].argsort(), 2 * SAMPLE_ROWS + 1)[1::2]
        part, b = self._grams[index].take(rows), self.row_means[index, rows]
        b -= b.mean()
        block = part.against(part)
        np.fill_diagonal(block, self.means[index] - part.shift)  # it weighs too much in a sample
        return max(float(b @ block @ b) / len(b) ** 2, 0.0)

    @cached_property
    def _order(self) -> np.ndarray:
        """So that the permutations drawn do not depend on the order in which the rows came."""
        return np.lexsort([row_keys(gram.rows) for gram in self._grams])

    @cached_property
    def _matrices(self) -> np.ndarray:
        parts = (gram.take(self._order) for gram in self._grams)
        return np.array([part.against(part) + part.shift for part in parts])

    def permuted(self, seed: int, first: int, count: int) -> np.ndarray:
        """The statistics of permutations `first` to `first + count - 1`, counted from 0."""
        batch = 4 + ORDER_ENTRIES // (len(self._grams) * self.n)
        starts = range(first, first + count, batch)
        return np.concatenate([self._batch(seed, s, min(batch, starts.stop - s)) for s in starts])

    def _batch(self, seed: int, first: int, count: int) -> np.ndarray:
        n, moved = self.n, len(self._grams) - 1
        orders = draw_orders(n, n, seed, 1 + first * moved, count * moved).reshape(count, moved, n)
        rows = np.empty((count, moved + 1, n), np.intp)
        rows[:, 0], rows[:, 1:] = self._order, self._order.take(orders)
        if len(self._grams) * n * n <= MOST_STORED_ENTRIES:
            products = joint_sums.permuted_sums(self._matrices, orders)
        else:
            shuffled = (
                [g.take(r) for g, r in zip(self._grams, each, strict=True)] for each in rows
            )
            products = np.array([joint_sums.off_diagonal_sums(grams)[0] for grams in shuffled])
        rows += n * np.arange(moved + 1)[:, None]
        return self._combine(products, self.diagonals.take(rows), self.row_means.take(rows))
