from numpy import ndarray

from fasthsic._native.column_products import Targets
from fasthsic._native.columns import Columns

class NullTarget:
    def __init__(
        self, parts: Targets, weights: ndarray, diagonal: ndarray, spread: ndarray | None
    ) -> None: ...
    def sums(self, block: Columns, selection: ndarray, marked: int) -> ndarray: ...
    def enumerate(
        self,
        block: Columns,
        selection: ndarray,
        least: ndarray,
        marked: int,
        log_factorials: ndarray,
    ) -> ndarray: ...
    def resample(
        self,
        block: Columns,
        selection: ndarray,
        least: ndarray,
        wanted: ndarray,
        orders: ndarray,
        draws: range,
    ) -> ndarray: ...
