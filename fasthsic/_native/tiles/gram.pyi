from numpy import ndarray

MOST_DIRECT_COLUMNS: int
KERNELS: tuple[str, ...]
RADIAL_KERNELS: tuple[str, ...]

class Gram:
    rows: ndarray
    table: ndarray | None
    centre: ndarray
    norms: ndarray
    room: float
    shift: float
    entry_ns: float
    single: bool
    label_count: int
    mismatch: float
    keeps_distances: bool
    def __init__(
        self,
        name: str,
        rows: ndarray,
        table: ndarray | None = None,
        centre: ndarray | None = None,
        label_count: int = 0,
        mismatch: float = 0,
    ) -> None: ...
    def set_bandwidth(self, sigma: float) -> None: ...
    def keep_distances(self) -> None: ...
    def prepare_tiles(self) -> None: ...
    def take(self, indices: ndarray) -> Gram: ...
    def on(self, rows: ndarray) -> Gram: ...
    def with_bandwidth(self, sigma: float) -> Gram: ...
    def in_double(self) -> Gram: ...
    def diagonal(self) -> ndarray: ...
    def against(self, other: Gram) -> ndarray: ...

def gaussian_if_ordinary(rows: ndarray) -> Gram | None: ...
