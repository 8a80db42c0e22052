from numpy import ndarray

BATCH: int
INPUTS_AT_ONCE: int
WIDTH: int

def trained_outputs(
    rows: ndarray,
    targets: ndarray,
    first_weights: ndarray,
    rectifiers: ndarray,
    rates: ndarray,
    penalties: ndarray,
) -> ndarray: ...
