from numpy import ndarray

from fasthsic._native.reading.chunks import Chunk

SHAPES_IN_A_ROW: int

def unexplained_sums(
    chunk: Chunk, selection: ndarray, table: ndarray, groups: ndarray, shapes: int
) -> ndarray: ...
