"""A real Dask cluster of two worker processes on loopback."""

import os
import pickle
import threading
import warnings
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from distributed.comm import tcp

import fasthsic
from fasthsic import hsic_lasso, hsic_screen
from fasthsic._input.dask_tasks import _Parcel
from fasthsic._input.opening import open_source
from fasthsic._native import runtime

N, WIDTH = 120, 5000


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster.scheduler_address) as client,  # by address, for an I/O thread of its own
    ):
        yield client


def features(chunks, latent):
    """Made on the workers, so that none of it starts at the client."""
    noise = da.random.default_rng(0).standard_normal(
        (N, chunks * WIDTH), dtype=np.float32, chunks=(N // 2, WIDTH)
    )
    X = noise + latent * noise[:, :1]
    local = X.compute(scheduler="synchronous")
    return X, local, np.sin(local[:, 7]) + local[:, -1] ** 2 / (1 + latent**2)


def assert_same(result, expected):
    assert result.selected.tolist() == expected.selected.tolist()
    np.testing.assert_allclose(result.coef, expected.coef, rtol=0, atol=1e-5)


@pytest.mark.parametrize("latent", [0, 1])
def test_little_of_the_data_reaches_the_client(client, latent, monkeypatch):
    X, local, y = features(20, latent)
    client_thread = client.sync(_current_thread)
    received, decode = [], tcp.from_frames

    def counting(frames, *args, **kwargs):
        if threading.get_ident() == client_thread:
            received.append(sum(memoryview(frame).nbytes for frame in frames))
        return decode(frames, *args, **kwargs)

    monkeypatch.setattr(tcp, "from_frames", counting)
    assert_same(hsic_lasso(X, y), hsic_lasso(local, y))
    print(f"{sum(received) / X.nbytes:.2%} of the data reached the client")
    assert 8 * X.shape[1] < sum(received) < 0.05 * X.nbytes


async def _current_thread():
    return threading.get_ident()


def test_workers_do_not_oversubscribe(client):
    source = open_source(da.ones((10, 40), chunks=10))
    threads = source.map(lambda block, places, count=runtime.max_threads: count(), np.arange(40))
    assert threads == [1] * 4


def test_workers_of_another_version_are_refused(client, monkeypatch):
    message = f"worker has fasthsic {fasthsic.__version__}, but the client has 9.9"
    monkeypatch.setattr(fasthsic, "__version__", "9.9")
    with pytest.raises(RuntimeError, match=message):
        hsic_lasso(da.ones((N, 4)), np.linspace(0, 1, N), 1)


def test_a_fit_inside_a_task_on_every_thread_of_the_cluster(client):
    X = da.random.default_rng(1).standard_normal((N, 8), chunks=(N, 2))
    local = X.compute()
    y = local.sum(axis=1)
    fits = client.map(lambda count: hsic_lasso(X, y, count), [1, 2, 3])
    for count, fit in enumerate(fits, 1):
        assert_same(fit.result(timeout=60), hsic_lasso(local, y, count))


def test_a_long_targets_factor_does_not_travel_in_the_graph(client):
    X = da.random.default_rng(0).standard_normal((20_000, 4), chunks=(20_000, 2))
    local = X.compute()
    y = local[:, 1] ** 2
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 MiB"}),
        warnings.catch_warnings(action="error", category=UserWarning),
    ):
        assert_same(hsic_lasso(X, y, 1), hsic_lasso(local, y, 1))
        np.testing.assert_allclose(hsic_screen(X, y).statistic, hsic_screen(local, y).statistic)


def test_a_worker_ends_in_mid_fit(client, tmp_path):
    X, local, y = features(4, 1)

    def end_worker_on_second_read(chunk, block_id=None):
        if block_id == (0, 2):
            with open(tmp_path / "reads", "a") as reads:
                print(os.getpid(), file=reads)
            if len((tmp_path / "reads").read_text().split()) == 2:
                os._exit(1)
        return chunk

    result = hsic_lasso(X.map_blocks(end_worker_on_second_read, meta=X._meta), y)
    readers = (tmp_path / "reads").read_text().split()
    assert len(readers) > 2 and readers[1] not in readers[2:]
    assert_same(result, hsic_lasso(local, y))


def test_arrays_are_aligned_where_they_arrive():
    def are_aligned(held, given):
        return held.flags.aligned and given.flags.aligned

    buffers, shifted = [], np.frombuffer(bytearray(801), offset=1)
    sent = pickle.dumps(
        _Parcel(partial(are_aligned, np.ones(1000))), 5, buffer_callback=buffers.append
    )
    odd = [memoryview(bytearray(b"0" + bytes(buffer)))[1:] for buffer in buffers]
    assert pickle.loads(sent, buffers=odd)(shifted)
