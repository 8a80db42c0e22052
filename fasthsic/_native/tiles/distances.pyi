from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

def sample(gram: Gram, count: int) -> ndarray: ...
def scan(
    gram: Gram, low: float, high: float, capacity: int
) -> tuple[int, ndarray | None, ndarray | None]: ...
