"""Ctrl-C, leaks, memory caps and sizes that overflow 32 bits."""

import contextlib
import gc
import importlib
import mmap
import signal
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from fresh import in_fresh_process
from guest.calls import CALLS, sample
from threadpoolctl import threadpool_info

import fasthsic

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
SIZE, RESIDENT = 0, 1


def process_bytes(field):
    return int(Path("/proc/self/statm").read_text().split()[field]) * mmap.PAGESIZE


def interrupt_each_call():
    # Ctrl-C's handler on a timer of CPU time, which a busy machine does not stretch.
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    X, y = sample(100_000)
    limits = threadpool_info()
    for name, call in CALLS.items():
        signal.setitimer(signal.ITIMER_PROF, 0.25)
        start = time.thread_time()
        with contextlib.suppress(KeyboardInterrupt):
            while time.thread_time() - start < 2:
                call(X, y)
        assert time.thread_time() - start < 0.25 + 1, name
        assert threadpool_info() == limits, name


@pytest.mark.skipif(sys.platform == "win32", reason="has no timer of CPU time")
def test_ctrl_c_stops_a_call_within_a_second():
    in_fresh_process(interrupt_each_call, OMP_NUM_THREADS="2")


def growth(call, repeats, measure):
    X, y = sample(30)
    readings = []
    for count in (repeats // 2, repeats):  # the first round fills caches
        for _ in range(count):
            call(X, y)
        gc.collect()
        sys._clear_type_cache()  # it keeps the last few thousand names that were looked up
        readings.append(measure())
    return readings[1] - readings[0]


def repeat_calls():
    assert growth(CALLS["hsic"], 10_000, lambda: process_bytes(RESIDENT)) < 200_000
    # Tracing counts single bytes, those of native scratch space too, so a few calls tell.
    for name, call in CALLS.items():
        call(*sample(30))
        tracemalloc.start()
        assert growth(call, 40, lambda: tracemalloc.get_traced_memory()[0]) < 40 * 100, name
        tracemalloc.stop()


@on_linux
def test_no_memory_growth_over_10_000_calls():
    in_fresh_process(repeat_calls)


def raise_the_cap_until_calls_fit(first_spare):
    import resource

    # SciPy's parts load on first use, where a cap would give the loader's ImportError instead.
    importlib.import_module("scipy.stats")
    X, y = sample(1_500)
    X = np.hstack([X, np.random.default_rng(1).normal(size=(len(X), 40))])  # so BLAS is used
    unlimited = resource.getrlimit(resource.RLIMIT_AS)
    if first_spare:
        CALLS["hsic"](*sample(5))
    refusals = 0
    for call in CALLS.values():
        for spare in (first_spare, 2**22, 2**24, 2**25, 2**26, 2**28, 2**30):
            resource.setrlimit(resource.RLIMIT_AS, (process_bytes(SIZE) + spare, unlimited[1]))
            try:
                call(X, y)
                break
            except MemoryError:
                refusals += 1
            finally:
                resource.setrlimit(resource.RLIMIT_AS, unlimited)
        else:
            raise AssertionError("a gigabyte was not enough")
    assert refusals


@on_linux
@pytest.mark.parametrize("first_spare", [0, 2**20], ids=["capped from the start", "capped later"])
def test_a_memory_cap_gives_a_memory_error_or_a_result(first_spare):
    in_fresh_process(raise_the_cap_until_calls_fit, first_spare, OMP_NUM_THREADS="2")


def test_more_than_2_to_the_31_matrix_entries():
    # Repeating a sample changes neither its distribution nor, therefore, its normalised HSIC.
    X, y = sample(465)
    options = {"sigma_x": 2.0, "sigma_y": 1.0, "kernel_x": "laplacian"}
    repeated = np.tile(X[:, :2], (100, 1)), np.tile(y, 100)
    assert len(repeated[0]) ** 2 > 2**31
    expected = fasthsic.nhsic(X[:, :2], y, **options)
    assert fasthsic.nhsic(*repeated, **options) == pytest.approx(expected, rel=1e-9)
