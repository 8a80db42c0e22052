"""NHSIC between columns and a growing list of kernels, by the full kernel or by small blocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from fasthsic._columns.targets import Target
from fasthsic._gram.bandwidths import standardise
from fasthsic._gram.kernel import distance_kernel
from fasthsic._gram.nystrom import cross_product, factorize
from fasthsic._gram.terms import pair_terms
from fasthsic._input.sources import Advance, Source
from fasthsic._input.tables import class_codes
from fasthsic._native.blocks.products import Blocks
from fasthsic._native.cells.as_target import column_coordinates, column_panels
from fasthsic._native.cells.products import PANEL_WIDTH, Targets
from fasthsic._native.reading.chunks import Chunk, Quotas
from fasthsic._native.reading.chunks import add_to_rows as add_to_rows
from fasthsic._stored import stored
from fasthsic._system.memory import memory_limit, require_memory

# A target loses eigenvalues with this much norm in all, which bounds the change in any relevance.
DROPPED_NORM = 6e-6
FACTOR_TOLERANCE = 1e-6
MOST_TO_DIAGONALISE = 1200  # beyond, dropping a few columns saves less than finding them costs
MOST_CLASSES_AS_PANELS = 9
HEAD_PANELS = max(1, 4 // PANEL_WIDTH)  # four eigenvectors hold about 97% of a typical entry
ALL_PANELS = 2**30
# From these lengths on, a column on its own grid is quicker than its factor. A selected feature
# holds out longer, since the head of its factor gives a cheap bound.
LEAST_GRID_ROWS = 5_000
LEAST_GRID_FEATURE_ROWS = 30_000


class Comparison(ABC):
    """Kernels to compare columns with.

    Each NHSIC is a sum of `tiers` non-negative parts, the first the largest and cheapest.
    """

    tiers = 1

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def emptied(self) -> "Comparison":
        """The same estimator, with no kernels yet."""

    @abstractmethod
    def add_target(self, target: Target) -> None: ...

    @abstractmethod
    def add_column(self, chunk: Chunk, column: int, tolerance: float) -> float:
        """Add a valid column, with NHSIC within `tolerance`; return its NHSIC with itself."""

    @abstractmethod
    def __call__(
        self,
        chunk: Chunk,
        places: np.ndarray,
        tier: int | None = None,
        quotas: Quotas | None = None,
        norms: np.ndarray | None = None,
    ) -> np.ndarray:
        """NHSIC, or one tier of it, as (places, kernels). An invalid column's row starts with NaN.

        Entries that `quotas` skips are left 0. `norms`, zeros at first and one for
        each column of the chunk, saves work on later calls.
        """

    def against(self, targets: Iterable[Target]) -> "Comparison":
        """The same estimator, with just these kernels."""
        comparison = self.emptied()
        for target in targets:
            comparison.add_target(target)
        return comparison

    def stream(self, source: Source, advance: Advance = lambda count: None) -> np.ndarray:
        """NHSIC of every column, as (d, kernels), refusing invalid columns."""
        scores = np.concatenate(source.map(self, np.arange(source.d), advance=advance))
        if (invalid := np.isnan(scores[:, 0])).any():
            source.refuse(int(invalid.argmax()))
        return np.minimum(scores, 1, out=scores)


def target_factor(target: Target, n_basis: int = 0) -> np.ndarray:
    """G, with its largest columns first, and GG' the centred, normalised kernel."""
    values, n = target.values, len(target.values)
    if target.kernel == "delta":
        values = (np.eye(values.max() + 1) / np.sqrt(np.bincount(values)))[values]
    if target.kernel == "gaussian":
        most = n_basis or memory_limit() // (32 * n)
        factor = factorize(distance_kernel("gaussian", values, 1.0), most, FACTOR_TOLERANCE)
        if not n_basis and factor.lost > FACTOR_TOLERANCE:
            raise MemoryError(
                f"the kernel of y needs a rank over {most:,}, which is the limit for "
                f"{memory_limit() / 1e9:.1f} GB; pass n_basis or block_size"
            )
        matrix = factor.matrix
    else:
        matrix = values - values.mean(axis=0)
    inner = cross_product(matrix, matrix)
    if len(inner) > MOST_TO_DIAGONALISE:
        return matrix / math.sqrt(np.linalg.norm(inner))
    eigenvalues, vectors = np.linalg.eigh(inner)
    norm = np.linalg.norm(eigenvalues)
    rank = np.count_nonzero(np.cumsum(eigenvalues**2) > (DROPPED_NORM * norm) ** 2)
    rank += -rank % 4  # the core works on four or more columns at once
    rank = min(rank, np.count_nonzero(eigenvalues > 1e-12 * norm))
    return matrix @ (vectors[:, ::-1][:, :rank] / math.sqrt(norm))


def _grid_target(values: np.ndarray) -> tuple[np.ndarray, float]:
    """One scaled column as coordinates, with empty stretches closed up, and its features' norm."""
    kernel = distance_kernel("gaussian", values, 1.0)
    cells, inverse = np.unique(np.floor(values[:, 0]), return_inverse=True)
    moves = np.cumsum(np.minimum(np.diff(cells, prepend=cells[0]), 8))  # 8 cells share no feature
    coordinates = moves[inverse] + (values[:, 0] - cells[inverse])
    # The features multiply out to sqrt(2 pi) times the kernel.
    return coordinates, math.sqrt(2 * math.pi * pair_terms(kernel, kernel).centred(0, 0))


def as_panels(factor: np.ndarray) -> np.ndarray:
    """A factor in the layout that the core reads."""
    panels = np.zeros((-(-factor.shape[1] // PANEL_WIDTH), len(factor), PANEL_WIDTH))
    for panel, start in zip(panels, range(0, factor.shape[1], PANEL_WIDTH), strict=True):
        part = factor[:, start : start + PANEL_WIDTH]
        panel[:, : part.shape[1]] = part
    return panels


class KernelComparison(Comparison):
    """The full kernels or, with `n_basis`, their Nystrom approximations."""

    tiers = 2

    def __init__(self, n_basis: int = 0) -> None:
        self.n_basis, self.targets = n_basis, Targets()

    def __len__(self) -> int:
        return len(self.targets)

    def emptied(self) -> "KernelComparison":
        return KernelComparison(self.n_basis)

    def add_target(self, target: Target) -> None:
        n, single = len(target.values), target.values[0].size == 1
        if target.kernel == "delta" and target.values.max() >= MOST_CLASSES_AS_PANELS:
            self.targets.append(target.values.astype(np.int32))
        elif target.kernel == "gaussian" and single and self._suits_grid(n, LEAST_GRID_ROWS):
            self.targets.append(_grid_target(target.values))
        else:
            self.targets.append(as_panels(target_factor(target, self.n_basis)))

    def add_column(self, chunk: Chunk, column: int, tolerance: float) -> float:
        require_memory(
            (8.0 if self._suits_grid(chunk.n, LEAST_GRID_FEATURE_ROWS) else 128.0)
            * chunk.n
            * (len(self) + 1),
            f"holding {len(self) + 1} features",
        )
        if chunk.categorical[column] and (codes := class_codes(chunk.column(column))).any():
            self.add_target(Target("delta", codes))
        elif (
            self._suits_grid(chunk.n, LEAST_GRID_FEATURE_ROWS)
            and (grid := column_coordinates(chunk, column))[1]
        ):
            self.targets.append(grid)
        else:
            self.targets.append(column_panels(chunk, column, self.n_basis, tolerance))
        return 1.0

    def _suits_grid(self, n: int, least: int) -> bool:
        return n >= least and not self.n_basis

    def __call__(
        self,
        chunk: Chunk,
        places: np.ndarray,
        tier: int | None = None,
        quotas: Quotas | None = None,
        norms: np.ndarray | None = None,
    ) -> np.ndarray:
        start, stop = HEAD_PANELS if tier == 1 else 0, HEAD_PANELS if tier == 0 else ALL_PANELS
        return self.targets.compare(chunk, places, self.n_basis, start, stop, quotas, norms)

    def __reduce__(self) -> tuple[object, ...]:
        # A worker's CPU may have another panel width, so factors travel as plain matrices.
        arrays = [
            a.transpose(1, 0, 2).reshape(a.shape[1], len(a) * PANEL_WIDTH)
            if _dimensions(a) == 3
            else a
            for a in self.targets.arrays
        ]
        return _rebuild_comparison, (self.n_basis, arrays)


def _dimensions(target: object) -> int:
    return getattr(target, "ndim", 0)


def validator(n: int) -> KernelComparison:
    """A comparison that gives 0 for a valid column of n rows, and NaN for another."""
    return _rebuild_comparison(0, [np.empty((n, 0))])


@stored
def _rebuild_comparison(n_basis: int, arrays: list[np.ndarray]) -> KernelComparison:
    comparison = KernelComparison(n_basis)
    for array in arrays:
        comparison.targets.append(as_panels(array) if _dimensions(array) == 2 else array)
    return comparison


@stored
class BlockComparison(Comparison):
    """The mean of NHSIC within blocks of rows, given as one (blocks, size) array for each size."""

    def __init__(self, groups: list[np.ndarray]) -> None:
        self.groups = groups
        self._bytes = sum(4.0 * (len(group) + 8) * group.shape[1] ** 2 for group in groups)
        require_memory(3 * self._bytes, f"a kernel in blocks of {groups[0].shape[1]:,} rows")
        self.blocks = Blocks(groups)
        self.vectors: list[np.ndarray] = []
        self._targets: list[Target] = []

    def __len__(self) -> int:
        return len(self.vectors)

    def emptied(self) -> "BlockComparison":
        return BlockComparison(self.groups)

    def add_target(self, target: Target) -> None:
        require_memory(self._bytes * (len(self) + 1), f"holding {len(self) + 1} features")
        rows = np.ascontiguousarray(target.values, np.float64).reshape(len(target.values), -1)
        if target.kernel == "linear":
            rows = rows / np.abs(rows).max()
        kernel = target.kernel
        self.vectors.append(self.blocks.target(rows, kernel == "delta", kernel == "linear"))
        self._targets.append(target)

    def add_column(self, chunk: Chunk, column: int, tolerance: float) -> float:
        values = chunk.column(column)[:, None]
        categorical = chunk.categorical[column]
        self.add_target(
            Target("delta", values) if categorical else Target("gaussian", standardise(values))
        )
        # Below 1 if the column is constant in some blocks.
        return float(self.blocks.compare(chunk, np.array([column]), self.vectors[-1:])[0, 0])

    def __call__(
        self,
        chunk: Chunk,
        places: np.ndarray,
        tier: int | None = None,
        quotas: Quotas | None = None,
        norms: np.ndarray | None = None,
    ) -> np.ndarray:
        scores = self.blocks.compare(chunk, places, self.vectors, quotas)
        if quotas is None and (categorical := chunk.categorical[places]).any():
            scores[categorical, :1] += validator(chunk.n)(chunk, places[categorical])
        return scores

    def __getstate__(self) -> tuple[list[np.ndarray], list[Target]]:
        # Smaller than the vectors, and the same for any SIMD width.
        return self.groups, self._targets

    def __setstate__(self, state: tuple[list[np.ndarray], list[Target]]) -> None:
        BlockComparison.__init__(self, state[0])
        for target in state[1]:
            self.add_target(target)


def random_blocks(n: int, size: int, rounds: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Each round shuffles all n rows into n // size blocks, whose sizes differ by at most 1."""
    count = n // size
    size, longer = divmod(n, count)
    orders = np.array([rng.permutation(n) for _ in range(rounds)])
    cut = longer * (size + 1)
    groups = [orders[:, cut:].reshape(-1, size), orders[:, :cut].reshape(-1, size + 1)]
    return [group for group in groups if len(group)]
