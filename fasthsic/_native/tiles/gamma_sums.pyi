from typing import NamedTuple

from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

class GammaSums(NamedTuple):
    products: float
    squared_products: float

def gamma_sums(x: Gram, y: Gram, centring_x: ndarray, centring_y: ndarray) -> GammaSums: ...
