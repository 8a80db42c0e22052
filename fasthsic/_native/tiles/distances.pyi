from typing import TypeAlias

from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

Gathered: TypeAlias = tuple[int, ndarray | None, ndarray | None, ndarray | None]

def sample(gram: Gram, count: int) -> ndarray: ...
def count_repeats(gram: Gram, columns: int) -> ndarray: ...
def scan(gram: Gram, low: float, high: float, capacity: int) -> Gathered: ...
