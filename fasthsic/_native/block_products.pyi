from numpy import ndarray

from fasthsic._native.columns import Columns

class Blocks:
    length: int
    def __init__(self, groups: list[ndarray]) -> None: ...
    def target(self, rows: ndarray, classes: bool, linear: bool) -> ndarray: ...
    def compare(
        self,
        block: Columns,
        selection: ndarray,
        targets: list[ndarray],
        first_target: ndarray | None = None,
    ) -> ndarray: ...
