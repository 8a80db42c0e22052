from typing import NamedTuple

from numpy import ndarray

class Histogram(NamedTuple):
    counts: ndarray
    least: ndarray
    greatest: ndarray

class Gathered(NamedTuple):
    below: int
    values: ndarray | None
    weights: ndarray | None
    histogram: Histogram | None
