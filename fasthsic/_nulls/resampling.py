"""The permutation null: all permutations where they are few, and otherwise random ones."""

import math
from typing import Any, NamedTuple

import numpy as np

from fasthsic._gram.centred_pair import CentredPair
from fasthsic._gram.permutations import PermutedProducts
from fasthsic._input.options import check_rng
from fasthsic._nulls.moments import null_deviation
from fasthsic._nulls.tails import TIE_SLACK
from fasthsic._system.extras import progress_bar
from fasthsic._system.memory import require_memory

ALWAYS_ENUMERATED = math.factorial(7)
# Stopping early changes no p-value below this level.
EARLY_STOP_LEVEL = 0.05
LEAST_EARLY_STOP_COUNT = 50
FIRST_BATCH = 160
AUTOMATIC_BUDGET_NS = 20e9


class Permuted(NamedTuple):
    products: np.ndarray  # sum(A * B) under each permutation but the observed one
    exact: bool  # whether these are all that there are
    n_basis: int | None


def draw_seed(rng: Any) -> int:
    """64 bits from a seed, a NumPy generator, or the system if `rng` is None."""
    return int.from_bytes(check_rng(rng).bytes(8), "little")


def permute(
    pair: CentredPair, n_resamples: int, seed: int, progress: bool, automatic: bool
) -> Permuted:
    """Run `n_resamples` permutations, or all of them if there are no more than that.

    An automatic run enumerates up to 7! of them, keeps to a budget of work, and stops once the
    p-value is surely large (Besag and Clifford 1991).
    """
    require_memory(24.0 * n_resamples, f"n_resamples={n_resamples:,}")
    products = PermutedProducts(pair, n_resamples)
    count = math.perm(products.n, min(products.drawn, 20))
    exact = count <= max(n_resamples + 1, ALWAYS_ENUMERATED * automatic)
    enough = math.inf
    if not exact:
        count = n_resamples + 1
        if automatic:
            count = min(count, max(200, int(AUTOMATIC_BUDGET_NS / products.cost_ns)))
            enough = max(LEAST_EARLY_STOP_COUNT, math.ceil(EARLY_STOP_LEVEL * count))
    slack = TIE_SLACK * null_deviation(products.n, pair.x.powers, pair.y.powers)
    sums, done, reached = np.empty(count), 0, 0
    with progress_bar(progress, count - 1, "permutation") as advance:
        while done < count and reached <= enough:
            size = min(products.batch, count - done)
            if enough < math.inf:  # a little over what the rate so far would need
                size = min(
                    size, int(1.2 * enough * done / reached) - done + 16 if done else FIRST_BATCH
                )
            batch = sums[done : done + size]
            batch[:] = products(None if exact else seed, done, size)
            reached += int(np.count_nonzero(batch >= sums[0] - slack))
            advance(size - (done == 0))
            done += size
    excess = sums[1:done] - sums[0]
    excess[np.abs(excess) <= slack] = 0
    if reached > enough:  # the p-value is `enough` over the permutations that it took to get there
        excess = excess[: np.flatnonzero(excess >= 0)[int(enough) - 1]]
    return Permuted(excess + pair.product, exact, products.n_basis)
