"""The columns of a Dask array. Functions go to the workers, and only their results come back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fasthsic._input.chunks import ReadOptions, as_chunk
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
from fasthsic._system.extras import is_instance, require
from fasthsic._system.threads import serial_blas, thread_limit

if TYPE_CHECKING:
    from dask.array import Array
    from dask.delayed import Delayed
    from scipy.sparse import sparray

WORKING_SHARE = 0.004  # of the columns, so that little of the data travels


def _apply(
    function: ChunkFunction[Result],
    part: "np.ndarray | sparray",
    categorical: np.ndarray,
    options: ReadOptions,
    *arguments: np.ndarray,
) -> Result:
    # The scheduler already runs a task on each of its threads.
    with thread_limit(1), serial_blas:
        return function(as_chunk(part, categorical, options), *arguments)


def _shared(value: object) -> "Delayed":
    """Under one key, so that it travels once to each worker."""
    return require("dask", "dask").delayed([value], traverse=False)[0]


class DaskSource(Source):
    """Runs on the active `distributed.Client`, or on Dask's local scheduler without one."""

    cheap_fetches = 0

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
        delayed = require("dask", "dask").delayed
        shared, options = _shared(function), _shared(self.options)
        tasks, sizes = [], []
        for number, span, part in self.chunks_of(columns):
            shares = [columns[part] - span.start, *(extra[part] for extra in extras)]
            chunk, categorical = self._chunks[number], self.categorical[span]
            tasks.append(delayed(_apply)(shared, chunk, categorical, options, *shares))
            sizes.append(part.stop - part.start)
        return _compute(tasks, sizes, advance)

    def fetch(self, columns: np.ndarray) -> Chunk:
        delayed, listed = require("dask", "dask").delayed, columns.tolist()
        new = np.array(sorted(set(listed) - self._held.keys()), np.intp)
        options = _shared(self.options)
        tasks = [
            delayed(take_dense)(
                self._chunks[number], new[part] - span.start, self.categorical[span], options
            )
            for number, span, part in self.chunks_of(new)
        ]
        parts = _compute(tasks, [0] * len(tasks), lambda count: None)
        self._held.update(zip(new.tolist(), (c for part in parts for c in part.T), strict=True))
        self._held = {column: self._held[column] for column in listed}
        return self.options.chunk(np.array(list(self._held.values())).T, self.categorical[columns])


def _compute(tasks: list["Delayed"], sizes: list[int], advance: Advance) -> list[Any]:
    """Run delayed tasks, and call `advance` with each one's size as it ends."""
    import dask
    from dask.callbacks import Callback

    size_of = {task.key: size for task, size in zip(tasks, sizes, strict=True)}
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    if not is_instance(client, "distributed", "Client"):
        report = Callback(posttask=lambda key, *_: advance(size_of.get(key, 0)))
        return list(dask.compute(*tasks, callbacks=[report._callback]))
    from distributed import as_completed

    futures, results = client.compute(tasks), {}
    try:
        for future in as_completed(futures):
            results[future.key] = future.result()
            advance(size_of.get(future.key, 0))
    finally:
        client.cancel(futures)
    return [results[future.key] for future in futures]
