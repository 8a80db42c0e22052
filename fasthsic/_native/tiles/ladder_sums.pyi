from typing import NamedTuple

from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

class RungSums(NamedTuple):
    squares: ndarray
    row_sums: ndarray

class LadderSums(NamedTuple):
    products: ndarray
    x: RungSums
    y: RungSums

def ladder_sums(x: list[Gram], y: list[Gram]) -> LadderSums: ...
