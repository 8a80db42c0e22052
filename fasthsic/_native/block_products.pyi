from numpy import ndarray

from fasthsic._native.columns import Columns, Progress

class Blocks:
    length: int
    def __init__(self, groups: list[ndarray]) -> None: ...
    def target(self, rows: ndarray, classes: bool, linear: bool) -> ndarray: ...
    def compare(
        self,
        block: Columns,
        selection: ndarray,
        targets: list[ndarray],
        progress: Progress | None = None,
    ) -> ndarray: ...
