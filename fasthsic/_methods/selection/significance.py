"""Every column's test against one or more targets, in one pass over X."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fasthsic._columns.comparisons import Chunk
from fasthsic._columns.null_sums import ColumnSums
from fasthsic._columns.on_nodes import OnNodes, batches, places_of
from fasthsic._input.sources import CHUNK_BYTES, Source
from fasthsic._methods.selection.ladder import Ladder, Ladders
from fasthsic._methods.selection.one_scale import log_pvalues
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


class _Tests:
    """Some targets, ready for chunks of columns wherever they lie."""

    def __init__(self, ladders: Sequence[Ladder], level: float) -> None:
        self.ladders, self.level = Ladders(ladders), level
        self.bases = [target.base for target in ladders]
        # The first target's visit finds the columns' own sides, which then serve the others.
        later = [k for k, nulls in enumerate(self.bases) if k and nulls.factor is not None]
        runs = batches([[self.bases[k]] for k in later])
        self._batches = [(later[run], OnNodes([self.bases[k] for k in later[run]])) for run in runs]
        self._alone = sorted(set(range(1, len(ladders))) - set(later))

    def _base_sums(
        self, chunk: Chunk, columns: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray | slice, ColumnSums]]:
        """In pieces: a target's number, some places in `columns`, and their sums."""
        first = self.bases[0].sums(chunk, columns)
        yield 0, slice(None), first
        for number in self._alone:
            yield number, slice(None), self.bases[number].sums(chunk, columns)
        for numbers, batch in self._batches:
            few, sums = batch.on_values(chunk, columns, first)
            for number, own in zip(numbers, sums, strict=True):
                if few.any():
                    yield number, places_of(few), own
                if not few.all():
                    yield number, places_of(~few), self.bases[number].sums(chunk, columns[~few])

    def __call__(self, chunk: Chunk, columns: np.ndarray) -> Significance:
        shape = len(self.bases), len(columns)
        relevance, logs, sigma = np.zeros((3, *shape))
        (codes, sign), doubtful = np.zeros((2, *shape), np.int8), np.zeros(shape, bool)
        critical = []
        for number, places, sums in self._base_sums(chunk, columns):
            at, nulls = (number, places), self.bases[number]
            logs[at], codes[at], passing = log_pvalues(
                nulls, sums, chunk, columns[places], self.level
            )
            relevance[at], sigma[at] = sums.relevance, sums.sigma
            sign[at] = np.sign(sums.trend) * (np.abs(sums.trend) > LEAST_CORRELATION * nulls.n**0.5)
            doubtful[at] = sums.doubtful & (sums.side.squares > 0)
            critical.append(passing)
        self.ladders.join(chunk, columns, logs, codes)
        for number, target in enumerate(self.ladders.ladders):
            for alike, rows in _by_observed_rows(chunk, columns, np.flatnonzero(doubtful[number])):
                logs[number, alike] = 0
                if on_rows := target.on_rows(rows):
                    values = np.array([chunk.column(column)[rows] for column in columns[alike]]).T
                    whole = Chunk(values, chunk.categorical[columns[alike]])
                    alone = _Tests([on_rows], self.level)(whole, np.arange(len(alike)))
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
        parts = source.map(_Tests(ladders, level), np.arange(source.d), advance=advance)
    found = Significance._make(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True))
    if (invalid := np.isnan(found.relevance[0])).any():
        source.refuse(int(invalid.argmax()))
    return found
