from numpy import ndarray

class RowMajor:
    column_counts: ndarray
    is_sorted: bool
    def __init__(self, data: ndarray, indices: ndarray, indptr: ndarray, d: int) -> None: ...
    def take(self, columns: ndarray) -> tuple[ndarray, ndarray, ndarray]: ...
