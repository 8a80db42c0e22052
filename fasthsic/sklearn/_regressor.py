"""Regression by dependence minimisation, as a scikit-learn estimator."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted

from fasthsic._input.arrays import is_sparse
from fasthsic._input.frames import Frame
from fasthsic._input.paired import read_tables
from fasthsic._input.tables import (
    Labels,
    as_array,
    check_finite,
    check_same_length,
    read_table,
    with_labels,
)
from fasthsic._methods.learning.regression import Settings, fit_models
from fasthsic.sklearn._base import check_columns, note_columns

# Missing values are left to our own check, which names the row and the column.
NUMERIC = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": False}


class HSICRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Fit ``y = h(X) + noise`` by minimising ``HSIC(X, y - h(X))``, for noise of any distribution.

    L-BFGS starts from least squares, and that start fixes the residual's bandwidth. HSIC cannot
    see a constant, so the intercept is set afterwards to give the residuals a mean of 0. Columns
    are standardised inside, and each column of y gets a model of its own. Wild values,
    such as a code of -9999, set no scale and move neither the slopes nor the intercept.

    Parameters
    ----------
    kernel : {"linear", "gaussian"}
        The form of h: a linear model, or an expansion on Nystrom features whose width is chosen by
        marginal likelihood. HSIC's own kernels are Gaussian either way.
    alpha : float, optional
        The weight of the ridge term, as in ``|y - h(X)|^2 + alpha |w|^2`` on standardised columns.
        The default is 0 for a linear model, and chosen by marginal likelihood for an expansion.
    n_components : int
        The most landmarks in an expansion.
    n_basis : int, optional
        The rank of a Nystrom kernel on X in HSIC, which makes the fit linear in n. By default the
        kernel is exact up to 2,000 rows or with one column, and otherwise of rank 100 or twice the
        number of columns, whichever is larger.
    max_iter : int
        The most iterations of L-BFGS.
    tol : float
        L-BFGS stops once no entry of the gradient exceeds this. It has no units.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The slopes in the units of the data, for a linear model only.
    intercept_ : float or ndarray of shape (n_targets,)
        For a linear model only.
    alpha_ : float or ndarray of shape (n_targets,)
        The weight of the ridge term that was used.
    n_iter_ : int
        The most iterations that a target took; an exact start counts as one.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Set when X has column names.

    References
    ----------
    Mooij, Janzing, Peters and Schoelkopf (2009), Regression by dependence minimization and its
    application to causal inference in additive noise models.

    Examples
    --------
    >>> import numpy as np
    >>> from fasthsic.sklearn import HSICRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 2))
    >>> y = X @ [2.0, -1.0] + rng.standard_t(2, size=1000)
    >>> HSICRegressor().fit(X, y).coef_.round()
    array([ 2., -1.])
    """

    def __init__(
        self,
        kernel: str = "linear",
        *,
        alpha: float | None = None,
        n_components: int = 100,
        n_basis: int | None = None,
        max_iter: int = 200,
        tol: float = 1e-4,
    ) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.n_components = n_components
        self.n_basis = n_basis
        self.max_iter = max_iter
        self.tol = tol

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _dense(self, X: Any, least_rows: int) -> np.ndarray:
        X = check_array(X, estimator=self, input_name="X", ensure_min_samples=least_rows, **NUMERIC)
        numbers = np.ascontiguousarray(as_array(X, "X"))
        check_finite(numbers, "X")
        return numbers

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to X of shape (n, n_features) and y of shape (n,) or (n, n_targets)."""
        settings = Settings(**{name: getattr(self, name) for name in Settings.__annotations__})
        X, labels = _computed(X, "X")
        arrays = _vetted(X=X, y=_computed(y, "y")[0])
        inputs = self._dense(arrays[0], 2)
        note_columns(self, X if isinstance(X, Frame) else inputs, labels, y)
        y = check_array(arrays[1], estimator=self, input_name="y", ensure_2d=False, **NUMERIC)
        targets = read_table(y, "y").only_numbers()
        check_same_length(X=len(inputs), y=len(targets))
        self._models, self._flat = fit_models(inputs, targets, settings), np.ndim(y) == 1
        self.n_iter_ = max(1, *(model.descent.iterations for model in self._models))
        self.alpha_ = self._by_target([model.alpha for model in self._models])
        for trouble in {model.descent.trouble or "" for model in self._models} - {""}:
            warnings.warn(trouble, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """h(X), of shape (n,) or (n, n_targets) as y was."""
        check_is_fitted(self)
        X, labels = _computed(X, "X")
        numbers = self._dense(_vetted(X=X)[0], 1)
        check_columns(self, X if isinstance(X, Frame) else numbers, labels)
        return self._by_target([model.predict(numbers) for model in self._models]).T

    def _by_target(self, values: list[Any]) -> Any:
        return values[0] if self._flat else np.array(values)

    def _line(self, part: int) -> Any:
        check_is_fitted(self)
        if self._models[0].expansion is not None:
            raise AttributeError("coef_ and intercept_ exist only with kernel='linear'")
        return self._by_target([model.line()[part] for model in self._models])

    @property
    def coef_(self) -> np.ndarray:
        return self._line(0)

    @property
    def intercept_(self) -> Any:
        return self._line(1)


def _computed(values: Any, name: str) -> tuple[Any, Labels]:
    """A frame, computed if it is lazy, or else the argument as it is; and its columns' labels."""
    matrix, labels, _ = with_labels(values, name)
    return matrix if isinstance(matrix, Frame) else values, labels


def _vetted(**arguments: object) -> list[object]:
    """The arguments, as arrays, after the checks that scikit-learn lacks.

    It would take dates as numbers, use the values beneath a mask, and ignore the rows' labels.
    """
    others = {name: values for name, values in arguments.items() if not _is_plain(values)}
    read_tables(others, 1)
    return [as_array(v, name) if name in others else v for name, v in arguments.items()]


def _is_plain(values: object) -> bool:
    """Whether scikit-learn reads it rightly, or has an error for it that its users expect."""
    if type(values) is np.ndarray:
        return values.dtype.kind in "biufcO"
    return values is None or isinstance(values, list | tuple) or is_sparse(values)
