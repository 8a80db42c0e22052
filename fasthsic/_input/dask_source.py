"""The columns of a Dask array. Functions go to the workers, and only their results come back."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fasthsic._input.chunks import ReadOptions, as_chunk
from fasthsic._input.dask_tasks import compute
from fasthsic._input.sources import (
    CHUNK_BYTES,
    CHUNK_COLUMNS,
    Advance,
    ChunkFunction,
    Result,
    Source,
    take_dense,
)
from fasthsic._native.reading.chunks import Chunk
from fasthsic._system.threads import serial_blas, thread_limit

if TYPE_CHECKING:
    from dask.array import Array
    from scipy.sparse import sparray

WORKING_SHARE = 0.004  # of the columns, so that little of the data travels


def _apply(
    function: ChunkFunction[Result],
    options: ReadOptions,
    part: "np.ndarray | sparray",
    categorical: np.ndarray,
    *arguments: np.ndarray,
) -> Result:
    # The scheduler already runs a task on each of its threads.
    with thread_limit(1), serial_blas:
        return function(as_chunk(part, categorical, options), *arguments)


class DaskSource(Source):
    """Each chunk is read where Dask runs its task."""

    cheap_fetches = 0
    is_remote = True

    def __init__(self, data: "Array", name: str) -> None:
        super().__init__(data, name)
        # A column's kernel needs all of its rows. Narrow chunks are kept, and wide ones split.
        most = int(np.clip(2 * CHUNK_BYTES // self.column_bytes, 1, 4 * CHUNK_COLUMNS))
        widths = [
            min(most, width - start) for width in data.chunks[1] for start in range(0, width, most)
        ]
        self._boundaries = np.cumsum([0, *widths]).tolist()
        self._chunks = data.rechunk(((self.n,), tuple(widths))).to_delayed()[0]
        self._held: dict[int, np.ndarray] = {}

    @property
    def working_capacity(self) -> int:
        return min(super().working_capacity, int(WORKING_SHARE * self.d))

    def boundaries(self) -> Sequence[int]:
        return self._boundaries

    def map(
        self,
        function: ChunkFunction[Result],
        columns: np.ndarray,
        *extras: np.ndarray,
        advance: Advance = lambda count: None,
    ) -> list[Result]:
        calls, sizes = [], []
        for number, span, part in self.chunks_of(columns):
            shares = [columns[part] - span.start, *(extra[part] for extra in extras)]
            calls.append((self._chunks[number], self.categorical[span], *shares))
            sizes.append(part.stop - part.start)
        apply = partial(_apply, function, self.options)
        return compute(apply, calls, self.data, lambda index: advance(sizes[index]))

    def fetch(self, columns: np.ndarray) -> Chunk:
        listed = columns.tolist()
        new = np.array(sorted(set(listed) - self._held.keys()), np.intp)
        calls = [
            (self._chunks[number], new[part] - span.start, self.categorical[span])
            for number, span, part in self.chunks_of(new)
        ]
        parts = compute(partial(take_dense, options=self.options), calls, self.data)
        self._held.update(zip(new.tolist(), (c for part in parts for c in part.T), strict=True))
        self._held = {column: self._held[column] for column in listed}
        return self.options.chunk(np.array(list(self._held.values())).T, self.categorical[columns])
