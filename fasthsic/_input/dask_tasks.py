"""Running calls of one function as Dask tasks, on a cluster or on Dask's local scheduler."""

import pickle
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from fasthsic._input.sources import Result
from fasthsic._system.extras import is_instance

if TYPE_CHECKING:
    from dask.array import Array
    from dask.delayed import Delayed
    from distributed import Client

# The scheduler keeps a graph, and sends from it to each worker. Past this size, a tenth of where
# Dask warns, it pays to wait for one worker to take the function, from which the others fetch it.
MOST_GRAPH_BYTES = 1 << 20


class _Parcel:
    """A function that travels as one string of bytes. Arrays that Dask sends by themselves stay
    where they lie in its message, at any address, and the core reads only aligned ones.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        from distributed.protocol.pickle import dumps

        self.pickled = dumps(function, protocol=4)  # the last in which NumPy aligns what it loads

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return pickle.loads(self.pickled)

    def __call__(self, *arguments: object) -> Any:
        return self._function(*map(_aligned, arguments))

    def __getstate__(self) -> dict[str, bytes]:
        return {"pickled": self.pickled}


def _aligned(value: object) -> object:
    return value.copy("K") if isinstance(value, np.ndarray) and not value.flags.aligned else value


def compute(
    function: Callable[..., Result],
    calls: Sequence[tuple],
    data: "Array",
    report: Callable[[int], object] = lambda index: None,
) -> list[Result]:
    """`function(*call)` for each call on parts of `data`. `report` gets each index as it ends."""
    client = _client_for(data)
    if client is None:
        return _compute_locally(_tasks(_in_graph(function), calls), report)
    return _compute_on(client, _Parcel(function), calls, report)


def _compute_on(
    client: "Client", function: _Parcel, calls: Sequence[tuple], report: Callable[[int], object]
) -> list[Any]:
    from distributed import as_completed

    results: dict[int, Any] = {}

    def finish(shared: object) -> None:
        left = [index for index in range(len(calls)) if index not in results]
        futures = client.compute(_tasks(shared, [calls[index] for index in left]))
        index_of = {future.key: index for future, index in zip(futures, left, strict=True)}
        try:
            for future in as_completed(futures, loop=client.loop):
                results[index_of[future.key]] = future.result()
                report(index_of[future.key])
        finally:
            client.cancel(futures)

    with _free_to_wait():
        if len(function.pickled) > MOST_GRAPH_BYTES and client.nthreads():
            # What is scattered is lost with its worker. The graph then serves for the rest.
            with suppress(CancelledError):
                finish(client.scatter([function], hash=False)[0])
        if len(results) < len(calls):
            finish(_in_graph(function))
    return [results[index] for index in range(len(calls))]


def _client_for(data: "Array") -> "Client | None":
    """The active client or, if no scheduler is chosen, the one on which `data` was persisted."""
    from dask.base import get_scheduler

    scheduler = get_scheduler()
    if scheduler is None and "distributed" in sys.modules:
        from distributed import futures_of

        return next((future.client for future in futures_of(data)), None)
    client: Any = getattr(scheduler, "__self__", None)
    return client if is_instance(client, "distributed", "Client") else None


def _free_to_wait() -> AbstractContextManager:
    """Inside a task, give up its place among the worker's threads, which our own tasks need."""
    from distributed import get_worker, worker_client

    try:
        get_worker()
    except ValueError:
        return nullcontext()
    return worker_client()


def _in_graph(value: object) -> "Delayed":
    """Under one key, so that it travels once to each worker."""
    from dask import delayed

    return delayed([value], traverse=False)[0]


def _tasks(shared: object, calls: Sequence[tuple]) -> list["Delayed"]:
    from dask import delayed

    version = resolve_name("fasthsic:__version__")

    # A local function travels as code, so this check also runs where fasthsic is older.
    def run_fasthsic(function: Callable[..., object], *arguments: object) -> object:
        if (found := resolve_name("fasthsic:__version__")) != version:
            raise RuntimeError(
                f"a Dask worker has fasthsic {found}, but the client has {version}; install the "
                "same version on both, and restart the workers"
            )
        return function(*arguments)

    return [delayed(run_fasthsic)(shared, *call) for call in calls]


def _compute_locally(tasks: list["Delayed"], report: Callable[[int], object]) -> list[Any]:
    import dask
    from dask.callbacks import Callback

    index_of = {task.key: index for index, task in enumerate(tasks)}
    callback = Callback(posttask=lambda key, *_: key in index_of and report(index_of[key]))
    # Callbacks that are given replace the user's, such as a ProgressBar.
    return list(dask.compute(*tasks, callbacks=[*Callback.active, callback._callback]))
