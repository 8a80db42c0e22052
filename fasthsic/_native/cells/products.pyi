from typing import Any

from numpy import ndarray

from fasthsic._native.cells.pool import Pool
from fasthsic._native.reading.chunks import Chunk
from fasthsic._native.reading.stopping import Stopping

PANEL_WIDTH: int

class Targets:
    arrays: list[Any]
    pool: Pool
    def __len__(self) -> int: ...
    def append(self, array: ndarray | tuple[ndarray, float]) -> None: ...
    def compare(
        self,
        chunk: Chunk,
        selection: ndarray,
        n_basis: int,
        tier: int | None = None,
        stopping: Stopping | None = None,
        known: ndarray | None = None,
        facts: ndarray | None = None,
    ) -> ndarray: ...
