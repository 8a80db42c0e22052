from numpy import ndarray

from fasthsic._native.tiles import Gram

class Centring:
    def __init__(self, gram: Gram) -> None: ...

def trace_and_gradients(
    x: Centring, y: Centring, move_x: bool, move_y: bool
) -> tuple[float, ndarray | None, ndarray | None]: ...
