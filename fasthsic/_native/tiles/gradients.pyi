from typing import NamedTuple

from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

class Loss(NamedTuple):
    value: float
    gradient_x: ndarray | None
    gradient_y: ndarray | None

class Centring:
    def __init__(self, gram: Gram, unbiased: bool) -> None: ...

def from_tiles(
    x: Centring, y: Centring, move_x: bool, move_y: bool, normalised: bool, noise: float
) -> Loss | None: ...
