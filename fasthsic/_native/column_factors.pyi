from numpy import ndarray

from fasthsic._native.columns import Columns

def column_panels(block: Columns, column: int, n_basis: int, tolerance: float) -> ndarray: ...
