"""What a file in jobs/ declares, and how a call is measured.

Each jobs/<area>.py has a list ``JOBS``; jobs/measures.py shows the pattern.
"""

import contextlib
import importlib
import io
import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

SLOW_SECONDS = 4.0
REPEAT_SECONDS = 0.5


@dataclass(frozen=True)
class Peer:
    """A contender, timed as ``call(module, *data)``; `module` is imported off the clock."""

    name: str
    module: str
    call: Callable
    warm_up: bool = False  # it compiles or starts workers, so run it on a few rows off the clock

    def load(self, data: tuple) -> Callable:
        call = partial(self.call, importlib.import_module(self.module))
        if self.warm_up:
            call(*(argument[:30].copy() for argument in data))
        return call


@dataclass(frozen=True)
class Job:
    """One row of the table."""

    name: str
    data: Callable[[], tuple]  # builds the arguments, when the job's turn comes
    ours: Callable  # timed as ours(*data)
    peers: Sequence[Peer] = ()
    target: float | None = None  # the least ratio wanted to the fastest peer
    flops: float | None = None  # operations that cannot be avoided; a float64 multiply-add is two
    memory: bool = False  # also measure the peak memory beyond the input, in a fresh process
    threads: bool = False  # also measure the gain over one thread
    group: str | None = None  # a job with a group runs only under --group


@contextlib.contextmanager
def silenced():
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield


def wait_until_idle() -> None:
    """BLAS and OpenMP workers spin for a while after a call, on cores that the next one needs."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def best_seconds(call: Callable, data: tuple) -> float:
    """The best time of a call. A slow one runs once, any other at least twice more."""

    def once() -> float:
        start = time.perf_counter()
        call(*data)
        return time.perf_counter() - start

    wait_until_idle()
    with silenced():
        times = [once()]
        end = time.perf_counter() + REPEAT_SECONDS
        while min(times) < SLOW_SECONDS and (len(times) < 3 or time.perf_counter() < end):
            times.append(once())
    return min(times)


def flops_per_second() -> float:
    """The rate of a large float64 matrix product, on all threads."""
    size = 1536
    matrices = tuple(np.random.default_rng(0).normal(size=(2, size, size)))
    return 2 * size**3 / best_seconds(np.matmul, matrices)


def peak_bytes(call: Callable, data: tuple) -> float:
    """How far one call raises the resident memory; NaN where Linux's counters are absent."""
    process = Path("/proc/self")
    if not (process / "clear_refs").exists():
        return math.nan

    def high_water_mark() -> int:
        return 1024 * int((process / "status").read_text().partition("VmHWM:")[2].split()[0])

    (process / "clear_refs").write_text("5")  # lowers the mark to what is resident now
    before = high_water_mark()
    with silenced():
        call(*data)
    return high_water_mark() - before
