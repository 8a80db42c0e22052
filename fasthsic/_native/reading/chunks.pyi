from numpy import dtype, ndarray

DTYPES: list[dtype]

class Chunk:
    n: int
    d: int
    data: ndarray
    categorical: ndarray
    def __init__(
        self,
        data: ndarray,
        categorical: ndarray,
        n: int | None = None,
        starts: ndarray | None = None,
        rows: ndarray | None = None,
    ) -> None: ...
    def column(self, index: int) -> ndarray: ...
    def take(self, selection: ndarray) -> ndarray: ...

class Quotas:
    def __init__(
        self, depth: ndarray, weights: ndarray | None = None, needs: ndarray | None = None
    ) -> None: ...

def add_to_rows(totals: ndarray, rows: ndarray, scores: ndarray) -> None: ...
