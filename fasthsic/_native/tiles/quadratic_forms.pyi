from numpy import ndarray

from fasthsic._native.tiles.gram import Gram

def quadratic_forms(gram: Gram, vectors: ndarray) -> ndarray: ...
