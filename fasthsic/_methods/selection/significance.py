"""Every column's test against one or more targets, in one pass over X."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fasthsic._columns.comparisons import Chunk
from fasthsic._columns.null_sums import ColumnSums
from fasthsic._columns.on_nodes import OnNodes, batches, places_of
from fasthsic._columns.on_waves import others_than
from fasthsic._input.sources import CHUNK_BYTES, Source
from fasthsic._methods.selection.ladder import Ladder, Ladders
from fasthsic._methods.selection.one_scale import bulk_log_pvalues, log_pvalues
from fasthsic._system.extras import progress_bar

LEAST_CORRELATION = 1e-6  # a smaller one is the rounding of no trend at all


class Significance(NamedTuple):
    """Arrays are (targets, columns), but for the last."""

    relevance: np.ndarray
    log_pvalue: np.ndarray
    null: np.ndarray  # the codes of `choice`
    sigma: np.ndarray
    sign: np.ndarray
    # Only for the columns that pass a level: about how far above its mean a relevance must be.
    critical: np.ndarray


class _Piece(NamedTuple):
    """Some columns against one target."""

    number: int
    places: np.ndarray | slice
    sums: ColumnSums
    log_pvalue: np.ndarray | None = None  # from Pearson III, if that is known to suffice


class _Tests:
    """Some targets, ready for chunks of so many columns in all, wherever they lie."""

    def __init__(self, ladders: Sequence[Ladder], level: float, columns: int) -> None:
        self.ladders, self.level = Ladders(ladders), level
        self.bases = [target.base for target in ladders]
        self._waves = [nulls.on_waves(columns) for nulls in self.bases]
        # The first target's visit finds the columns' own sides, which then serve the others.
        later = [k for k, nulls in enumerate(self.bases) if k and nulls.factor is not None]
        runs = batches([[self.bases[k]] for k in later])
        self._batches = [(later[run], OnNodes([self.bases[k] for k in later[run]])) for run in runs]
        self._alone = sorted(set(range(bool(later), len(ladders))) - set(later))

    def _pieces(
        self, number: int, chunk: Chunk, columns: np.ndarray, at: np.ndarray
    ) -> Iterator[_Piece]:
        """For the columns `at` some places. Waves settle those in the bulk of their nulls."""
        nulls, waves = self.bases[number], self._waves[number]
        if not (first := waves and nulls.first_sums(waves, chunk, columns[at])):
            yield _Piece(number, at, nulls.sums(chunk, columns[at]))
            return
        places, sums = first
        logs = bulk_log_pvalues(sums, self.level)
        yield _Piece(number, at[places], sums, logs)
        unsettled = np.isnan(logs)
        if len(rest := others_than(places[~unsettled], len(at))):
            again = nulls.sums(chunk, columns[at[rest]])
            # The statistic stays that of `hsic_lasso`, to the bit.
            again.relevance[rest.searchsorted(places[unsettled])] = sums.relevance[unsettled]
            yield _Piece(number, at[rest], again)

    def _base_sums(self, chunk: Chunk, columns: np.ndarray) -> Iterator[_Piece]:
        """Each column against each target. A later piece overrules an earlier one."""
        every = np.arange(len(columns))
        for number in self._alone:
            yield from self._pieces(number, chunk, columns, every)
        if not self._batches:
            return
        first = self.bases[0].sums(chunk, columns)
        yield _Piece(0, slice(None), first)
        for numbers, batch in self._batches:
            few, sums = batch.on_values(chunk, columns, first)
            for number, own in zip(numbers, sums, strict=True):
                if few.any():
                    yield _Piece(number, places_of(few), own)
                if not few.all():
                    yield from self._pieces(number, chunk, columns, every[~few])

    def __call__(self, chunk: Chunk, columns: np.ndarray) -> Significance:
        shape = len(self.bases), len(columns)
        relevance, logs, sigma = np.zeros((3, *shape))
        (codes, sign), doubtful = np.zeros((2, *shape), np.int8), np.zeros(shape, bool)
        critical = [np.empty(0)]
        for number, places, sums, bulk in self._base_sums(chunk, columns):
            at, nulls = (number, places), self.bases[number]
            if bulk is None:
                found = log_pvalues(nulls, sums, chunk, columns[places], self.level)
                logs[at], codes[at] = found[:2]
                critical.append(found[2])
            else:
                logs[at] = bulk
            relevance[at], sigma[at] = sums.relevance, sums.sigma
            sign[at] = np.sign(sums.trend) * (np.abs(sums.trend) > LEAST_CORRELATION * nulls.n**0.5)
            doubtful[at] = sums.doubtful & (sums.side.squares > 0)
        self.ladders.join(chunk, columns, logs, codes)
        for number, target in enumerate(self.ladders.ladders):
            for alike, rows in _by_observed_rows(chunk, columns, np.flatnonzero(doubtful[number])):
                logs[number, alike] = 0
                if on_rows := target.on_rows(rows):
                    values = np.array([chunk.column(column)[rows] for column in columns[alike]]).T
                    whole = Chunk(values, chunk.categorical[columns[alike]])
                    alone = _Tests([on_rows], self.level, 0)(whole, np.arange(len(alike)))
                    logs[number, alike], codes[number, alike] = alone.log_pvalue[0], alone.null[0]
                    critical.append(alone.critical * len(rows) / chunk.n)
        return Significance(relevance, logs, codes, sigma, sign, np.concatenate(critical))


def _by_observed_rows(
    chunk: Chunk, columns: np.ndarray, chosen: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some places in `columns`, in batches that have the same gaps; and their observed rows."""
    places = defaultdict(list)
    for place in chosen:
        places[np.packbits(~np.isnan(chunk.column(columns[place]))).tobytes()].append(place)
    for bits, alike in places.items():
        rows = np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8)))
        most = max(1, CHUNK_BYTES // (8 * len(rows)))
        for start in range(0, len(alike), most):
            yield np.array(alike[start : start + most]), rows


def significance_of(
    source: Source, ladders: Sequence[Ladder], progress: bool, level: float = 0.0
) -> Significance:
    """Test every column where it lies, refusing invalid ones."""
    with progress_bar(progress, source.d, "feature") as advance:
        tests = _Tests(ladders, level, source.d)
        parts = source.map(tests, np.arange(source.d), advance=advance)
    found = Significance._make(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True))
    if (invalid := np.isnan(found.relevance[0])).any():
        source.refuse(int(invalid.argmax()))
    return found
