"""tr(KHLH) and its gradient in the rows of L's variable, from factors K = FF' and L = GG'.

With C = G'HF, the trace is |C|^2 and row i's gradient is 2 d_i' C (f_i - mean f), for the
derivative d_i of its features g_i. Both add up over G's features, so where heavy tails make C
large and nearly empty, it is taken in blocks that leave out F's features that no row reaches.
"""

import copy
from collections.abc import Iterator

import numpy as np

from fasthsic._native.factors import banded
from fasthsic._native.factors.banded import Banded
from fasthsic._native.factors.banded_products import BandPairs
from fasthsic._system.memory import require_memory

# A block is split while it has more entries than this, plus so many for each of its rows.
BLOCK_ENTRIES, ENTRIES_PER_ROW = 1 << 16, 3


class _Block:
    """The part of C for G's features `low` to `high`, from the sorted `rows` that reach them."""

    def __init__(self, f: Banded, g: Banded) -> None:
        self.f, self.g, self.low, self.high = f, g, 0, g.rank
        self.rows = banded.band_order(g, f)
        self.g_starts = np.asarray(g.start)[self.rows]
        self.f_places, self.f_means = np.asarray(f.start)[self.rows], np.asarray(f.means)
        self.unreached = 0.0  # the sum of squared means over F's features that are left out

    @property
    def height(self) -> int:
        return int(self.g_starts[-1] - self.g_starts[0]) + self.g.width

    def _part(self, rows: slice, low: int, high: int) -> "_Block":
        part, places = copy.copy(self), self.f_places[rows]
        part.rows, part.g_starts = self.rows[rows], self.g_starts[rows]
        part.low, part.high = low, high
        reached = np.zeros(len(self.f_means), bool)
        bands = np.flatnonzero(np.bincount(places))
        reached[bands[:, None] + np.arange(self.f.width)] = True
        part.f_places, part.f_means = (np.cumsum(reached) - 1)[places], self.f_means[reached]
        part.unreached += np.square(self.f_means[~reached]).sum()
        return part

    def parts(self) -> Iterator["_Block"]:
        """This block, or smaller ones with the same features of G between them."""
        span, width = self.high - self.low, self.g.width
        entries = self.height * len(self.f_means)
        if span < 2 * width or entries <= BLOCK_ENTRIES + ENTRIES_PER_ROW * len(self.rows):
            yield self
            return
        # A row whose band spans the cut goes in both parts, so cut where there are fewest.
        cuts = np.arange(self.low + span // 4, self.high - span // 4, 1 + span // 256)
        before = np.searchsorted(self.g_starts, cuts)
        behind = np.searchsorted(self.g_starts, cuts - width, side="right")
        best = np.argmin(before - behind)
        yield from self._part(slice(before[best]), self.low, cuts[best]).parts()
        yield from self._part(slice(behind[best], None), cuts[best], self.high).parts()

    def pairs(self) -> BandPairs:
        shape = self.height, len(self.f_means)
        require_memory(16.0 * shape[0] * shape[1], "the product of two factors")
        g_places = self.g_starts - self.g_starts[0]
        return BandPairs(self.f, self.g, self.rows, self.f_places, g_places, shape)


def product_ns(f: Banded, g: Banded) -> float:
    """About how long C itself takes, which counts where most rows have features of their own."""
    return min(3.0 * f.rank * g.rank, 1000.0 * (f.rank + g.rank))


def grid_gradient(f: Banded, g: Banded) -> tuple[float, np.ndarray]:
    """The trace and its (n,) gradient in y / sigma, where G is the grid factor of one column y."""
    trace, gradient = 0.0, np.zeros(f.n)
    for block in _Block(f, g).parts():
        pairs, first = block.pairs(), block.g_starts[0]
        sums = f.n * np.asarray(g.means)[first : first + block.height]
        cross = pairs.cross()
        cross -= np.outer(sums, block.f_means)
        for others in (slice(max(block.low - first, 0)), slice(block.high - first, None)):
            cross[others] = sums[others] = 0
        trace += np.vdot(cross, cross) + block.unreached * (sums @ sums)
        offsets = cross @ block.f_means - block.unreached * sums
        gradient[block.rows] += pairs.forms(cross, offsets, True)
    return float(trace), 2 * gradient


def dense_gradient(f: Banded, centred: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The trace and its gradient in y, for a factor of the centred Gaussian kernel of sigma 1.

    Row i's gradient is 2 sum_j W[i, j] (y_j - y_i), with W = HKH * L. As L's diagonal is 1,
    L[i, j] = g_i'g_j + u_i + u_j for u = (1 - |g|^2) / 2, and u_i + u_j is a difference of two
    products, (u_i + 1)(u_j + 1) / 2 - (u_i - 1)(u_j - 1) / 2: two more features, one negative.
    """
    n, rank = centred.shape
    features = np.empty((n, rank + 2))
    features[:, :rank] = centred
    u = (1 - np.einsum("ij,ij->i", centred, centred)) / 2
    features[:, rank:] = np.add.outer(u, [1, -1]) / np.sqrt(2)
    g = banded.dense(features)
    block = _Block(f, g)
    pairs, products = block.pairs(), np.empty((y.shape[1] + 1, n))
    for product, weights in zip(products, [*np.ascontiguousarray(y.T), np.ones(n)], strict=True):
        cross = pairs.cross(weights) - np.outer(weights @ features, block.f_means)
        cross[-1] *= -1
        product[block.rows] = pairs.forms(cross, cross @ block.f_means, False)  # W @ weights
    trace = np.vdot(cross[:rank], cross[:rank])
    return float(trace), 2 * (products[:-1].T - products[-1, :, None] * y)
