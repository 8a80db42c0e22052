from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

def off_diagonal_sums(x: Gram, y: Gram) -> tuple[float, float, float, ndarray]: ...
def centred_product(
    product: float, left_rows: ndarray, right_rows: ndarray, left: Gram, right: Gram
) -> float: ...
