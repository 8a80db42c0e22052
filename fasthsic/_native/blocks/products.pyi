from numpy import ndarray

from fasthsic._native.reading.chunks import Chunk, Quotas

class Blocks:
    length: int
    def __init__(self, groups: list[ndarray]) -> None: ...
    def target(self, rows: ndarray, classes: bool, linear: bool) -> ndarray: ...
    def compare(
        self,
        chunk: Chunk,
        selection: ndarray,
        targets: list[ndarray],
        quotas: Quotas | None = None,
    ) -> ndarray: ...
