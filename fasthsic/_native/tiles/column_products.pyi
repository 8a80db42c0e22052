from typing import NamedTuple

from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

class CrossProduct(NamedTuple):
    squared_norm: float
    matrix: ndarray

def cross_products(pairs: list[tuple[Gram, Gram]], keep: bool) -> list[CrossProduct]: ...
