from numpy import ndarray

from fasthsic._native.reading.chunks import Chunk

def are_varied(chunk: Chunk, selection: ndarray) -> ndarray: ...
