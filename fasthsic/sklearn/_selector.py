"""Feature selection, as scikit-learn selectors and as a score function."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from fasthsic._input.options import Seed
from fasthsic._methods.independence.pairwise import LEAST_ROWS
from fasthsic._methods.selection.lasso import hsic_lasso
from fasthsic._methods.selection.screen import hsic_screen
from fasthsic._methods.stagewise.select import hsic_select
from fasthsic.sklearn._base import ColumnSelector


class HSICSelector(ColumnSelector):
    """Keep the features that `fasthsic.hsic_select` selects, in their order in X.

    Parameters
    ----------
    n_features : int, optional
        How many to select. By default, all that are significant, which may be none.
    alpha, interactions, task, categorical, nan_policy, missing_value
        As for `fasthsic.hsic_select`.

    Attributes
    ----------
    selected_ : ndarray of shape (m,)
        Column indices, in their order of entry.
    result_ : HSICSelectResult
        With their p-values, terms, gains and stand-ins. It prints as a table.
    n_features_in_, feature_names_in_
        As usual in scikit-learn.

    Examples
    --------
    >>> import numpy as np
    >>> from fasthsic.sklearn import HSICSelector
    >>> X = np.random.default_rng(0).normal(size=(200, 50))
    >>> selector = HSICSelector().fit(X, X[:, 3] * X[:, 8] > 0)
    >>> selector.get_support(indices=True), selector.transform(X).shape
    (array([3, 8]), (200, 2))
    """

    def __init__(
        self,
        n_features: int | None = None,
        *,
        alpha: float = 0.05,
        interactions: bool | Literal["all"] = True,
        task: str = "auto",
        categorical: ArrayLike | None = None,
        nan_policy: str = "raise",
        missing_value: float | None = None,
    ) -> None:
        self.n_features = n_features
        self.alpha = alpha
        self.interactions = interactions
        self.task = task
        self.categorical = categorical
        self.nan_policy = nan_policy
        self.missing_value = missing_value

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        covariates: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Select from X for y, given any covariates and groups of rows; see `hsic_select`."""
        self.result_ = hsic_select(
            self._checked(X, y, LEAST_ROWS),
            y,
            self.n_features,
            alpha=self.alpha,
            interactions=self.interactions,
            task=self.task,
            categorical=self.categorical,
            covariates=covariates,
            groups=groups,
            nan_policy=self.nan_policy,
            missing_value=self.missing_value,
        )
        self.selected_ = self.result_.selected
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan |= self.nan_policy == "keep"
        return tags


class HSICLassoSelector(ColumnSelector):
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
    coef_, relevance_ : ndarray of shape (d,)
        Each column's weight, which is 0 unless it is selected, and its NHSIC with the target.
    penalty_ : float
        Where the path stopped.
    path_ : LassoPath
    task_ : {"regression", "classification", "survival"}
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
        X = self._checked(X, y, 3)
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


def hsic_scores(X: Any, y: ArrayLike, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """`fasthsic.hsic_screen` as a score function for `SelectKBest`, `SelectFdr` and their kin.

    Parameters
    ----------
    X : array_like or sparse matrix of shape (n, d)
    y : array_like of shape (n,) or (n, q)
        Class labels, one or several quantities, or censored times.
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
