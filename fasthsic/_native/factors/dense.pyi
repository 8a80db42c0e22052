from typing import NamedTuple

from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

class Pivots(NamedTuple):
    places: ndarray
    cholesky: ndarray
    trace_left: float

def choose_pivots(
    residual: ndarray, weights: ndarray, most: int, least_pivot: float, enough: float
) -> Pivots: ...
def centre_features(features: ndarray) -> None: ...
def extend(
    gram: Gram,
    pivots: ndarray,
    anchor: ndarray,
    cholesky: ndarray,
    features: ndarray,
    rank: int,
    residual: ndarray,
) -> None: ...
def cross_product(left: ndarray, right: ndarray) -> ndarray: ...
