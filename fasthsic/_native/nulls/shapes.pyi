from typing import Protocol, TypeAlias

from numpy import ndarray

_Numbers: TypeAlias = float | ndarray

class _Sums(Protocol):
    @property
    def squares(self) -> _Numbers: ...

def moments(n: _Numbers, x: _Sums, y: _Sums) -> tuple[_Numbers, _Numbers, _Numbers]: ...
def is_rough(
    n: _Numbers,
    x: _Sums,
    y: _Sums,
    values_x: _Numbers,
    values_y: _Numbers,
    least_rows: float,
    least_rows_two_by_two: float,
) -> bool | ndarray: ...
def smooth_tails(
    n: int,
    products: ndarray,
    x: ndarray,
    y: ndarray,
    values_x: int,
    values_y: int,
    leading: ndarray | None,
    limits: dict[str, float],
) -> tuple[ndarray, float]: ...
