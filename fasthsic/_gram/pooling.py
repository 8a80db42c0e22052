"""Rows of several columns pooled into a few points, by a rule that looks at no other variable."""

from typing import NamedTuple

import numpy as np

from fasthsic._native.tiles.pooling import tree_leaves


class Points(NamedTuple):
    labels: np.ndarray  # (n,): each row's point
    counts: np.ndarray  # (points,): its rows, as floats
    centres: np.ndarray  # (points, q): their mean


def pool_rows(rows: np.ndarray, most: int) -> Points:
    """The leaves of a k-d tree over finite (n, q) rows, whose columns are on one scale.

    The leaf with the greatest product of its rows and its width is halved across its widest column,
    until there are `most`. So dense parts are resolved, and a far cluster stays apart. With no more
    distinct rows than that, those are the points. The order of the rows changes only the rounding
    of the centres. The time is about n q log(most).
    """
    return Points(*tree_leaves(np.ascontiguousarray(rows, np.float64), most))
