from numpy import dtype, ndarray

DTYPES: list[dtype]

FACTS: dtype

class Chunk:
    n: int
    d: int
    data: ndarray
    categorical: ndarray
    robust: bool
    def __init__(
        self,
        data: ndarray,
        categorical: ndarray,
        n: int | None = None,
        starts: ndarray | None = None,
        rows: ndarray | None = None,
        *,
        allows_missing: bool = False,
        missing_value: float | None = None,
        robust: bool = True,
    ) -> None: ...
    def column(self, index: int) -> ndarray: ...
    def count_missing(self, selection: ndarray) -> ndarray: ...
    def take(self, selection: ndarray) -> ndarray: ...
