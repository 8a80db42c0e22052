"""The one resampling driver, with its rule for ties, its early stop and its budget of time.

Of B permutations, of which h reach the observed statistic, p = (h + 1) / (B + 1). The early stop is
that of Besag and Clifford (1991), Sequential Monte Carlo p-values.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from fasthsic._input.options import Seed, check_count, check_flag, check_rng
from fasthsic._nulls.distributions import Numbers, Resampled
from fasthsic._system.extras import progress_bar
from fasthsic._system.memory import require_memory

BUDGET_NS = 20e9  # of one core, for a test whose user did not ask for permutations
LEAST_RESAMPLES = 199  # whatever they cost: enough for a p-value of 0.005
LEAST_EXTREMES = 10  # at an early stop, which then knows the p-value to about a third
FIRST_BATCH_NS = 1e7  # little enough to waste on permutations past an early stop


class Resampling(NamedTuple):
    """How to resample. Given a `stop_level`, keep to the budget, and stop above that p-value."""

    n_resamples: int = 999
    seed: int = 0
    progress: bool = False
    stop_level: float | None = 0.05

    @classmethod
    def checked(
        cls, null: str, n_resamples: int, rng: Seed, progress: bool = False
    ) -> "Resampling":
        """From a test's arguments. Only permutations that were asked for are random by default."""
        count, asked = check_count(n_resamples, "n_resamples"), null == "permutation"
        if count > 1 << 20:  # the statistics, sorted and not, and their batches
            require_memory(24.0 * count, f"n_resamples={count:,}")
        fixed = rng is None and not asked
        seed = 0 if fixed else int.from_bytes(check_rng(rng).bytes(8), "little")
        return cls(count, seed, check_flag(progress, "progress"), None if asked else 0.05)


class Shuffles(Protocol):
    """Some tests under a numbered sequence of permutations."""

    @property
    def cost_ns(self) -> float:
        """About how long one core takes over one test under one permutation."""

    @property
    def batch(self) -> int:
        """The most permutations to ask for at once."""

    def count(
        self, tests: np.ndarray, least: np.ndarray, wanted: np.ndarray, draws: range
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each of `tests`, how many of `draws` reach `least`, and the draw after its last.

        A test ends as soon as it has counted `wanted`.
        """


def least_extreme(observed: Numbers, scale: Numbers, precision: float) -> Numbers:
    """The smallest statistic that counts as reaching the observed one.

    Equal statistics come out apart by up to `precision` times their own size and `scale`, the size
    of the terms that they were summed from.
    """
    return observed - precision * (np.abs(observed) + scale)


def count_extremes(
    shuffles: Shuffles, least: np.ndarray, resampling: Resampling
) -> tuple[np.ndarray, np.ndarray]:
    """For each test, the numerator and the denominator of its p-value.

    A test that stops at its h-th extreme draw, the l-th in all, has p = h / l (Besag and Clifford
    1991). In one that runs to the end, the observed order counts as one more draw.
    """
    total, enough = resampling.n_resamples, resampling.n_resamples + 1
    if resampling.stop_level is not None:
        total = min(total, max(LEAST_RESAMPLES, int(BUDGET_NS / shuffles.cost_ns)))
        enough = max(LEAST_EXTREMES, math.ceil(resampling.stop_level * (total + 1)))
    wanted, drawn = np.full(len(least), enough), np.zeros(len(least), np.intp)
    # At a p-value of a third, three times `enough` draws would end it.
    done, size = 0, enough + min(2 * enough + 10, int(FIRST_BATCH_NS / shuffles.cost_ns))
    with progress_bar(resampling.progress, total, "permutation") as advance:
        while done < total and len(going := np.flatnonzero(wanted)):
            draws = range(done, min(done + size, done + shuffles.batch, total))
            reached, drawn[going] = shuffles.count(going, least[going], wanted[going], draws)
            wanted[going] -= reached
            advance(len(draws))
            done, missing = draws.stop, int(wanted.max())
            size = int(1.2 * missing * done / (1 + enough - missing)) + 16  # by the rate so far
    observed = np.where(wanted > 0, 1, 0)
    return enough - wanted + observed, drawn + observed


class _Recording:
    """The `Shuffles` of one test, which keeps the statistics."""

    def __init__(self, statistics: Callable[[range], np.ndarray], cost_ns: float, batch: int):
        self._statistics, self.cost_ns, self.batch = statistics, cost_ns, batch
        self.kept: list[np.ndarray] = []

    def count(
        self, tests: np.ndarray, least: np.ndarray, wanted: np.ndarray, draws: range
    ) -> tuple[np.ndarray, np.ndarray]:
        self.kept.append(self._statistics(draws))
        hits = np.flatnonzero(self.kept[-1] >= least[0])[: wanted[0]]
        stop = draws.start + hits[-1] + 1 if len(hits) == wanted[0] else draws.stop
        return np.array([len(hits)]), np.array([stop])


def resample(
    statistics: Callable[[range], np.ndarray],
    cost_ns: float,
    batch: int,
    observed: float,
    least: float,
    resampling: Resampling,
) -> Resampled:
    """The null of one test, from a function that gives the statistics of a range of draws."""
    recording = _Recording(statistics, cost_ns, batch)
    (denominator,) = count_extremes(recording, np.array([least]), resampling)[1]
    kept = np.concatenate(recording.kept)[: denominator - 1]
    kept[np.abs(kept - observed) <= observed - least] = observed
    return Resampled(kept)
