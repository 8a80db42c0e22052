from collections.abc import Sequence

from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

def off_diagonal_sums(grams: Sequence[Gram]) -> tuple[float, ndarray]: ...
def permuted_sums(matrices: ndarray, orders: ndarray) -> ndarray: ...
