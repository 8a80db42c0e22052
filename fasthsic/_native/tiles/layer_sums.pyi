from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

def layer_sums(grams: list[Gram], split: int, batches: int) -> tuple[ndarray, ndarray]: ...
