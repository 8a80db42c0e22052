"""How many threads this process may use, and leaving its settings as they were."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from itertools import product
from typing import ParamSpec, TypeVar

import numpy as np
from scipy.linalg.blas import dsyrk
from threadpoolctl import LibController, ThreadpoolController

from fasthsic._native import runtime
from fasthsic._system.control_groups import control_limits

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def cpu_quota() -> int | None:
    """The CPUs that a container allows, which neither Python nor OpenMP counts."""
    limits = control_limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min((math.ceil(limit[0] / limit[-1]) for limit in limits), default=None)


@cache
def _reserve_blas_buffers() -> None:
    """OpenBLAS maps a buffer on first use and keeps it, but hangs or exits if there is no room."""
    matrix = np.eye(2)
    for multiply in (lambda: matrix.T @ matrix, lambda: dsyrk(1.0, matrix)):  # NumPy's, SciPy's
        if not runtime.has_room(runtime.BLAS_BUFFER):
            raise MemoryError("this process's memory limit leaves no room for BLAS's work space")
        multiply()


def _limit_functions(library: LibController) -> tuple[Callable[[], int], Callable[[int], object]]:
    # From 3.8, threadpoolctl lets one Python thread set OpenBLAS's limit and ignores the others.
    for prefix, suffix in product(("", "scipy_"), ("", "64_", "_64")):
        names = [f"{prefix}openblas_{verb}_num_threads{suffix}" for verb in ("get", "set")]
        if hasattr(library.dynlib, names[0]):
            return getattr(library.dynlib, names[0]), getattr(library.dynlib, names[1])
    return library.get_num_threads, library.set_num_threads


@cache
def _blas_limits(per_thread: bool) -> list[tuple[Callable[[], int], Callable[[int], object]]]:
    """Functions that get and set each BLAS's limit. MKL's is per thread, the others' are shared."""
    # An OpenBLAS built on OpenMP shares our thread limit, and is serial in a parallel loop anyway.
    return [
        _limit_functions(library)
        for library in _blas_libraries()
        if (library.internal_api, library.info().get("threading_layer")) != ("openblas", "openmp")
        and (library.internal_api == "mkl") == per_thread
    ]


@cache
def _blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _Hold:
    """Holds some limits at one thread, from the first call in until the last one out."""

    def __init__(self, per_thread: bool) -> None:
        self._per_thread = per_thread
        self._saved: list[tuple[Callable[[int], object], int]] = []
        self.callers: list[int] = []

    def enter(self) -> None:
        if not self._saved:
            self._saved = [(put, get()) for get, put in _blas_limits(self._per_thread)]
            for put, _ in self._saved:
                put(1)
        self.callers.append(threading.get_ident())

    def leave(self) -> None:
        self.callers.remove(threading.get_ident())
        self.restore_if_idle()

    def restore_if_idle(self) -> None:
        if not self.callers:
            for put, threads in self._saved:
                put(threads)
            self._saved = []


class _ThreadsHold(_Hold, threading.local):
    """The same, with a state of its own in each Python thread."""


class _SerialBlas:
    """Holds BLAS to one thread, as a context manager or decorator of each public function.

    The core brings its own threads, and a threaded BLAS would make results depend on the thread
    count.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._shared = _Hold(per_thread=False)
        self._own = _ThreadsHold(per_thread=True)

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def held(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            with self:
                return function(*args, **kwargs)

        return held

    def __enter__(self) -> None:
        _reserve_blas_buffers()
        with self._lock:
            self._shared.enter()
            if _blas_limits(True):
                self._own.enter()

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._shared.leave()
            if _blas_limits(True):
                self._own.leave()

    def forget_other_threads(self) -> None:
        """In a forked child, the calls that other threads had begun will never end."""
        self._lock = threading.RLock()
        survivor = threading.get_ident()
        self._shared.callers = [caller for caller in self._shared.callers if caller == survivor]
        self._shared.restore_if_idle()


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
