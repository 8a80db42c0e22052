from numpy import ndarray

from fasthsic._native.tiles import Gram

def off_diagonal_sums(x: Gram, y: Gram) -> tuple[float, float, float, ndarray]: ...
