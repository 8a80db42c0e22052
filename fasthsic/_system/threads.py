"""How many threads this process may use, and leaving its settings as they were."""

import ctypes
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from itertools import product
from typing import ParamSpec, TypeVar

import numpy as np
from scipy.linalg.blas import dsyrk
from threadpoolctl import LibController, OpenMPController, ThreadpoolController, register

from fasthsic._native import runtime
from fasthsic._system.control_groups import control_limits

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Limit = tuple[Callable[[], int], Callable[[int], object]]  # its getter and its setter
OPENMP_SETTER = "omp_set_num_threads"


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


def _thread_setter(library: LibController) -> str | None:
    """The C function that sets this BLAS's limit, if that limit is the calling thread's own."""
    if library.internal_api == "mkl":
        return "MKL_Set_Num_Threads_Local"
    on_openmp = getattr(library, "threading_layer", None) == "openmp"
    if library.internal_api == "openblas" and on_openmp and hasattr(library.dynlib, OPENMP_SETTER):
        return OPENMP_SETTER
    return None


def _limit_functions(library: LibController) -> Limit:
    if _thread_setter(library) == OPENMP_SETTER:
        return library.dynlib.omp_get_max_threads, library.dynlib.omp_set_num_threads
    # From 3.8, threadpoolctl lets one Python thread set OpenBLAS's limit and ignores the others.
    for prefix, suffix in product(("", "scipy_"), ("", "64_", "_64")):
        names = [f"{prefix}openblas_{verb}_num_threads{suffix}" for verb in ("get", "set")]
        if hasattr(library.dynlib, names[0]):
            return getattr(library.dynlib, names[0]), getattr(library.dynlib, names[1])
    return library.get_num_threads, library.set_num_threads


@cache
def _blas_limits(per_thread: bool) -> list[Limit]:
    """Functions that get and set the limits that are each thread's own, or else the process's."""
    libraries = [each for each in _blas_libraries() if bool(_thread_setter(each)) == per_thread]
    return [_limit_functions(library) for library in libraries]


@cache
def _blas_libraries() -> list[LibController]:
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    for library in libraries:
        if name := _thread_setter(library):  # or each of our workers would start a team of its own
            address = ctypes.cast(library.dynlib[name], ctypes.c_void_p).value
            runtime.limit_blas_in_workers(address or 0)
    return libraries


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

    def enter(self) -> None:
        if not self.callers:  # BLAS's limit may be OpenMP's, which the core would follow down to 1
            self._own_limit = runtime.swap_thread_limit(runtime.max_threads())
        super().enter()

    def leave(self) -> None:
        super().leave()
        if not self.callers:
            runtime.swap_thread_limit(self._own_limit)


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


class _Fork:
    """Leaves a forked child with threads that work, or else with one."""

    def before(self) -> None:
        self._threads_work = runtime.prepare_for_fork()

    def in_child(self) -> None:
        serial_blas.forget_other_threads()
        if not self._threads_work:
            runtime.cap_threads(1)


class _LinkedOpenMP(OpenMPController):
    """Shows threadpoolctl the OpenMP that is linked into the core on Windows."""

    filename_prefixes = (os.path.basename(runtime.__file__).lower(),)


if quota := cpu_quota():
    runtime.cap_threads(quota)
if sys.platform == "win32":
    register(_LinkedOpenMP)
else:
    _fork = _Fork()
    os.register_at_fork(before=_fork.before, after_in_child=_fork.in_child)
