"""How much memory this process may use, and refusing what cannot fit."""

import os
import resource
from functools import cache

from fasthsic._system.control_groups import control_limits


@cache
def _machine_memory() -> int:
    limits = control_limits("memory", "memory.max", "memory.limit_in_bytes")
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(limit[0] for limit in limits)])


def memory_limit() -> int:
    """The bytes that the machine, its container and the process's own limit allow."""
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(_machine_memory(), address_space) if address_space > 0 else _machine_memory()


def require_memory(size: float, purpose: str) -> None:
    """Refuse a request for `size` bytes that cannot fit."""
    if size > memory_limit():
        raise MemoryError(
            f"{purpose} needs {size / 1e9:,.1f} GB; the limit is {memory_limit() / 1e9:,.1f} GB"
        )
