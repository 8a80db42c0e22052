from typing import Any

from numpy import ndarray

def side_of_classes(sizes: ndarray) -> dict[str, Any]: ...
