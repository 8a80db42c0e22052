from numpy import ndarray

from fasthsic._native.reading.chunks import Chunk

class FourierTarget:
    def __init__(
        self,
        order: ndarray,
        starts: ndarray,
        profiles: ndarray,
        coefficients: ndarray,
        cutoffs: ndarray,
    ) -> None: ...
    def compare(self, chunk: Chunk, selection: ndarray) -> ndarray: ...
