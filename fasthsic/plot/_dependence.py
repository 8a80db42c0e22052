"""How y follows one column or a pair: reading them, and choosing the picture."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._input.opening import Categorical, unchecked_source
from fasthsic._input.options import check_choice
from fasthsic._input.paired import take_rows
from fasthsic._input.sources import Source
from fasthsic._input.variables import Variable, read_variable
from fasthsic._methods.independence.pairwise import LEAST_ROWS
from fasthsic._methods.measures.profiles import is_usable
from fasthsic._methods.printing import column_name
from fasthsic._methods.selection.arguments import Options, Problem, read_problem
from fasthsic._system.threads import serial_blas
from fasthsic.plot import _profiles
from fasthsic.plot._canvas import axes


def _positions(source: Source, columns: Any) -> list[int]:
    """Of one or two columns. Whole numbers are indices, as in results."""
    labels = [] if source.labels is None else list(source.labels)
    is_name = isinstance(columns, str | bytes) or (isinstance(columns, tuple) and columns in labels)
    if columns is None:
        columns = range(source.d)
    elif is_name or not np.iterable(columns):
        columns = [columns]
    if not 0 < len(columns) < 3:
        raise ValueError(f"columns must be one or two of the {source.d:,} columns of X")
    return [_position(source, labels, column) for column in columns]


def _position(source: Source, labels: list[Hashable], column: Any) -> int:
    if isinstance(column, Integral) and -source.d <= int(column) < source.d:
        return int(column) % source.d
    if column in labels:
        return labels.index(column)
    digits = column.removeprefix("x") if isinstance(column, str) and not labels else ""
    if digits.isdecimal() and int(digits) < source.d:  # as results name the columns of an array
        return int(digits)
    raise ValueError(f"columns has {column!r}, which is neither a name nor an index in X")


def _named(variable: Variable, default: Hashable) -> Variable:
    """pandas calls an unnamed series 0, and Polars calls it ""."""
    return variable._replace(name=default) if variable.name in (None, "", 0) else variable


def _read_y(y: object, problem: Problem) -> list[Variable]:
    if problem.task == "survival":
        times, events = problem.target.values.T
        return [Variable("time", times), Variable("event", events)]
    source = unchecked_source(y, "y", problem.task == "classification", LEAST_ROWS)
    if source.d > (1 if problem.task == "classification" else 2):
        raise ValueError(f"y has {source.d} columns; pass one of them, or the two of a position")
    source.set_options(problem.source.options._replace(missing_value=None))
    defaults = ["y"] if source.d == 1 else ["y0", "y1"]
    return [_named(read_variable(source, k), name) for k, name in enumerate(defaults)]


@serial_blas
def dependence(
    X: object,
    y: object,
    columns: Any = None,
    *,
    task: str = "auto",
    categorical: Categorical = None,
    covariates: ArrayLike | None = None,
    nan_policy: str = "omit",
    missing_value: float | None = None,
    ax: Any = None,
) -> Any:
    """How y follows one column of X, or a pair.

    A numeric column is cut into bins of about equally many rows. The picture depends on y:

    ================= ============================================ ==============================
    y                 one column                                   a pair
    ================= ============================================ ==============================
    a quantity        its mean and its spread in each bin          a heat map of its mean
    two classes       the share of the later one                   a heat map of that share
    more classes      the column in each class; of labels, shares  the commonest class
    a position (n, 2) a map of the column
    censored times    a Kaplan-Meier curve for each quarter        one for each pair of halves
    ================= ============================================ ==============================

    Rows with a missing cell or a wild value, such as -9999, are left out, as the title says.
    Of many rows a sample is drawn as dots, and the farthest 1% may lie outside the picture.

    Parameters
    ----------
    X : (n, d) or (n,) array, data frame, sparse matrix or stored array
        Anything that `hsic_screen` takes. Only the columns that are drawn are read.
    y : array_like of shape (n,) or (n, 2)
        As for `hsic_screen`.
    columns : index or name, or two of them
        Such as ``result.names[0]`` or ``result.pairs[0]``. An X of one or two columns needs none.
    task : {"auto", "regression", "classification", "survival"}
        As for `hsic_screen`.
    categorical : bool, or a mask, indices or names of columns, optional
        As for `hsic_screen`.
    covariates : array_like of shape (n,) or (n, c), optional
        Confounders, whose effect is taken out of what is drawn.
    nan_policy : {"omit", "keep"}
        With "keep", the rows in which a column is missing are a bin of their own.
    missing_value : number, optional
        A code, such as -127, that counts as NaN in X.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Notes
    -----
    With covariates it is a partial residual plot, from a regression on the bins and on the screen's
    model of the covariates; for censored times that is Cox's. Past 40,000 rows it is fitted to a
    sample of each bin. The 95% intervals take the rows to be independent.

    Examples
    --------
    >>> import numpy as np, fasthsic.plot
    >>> X = np.random.default_rng(0).normal(size=(500, 20))
    >>> ax = fasthsic.plot.dependence(X, X[:, 7] ** 2 + X[:, 0], 7, covariates=X[:, 0])
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('x7', 'y, adjusted')
    """
    check_choice(nan_policy, "nan_policy", ("omit", "keep"))
    options = Options(task, categorical, "omit", missing_value)
    problem = read_problem(X, y, covariates, None, LEAST_ROWS, options)
    source, ys, xs = problem.source, _read_y(y, problem), []
    for k in _positions(source, columns):
        x = read_variable(source, k)
        if np.isinf(x.values).any():
            source.refuse(k)
        x = _profiles.with_gaps_as_level(x) if nan_policy == "keep" else x
        xs.append(_named(x, "x" if source.d == 1 else column_name(None, k)))
    is_survival = problem.task == "survival"
    if len(xs) == len(ys) == 2 and not is_survival:
        raise ValueError("columns must be one column where y is a position")
    masks = [
        is_usable(v.values) if v.levels is None else ~np.isnan(v.values)
        for v in (xs if is_survival else xs + ys)
    ]
    rows = np.flatnonzero(np.all(masks, axis=0))
    if len(rows) < LEAST_ROWS:
        raise ValueError(f"only {len(rows)} rows have both y and the columns, too few to draw")
    xs, ys = ([variable.take(rows) for variable in side] for side in (xs, ys))
    given = None if problem.covariates is None else take_rows(problem.covariates, rows)

    ax, classes = axes(ax), len(ys[0].levels or ())
    if is_survival:
        _profiles.survival(ax, xs, ys[0].values, ys[1].values, given)
    elif len(ys) == 2:
        _profiles.on_map(ax, ys, xs[0], given)
    elif len(xs) == 2:
        _profiles.heat_map(ax, xs, ys[0], given)
    elif classes > 2 and xs[0].levels is None:
        _profiles.quantity(ax, ys[0], xs[0], given)
    elif classes:
        _profiles.shares(ax, xs[0], ys[0], given)
    else:
        _profiles.quantity(ax, xs[0], ys[0], given)
    if left_out := source.shape[0] - len(rows):
        ax.set_title(f"without {left_out:,} missing or far-out rows", fontsize="small", loc="right")
    return ax
