from numpy import ndarray

from fasthsic._native.reading.chunks import Chunk

MOST_BINS: int

def find_bins(chunk: Chunk, columns: ndarray, bins: int) -> tuple[ndarray, ndarray]: ...
