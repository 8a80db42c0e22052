from numpy import ndarray

class Stopping:
    def __init__(
        self, depth: ndarray, weights: ndarray | None = None, needs: ndarray | None = None
    ) -> None: ...

def add_to_rows(totals: ndarray, rows: ndarray, scores: ndarray) -> None: ...
