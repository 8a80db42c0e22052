from numpy import ndarray

from fasthsic._native.cells.observed import Strata
from fasthsic._native.cells.products import Targets
from fasthsic._native.reading.chunks import Chunk

class NullTarget:
    def __init__(
        self,
        parts: Targets,
        weights: ndarray,
        diagonal: ndarray,
        strata: Strata | None = None,
    ) -> None: ...
    def sums(
        self, chunk: Chunk, selection: ndarray, marked: int, trend: ndarray | None = None
    ) -> ndarray: ...
    def enumerate(
        self,
        chunk: Chunk,
        selection: ndarray,
        least: ndarray,
        marked: int,
        log_factorials: ndarray,
    ) -> ndarray: ...
    def resample(
        self,
        chunk: Chunk,
        selection: ndarray,
        least: ndarray,
        wanted: ndarray,
        orders: ndarray,
        draws: range,
    ) -> ndarray: ...
