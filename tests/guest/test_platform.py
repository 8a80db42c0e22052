"""What the core asks of the system and of the processor, which each port answers in its own way."""

import importlib
import pkgutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dense import gram
from fresh import run_python
from numpy.testing import assert_equal
from threadpoolctl import threadpool_limits

import fasthsic
from fasthsic import _native
from fasthsic._native import runtime
from fasthsic._system import threads
from fasthsic._system.memory import memory_limit, require_memory


def test_every_native_module_loads():
    engines = [each.name for each in pkgutil.iter_modules(_native.__path__) if each.ispkg]
    assert "tiles" in engines
    for engine in engines:
        package = importlib.import_module(f"{_native.__name__}.{engine}")
        names = [each.name for each in pkgutil.iter_modules(package.__path__)]
        assert names
        for name in names:
            assert _native.LEVEL in importlib.import_module(f"{package.__name__}.{name}").__file__


def test_the_memory_limit_is_that_of_a_real_machine():
    assert 2**28 < memory_limit() <= runtime.physical_memory() < 2**47
    with pytest.raises(MemoryError, match="needs 1,000,000"):
        require_memory(1e15, "this")


def test_threads_give_the_definitions_value_and_the_same_bits():
    X, Y = np.random.default_rng(0).normal(size=(2, 400, 3))
    K, L = (gram(Z, 2.0, dtype=float) for Z in (X, Y))
    expected = np.sum((K - K.mean(0) - K.mean(1)[:, None] + K.mean()) * L) / (len(X) - 1) ** 2

    def measure(count):
        with threadpool_limits(count, "openmp"):
            return fasthsic.hsic(X, Y, sigma_x=2.0, sigma_y=2.0)

    with ThreadPoolExecutor(3) as pool:
        values = list(pool.map(measure, [1, 2, 3, 7] * 2))
    assert_equal(values, [values[0]] * 8)
    assert values[0] == pytest.approx(expected, rel=1e-10)
    assert sys.float_info.min / 2 > 0, "denormals are being flushed"


@pytest.mark.skipif(sys.platform != "win32", reason="the fault is in OpenMP's port to Windows")
def test_python_threads_end_with_their_workers_while_others_run():
    code = """
        import faulthandler, numpy as np, fasthsic
        from concurrent.futures import ThreadPoolExecutor
        faulthandler.enable()  # Windows swallows a fault in a thread that is ending
        X = np.random.default_rng(0).normal(size=(400, 3))
        for _ in range(100):
            with ThreadPoolExecutor(3) as pool:
                assert len(set(pool.map(lambda _: fasthsic.hsic(X, X, 2.0, 2.0), range(8)))) == 1
    """
    process = run_python(code, OMP_NUM_THREADS="4")
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.skipif(not runtime.OPENMP, reason="built without threads")
def test_a_threads_own_limit_is_no_other_threads():
    before = runtime.max_threads()
    with ThreadPoolExecutor(1) as other:
        elsewhere = other.submit(runtime.max_threads).result()
        with threads.thread_limit(1):
            assert runtime.max_threads() == 1
            assert other.submit(runtime.max_threads).result() == elsewhere
    assert runtime.max_threads() == before


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_integers_are_read_with_their_sign_and_width(dtype):
    limits = np.iinfo(dtype)
    X = np.random.default_rng(0).integers(limits.min // 2, limits.max, (200, 3), dtype)
    y = np.abs(X[:, 1].astype(float))
    found, expected = (fasthsic.hsic_screen(values, y).statistic for values in (X, X.astype(float)))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
