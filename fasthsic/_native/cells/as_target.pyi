from numpy import ndarray

from fasthsic._native.cells.pool import Pool
from fasthsic._native.reading.chunks import Chunk

def column_panels(
    chunk: Chunk, column: int, n_basis: int, tolerance: float, pool: Pool | None = None
) -> ndarray: ...
def column_coordinates(chunk: Chunk, column: int) -> tuple[ndarray, float]: ...
