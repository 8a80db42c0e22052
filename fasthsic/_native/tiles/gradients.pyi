from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

class Centring:
    def __init__(self, gram: Gram) -> None: ...

def calls_blas(gram: Gram, moving: bool) -> bool: ...
def from_tiles(
    x: Centring, y: Centring, move_x: bool, move_y: bool
) -> tuple[float, ndarray | None, ndarray | None]: ...
