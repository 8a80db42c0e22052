from numpy import ndarray

from fasthsic._native.bins.core_model import CoreModel
from fasthsic._native.reading.chunks import Chunk

def log_exact_tails(
    model: CoreModel, chunk: Chunk, selection: ndarray, keep_gaps: bool, log_factorials: ndarray
) -> ndarray: ...
def shuffled_scores(
    model: CoreModel,
    chunk: Chunk,
    selection: ndarray,
    keep_gaps: bool,
    orders: ndarray,
    draws: range,
) -> ndarray: ...
