from typing import NamedTuple

from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

class PairSums(NamedTuple):
    xy: float
    xx: float
    yy: float
    row_sums: ndarray

def off_diagonal_sums(x: Gram, y: Gram) -> PairSums: ...
def centred_product(
    product: float, left_rows: ndarray, right_rows: ndarray, left: Gram, right: Gram
) -> float: ...
