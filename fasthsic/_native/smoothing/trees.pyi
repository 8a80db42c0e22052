from numpy import ndarray

def boosted_nodes(
    columns: ndarray,
    orders: ndarray,
    target: ndarray,
    trees: int,
    least_gain: float,
    least_rows: float,
) -> ndarray: ...
