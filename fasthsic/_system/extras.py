"""Optional dependencies, imported on first use."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'this needs {module}: in a clone of fasthsic, run pip install ".[{extra}]"'
        ) from error


def is_instance(value: object, module: str, *classes: str) -> bool:
    """isinstance for classes of a library that, unless already imported, cannot have made it."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, c) for c in classes))


@contextmanager
def progress_bar(show: bool, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a tqdm bar, or that does nothing."""
    if not show:
        yield lambda count: None
        return
    with require("tqdm.auto", "progress").tqdm(total=total, unit=unit) as bar:
        yield bar.update
