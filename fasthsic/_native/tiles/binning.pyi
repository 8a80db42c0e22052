from typing import NamedTuple

from numpy import ndarray

MOST_BINS: int

class Bins(NamedTuple):
    labels: ndarray
    counts: ndarray
    centres: ndarray
    merged: bool

def bin_column(x: ndarray, ordered: ndarray, sigma: float, most: int) -> Bins: ...
def bin_rows(rows: ndarray, most: int) -> Bins: ...
def totals_by_bin(features: ndarray, labels: ndarray, bins: int) -> ndarray: ...
