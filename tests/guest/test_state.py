"""The caller's arrays, generators and modules are left alone, and results travel."""

import inspect
import pickle
import sys

import numpy as np
import pytest
from fresh import run_python
from guest.calls import CALLS, contents, run, sample
from numpy.testing import assert_equal

import fasthsic

each_call = pytest.mark.parametrize("name", CALLS)


def test_the_table_of_calls_has_every_public_function():
    functions = {name for name in fasthsic.__all__ if inspect.isfunction(getattr(fasthsic, name))}
    assert functions - {"show_config"} <= {name.split()[0] for name in CALLS}


@each_call
def test_read_only_memory_maps(name, tmp_path):
    paths = tmp_path / "X.npy", tmp_path / "y.npy"
    for path, array in zip(paths, sample(), strict=True):
        np.save(path, array)
    result = CALLS[name](*(np.load(path, mmap_mode="r") for path in paths))
    assert_equal(contents(result), run(name))


@each_call
@pytest.mark.parametrize("order", "CF")
def test_arguments_and_global_state_are_left_as_they_were(name, order):
    X, y = (np.array(array, order=order) for array in sample())
    state = np.random.get_state(), np.geterr()
    CALLS[name](X, y)
    assert_equal((X, y), sample())
    assert_equal((np.random.get_state(), np.geterr()), state)
    assert sys.float_info.min / 2 > 0, "denormals are being flushed"


@each_call
def test_results_pickle(name):
    result = CALLS[name](*sample())
    copy = pickle.loads(pickle.dumps(result))
    assert_equal(contents(copy), contents(result))
    assert repr(copy) == repr(result)


def test_the_import_adds_nothing_heavy_to_scipy_linalg():
    code = """
        import sys, scipy.linalg
        before = set(sys.modules)
        import fasthsic
        print(*set(sys.modules) - before)
    """
    added = run_python(code).stdout.split()
    assert "fasthsic" in added
    light = {"fasthsic", "threadpoolctl", "numpy", *sys.stdlib_module_names}
    foreign = {name for name in added if name.split(".")[0] not in light and "cython" not in name}
    assert not foreign
