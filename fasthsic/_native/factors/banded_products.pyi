from numpy import ndarray

from fasthsic._native.factors.banded import Banded

class BandPairs:
    def __init__(
        self,
        f: Banded,
        g: Banded,
        rows: ndarray,
        f_place: ndarray,
        g_place: ndarray,
        shape: tuple[int, int],
    ) -> None: ...
    def cross(self, weights: ndarray | None = None) -> ndarray: ...
    def forms(self, block: ndarray, offsets: ndarray, slopes: bool) -> ndarray: ...
