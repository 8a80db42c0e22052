from numpy import ndarray

def centred_sums(
    x: ndarray, y: ndarray, sigma_x: float, sigma_y: float
) -> tuple[float, float, float]: ...
