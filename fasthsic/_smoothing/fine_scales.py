"""Penalised cubic B-splines along one column, or tensor products of them over two.

The scale comes from the residual's Haar wavelet coefficients: the k of them at one scale have a sum
of squares of about k +- sqrt(2 k) under noise. The scale with the greatest excess gets a few knots
in each of its bins. Without these terms, seasons in a column of days are rejected in 40% of draws,
and a patchwork on a map always.
"""

import math
from itertools import combinations

import numpy as np

from fasthsic._native.smoothing.haar import haar_scores
from fasthsic._smoothing import terms
from fasthsic._smoothing.terms import Term
from fasthsic._smoothing.tuning import Tuning

MOST_PAIRED_COLUMNS = 8  # which make 28 scans
MOST_DEPTH = 12  # finer bins would need over MOST_SPLINES
MOST_SPLINES = 1000  # the fit's time grows with their cube
ROWS_PER_SPLINE = 2.5  # with fewer, too little would be left of the rows
SPLINE_PENALTY = 0.5  # a priori, a sum of splines is then about as large as the noise
FINEST_GRID = 16  # knots for each spline that is allowed, since most may reach no row
COARSENING = 1.1  # of the knots, in each step towards a number that is allowed


def _to_unit_range(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.min(axis=1, keepdims=True)) / (np.ptp(rows, axis=1, keepdims=True) + 1e-100)


class FineScales:
    """The terms found so far, one for each column or pair."""

    def __init__(self, columns: np.ndarray, tuning: Tuning) -> None:
        count, n = columns.shape
        self._columns, self._tuning = columns, tuning
        # An even number of halvings, which leaves one to four rows in a bin.
        self._depth = min(2 * int(math.log2(n) / 2), MOST_DEPTH)
        # An irrational stretch keeps evenly spaced values off the edges, where rounding decides.
        self._bins = (_to_unit_range(columns) * (2**self._depth - math.pi / 10)).astype(np.int32)
        pairs = combinations(range(min(count, MOST_PAIRED_COLUMNS)), 2)
        self._pairs = np.array([*((k, k) for k in range(count)), *pairs], np.intp).reshape(-1, 2)
        self._done = np.zeros(len(self._pairs), np.intp)  # the scales that each term resolves
        self.terms: dict[int, Term] = {}

    def refine(self, residuals: np.ndarray) -> bool:
        """Add or narrow the term that residuals of variance 1 most ask for, if there is one."""
        if not len(self._pairs):
            return False
        scores = np.max(
            [haar_scores(row, self._bins, self._pairs, self._depth) for row in residuals], axis=0
        )
        scores[np.arange(self._depth) < self._done[:, None]] = 0
        index, scale = divmod(int(scores.argmax()), self._depth)
        if scores[index, scale] < self._tuning.score_among(scores.size):
            return False
        points = _to_unit_range(self._columns[np.unique(self._pairs[index])])
        others = sum(term.size for key, term in self.terms.items() if key != index)
        most = int(min(points.shape[1] / ROWS_PER_SPLINE, MOST_SPLINES)) - others
        least = self.terms[index].size if index in self.terms else 4 ** len(points)
        if most <= COARSENING * least:
            return False
        knots = self._tuning.knots_in_a_bin[len(points) - 1] * 2 ** (scale / len(points))
        knots = min(knots, (FINEST_GRID * most) ** (1 / len(points)))
        penalty = SPLINE_PENALTY ** len(points) / self._tuning.undersmoothing
        while (term := terms.splines(knots * points, penalty)).size > most:
            knots /= max(COARSENING, (term.size / most) ** (1 / len(points)))
        self.terms[index] = term
        self._done[index] = scale + 1
        return True
