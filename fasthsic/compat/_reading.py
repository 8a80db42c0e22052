"""pyHSICLasso's data: from arrays, from MATLAB's files or from text."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fasthsic._input.arrays import check_shape, is_sparse
from fasthsic._input.paired import misordered
from fasthsic._input.refusals import refuse_faults
from fasthsic._input.tables import Labels, as_array, with_labels
from fasthsic.compat._sheets import Sheet

if TYPE_CHECKING:
    from pandas import Index
    from scipy.sparse import sparray

MATLAB_NAMES = (("X", "Y"), ("X_in", "Y_in"), ("x", "y"), ("x_in", "y_in"))


class Data(NamedTuple):
    """Samples are columns here, as in pyHSICLasso."""

    X: "np.ndarray | sparray"  # (features, samples)
    Y: np.ndarray  # (outputs, samples)
    names: Labels
    samples: "Index | None" = None  # their labels


def check_row_order(index: "Index | None", values: object, name: str) -> None:
    """Refuse an argument whose row labels are X's `index` in another order."""
    if index is not None and (other := with_labels(values, name)[2]) is not None:
        refuse_faults(misordered({"X": index, name: other}))


def read_arrays(X: object, Y: object) -> Data:
    matrix, names, index = with_labels(X, "X")
    features = matrix if is_sparse(matrix) else as_array(matrix, "X")
    outputs = as_array(Y, "y")
    check_shape(features.shape, "X", 1)
    check_shape(outputs.shape, "y", 1)
    check_row_order(index, Y, "y")
    if features.ndim == 1:  # a series' name is no feature's
        names = None
    features = features.T if features.ndim == 2 else features.reshape((1, -1))
    return Data(features, outputs.reshape(len(outputs), -1).T, names, index)


def read_file(path: Path, outputs: Sequence[str], row_names: str | bool) -> Data:
    suffix = path.suffix.lower()
    if suffix == ".mat":
        return _read_matlab(path)
    if suffix not in (".csv", ".tsv"):
        raise TypeError(f"{path} must be a .csv, .tsv or .mat file")
    try:
        return Data(*Sheet(path, outputs, row_names).read())
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8' ({error})") from error


def _read_matlab(path: Path) -> Data:
    from scipy.io import loadmat

    with path.open("rb") as file:
        contents = loadmat(file)
    for x_name, y_name in MATLAB_NAMES:
        if x_name in contents and y_name in contents:
            X, Y = contents[x_name], np.atleast_2d(contents[y_name])
            if Y.shape[1] != X.shape[1]:  # one of the two, or both, has a sample to a row
                Y = Y if Y.shape[1] == X.shape[0] else Y.T
                X = X if Y.shape[1] == X.shape[1] else X.T
            return Data(X, Y, None)
    found = ", ".join(name for name in contents if not name.startswith("__"))
    wanted = ", ".join(" and ".join(pair) for pair in MATLAB_NAMES)
    raise KeyError(f"{path} holds {found or 'nothing'}; it needs one of the pairs {wanted}")
