"""The conditional test as a backend for causal-learn and DoWhy."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._methods.independence.conditional import ColumnTests, conditional_hsic_test
from fasthsic._system.extras import require

NAME = "fasthsic"


@cache
def _causallearn_test() -> type:
    cit = require("causallearn.utils.cit", "causallearn")

    class CausalLearnTest(cit.CIT_Base):  # type: ignore[name-defined]
        __qualname__ = "CausalLearnTest"  # where pickle finds it, through the module's __getattr__

        def __init__(self, data: np.ndarray, **options: Any) -> None:
            super().__init__(data, **options)
            self.check_cache_method_consistent(NAME, cit.NO_SPECIFIED_PARAMETERS_MSG)
            self.tests = ColumnTests(data)

        def __call__(self, X: int, Y: int, condition_set: Iterable[int] | None = None) -> float:
            (x,), (y,), given, key = self.get_formatted_XYZ_and_cachekey(X, Y, condition_set)
            if key not in self.pvalue_cache:
                self.pvalue_cache[key] = self.tests.test(x, y, tuple(given)).pvalue
            return self.pvalue_cache[key]

    return CausalLearnTest


def __getattr__(name: str) -> type:
    if name == "CausalLearnTest":
        return _causallearn_test()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def register_causallearn() -> None:
    """Make ``"fasthsic"`` the name of `conditional_hsic_test` in causal-learn's PC, FCI and CD-NOD.

    Each search keeps its most recent regressions for reuse, in at most about 256 MB.

    Examples
    --------
    >>> import numpy as np, fasthsic.compat
    >>> from causallearn.search.ConstraintBased.PC import pc
    >>> fasthsic.compat.register_causallearn()
    >>> x, a, b = np.random.default_rng(0).normal(size=(3, 500))
    >>> data = np.column_stack([x, x**2 + a, abs(x) + b])
    >>> pc(data, indep_test="fasthsic", show_progress=False).G.get_num_edges()
    2
    """
    require("causallearn.utils.cit", "causallearn").register_ci_test(NAME, _causallearn_test())


def dowhy_test(X: ArrayLike, Y: ArrayLike, Z: ArrayLike | None = None) -> float:
    """The p-value of `conditional_hsic_test`, for either kind of test that DoWhy's gcm takes.

    Parameters
    ----------
    X, Y, Z : array_like of shape (n,) or (n, columns)
        Numbers or class labels. Without Z the test is `hsic_test`. Every row is used.

    Examples
    --------
    >>> import numpy as np, fasthsic.compat
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
    >>> fasthsic.compat.dowhy_test(x, np.where(abs(x) + noise > 1, "high", "low")) < 0.01
    True
    """
    return conditional_hsic_test(X, Y, Z).pvalue
