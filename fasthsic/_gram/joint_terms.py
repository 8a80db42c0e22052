"""dHSIC of several kernels, as observed and with each variable's rows shuffled apart.

With products over the kernels, it is mean_ij prod K_ij - 2 mean_i prod mean_j K_ij +
prod mean_ij K_ij (Pfister et al. 2018).
"""

import math
from functools import cached_property

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.kernel import Kernel
from fasthsic._gram.sampling import evenly, row_keys
from fasthsic._native.nulls.permuted_sums import draw_orders
from fasthsic._native.tiles import joint_sums
from fasthsic._native.tiles.gram import Gram

ORDER_ENTRIES = 1 << 18  # of the permutations in a batch, so that their arrays stay in cache
SAMPLE_ROWS = 128  # for a term that is a small part of the skewness


class JointTerms:
    """Attributes `diagonals` and `row_means` have one row for each kernel.

    A permutation takes one core about `cost_ns`, and at most `batch` should be asked for at once.
    """

    def __init__(self, kernels: list[Kernel]) -> None:
        self.n, self._grams = kernels[0].n, [kernel.gram for kernel in kernels]
        self._route, self.cost_ns = routes.choose_joint(kernels)
        self.batch = 4 + ORDER_ENTRIES // (len(kernels) * self.n)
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
        matrix = part.against(part)
        np.fill_diagonal(matrix, self.means[index] - part.shift)  # it weighs too much in a sample
        return max(float(b @ matrix @ b) / len(b) ** 2, 0.0)

    @cached_property
    def _order(self) -> np.ndarray:
        """So that the permutations drawn do not depend on the order in which the rows came."""
        return np.lexsort([row_keys(gram.rows) for gram in self._grams])

    @cached_property
    def _matrices(self) -> np.ndarray:
        parts = (gram.take(self._order) for gram in self._grams)
        return np.array([part.against(part) + part.shift for part in parts])

    @cached_property
    def _classes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each kernel of few values: each row's value, and the kernel among the values."""
        found = []
        for gram in self._grams:
            _, firsts, codes = np.unique(gram.rows, True, True, axis=0)
            part = gram.take(firsts)
            found.append((codes.ravel(), part.against(part) + part.shift))
        return found

    def _from_table(self, rows: np.ndarray) -> float:
        """The product's sum over all i and j, from the table T of counts: T . (K1 x K2 x ...) T."""
        shape = [len(matrix) for _, matrix in self._classes]
        cells = [codes[order] for (codes, _), order in zip(self._classes, rows, strict=True)]
        table = np.bincount(np.ravel_multi_index(cells, shape), minlength=math.prod(shape))
        image = table.reshape(shape)
        for _, matrix in self._classes:  # each product moves its axis to the end
            image = np.tensordot(image, matrix, (0, 0))
        return float(table @ image.ravel())

    def permuted(self, seed: int, draws: range) -> np.ndarray:
        """The statistics of some permutations, counted from 0."""
        n, moved, count = self.n, len(self._grams) - 1, len(draws)
        orders = draw_orders(n, n, seed, 1 + draws.start * moved, count * moved)
        orders = orders.reshape(count, moved, n)
        rows = np.empty((count, moved + 1, n), np.intp)
        rows[:, 0], rows[:, 1:] = self._order, self._order.take(orders)
        flat = rows + n * np.arange(moved + 1)[:, None]
        diagonals = self.diagonals.take(flat)
        if self._route is routes.Route.WHOLE:
            products = joint_sums.permuted_sums(self._matrices, orders)
        elif self._route is routes.Route.TABLE:
            products = np.array([*map(self._from_table, rows)]) - diagonals.prod(1).sum(1)
        else:
            shuffled = ([*map(Gram.take, self._grams, each)] for each in rows)
            products = np.array([joint_sums.off_diagonal_sums(grams)[0] for grams in shuffled])
        return self._combine(products, diagonals, self.row_means.take(flat))
