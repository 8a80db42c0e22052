"""Narrow Gaussians, to sharpen the peaks that a kernel blurs.

In a plane, splines do this. Arrays have one variable to a row.
"""

import math

import numpy as np

from fasthsic._gram.kernel import evenly
from fasthsic._native.smoothing.designs import Design
from fasthsic._smoothing import terms
from fasthsic._smoothing.terms import Term

LEAST_COLUMNS = 3
WIDTHS = (0.17, 0.28, 0.45)  # per root of the number of columns; the widest kernel has 1
EXTREME_SHARE = 0.25  # of the rows: with more, noise gains more often, and peaks no better
MOST_CANDIDATES = 320  # centres, which then cost about as much to scan as the fit takes
OFFERED = 32  # of each width
PENALTY = 1e-3  # next to none: a Gaussian that is kept has shown that it is needed


def extreme_rows(order: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Those of the rows, in this order, at which a fit is furthest from its median."""
    heights = np.abs(fitted - np.median(fitted))
    return order[heights[order] >= np.quantile(heights, 1 - EXTREME_SHARE)]


def peaks(columns: np.ndarray, rows: np.ndarray, left: np.ndarray) -> list[Term]:
    """Of the Gaussians around some of the rows, those under which a residual is furthest from 0."""
    if len(columns) < LEAST_COLUMNS:
        return []
    points = columns / math.sqrt(len(columns))
    centres, offered = points.T[evenly(rows, MOST_CANDIDATES)], []
    for width in WIDTHS:
        term = terms.gaussians(points / width, centres / width, PENALTY)
        sums, sizes = Design([term], len(left)).products(np.array([left, np.ones(len(left))]))[0]
        offered.append(term.take(np.sort(np.argsort(-(sums**2) / sizes, kind="stable")[:OFFERED])))
    return offered
