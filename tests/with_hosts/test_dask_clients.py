"""Clusters that must be the only one in their process, on loopback."""

import contextlib
import os

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from fresh import run_python

from fasthsic import hsic_lasso
from fasthsic._input.dask_tasks import MOST_GRAPH_BYTES
from fasthsic._input.opening import open_source

CLUSTER = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}


@pytest.fixture(scope="module")
def client():
    with LocalCluster(**CLUSTER) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def test_a_client_that_is_not_the_default(client):
    source = open_source(da.ones((10, 4)))
    assert source.map(lambda *_: os.getpid(), np.arange(4)) == [os.getpid()]
    for choose in (client.as_current, lambda: dask.config.set(scheduler=client)):
        with choose():
            assert source.map(lambda *_: os.getpid(), np.arange(4)) != [os.getpid()]


def test_an_array_that_was_persisted_on_such_a_client(client):
    X = np.random.default_rng(0).normal(size=(100, 20))
    persisted = client.persist(da.from_array(X, chunks=(100, 5)))
    assert hsic_lasso(persisted, X[:, 13] ** 2, 1).selected.tolist() == [13]


def test_the_only_worker_that_holds_a_large_function_ends(client, tmp_path):
    large = np.arange(MOST_GRAPH_BYTES // 4, dtype=float)

    def end_worker_once(block, places):
        with contextlib.suppress(FileExistsError):
            (tmp_path / "ended").mkdir()
            os._exit(1)
        return large[-1]

    source, done = open_source(da.ones((10, 4), chunks=(10, 2))), []
    with client.as_current():
        assert source.map(end_worker_once, np.arange(4), advance=done.append) == [large[-1]] * 2
    assert done == [2, 2]


@pytest.mark.parametrize("limits", [{}, {"OMP_NUM_THREADS": "1"}], ids=["no limit", "own limit"])
def test_importing_after_a_cluster_has_started(limits, monkeypatch):
    code = f"""
        import os, distributed
        with distributed.LocalCluster(**{CLUSTER}):
            before = dict(os.environ)
            import fasthsic
            assert os.environ == before and before["OMP_NUM_THREADS"] == "1"
        fasthsic.show_config()
    """
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    without_cluster = run_python("import fasthsic; fasthsic.show_config()", **limits).stdout
    assert run_python(code, **limits).stdout == without_cluster != ""
