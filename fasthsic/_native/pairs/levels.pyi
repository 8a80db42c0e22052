from numpy import ndarray

from fasthsic._native.reading.chunks import Chunk

MOST_LEVELS: int

def find_levels(chunk: Chunk, columns: ndarray, bins: int) -> tuple[ndarray, ndarray]: ...
