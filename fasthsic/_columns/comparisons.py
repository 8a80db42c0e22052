"""NHSIC between columns and a growing list of kernels, by the full kernel or by small blocks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from fasthsic._columns.prepared import AsFactor, OnTiles, Prepared, from_panels, prepare
from fasthsic._columns.prepared import target_factor as target_factor
from fasthsic._columns.targets import Target
from fasthsic._gram import routes
from fasthsic._gram.bandwidths import standardise
from fasthsic._input.sources import Advance, Source
from fasthsic._input.tables import class_codes
from fasthsic._native.blocks.products import Blocks
from fasthsic._native.cells.as_target import column_coordinates, column_panels
from fasthsic._native.cells.products import PANEL_WIDTH, Targets
from fasthsic._native.reading.chunks import Chunk as Chunk
from fasthsic._native.reading.chunks import Quotas as Quotas
from fasthsic._native.reading.chunks import add_to_rows as add_to_rows
from fasthsic._stored import stored
from fasthsic._system.memory import require_memory

HEAD_PANELS = max(1, 4 // PANEL_WIDTH)  # four eigenvectors hold about 97% of a typical entry
ALL_PANELS = 2**30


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
    def add_target(self, target: Target, columns: int) -> None:
        """Add a kernel that so many columns will be compared with."""

    @abstractmethod
    def add_column(self, chunk: Chunk, column: int, tolerance: float) -> float:
        """Add a valid column, with NHSIC within `tolerance`; return its NHSIC with itself."""

    @abstractmethod
    def __call__(
        self,
        chunk: Chunk,
        columns: np.ndarray,
        tier: int | None = None,
        quotas: Quotas | None = None,
        norms: np.ndarray | None = None,
    ) -> np.ndarray:
        """NHSIC, or one tier of it, as (columns, kernels). An invalid column's row starts with NaN.

        Entries that `quotas` skips are left 0. `norms`, zeros at first and one for
        each column of the chunk, saves work on later calls.
        """

    def against(self, targets: Iterable[Target], columns: int = 1000) -> "Comparison":
        """The same estimator, with just these kernels, for so many columns."""
        comparison = self.emptied()
        for target in targets:
            comparison.add_target(target, columns)
        return comparison

    def stream(self, source: Source, advance: Advance = lambda count: None) -> np.ndarray:
        """NHSIC of every column, as (d, kernels), refusing invalid columns."""
        scores = np.concatenate(source.map(self, np.arange(source.d), advance=advance))
        if (invalid := np.isnan(scores[:, 0])).any():
            source.refuse(int(invalid.argmax()))
        return np.minimum(scores, 1, out=scores)


class KernelComparison(Comparison):
    """The full kernels or, with `n_basis`, their Nystrom approximations."""

    tiers = 2

    def __init__(self, n_basis: int = 0) -> None:
        self.n_basis, self.targets = n_basis, Targets()
        self._on_tiles: dict[int, OnTiles] = {}  # by their index among the targets

    def __len__(self) -> int:
        return len(self.targets)

    def emptied(self) -> "KernelComparison":
        return KernelComparison(self.n_basis)

    def add_target(self, target: Target, columns: int) -> None:
        self.add_prepared(prepare(target, columns, self.n_basis))

    def add_prepared(self, prepared: Prepared) -> None:
        if isinstance(prepared, OnTiles):
            self._on_tiles[len(self)] = prepared
        self.targets.append(prepared.for_core())

    def add_column(self, chunk: Chunk, column: int, tolerance: float) -> float:
        least_rows = routes.LEAST_ROWS_FOR_FEATURE_CELLS
        on_cells = not self.n_basis and routes.suits_cells(chunk.n, least_rows)
        numbers_a_row = 1 if on_cells else 16  # the usual rank of a column's factor
        count = len(self) + 1
        require_memory(8.0 * numbers_a_row * chunk.n * count, f"holding {count} features")
        if chunk.categorical[column] and (codes := class_codes(chunk.column(column))).any():
            self.add_prepared(prepare(Target("delta", codes), None))
        elif on_cells and (coordinates := column_coordinates(chunk, column))[1]:
            self.targets.append(coordinates)
        else:
            self.targets.append(column_panels(chunk, column, self.n_basis, tolerance))
        return 1.0

    def __call__(
        self,
        chunk: Chunk,
        columns: np.ndarray,
        tier: int | None = None,
        quotas: Quotas | None = None,
        norms: np.ndarray | None = None,
    ) -> np.ndarray:
        start, stop = HEAD_PANELS if tier == 1 else 0, HEAD_PANELS if tier == 0 else ALL_PANELS
        scores = self.targets.compare(chunk, columns, self.n_basis, start, stop, quotas, norms)
        for index, target in self._on_tiles.items():  # never a feature, so never asked for in part
            valid = ~np.isnan(scores[:, 0])
            scores[valid, index] = target.compare(chunk, columns[valid])
        return scores

    def __reduce__(self) -> tuple[object, ...]:
        # A worker's CPU may have another panel width, so factors travel as plain matrices.
        arrays = [from_panels(a) if _dimensions(a) == 3 else a for a in self.targets.arrays]
        return _rebuild_comparison, (self.n_basis, arrays), {"_on_tiles": self._on_tiles}


def _dimensions(target: object) -> int:
    return getattr(target, "ndim", 0)


def validator(n: int) -> KernelComparison:
    """A comparison that gives 0 for a valid column of n rows, and NaN for another."""
    return _rebuild_comparison(0, [np.empty((n, 0))])


@stored
def _rebuild_comparison(n_basis: int, arrays: list[np.ndarray]) -> KernelComparison:
    comparison = KernelComparison(n_basis)
    for array in arrays:
        comparison.targets.append(AsFactor(array).for_core() if _dimensions(array) == 2 else array)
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

    def add_target(self, target: Target, columns: int = 0) -> None:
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
        columns: np.ndarray,
        tier: int | None = None,
        quotas: Quotas | None = None,
        norms: np.ndarray | None = None,
    ) -> np.ndarray:
        scores = self.blocks.compare(chunk, columns, self.vectors, quotas)
        if quotas is None and (categorical := chunk.categorical[columns]).any():
            scores[categorical, :1] += validator(chunk.n)(chunk, columns[categorical])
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
