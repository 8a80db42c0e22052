"""Beside a BLAS that threads through OpenMP, and under an old libgomp, from ci/test-hosts."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fresh import in_fresh_process
from guest.calls import CALLS, contents, run
from guest.test_threads import blas_threads, overlap_calls
from numpy.testing import assert_equal
from threadpoolctl import threadpool_info, threadpool_limits

import fasthsic


def results(_=None):
    """Also on matrices for which BLAS would start threads, in the core's loops and outside them."""
    X = np.random.default_rng(0).normal(size=(1500, 300))
    large = [
        fasthsic.hsic(X, X[:, 0] ** 2),
        fasthsic.nystrom_factor(X, n_basis=200),
        fasthsic.conditional_hsic_test(X[:, 0], X[:, 0] ** 2, X[:, 1:4]),
    ]
    return contents(large), [run(name) for name in CALLS]


def thread_count():
    return len(os.listdir("/proc/self/task"))


def test_this_blas_threads_through_openmp():
    layers = {pool["threading_layer"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    assert layers in ({"openmp"}, {"intel"})


def test_results_are_the_same_to_the_bit_at_any_thread_count():
    with threadpool_limits(1):
        expected = results()
    with threadpool_limits(4):
        limits = threadpool_info()
        assert_equal(results(), expected)
        assert threadpool_info() == limits
    with ThreadPoolExecutor(2) as pool:
        assert_equal(list(pool.map(results, range(2))), [expected] * 2)


def overlap_two_calls():
    assert overlap_calls(blas_threads) == [{1}, {1}, {2}, {2}]


def test_overlapping_calls_each_hold_their_own_limit_and_restore_it():
    in_fresh_process(overlap_two_calls, OMP_NUM_THREADS="2")


def run_four_threads():
    results()
    assert thread_count() == 4


def test_four_threads_are_four():
    in_fresh_process(run_four_threads, OMP_NUM_THREADS="4")


def fork_after_parallel_calls(*threads_in_child):
    expected = results()
    assert thread_count() == 2

    def in_child():
        signal.alarm(60)
        assert_equal(results(), expected)
        assert thread_count() in threads_in_child

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert_equal(results(), expected)


@pytest.mark.parametrize("true", ["TRUE", "1"])
def test_a_forked_child_has_threads_too(true):
    in_fresh_process(fork_after_parallel_calls, 2, OMP_NUM_THREADS="2", KMP_INIT_AT_FORK=true)


def test_a_forked_child_works_where_joblib_turned_off_the_fork_handlers():
    # LLVM's runtime then leaves one thread, and the repaired wheel's own libgomp two.
    in_fresh_process(fork_after_parallel_calls, 1, 2, OMP_NUM_THREADS="2", KMP_INIT_AT_FORK="FALSE")


def test_a_libgomp_that_cannot_pause_leaves_a_forked_child_one_thread():
    # Loaded first and for all, as by PyTorch, it serves the core whichever one that was linked to.
    old = {"LD_PRELOAD": os.environ["OLD_LIBGOMP"]}
    in_fresh_process(fork_after_parallel_calls, 1, OMP_NUM_THREADS="2", **old)
