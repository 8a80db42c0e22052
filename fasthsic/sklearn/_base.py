"""What the selectors share: X as it lies, and its selected columns."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from fasthsic._input.arrays import in_memory, is_sparse, unwrap
from fasthsic._input.tables import with_labels
from fasthsic._system.extras import is_instance

# Only shapes are checked here. Values are checked as they are read, with their row and column.
SHAPE_ONLY = {
    "accept_sparse": True,
    "dtype": None,
    "ensure_all_finite": False,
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


class ColumnSelector(SelectorMixin, BaseEstimator):
    """A subclass has a `nan_policy`, and its `fit` sets `selected_`."""

    nan_policy: str
    selected_: np.ndarray

    def _checked(self, X: Any, y: ArrayLike, least_rows: int) -> object:
        """X for a fit, once its width and its names are noted."""
        X = _collected(X)
        if not _is_read_in_place(X):
            X = check_array(
                X, estimator=self, input_name="X", ensure_min_samples=least_rows, **SHAPE_ONLY
            )
        validate_data(self, _with_names(X), y, skip_check_array=True)
        return X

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
        check_is_fitted(self, "selected_")
        return np.isin(np.arange(self.n_features_in_), self.selected_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.allow_nan = self.nan_policy == "omit"
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
