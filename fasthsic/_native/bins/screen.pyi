from numpy import ndarray

from fasthsic._native.bins.core_model import CoreModel
from fasthsic._native.reading.chunks import Chunk

def screen_columns(
    model: CoreModel, chunk: Chunk, selection: ndarray, options: dict[str, object]
) -> tuple[ndarray, ndarray]: ...
