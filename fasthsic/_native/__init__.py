"""The native layer: clean arrays in, a few sums out.

The modules of each subpackage are compiled once per SIMD level, into ``<level>/<subpackage>/``.
Putting one such folder on the subpackage's path makes ordinary imports find that level's modules.
"""

import importlib.util
import os

from fasthsic._native.environment import without_dasks_limit

if importlib.util.find_spec(f"{__name__}.runtime") is None:
    raise ImportError(
        "fasthsic's native core is not built. Run `pip install -e .` in the checkout, or import "
        "an installed fasthsic from another folder."
    )

with without_dasks_limit():
    from fasthsic._native import runtime

    runtime.max_threads()  # GNU's OpenMP reads the environment as it loads, and LLVM's now

_FOLDER = os.path.dirname(runtime.__file__)
LEVELS = [name for name in runtime.cpu_levels() if os.path.isdir(os.path.join(_FOLDER, name))]
LEVEL = os.environ.get("FASTHSIC_SIMD") or LEVELS[-1]
if LEVEL not in LEVELS:
    raise ImportError(f"FASTHSIC_SIMD is {LEVEL!r}, but this CPU and build offer only {LEVELS}")


def compiled_folder(subpackage: str) -> str:
    """Where the modules of a subpackage, given by its full name, lie at the level in use."""
    return os.path.join(_FOLDER, LEVEL, subpackage.rpartition(".")[2])
