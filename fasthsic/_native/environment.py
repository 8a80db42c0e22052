"""The environment that OpenMP is to find when it loads."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

THREADS = "OMP_NUM_THREADS"


def _set_by_dask() -> bool:
    """A local cluster sets its workers' variables in the client's own process, and leaves them."""
    if "distributed" not in sys.modules or THREADS not in os.environ:
        return False
    import multiprocessing

    import dask
    import psutil  # distributed requires it

    for_workers = dask.config.get("distributed.nanny.pre-spawn-environ")
    return (
        os.environ[THREADS] == str(for_workers.get(THREADS))
        and all(name in os.environ for name, value in for_workers.items() if value is not None)
        and THREADS not in psutil.Process().environ()  # as the process was started
        and multiprocessing.parent_process() is None  # and it is not a forked worker
    )


@contextmanager
def without_dasks_limit() -> Iterator[None]:
    hidden = {THREADS: os.environ.pop(THREADS)} if _set_by_dask() else {}
    try:
        yield
    finally:
        os.environ.update(hidden)
