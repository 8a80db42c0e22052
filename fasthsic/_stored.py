"""The names under which pickles find our classes, wherever the code has moved.

Public classes and functions are pickled under their public module, and the private classes inside
them under this one. Such a class keeps its name and reads its old fields for good: tests/stored
holds pickles of each release. It is known here once its module is imported, which `fasthsic` or the
public class that holds it has seen to.
"""

import sys
from types import ModuleType
from typing import TypeVar

Definition = TypeVar("Definition")

# Modules that pickles of 0.1.0 name, which have gone or have lost some of their classes.
MODULES_OF_0_1_0 = (
    "_kernels",
    "_kernels.columns",
    "_kernels.columns.comparisons",
    "_kernels.learning",
    "_kernels.learning.expansion",
    "_methods.independence.joint",
    "_methods.independence.pairwise",
    "_methods.independence.result",
    "_methods.independence.two_by_two",
    "_methods.matrix",
    "_methods.measures",
    "_methods.selection.published",
)
_public: dict[str, object] = {}


def stored(definition: Definition) -> Definition:
    """Mark a private class or function that users' pickles name."""
    definition.__module__ = __name__
    globals()[definition.__name__] = definition  # type: ignore[attr-defined]
    return definition


def publish(module: str) -> None:
    """Have the names in a public module's `__all__` pickled under that module."""
    for name in sys.modules[module].__all__:
        _public[name] = getattr(sys.modules[module], name)
        _public[name].__module__ = module


def __getattr__(name: str) -> object:
    found = globals().get(name) or _public.get(name)
    if callable(found) and not name.startswith("__"):
        return found
    raise AttributeError(f"fasthsic stores nothing named {name!r}")


def answer_to_old_paths() -> None:
    """Let the old modules be imported, and look up here whatever they lack."""
    for path in MODULES_OF_0_1_0:
        module = sys.modules.setdefault(f"fasthsic.{path}", ModuleType(f"fasthsic.{path}"))
        vars(module)["__getattr__"] = __getattr__
