from typing import Protocol

from numpy import ndarray

STRATA: int

class Strata(Protocol):
    @property
    def codes(self) -> ndarray: ...
    @property
    def sizes(self) -> ndarray: ...
    @property
    def kernel(self) -> ndarray: ...
    @property
    def scatter(self) -> ndarray: ...

def shape_on_nodes(kernel: ndarray, sizes: ndarray) -> ndarray: ...
