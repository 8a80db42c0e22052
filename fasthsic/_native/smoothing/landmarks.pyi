from numpy import ndarray

def farthest_points(
    points: ndarray, candidates: ndarray, most: int, reach: float
) -> tuple[ndarray, float]: ...
