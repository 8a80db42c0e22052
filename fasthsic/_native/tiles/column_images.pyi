from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

def image_of(terms: list[tuple[Gram, ndarray]], single: bool) -> ndarray: ...
