from numpy import ndarray

class Basis:
    landmarks: ndarray
    block: ndarray
    lower: ndarray
    log_determinant: float
    def __init__(self, points: ndarray, order: ndarray, most: int, least_pivot: float) -> None: ...

class Design:
    size: int
    def __init__(
        self,
        points: ndarray,
        landmarks: ndarray,
        linear: ndarray | None = None,
        curved: ndarray | None = None,
        bumps: int = 0,
    ) -> None: ...
    def matrix(self) -> ndarray: ...
    def centre_classes(self, codes: ndarray, counts: ndarray) -> None: ...
    def products(self, targets: ndarray, with_gram: bool = False) -> tuple[ndarray, ndarray]: ...
    def predict(self, coefficients: ndarray, lower: ndarray | None = None) -> ndarray: ...
