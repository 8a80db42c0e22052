from numpy import ndarray

LEFT_UNIT: int
RIGHT_UNIT: int

def draw_orders(n: int, m: int, seed: int | None, first: int, count: int) -> ndarray: ...
def factor_sums(
    left: ndarray,
    right: ndarray,
    left_own: ndarray,
    right_own: ndarray,
    orders: ndarray,
) -> ndarray: ...
def add_strip_sums(
    left: ndarray, left_start: int, right: ndarray, right_start: int, orders: ndarray, out: ndarray
) -> None: ...
