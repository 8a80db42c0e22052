from numpy import ndarray

from fasthsic._native.bins.core_model import CoreModel
from fasthsic._native.reading.chunks import Chunk

class GroupModel(CoreModel):
    def __init__(self, design: object) -> None: ...
    def regress_columns(self, chunk: Chunk, selection: ndarray) -> tuple[ndarray, ndarray]: ...
