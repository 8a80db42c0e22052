"""The conditional test as a backend for causal-learn and DoWhy."""

import hashlib
import warnings
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._input.columns import array_cells, read_cells
from fasthsic._input.opening import Categorical, unchecked_source
from fasthsic._input.refusals import refuse_faults
from fasthsic._methods.independence.conditional import ColumnTests, conditional_hsic_test
from fasthsic._methods.independence.residuals import NoEvidenceError
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._system.extras import require

NAME = "fasthsic"


def unless_without_evidence(test: Callable[[], HSICTestResult]) -> HSICTestResult | None:
    """For a search, which must go on: None, with a warning, if the test cannot be made."""
    try:
        return test()
    except NoEvidenceError as error:
        warnings.warn(f"an edge is kept without a test, because {error}", stacklevel=2)
        return None


def _encoded(data: np.ndarray, categorical: Categorical) -> tuple[np.ndarray, list[int]]:
    """The data as numbers and class codes, NaN where missing; and the columns of codes."""
    source = unchecked_source(data, "data", categorical, 2)
    refuse_faults(source.faults)
    labels = source.categorical.tolist()
    columns = [read_cells(array_cells(data[:, k]), "data", k, labels[k]) for k in range(source.d)]
    return np.column_stack([column.values for column in columns]), np.flatnonzero(labels).tolist()


@cache
def _causallearn_test() -> type:
    cit = require("causallearn.utils.cit", "causallearn")

    class CausalLearnTest(cit.CIT_Base):  # type: ignore[name-defined]
        __qualname__ = "CausalLearnTest"  # where pickle finds it, through the module's __getattr__

        def __init__(
            self,
            data: np.ndarray,
            cache_path: str | None = None,
            categorical: Categorical = None,
            **unknown: object,
        ) -> None:
            if unknown:
                raise TypeError(
                    f"the test {NAME!r} takes the options categorical and cache_path; got "
                    f"{', '.join(unknown)}"
                )
            super().__init__(data, cache_path)
            numbers, labels = _encoded(data, categorical)
            # causal-learn compares only the corners of the data, and never which test wrote a file.
            digest = hashlib.sha256(numbers.tobytes() + str(labels).encode()).hexdigest()
            if (writer := self.pvalue_cache.get("method_name", NAME)) != NAME:
                raise ValueError(f"{cache_path} holds the test {writer!r}; give another cache_path")
            if self.pvalue_cache.get("parameters_hash", digest) != digest:
                raise ValueError(
                    f"{cache_path} is for other data or options, or from another version of "
                    "fasthsic; delete it, or give another cache_path"
                )
            self.check_cache_method_consistent(NAME, digest)
            self.tests = ColumnTests(numbers, categorical=labels)

        def __call__(self, X: int, Y: int, condition_set: Iterable[int] | None = None) -> float:
            (x,), (y,), given, key = self.get_formatted_XYZ_and_cachekey(X, Y, condition_set)
            if key not in self.pvalue_cache:
                result = unless_without_evidence(lambda: self.tests.test(x, y, tuple(given)))
                if result is None:
                    return 0.0  # not kept, so that a later search warns too
                self.pvalue_cache[key] = result.pvalue
            return self.pvalue_cache[key]

    return CausalLearnTest


def __getattr__(name: str) -> type:
    if name == "CausalLearnTest":
        return _causallearn_test()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def register_causallearn() -> None:
    """Make ``"fasthsic"`` the name of `conditional_hsic_test` in causal-learn's PC, FCI and CD-NOD.

    A search passes on two options. `categorical` marks columns of class labels, as a list of their
    indices, a mask or True; text always is. `cache_path` is causal-learn's, and a file that another
    test wrote is refused.

    Each test leaves out the rows in which one of its own columns is missing. Where that, or labels,
    leave no rows to compare, there is a warning and the edge is kept.

    Each search keeps its most recent regressions for reuse, in at most about 256 MB.

    Examples
    --------
    >>> import numpy as np, fasthsic.compat
    >>> from causallearn.search.ConstraintBased.PC import pc
    >>> fasthsic.compat.register_causallearn()
    >>> x, a, b = np.random.default_rng(0).normal(size=(3, 500))
    >>> data = np.column_stack([x, x**2 + a, np.sin(2 * x) + b])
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
    return conditional_hsic_test(X, Y, Z, serial=False).pvalue
