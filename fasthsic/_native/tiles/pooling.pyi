from numpy import ndarray

MOST_POINTS: int

def pool_column(
    x: ndarray, ordered: ndarray, sigma: float, most: int
) -> tuple[ndarray, ndarray, ndarray, bool]: ...
def totals_by_point(features: ndarray, labels: ndarray, points: int) -> ndarray: ...
