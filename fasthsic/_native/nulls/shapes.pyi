from typing import Protocol

from numpy import ndarray

class _Sums(Protocol):
    @property
    def squares(self) -> float | ndarray: ...

def skewness(n: float | ndarray, x: _Sums, y: _Sums) -> float | ndarray: ...
def freedom(n: float | ndarray, values: float | ndarray, sums: _Sums) -> float | ndarray: ...
