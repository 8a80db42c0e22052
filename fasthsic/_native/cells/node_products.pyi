from collections.abc import Sequence

from numpy import ndarray

from fasthsic._native.cells.observed import Strata
from fasthsic._native.reading.chunks import Chunk

LINE: int

class NodeTargets:
    def __init__(
        self, lines: ndarray, starts: ndarray, marked: ndarray, strata: Sequence[Strata]
    ) -> None: ...
    def on_ladder(
        self, chunk: Chunk, selection: ndarray, rungs: ndarray
    ) -> tuple[ndarray, ndarray, ndarray]: ...
    def on_values(self, chunk: Chunk, selection: ndarray) -> tuple[ndarray, ndarray, ndarray]: ...
