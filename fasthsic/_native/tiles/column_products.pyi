from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

def cross_products(pairs: list[tuple[Gram, Gram]], keep: bool) -> list[tuple[float, ndarray]]: ...
