"""What the estimators share: the names of X's columns, and for selectors the selected ones."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from fasthsic._input.arrays import in_memory, is_masked, is_sparse
from fasthsic._input.frames import Frame, PandasFrame
from fasthsic._input.tables import Labels, with_labels

# Only shapes are checked here. Values are checked as they are read, with their row and column.
SHAPE_ONLY = {
    "accept_sparse": True,
    "dtype": None,
    "ensure_all_finite": False,
}


def note_columns(estimator: Any, X: object, labels: Labels, y: object) -> None:
    """Set `n_features_in_` and `feature_names_in_`, also where scikit-learn finds no names."""
    validate_data(estimator, X.data if isinstance(X, Frame) else X, y, skip_check_array=True)
    if labels is not None and all(isinstance(label, str) for label in labels):
        estimator.feature_names_in_ = np.array(labels, object)


def check_columns(estimator: Any, X: Any, labels: Labels) -> None:
    """Refuse columns that are not those of the fit: by their names, or else by their number."""
    fitted = getattr(estimator, "feature_names_in_", None)
    if fitted is None or labels is None or not any(isinstance(label, str) for label in labels):
        data = X.data if isinstance(X, Frame) else X
        validate_data(estimator, data, reset=False, skip_check_array=True)
    elif list(labels) != list(fitted):
        pairs = enumerate(zip(labels, fitted, strict=False))
        changes = (
            f"column {k} is {now!r}, and was {then!r}" for k, (now, then) in pairs if now != then
        )
        change = next(changes, f"there are {len(labels)}, and were {len(fitted)}")
        raise ValueError(f"the feature names of X must be those of the fit, in order: {change}")


def _is_read_in_place(X: object) -> bool:
    """A data frame, a masked array or one on disk, which scikit-learn's check would convert."""
    plain = type(X) is np.ndarray or is_sparse(X)
    return not plain and len(getattr(X, "shape", ())) == 2


def _opened(X: object) -> tuple[Any, Labels]:
    """X's matrix or frame, and its labels. A list's numbers stay numbers beside text."""
    matrix, labels, _ = with_labels(X, "X")
    return in_memory(matrix, "X") if isinstance(matrix, list | tuple) else matrix, labels


def _array_of(frame: Frame, columns: np.ndarray) -> np.ndarray:
    """Of numbers or, beside labels, of objects; with NaN for each missing cell."""
    if frame.plain[columns].all():
        return frame.numbers(columns)
    cells = [frame.cells(column) for column in columns.tolist()]
    present = [c.present if c.categories is None else c.categories[c.present] for c in cells]
    dtype = float if all(values.dtype.kind in "biuf" for values in present) else object
    array = np.full((frame.shape[0], len(columns)), np.nan, dtype)
    for k, (_, missing, *_) in enumerate(cells):
        array[slice(None) if missing is None else ~missing, k] = present[k]
    return array


def _frame_of(frame: Frame, columns: np.ndarray, library: str) -> object:
    """As a frame of "pandas" or of "polars", in which each column has the type that it had."""
    if isinstance(frame, PandasFrame):
        return frame.data.iloc[:, columns]  # scikit-learn makes it Polars', if that is asked for
    import narwhals.stable.v2 as nw

    taken = nw.from_native(frame.data, eager_only=True)[:, columns.tolist()]
    return taken.to_pandas() if library == "pandas" else taken.to_polars()


class ColumnSelector(SelectorMixin, BaseEstimator):
    """A subclass has a `nan_policy`, and its `fit` sets `selected_`."""

    nan_policy: str
    selected_: np.ndarray

    def _checked(self, X: Any, y: ArrayLike, least_rows: int) -> object:
        """X for a fit, once its width and its names are noted."""
        matrix, labels = _opened(X)
        if not _is_read_in_place(matrix):
            matrix = check_array(
                matrix, estimator=self, input_name="X", ensure_min_samples=least_rows, **SHAPE_ONLY
            )
        note_columns(self, matrix, labels, y)
        # A frame is computed once. Any other X may have labels that its matrix lacks.
        return matrix if isinstance(matrix, Frame) else X

    def transform(self, X: Any) -> Any:
        """The selected columns. Of a frame, an AnnData or a stored array, no others are read.

        Masked cells become NaN. A frame gives an array or, under `set_output`, a frame with the
        same types.
        """
        selected = self.get_support(indices=True)
        matrix, labels = _opened(X)
        if labels is None and not _is_read_in_place(matrix):
            return super().transform(matrix)
        check_columns(self, matrix, labels)
        if not len(selected):
            return self._transform(np.broadcast_to(0.0, (matrix.shape[0], self.n_features_in_)))
        if isinstance(matrix, Frame):
            own_output = getattr(self, "_sklearn_output_config", {})
            output = own_output.get("transform", get_config()["transform_output"])
            if output in ("pandas", "polars"):
                return _frame_of(matrix, selected, output)
            return _array_of(matrix, selected)
        columns = matrix[:, selected]
        if is_sparse(columns):
            return columns
        if not is_masked(columns := in_memory(columns, "X")):
            return columns
        dtype = np.result_type(columns, np.float32) if columns.dtype.kind in "biuf" else object
        return np.ma.filled(columns.astype(dtype), np.nan)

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
