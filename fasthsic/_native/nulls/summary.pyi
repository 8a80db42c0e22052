from typing import NamedTuple

LEADING: int
MOST_COUNTED_VALUES: int

class KernelSummary(NamedTuple):
    squares: float
    cubes: float
    fourths: float
    triangles: float
    leading: tuple[float, ...]
    values: float
    def with_squares(self, squares: float) -> KernelSummary: ...

ZERO_MATRIX: KernelSummary
