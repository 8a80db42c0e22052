"""How much memory this process may use, and refusing what cannot fit."""

from functools import cache

from fasthsic._native import runtime
from fasthsic._system.control_groups import control_limits


@cache
def _machine_memory() -> int:
    limits = control_limits("memory", "memory.max", "memory.limit_in_bytes")
    return min([runtime.physical_memory(), *(limit[0] for limit in limits)])


def memory_limit() -> int:
    """The bytes that the machine, its container and the process's own limit allow."""
    return min(_machine_memory(), runtime.address_space())


def require_memory(size: float, purpose: str) -> None:
    """Refuse a request for `size` bytes that cannot fit."""
    if size > memory_limit():
        raise MemoryError(
            f"{purpose} needs {size / 1e9:,.1f} GB; the limit is {memory_limit() / 1e9:,.1f} GB"
        )
