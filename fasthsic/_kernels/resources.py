"""Threads and memory: what this process may use, and leaving its settings as they were."""

import math
import os
import resource
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager, suppress
from functools import cache
from pathlib import Path

from threadpoolctl import LibController, ThreadpoolController

from fasthsic._native import runtime

CGROUP = Path("/sys/fs/cgroup")


def _control_numbers(root: Path, *names: str) -> list[int]:
    """The numbers in some control-group files; none if a file is absent or sets no limit."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for name in names for word in (root / name).read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []


def cpu_quota(root: Path = CGROUP) -> int | None:
    """The CPUs that a container allows, which neither Python nor OpenMP counts."""
    numbers = _control_numbers(root, "cpu.max") or _control_numbers(
        root, "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"
    )
    return math.ceil(numbers[0] / numbers[1]) if numbers else None


@cache
def _machine_memory() -> int:
    return min(
        [
            os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
            *_control_numbers(CGROUP, "memory.max"),
            *_control_numbers(CGROUP, "memory/memory.limit_in_bytes"),
        ]
    )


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


@cache
def _blas_libraries() -> list[LibController]:
    # An OpenBLAS built on OpenMP shares our thread limit, and is serial in a parallel loop anyway.
    return [
        library
        for library in ThreadpoolController().select(user_api="blas").lib_controllers
        if (library.internal_api, library.info().get("threading_layer")) != ("openblas", "openmp")
    ]


class _SerialBlas(ContextDecorator):
    """Holds BLAS to one thread, as a context manager or decorator of each public function.

    The core brings its own threads, and a threaded BLAS would make results depend on the thread
    count. The limit is the whole process's, so the first call in sets it and the last one out
    restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._callers: list[int] = []
        self._limits: list[tuple[LibController, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._limits:
                self._limits = [(library, library.num_threads) for library in _blas_libraries()]
                for library, _ in self._limits:
                    library.set_num_threads(1)
            self._callers.append(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._callers.remove(threading.get_ident())
            self._restore_if_idle()

    def _restore_if_idle(self) -> None:
        if not self._callers:
            for library, threads in self._limits:
                library.set_num_threads(threads)
            self._limits = []

    def forget_other_threads(self) -> None:
        """In a forked child, the calls that other threads had begun will never end."""
        self._lock = threading.RLock()
        self._callers = [caller for caller in self._callers if caller == threading.get_ident()]
        self._restore_if_idle()


serial_blas = _SerialBlas()


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """Let the core use at most `count` threads, for calls from this Python thread alone."""
    before = runtime.swap_thread_limit(min(count, runtime.max_threads()))
    try:
        yield
    finally:
        runtime.swap_thread_limit(before)


if quota := cpu_quota():
    runtime.cap_threads(quota)
os.register_at_fork(before=runtime.release_threads, after_in_child=serial_blas.forget_other_threads)
