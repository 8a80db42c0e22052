"""A few columns of X in memory, for work that meets them many times."""

from collections.abc import Sequence

import numpy as np

from fasthsic._input.sources import Source
from fasthsic._native.reading.chunks import Chunk


class HeldSource(Source):
    """Some columns of another source, fetched once. They are one chunk, which is read in place."""

    def __init__(self, source: Source, columns: np.ndarray) -> None:
        self.chunk = source.fetch(columns)
        super().__init__(np.broadcast_to(0.0, (source.n, len(columns))), source.name)
        self.options = source.options._replace(rows=None)

    def boundaries(self) -> Sequence[int]:
        return [0, self.d]

    def read(self, span: slice) -> Chunk:
        return self.chunk
