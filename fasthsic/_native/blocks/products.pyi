from collections.abc import Iterable

from numpy import ndarray

from fasthsic._native.reading.chunks import Chunk
from fasthsic._native.reading.stopping import Stopping

class Blocks:
    def __init__(self, groups: list[ndarray]) -> None: ...
    @property
    def length(self) -> int: ...
    @staticmethod
    def thread_bytes(shapes: Iterable[tuple[int, ...]], n: int) -> int: ...
    def target(self, rows: ndarray, classes: bool, linear: bool) -> ndarray: ...
    def chance(self, target: ndarray) -> float: ...
    def compare(
        self,
        chunk: Chunk,
        selection: ndarray,
        targets: list[ndarray],
        stopping: Stopping | None = None,
        facts: ndarray | None = None,
    ) -> ndarray: ...
