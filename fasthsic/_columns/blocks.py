"""The block estimator: NHSIC within small blocks of rows, averaged.

With K_b and L_b the centred kernels of block b, it is the mean over the blocks of
tr(K_b L_b) / (|K_b| |L_b|) (Climente-Gonzalez et al. 2019). Its cost is n times a block's size.
"""

from collections.abc import Sequence

import numpy as np

from fasthsic._columns.comparisons import Chunk, Comparison, Stopping, validator
from fasthsic._columns.targets import Target
from fasthsic._gram.bandwidths import standardise
from fasthsic._gram.scales import robust_scale
from fasthsic._native.blocks.products import Blocks
from fasthsic._native.runtime import max_threads
from fasthsic._stored import stored
from fasthsic._system.memory import require_memory

INDEX_COPIES = 3  # of each row in a block, while the blocks are drawn and laid out


def _needed_bytes(shapes: Sequence[tuple[int, ...]], n: int, kernels: int, threads: int) -> float:
    """For blocks of these (count, size): their rows, some stored kernels, and threads' scratch."""
    # A kernel has half of a block's row for each row in it.
    held = sum(count * size * (INDEX_COPIES + kernels * (size + 1) / 2) for count, size in shapes)
    return 8.0 * held + threads * Blocks.thread_bytes(shapes, n)


def require_memory_for_rounds(n: int, size: int, rounds: int, name: str) -> None:
    """Before blocks are drawn, refuse them if a target, a feature and one thread cannot fit."""
    require_memory(
        _needed_bytes([(n // size * rounds, size)], n, 2, 1),
        f"with {name}={rounds:,}, a kernel in blocks of {size:,} rows",
    )


def random_blocks(n: int, size: int, rounds: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Each round shuffles all n rows into n // size blocks, whose sizes differ by at most 1."""
    count = n // size
    size, longer = divmod(n, count)
    orders = np.array([rng.permutation(n) for _ in range(rounds)])
    cut = longer * (size + 1)
    groups = [orders[:, cut:].reshape(-1, size), orders[:, :cut].reshape(-1, size + 1)]
    return [group for group in groups if len(group)]


@stored
class BlockComparison(Comparison):
    """The mean of NHSIC within blocks of rows, given as one (blocks, size) array for each size."""

    def __init__(self, groups: list[np.ndarray]) -> None:
        self.groups, self.blocks, self.chances = groups, Blocks(groups), {}
        self.vectors: list[np.ndarray] = []
        self._targets: list[Target] = []

    def __len__(self) -> int:
        return len(self.vectors)

    def emptied(self) -> "BlockComparison":
        return BlockComparison(self.groups)

    def _append(self, target: Target, columns: int) -> None:
        n, count, threads = len(target.values), len(self) + 1, min(max_threads(), columns)
        require_memory(
            _needed_bytes([group.shape for group in self.groups], n, count, threads),
            f"holding {count} kernels in blocks of {self.groups[0].shape[1]:,} rows, on "
            f"{threads} threads,",
        )
        rows, kernel = np.ascontiguousarray(target.values, np.float64).reshape(n, -1), target.kernel
        if kernel == "linear":
            rows = rows / np.abs(rows).max()
        self.vectors.append(self.blocks.target(rows, kernel == "delta", kernel == "linear"))
        self._targets.append(target)

    def add_target(self, target: Target, columns: int) -> None:
        self._append(target, columns)
        self.chances[len(self) - 1] = self.blocks.chance(self.vectors[-1])

    def add_column(self, chunk: Chunk, column: int, tolerance: float) -> float:
        values = chunk.column(column)[:, None]
        if chunk.categorical[column]:
            self._append(Target("delta", values), chunk.d)
        else:
            scores = robust_scale(values).scores if chunk.robust else standardise(values)
            self._append(Target("gaussian", scores), chunk.d)
        # Below 1 if the column is constant in some blocks.
        return float(self.blocks.compare(chunk, np.array([column]), self.vectors[-1:])[0, 0])

    def __call__(
        self,
        chunk: Chunk,
        columns: np.ndarray,
        tier: int | None = None,
        stopping: Stopping | None = None,
        known: np.ndarray | None = None,
        facts: np.ndarray | None = None,
    ) -> np.ndarray:
        scores = self.blocks.compare(chunk, columns, self.vectors, stopping, facts)
        if stopping is None and (categorical := chunk.categorical[columns]).any():
            scores[categorical, :1] += validator(chunk.n)(chunk, columns[categorical])
        return scores

    def __getstate__(self) -> tuple[list[np.ndarray], list[Target], dict[int, float]]:
        # Smaller than the vectors, and the same for any SIMD width.
        return self.groups, self._targets, self.chances

    def __setstate__(self, state: tuple) -> None:
        groups, targets, *chances = state  # 0.1.0 stored none
        BlockComparison.__init__(self, groups)
        self.chances.update(*chances)
        for target in targets:
            self._append(target, 1)
