from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

def tile_powers(x: Gram, y: Gram, centrings: ndarray) -> list[float]: ...
