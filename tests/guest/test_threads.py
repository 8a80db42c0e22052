"""Sharing a process with other threads and pools, and obeying its limits."""

import contextvars
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from fresh import in_fresh_process, run_python
from guest.calls import CALLS, run, sample
from numpy.testing import assert_equal
from threadpoolctl import threadpool_info, threadpool_limits

from fasthsic._native import runtime
from fasthsic._system import control_groups, threads

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
with_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="cannot fork")
with_openmp = pytest.mark.skipif(not runtime.OPENMP, reason="built without threads")


@pytest.fixture(scope="module")
def expected():
    with threadpool_limits(1):
        return [run(name) for name in CALLS]


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def blas_at(count):
    """What `blas_threads` gives under that limit. threadpoolctl cannot see Apple's Accelerate."""
    return {count for _ in blas_threads()}


@pytest.mark.parametrize("count", [2, 3, 7])
def test_results_are_the_same_to_the_bit_at_any_thread_count(expected, count):
    with threadpool_limits(count):
        assert_equal([run(name) for name in CALLS], expected)


@with_openmp
def test_threadpoolctl_finds_the_cores_openmp():
    for count in (1, 2):
        with threadpool_limits(count, "openmp"):
            assert runtime.max_threads() == min(count, threads.cpu_quota() or count)


def test_many_python_threads_at_once(expected):
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(12) as pool:
        assert_equal(list(pool.map(run, [*CALLS] * 4)), expected * 4)
        assert blas_threads() == blas_at(2)


def overlap_calls(read_limit):
    """What two threads see during and after calls of which the first to begin ends first."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        seen = []
        for step in (threads.serial_blas.__enter__, threads.serial_blas.__exit__):
            for thread in (first, second):
                thread.submit(step).result()
            seen += [thread.submit(read_limit).result() for thread in (first, second)]
    return seen


def test_overlapping_calls_hold_blas_to_one_thread_and_then_restore_it():
    with threadpool_limits(2, "blas"):
        assert overlap_calls(blas_threads) == [*map(blas_at, (1, 1, 2, 2))]


def test_so_they_do_where_the_limit_is_per_thread_as_in_mkl(monkeypatch):
    limit = contextvars.ContextVar("limit", default=2)
    limits = {True: [(limit.get, limit.set)], False: []}
    monkeypatch.setattr(threads, "_blas_limits", limits.get)
    assert overlap_calls(limit.get) == [1, 1, 2, 2]


def test_joblib_workers(expected):
    assert_equal(joblib.Parallel(2)(joblib.delayed(run)(name) for name in CALLS), expected)


def fork_after_parallel_calls():
    before = [run(name) for name in CALLS]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_equal(pool.map_async(run, CALLS).get(timeout=120), before)
    assert_equal([run(name) for name in CALLS], before)


@with_fork
def test_a_forked_pool_after_parallel_calls():
    in_fresh_process(fork_after_parallel_calls, OMP_NUM_THREADS="2")


def fork_during_a_call():
    inside = threading.Event()

    @threads.serial_blas
    def endless_call():
        inside.set()
        threading.Event().wait()

    threadpool_limits(2, "blas")
    threading.Thread(target=endless_call, daemon=True).start()
    inside.wait()
    assert blas_threads() == blas_at(1)
    if not (child := os.fork()):
        os._exit(blas_threads() != blas_at(2))
    assert os.waitpid(child, 0)[1] == 0


@with_fork
def test_a_child_forked_during_another_threads_call_gets_its_blas_threads_back():
    in_fresh_process(fork_during_a_call)


def count_threads_under_limits():
    def threads_after_calls(limit):
        with threadpool_limits(limit, "openmp"):
            for name in CALLS:
                run(name)
        return len(os.listdir("/proc/self/task"))

    assert [threads_after_calls(limit) for limit in (1, 2, None)] == [1, 2, 3]


@on_linux
@with_openmp
def test_threadpool_limits_and_the_environment_are_obeyed():
    in_fresh_process(count_threads_under_limits, OMP_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1")


@on_linux
@with_openmp
def test_a_containers_cpu_quota_is_obeyed():
    code = """
        from pathlib import Path
        files = {"/proc/self/cgroup": "0::/", "/sys/fs/cgroup/cpu.max": "150000 100000"}
        read = Path.read_text
        Path.read_text = lambda path, *a, **k: files.get(str(path)) or read(path, *a, **k)
        import fasthsic
        fasthsic.show_config()
    """
    assert "threads: 2\n" in run_python(code, OMP_NUM_THREADS="8").stdout


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "2000 1000"}, 2),
        ("0::/job", {"other/cpu.max": "100000 100000"}, None),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("1:cpu:/unseen", {"cpu/cpu.cfs_quota_us": "4000", "cpu/cpu.cfs_period_us": "1000"}, 4),
        (
            "1:cpuacct,cpu:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "3000", "cpu,cpuacct/cpu.cfs_period_us": "1000"},
            3,
        ),
        ("1:cpuset:/", {"cpuset/cpu.max": "1000 1000"}, None),
        ("", {}, None),
    ],
)
def test_quotas_are_read_from_control_groups(tmp_path, monkeypatch, membership, files, quota):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(control_groups, "CGROUP", tmp_path)
    monkeypatch.setattr(control_groups, "MEMBERSHIP", tmp_path / "membership")
    assert threads.cpu_quota() == quota


def test_thread_limits_are_restored_after_a_result_and_after_an_exception():
    X, y = sample(50)
    with threadpool_limits(3):
        before = threadpool_info()
        for name, call in CALLS.items():
            call(X, y)
            with pytest.raises(ValueError, match="NaN"):
                call(X * float("nan"), y)
            assert threadpool_info() == before, name
