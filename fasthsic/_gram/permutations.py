"""sum(A * B) under permutations of B's rows, from factors or from strips of the two matrices.

Where most rows of one variable are the same, its matrix less that row and column is 0 outside the
other m rows, and gives the same sum. Then a permutation costs only m draws, and m rows of work:
with 2% of 3,000 rows apart, a test is 12 times as fast.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.centred_pair import Centred, CentredPair
from fasthsic._gram.rows import minority
from fasthsic._gram.sampling import row_keys
from fasthsic._native.nulls import permuted_sums

STRIP_ENTRIES = 4 << 20  # 32 MB
ORDER_ENTRIES = 16 << 20  # 64 MB of permutations at once
BATCH_NS = 5e8  # between two steps of a progress bar
LEAST_BATCH = 64  # four groups of orders for each strip that is made


class PermutedProducts:
    """The sums under a numbered sequence of permutations, which must be asked for in order.

    Attributes
    ----------
    drawn : how many rows a permutation has to place.
    cost_ns : about how long one core takes over a permutation.
    batch : how many permutations to ask for at once.
    n_basis : the rank of the Nystrom kernels, or None if the kernels are exact.
    """

    def __init__(self, pair: CentredPair, expected_count: int) -> None:
        self.n, self.n_basis = pair.x.kernel.n, pair.n_basis
        self._observed = pair.product
        self._offset: float | None = None
        left, right, rows, self.drawn = _arrange(pair)
        job = routes.permutations(self.n, self.drawn, expected_count, pair.n_basis is not None)
        plan = routes.choose((left.kernel, right.kernel), job)
        self.n_basis = self.n_basis or plan.n_basis
        self._sums: Callable[[np.ndarray], np.ndarray]
        if plan.factors:
            f, g = map(np.asarray, plan.factors)
            self._sums = _FactorSums(f, g, rows, self.drawn)
            self.cost_ns = self.drawn * (3 + routes.PERMUTED_FEATURE_NS * f.shape[1] * g.shape[1])
        else:
            self._sums = _StripSums(left, right, rows, self.drawn)
            self.cost_ns = routes.PERMUTED_PAIR_NS * self.drawn**2 / 2 + 2 * self.drawn + self.n
        self.batch = max(LEAST_BATCH, ORDER_ENTRIES // self.drawn)
        if plan.factors or self.n**2 <= STRIP_ENTRIES:  # nothing is made anew for each batch
            self.batch = min(self.batch, max(LEAST_BATCH, int(BATCH_NS / self.cost_ns)))

    def __call__(self, seed: int | None, draws: range) -> np.ndarray:
        """The sums for some draws, counted from 0. With no seed, all permutations come in turn."""
        # The sums are short of a constant, which is found from order 0, the observed one.
        first = draws.start if self._offset is None else draws.start + 1
        assert self._offset is not None or not draws.start
        orders = permuted_sums.draw_orders(self.n, self.drawn, seed, first, draws.stop + 1 - first)
        sums = self._sums(orders)
        if self._offset is None:
            self._offset = sums[0]
        return sums[-len(draws) :] - self._offset + self._observed


class _Arrangement(NamedTuple):
    sparser: Centred
    other: Centred
    rows: np.ndarray  # in a canonical order
    drawn: int  # how many of them lead, as unlike the sparser side's common row


def _arrange(pair: CentredPair) -> _Arrangement:
    left, right = pair.x, pair.y
    masks = [minority(side.kernel) for side in (left, right)]
    counts = [left.kernel.n if mask is None else int(np.count_nonzero(mask)) for mask in masks]
    if counts[1] < counts[0]:
        left, right = right, left
        masks.reverse()
    keys = [row_keys(side.kernel.gram.rows) for side in (right, left)]
    rows = np.lexsort(keys if masks[0] is None else [*keys, ~masks[0]])
    return _Arrangement(left, right, rows, min(counts))


class _FactorSums:
    """For centred factors F and G with squared row norms d and e, the sum is a constant plus
    |F'G|^2 - d @ e * n / (n - 2)."""

    def __init__(self, left: np.ndarray, right: np.ndarray, rows: np.ndarray, drawn: int) -> None:
        n, common = len(rows), left[rows[-1]]
        self._left = _padded(left, rows[:drawn], permuted_sums.LEFT_UNIT)
        self._right = _padded(right, rows, permuted_sums.RIGHT_UNIT)
        self._left_own = np.einsum("ij,ij->i", self._left, self._left)
        self._right_own = np.einsum("ij,ij->i", self._right, self._right) * (n / (n - 2))
        if drawn < n:
            self._left[:, : len(common)] -= common
            self._left_own -= common @ common

    def __call__(self, orders: np.ndarray) -> np.ndarray:
        return permuted_sums.factor_sums(
            self._left, self._right, self._left_own, self._right_own, orders
        )


def _padded(factor: np.ndarray, rows: np.ndarray, unit: int) -> np.ndarray:
    rank = factor.shape[1]
    result = np.zeros((len(rows), math.ceil(rank / unit) * unit))
    for start in range(0, len(rows), 4096):  # no second copy of a large factor
        result[start : start + 4096, :rank] = factor[rows[start : start + 4096]]
    return result


class _StripSums:
    """Strips of rows of both matrices are made once for a whole batch of permutations."""

    def __init__(self, left: Centred, right: Centred, rows: np.ndarray, drawn: int) -> None:
        self._rows, self._drawn = rows, drawn
        self._left = _strip_maker(left, rows[: drawn + 1], centred=True)
        # Against a U-centred matrix, the other's centring adds nothing to the sum.
        self._right = _strip_maker(right, rows, centred=drawn < len(rows))
        self._kept: tuple[np.ndarray, np.ndarray] | None = None
        if len(rows) ** 2 <= STRIP_ENTRIES:
            self._kept = self._left_strip(rows[:drawn]), self._right(rows)

    def _left_strip(self, rows: np.ndarray) -> np.ndarray:
        if self._drawn == len(self._rows):
            return self._left(rows)
        # The last row and the last column are different common rows, to stay off the diagonal.
        strip = self._left(np.concatenate((rows, self._rows[-1:])))
        strip = strip[:, :-1] - strip[:, -1:]
        strip[:-1] -= strip[-1]
        return strip[:-1]

    def __call__(self, orders: np.ndarray) -> np.ndarray:
        sums, rows, n = np.zeros(len(orders)), self._rows, len(self._rows)
        if self._kept:
            permuted_sums.add_strip_sums(self._kept[0], 0, self._kept[1], 0, orders, sums)
            return sums
        # Each left strip costs all of the right matrix, so it gets the larger share of memory.
        tall, short = 2 * STRIP_ENTRIES // self._drawn, max(STRIP_ENTRIES // (2 * n), 1)
        for top in range(0, self._drawn, tall):
            left = self._left_strip(rows[top : min(top + tall, self._drawn)])
            for start in range(0, n, short):
                right = self._right(rows[start : start + short])
                permuted_sums.add_strip_sums(left, top, right, start, orders, sums)
        return sums


def _strip_maker(
    side: Centred, columns: np.ndarray, centred: bool
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from rows to their entries in these columns, but for those on the diagonal."""
    centring, gram, matrix = side.centring, side.kernel.gram, side.matrix
    if matrix is not None:
        return lambda rows: matrix.entries(rows, columns)
    assert centring is not None
    column_gram, column_centring = gram.take(columns), centring[columns]

    def strip(rows: np.ndarray) -> np.ndarray:
        entries = gram.take(rows).against(column_gram)
        if centred:
            entries -= column_centring
            entries -= centring[rows, None]
        return entries

    return strip
