"""NHSIC between columns and a growing list of kernels, and its estimator on the full kernels.

NHSIC is tr(KHLH) / (|HKH| |HLH|), for the centring matrix H. For a target it is a column's
relevance, and for a selected feature its redundancy (Yamada et al. 2014).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from fasthsic._columns.fourier import FourierPass, fourier_pass
from fasthsic._columns.prepared import (
    AsFactor,
    OnTiles,
    Prepared,
    category_codes,
    from_panels,
    prepare,
)
from fasthsic._columns.targets import Target
from fasthsic._gram import routes
from fasthsic._input.sources import Advance, Source
from fasthsic._native.cells.as_target import column_coordinates, column_panels
from fasthsic._native.cells.products import Targets
from fasthsic._native.lars.knot import CLEARANCE as CLEARANCE
from fasthsic._native.lars.knot import Knot as Knot
from fasthsic._native.reading.chunks import FACTS as FACTS
from fasthsic._native.reading.chunks import Chunk as Chunk
from fasthsic._native.reading.stopping import Stopping as Stopping
from fasthsic._native.reading.stopping import add_to_rows as add_to_rows
from fasthsic._stored import stored
from fasthsic._system.memory import require_memory

NUMERIC_TRACE = 1.56  # of a normal column's normalised kernel; k categories have sqrt(k - 1)
NO_FACTS = np.empty(0, FACTS)


def excess_trace(category_trace: np.ndarray) -> np.ndarray:
    """How far the trace of a categorical column's kernel passes a numeric column's.

    When rows are shuffled, NHSIC has the mean tr(K) tr(L) / (n - 1). The part that is due to this
    excess is taken from a relevance, or noise with many categories would beat real features.
    """
    return np.maximum(category_trace - NUMERIC_TRACE, 0)


class Scores(NamedTuple):
    nhsic: np.ndarray  # (columns, kernels); with a target it is the relevance, and may be negative
    sigma: np.ndarray  # (columns,)
    facts: np.ndarray = NO_FACTS  # (columns,): to be `known` in later comparisons


Scorer = Callable[[Chunk, np.ndarray], Scores]


def stream(score: Scorer, source: Source, advance: Advance) -> Scores:
    """Of every column, refusing invalid ones."""
    parts = source.map(score, np.arange(source.d), advance=advance)
    scores = Scores._make(map(np.concatenate, zip(*parts, strict=True)))
    source.refuse_any(np.isnan(scores.nhsic[:, 0]))
    return scores


class Comparison(ABC):
    """Kernels to compare columns with.

    Each NHSIC is a sum of `tiers` non-negative parts, the first the largest and the cheapest.

    Attributes
    ----------
    chances : for each target, by its index among the kernels, tr(L) / (n - 1).
    """

    tiers = 1
    chances: dict[int, float]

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
        stopping: Stopping | None = None,
        known: np.ndarray | None = None,
        facts: np.ndarray | None = None,
    ) -> np.ndarray:
        """NHSIC, or one tier of it, as (columns, kernels). An invalid column's row starts with NaN.

        Entries that `stopping` skips are left 0. `known` and `facts` are as in `Targets.compare`.
        """

    def against(self, targets: Iterable[Target], columns: int) -> "Comparison":
        """The same estimator, with just these kernels, for so many columns."""
        comparison = self.emptied()
        for target in targets:
            comparison.add_target(target, columns)
        return comparison

    def _quick_whole(self, chunk: Chunk, columns: np.ndarray, facts: np.ndarray) -> np.ndarray:
        """NHSIC, in float32 where that is quicker and within 1e-5."""
        return self(chunk, columns, facts=facts)

    def score(self, chunk: Chunk, columns: np.ndarray, with_facts: bool = True) -> Scores:
        """Whole NHSIC, but with targets less what categories have by chance alone."""
        facts = np.zeros(len(columns), FACTS)
        nhsic = np.minimum(self._quick_whole(chunk, columns, facts), 1)
        if chunk.robust:  # else the published relevance is wanted
            for index, chance in self.chances.items():
                nhsic[:, index] -= chance * excess_trace(facts["trace"])
        return Scores(nhsic, facts["sigma"].copy(), facts if with_facts else NO_FACTS)

    def stream(self, source: Source, advance: Advance = lambda count: None) -> Scores:
        return stream(partial(self.score, with_facts=not source.is_remote), source, advance)


class KernelComparison(Comparison):
    """The full kernels or, with `n_basis`, their Nystrom approximations."""

    tiers = 2
    _fourier: FourierPass | None = None  # the first kernel, for as long as it is the only one

    def __init__(self, n_basis: int = 0) -> None:
        self.n_basis, self.targets, self.chances = n_basis, Targets(), {}
        self._on_tiles: dict[int, OnTiles] = {}  # by their index among the targets

    def __len__(self) -> int:
        return len(self.targets)

    def emptied(self) -> "KernelComparison":
        return KernelComparison(self.n_basis)

    def add_target(self, target: Target, columns: int) -> None:
        prepared = prepare(target, columns, self.n_basis)
        self.chances[len(self)] = prepared.diagonal().sum() / (len(target.values) - 1)
        self.add_prepared(prepared)
        if len(self) == 1 and not self.n_basis:
            self._fourier = fourier_pass(target, prepared, columns)

    def add_prepared(self, prepared: Prepared) -> None:
        if isinstance(prepared, OnTiles):
            self._on_tiles[len(self)] = prepared
        self.targets.append(prepared.for_core())
        self._fourier = None

    def add_column(self, chunk: Chunk, column: int, tolerance: float) -> float:
        least_rows = routes.LEAST_ROWS_FOR_FEATURE_CELLS
        on_cells = not self.n_basis and routes.suits_cells(chunk.n, least_rows)
        on_cells = on_cells and not chunk.count_missing(np.array([column]))[0]
        # With four leading features, and for a factor of usual rank.
        count, numbers_a_row = len(self) + 1, 3 if on_cells else 18
        require_memory(8.0 * numbers_a_row * chunk.n * count, f"holding {count} features")
        if chunk.categorical[column] and (codes := category_codes(chunk, column)).max() > 0:
            self.add_prepared(prepare(Target("delta", codes), None))
        elif on_cells and (coordinates := column_coordinates(chunk, column))[1]:
            self.targets.append(coordinates)
        else:
            panels = column_panels(chunk, column, self.n_basis, tolerance, self.targets.pool)
            self.targets.append(panels)
        self._fourier = None
        return 1.0

    def __call__(
        self,
        chunk: Chunk,
        columns: np.ndarray,
        tier: int | None = None,
        stopping: Stopping | None = None,
        known: np.ndarray | None = None,
        facts: np.ndarray | None = None,
    ) -> np.ndarray:
        scores = self.targets.compare(chunk, columns, self.n_basis, tier, stopping, known, facts)
        for index, target in self._on_tiles.items():  # never a feature, so never asked for in part
            valid = ~np.isnan(scores[:, 0])
            scores[valid, index] = target.compare(chunk, columns[valid])
        return scores

    def _quick_whole(self, chunk: Chunk, columns: np.ndarray, facts: np.ndarray) -> np.ndarray:
        if not (sums := self._fourier and self._fourier.sums(chunk, columns)):
            return self(chunk, columns, facts=facts)
        scores, rest = np.empty((len(columns), 1)), np.delete(np.arange(len(columns)), sums.places)
        of_rest = np.zeros(len(rest), FACTS)
        scores[sums.places, 0] = sums.relevance
        scores[rest] = self.targets.compare(chunk, columns[rest], 0, facts=of_rest)
        facts[rest], facts["sigma"][sums.places] = of_rest, sums.sigma
        facts["approximate_norm"][sums.places] = sums.norm
        return scores

    def __reduce__(self) -> tuple[object, ...]:
        # A worker's CPU may have another panel width, so factors travel as plain matrices.
        arrays = [from_panels(a) if _dimensions(a) == 3 else a for a in self.targets.arrays]
        state = {"_on_tiles": self._on_tiles, "_fourier": self._fourier, "chances": self.chances}
        return _rebuild_comparison, (self.n_basis, arrays), state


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
