from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

def ladder_sums(
    x: list[Gram], y: list[Gram]
) -> tuple[ndarray, tuple[ndarray, ndarray], tuple[ndarray, ndarray]]: ...
