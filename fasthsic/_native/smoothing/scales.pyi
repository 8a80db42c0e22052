from typing import NamedTuple

from numpy import ndarray

class Rescaled(NamedTuple):
    rows: ndarray
    distinct: ndarray
    origins: ndarray
    half_units: ndarray
    spans: ndarray

def rescale(values: ndarray, ordered: ndarray) -> Rescaled: ...
