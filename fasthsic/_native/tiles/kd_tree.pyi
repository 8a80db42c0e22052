from numpy import ndarray

from fasthsic._native.tiles.tally import Gathered

LEAF: int

class KDTree:
    def __init__(self, rows: ndarray, counts: ndarray) -> None: ...
    def scan(self, low: float, high: float, capacity: int, pair_ns: float) -> Gathered: ...
