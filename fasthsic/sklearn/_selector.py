"""Feature selection, as a scikit-learn selector and as a score function."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from fasthsic._input.arrays import in_memory, is_sparse, unwrap
from fasthsic._input.tables import with_labels
from fasthsic._methods.selection.lasso import Seed, hsic_lasso
from fasthsic._methods.selection.screen import hsic_screen
from fasthsic._system.extras import is_instance

# Only shapes are checked here. Values are checked as they are read, with their row and column.
SHAPE_ONLY = {
    "accept_sparse": True,
    "dtype": None,
    "ensure_all_finite": False,
    "ensure_min_samples": 3,
}


def _is_read_in_place(X: object) -> bool:
    """A data frame, a masked array or one on disk, which scikit-learn's check would convert."""
    plain = type(X) is np.ndarray or is_sparse(X)
    return not plain and len(getattr(X, "shape", ())) == 2


def _collected(X: object) -> object:
    """A lazy frame, which has columns but no shape, as a computed one; else X."""
    return X if hasattr(X, "shape") else with_labels(X, "X")[0]


def _with_names(X: Any) -> object:
    """What shows scikit-learn the names of X's columns: for an AnnData, an empty frame."""
    return X.var[[]].T if is_instance(X, "anndata", "AnnData") else X


class HSICLassoSelector(SelectorMixin, BaseEstimator):
    """Keep the features that `fasthsic.hsic_lasso` selects, in their order in X.

    Parameters
    ----------
    n_features : int or "auto", optional
        How many to select. The default is 10, or no limit if `penalty` is given. Of tied columns
        the earlier are selected. If the path ends with fewer, there is a warning.
    penalty, task, categorical, nan_policy, missing_value, n_basis, block_size, n_rounds
        As for `fasthsic.hsic_lasso`.
    random_state : int, numpy.random.RandomState or Generator, optional
        Seeds the block estimator's shuffles. By default they are the same in every fit.

    Attributes
    ----------
    selected_ : ndarray of shape (m,)
        Column indices, largest weight first.
    coef_, relevance_ : ndarray of shape (n_features_in_,)
        Each column's weight, which is 0 unless it is selected, and its NHSIC with the target.
    penalty_ : float
        Where the path stopped.
    path_ : LassoPath
    task_ : {"regression", "classification"}
    n_features_in_, feature_names_in_
        As usual in scikit-learn.

    References
    ----------
    Yamada et al. (2014), High-dimensional feature selection by feature-wise kernelized Lasso.

    Examples
    --------
    >>> import numpy as np
    >>> from fasthsic.sklearn import HSICLassoSelector
    >>> X = np.random.default_rng(0).normal(size=(200, 50))
    >>> selector = HSICLassoSelector(2).fit(X, X[:, 3] ** 2 + np.sin(2 * X[:, 8]))
    >>> selector.get_support(indices=True), selector.transform(X).shape
    (array([3, 8]), (200, 2))
    """

    nan_policy: str = "raise"  # for a selector that version 0.1.0 pickled
    missing_value: float | None = None

    def __init__(
        self,
        n_features: int | str | None = None,
        *,
        penalty: float | None = None,
        task: str = "auto",
        categorical: ArrayLike | None = None,
        nan_policy: str = "raise",
        missing_value: float | None = None,
        n_basis: int | None = None,
        block_size: int | None = None,
        n_rounds: int = 3,
        random_state: Seed = None,
    ) -> None:
        self.n_features = n_features
        self.penalty = penalty
        self.task = task
        self.categorical = categorical
        self.nan_policy = nan_policy
        self.missing_value = missing_value
        self.n_basis = n_basis
        self.block_size = block_size
        self.n_rounds = n_rounds
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, covariates: ArrayLike | None = None) -> Self:
        """Select from X for y, after removing the effect of any covariates; see `hsic_lasso`."""
        X = _collected(X)
        if not _is_read_in_place(X):
            X = check_array(X, estimator=self, input_name="X", **SHAPE_ONLY)
        validate_data(self, _with_names(X), y, skip_check_array=True)
        rng = self.random_state
        if isinstance(rng, np.random.RandomState):
            rng = rng.randint(2**31)
        result = hsic_lasso(
            X,
            y,
            self.n_features,
            penalty=self.penalty,
            task=self.task,
            categorical=self.categorical,
            covariates=covariates,
            nan_policy=self.nan_policy,
            missing_value=self.missing_value,
            n_basis=self.n_basis,
            block_size=self.block_size,
            n_rounds=self.n_rounds,
            rng=rng,
        )
        # Not the result itself, which refers to X for its neighbours.
        self.selected_, self.relevance_, self.path_ = result.selected, result.relevance, result.path
        self.penalty_, self.task_ = result.penalty, result.task
        self.coef_ = np.zeros(len(result.relevance))
        self.coef_[result.selected] = result.coef
        return self

    def transform(self, X: Any) -> Any:
        """The selected columns. Of an AnnData, a masked or a stored array, no others are read."""
        X = _collected(X)
        if hasattr(X, "columns") or not _is_read_in_place(X):
            return super().transform(X)
        selected = self.get_support(indices=True)
        validate_data(self, _with_names(X), reset=False, skip_check_array=True)
        columns = unwrap(X, "X")[0][:, selected]
        return columns if is_sparse(columns) else in_memory(columns, "X")

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.coef_ > 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.allow_nan = self.nan_policy == "omit"
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def hsic_scores(X: Any, y: ArrayLike, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """`fasthsic.hsic_screen` as a score function for `SelectKBest`, `SelectFdr` and their kin.

    Parameters
    ----------
    X : array_like or sparse matrix of shape (n, d)
    y : array_like of shape (n,) or (n, q)
        Class labels, or one or several quantities.
    **options
        Those of `fasthsic.hsic_screen`, such as `task`; bind them with `functools.partial`.

    Returns
    -------
    scores, pvalues : ndarray of shape (d,)
        Each column's NHSIC with y, and the p-value of its independence of y.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.feature_selection import SelectKBest
    >>> from fasthsic.sklearn import hsic_scores
    >>> X = np.random.default_rng(0).normal(size=(200, 50))
    >>> SelectKBest(hsic_scores, k=1).fit(X, X[:, 3] ** 2).get_support(indices=True)
    array([3])
    """
    screen = hsic_screen(X, y, **options)
    return screen.statistic, screen.pvalue
