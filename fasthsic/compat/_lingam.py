"""lingam on fasthsic. It has no hook: each of its modules binds the HSIC functions at import."""

import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fasthsic._input.tables import read_table
from fasthsic._methods.measures.pairwise import hsic
from fasthsic._system.threads import serial_blas
from fasthsic.compat._gamma import LINGAM_ROWS, hsic_test_gamma
from fasthsic.compat._gamma_conventions import median_kernel


class _UnformedGram(NamedTuple):
    """RCD's regression only ever hands its Gram matrices on to the statistic."""

    rows: np.ndarray
    sigma: float


@serial_blas
def _kernel_width(X: np.ndarray) -> float | None:
    return median_kernel(read_table(X, "X").numbers, LINGAM_ROWS).sigma


def _gram_matrices(X: np.ndarray, width: float) -> tuple[_UnformedGram, _UnformedGram]:
    gram = _UnformedGram(X, abs(float(width)))  # RCD's optimiser takes the width through 0
    return gram, gram


def _statistic(Kc: _UnformedGram, Lc: _UnformedGram, n: int) -> float:
    return hsic(Kc.rows, Lc.rows, Kc.sigma, Lc.sigma) * (n - 1) ** 2 / n


STAND_INS: dict[str, Callable[..., Any]] = {
    "hsic_test_gamma": hsic_test_gamma,
    "get_kernel_width": _kernel_width,
    "get_gram_matrix": _gram_matrices,
    "hsic_teststat": _statistic,
}
_lock = threading.Lock()
_open_patches = 0


def _rebind(old: dict[str, Any], new: dict[str, Any]) -> None:
    """Swap these functions in all of lingam but lingam.hsic, which keeps the originals."""
    for path, module in sys.modules.copy().items():
        if path.partition(".")[0] == "lingam" and path != "lingam.hsic":
            for name in old:
                if getattr(module, name, None) is old[name]:
                    setattr(module, name, new[name])


@contextmanager
def patch_lingam() -> Iterator[None]:
    """Inside this context, lingam's algorithms compute HSIC with fasthsic.

    That covers RESIT, RCD (with its HSIC regression), CAM-UV, ParceLiNGAM, their multi-group and
    longitudinal forms, and every ``get_error_independence_p_values``. The patch holds for all
    threads of this process until the last context ends, and then lingam is as it was. The module
    ``lingam.hsic`` itself is never changed; call `hsic_test_gamma` in its place.

    Examples
    --------
    >>> import lingam, numpy as np
    >>> from sklearn.ensemble import GradientBoostingRegressor
    >>> from fasthsic.compat import patch_lingam
    >>> cause, noise = np.random.default_rng(0).uniform(-1, 1, (2, 300))
    >>> data = np.column_stack([cause**2 + noise / 10, cause])
    >>> with patch_lingam():
    ...     model = lingam.RESIT(GradientBoostingRegressor(n_estimators=30)).fit(data)
    >>> [int(variable) for variable in model.causal_order_]
    [1, 0]
    """
    global _open_patches
    home = importlib.import_module("lingam.hsic")
    originals = {name: getattr(home, name) for name in STAND_INS}
    with _lock:
        _open_patches += 1
        _rebind(originals, STAND_INS)
    try:
        yield
    finally:
        with _lock:
            _open_patches -= 1
            if not _open_patches:
                _rebind(STAND_INS, originals)
