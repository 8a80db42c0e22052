"""The conditional test as a backend for tigramite."""

import math
from functools import cache
from typing import NoReturn, Self

import numpy as np

from fasthsic._input.tables import Table, check_finite
from fasthsic._methods.independence.conditional import conditional_hsic_test
from fasthsic._system.extras import require
from fasthsic.compat._discovery import unless_without_evidence


@cache
def _with_base(cls: type) -> type:
    base = require("tigramite.independence_tests.independence_tests_base", "tigramite").CondIndTest
    if issubclass(cls, base):
        return cls
    return type(cls.__name__, (cls, base), {"__module__": cls.__module__, "__doc__": cls.__doc__})


def _table(name: str, series: np.ndarray, discrete: np.ndarray) -> Table:
    numbers = np.ascontiguousarray(series[~discrete].T, np.float64)
    check_finite(numbers, name)
    return Table.of(name, numbers, series[discrete])


class TigramiteTest:
    """`fasthsic.conditional_hsic_test` as the `cond_ind_test` of tigramite's PCMCI and its kin.

    A series that the data frame's `data_type` marks as discrete is class labels, and a variable
    may have several components. Where labels leave no rows to compare, there is a warning and the
    link is kept. The search's `pc_alpha` must be one number.

    The measure, by which PCMCI ranks parents, is the correlation r that would be as significant
    in T normal rows: ``-T log(1 - r^2)`` is the chi-square of one degree of freedom with the
    test's p-value. It runs from 0 to 1, and has no sign.

    Parameters
    ----------
    **options
        Those of tigramite's `CondIndTest`, such as `mask_type` and `verbosity`. The p-value is
        analytic, so there is no "shuffle_test".

    Examples
    --------
    >>> import numpy as np
    >>> from tigramite.data_processing import DataFrame
    >>> from tigramite.pcmci import PCMCI
    >>> from fasthsic.compat import TigramiteTest
    >>> series = np.random.default_rng(0).normal(size=(300, 2))
    >>> series[1:, 1] += series[:-1, 0] ** 2
    >>> found = PCMCI(DataFrame(series), TigramiteTest()).run_pcmci(tau_max=2, alpha_level=0.001)
    >>> np.argwhere(found["graph"] == "-->").tolist()  # cause, effect, lag
    [[0, 1, 1]]
    """

    measure = "fasthsic"
    two_sided = False

    def __new__(cls, *arguments: object, **options: object) -> Self:
        # tigramite's base class joins here, so that this one can be imported without it.
        return super().__new__(_with_base(cls))  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[type, tuple[()], dict[str, object]]:
        return type(self).__bases__[0], (), vars(self)

    def get_dependence_measure(
        self, array: np.ndarray, xyz: np.ndarray, data_type: np.ndarray | None = None
    ) -> float:
        """Of the series in the rows of `array`, which `xyz` marks as X (0), Y (1) or Z (2)."""
        from scipy.special import ndtri_exp

        discrete = np.zeros(len(xyz), bool) if data_type is None else (data_type == 1).all(axis=1)
        x, y, z = (
            _table(name, array[xyz == k], discrete[xyz == k]) for k, name in enumerate("XYZ")
        )
        given = z if (xyz == 2).any() else None
        result = unless_without_evidence(
            lambda: conditional_hsic_test(x, y, given, serial=False)  # type: ignore[arg-type]
        )
        if result is None:
            return 1.0
        chi_square = ndtri_exp(result.log_pvalue - math.log(2)) ** 2
        return math.sqrt(-math.expm1(-chi_square / len(x)))

    def get_analytic_significance(
        self, value: float, T: int, dim: int, xyz: np.ndarray | None = None
    ) -> float:
        """The p-value from which `get_dependence_measure` made this value, in T rows."""
        return math.erfc(math.sqrt(-T * math.log1p(-(value**2)) / 2)) if value < 1 else 0.0

    def get_model_selection_criterion(self, j: int, parents: list, tau_max: int = 0) -> NoReturn:
        """tigramite asks for this to choose among several values of `pc_alpha`."""
        raise NotImplementedError(
            "pc_alpha must be one number, such as 0.05. With None or a list, tigramite chooses it "
            "by how well a model predicts each series, and TigramiteTest has no such model"
        )
