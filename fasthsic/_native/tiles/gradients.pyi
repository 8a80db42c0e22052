from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

class Centring:
    def __init__(self, gram: Gram, unbiased: bool) -> None: ...

def from_tiles(
    x: Centring, y: Centring, move_x: bool, move_y: bool, normalised: bool, noise: float
) -> tuple[float, ndarray | None, ndarray | None] | None: ...
