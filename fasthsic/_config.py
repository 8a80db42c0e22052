"""What this installation runs on."""

from fasthsic import _native
from fasthsic._native import runtime


def show_config() -> None:
    """Print the SIMD level in use, whether the core has OpenMP, and its number of threads.

    The environment variable ``FASTHSIC_SIMD`` forces a level at import. Threads follow
    ``threadpoolctl``, ``OMP_NUM_THREADS`` and a container's CPU quota.
    """
    print(f"SIMD level: {_native.LEVEL} (available: {', '.join(_native.LEVELS)})")
    print(f"OpenMP: {'yes' if runtime.OPENMP else 'no, built without it'}")
    print(f"threads: {runtime.max_threads()}")
